/* Handles: who has a file open, and which of their calls publish it. */
#include <stdlib.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/log.h"
#include "client/desk_state.h"

/* Of a file that is yet to have one. It must not be bare. */
#define DRAFT_VERSION "draft"

/* A claim on an open file. */
struct turn {
    struct claim claim;
    struct site site;
    struct node *node;
};

static int begin_turn(struct desk *desk, uint64_t ino, struct turn *turn, struct error *err)
{
    site_init(&turn->site, ino, NULL);
    turn->node = &turn->site.copy.node;
    return desk_claim(desk, &turn->claim, &turn->site, NULL, err);
}

/* Returns `rc`. */
static int end_turn(struct desk *desk, struct turn *turn, int rc)
{
    claim_end(&desk->claims, &turn->claim);
    return rc;
}

static void add_writer(struct handle *handle)
{
    handle->writes = true;
    if (handle->file->writers++ == 0)
        handle->file->desk->written_files++;
    handle_offer(handle);
}

/* An append to a version that has been replaced elsewhere would undo that change. */
static int begin_writing(struct open_file *file, const struct node *node, enum opening opening,
                         struct error *err)
{
    struct desk *desk = file->desk;

    file->outlet = desk_outlet(desk, node, err);
    if (!file->outlet)
        return err->code;
    if (node->is_removed && !file->staged)
        return error_set(err, -ESTALE, "/%s has been removed", node->path);
    if (opening == OPEN_TO_WRITE && !node->stale && !node->is_removed &&
        ufs_confirm(file->outlet, node->path, node->entry.version, err) < 0) {
        if (err->code == -ESTALE)
            desk_retire(desk, node->ino);
        return err->code;
    }
    if (open_file_enrol(file, err) < 0)
        return err->code;
    file->is_being_written = file->is_in_store = file->is_published = true;
    open_file_save(file);
    int rc = node->is_removed ? 0 : namespace_hold(desk->names, node->ino, &file->seen_ns, err);
    file->is_being_written = rc == 0;
    open_file_save(file);
    return rc;
}

/*
 * The kernel has the draft's pages, or those of a mapping that could not be written back. So what
 * the store has must get another inode.
 */
static void withdraw(struct open_file *file, const struct node *node)
{
    struct desk *desk = file->desk;
    struct error err;

    desk_retire(desk, node->ino);
    if (!file->is_in_store &&
        namespace_forget(desk->names, node->parent, node->entry.name, clock_now_ns(), &err) < 0)
        log_error("cannot record that a file has gone: %s", err.text);
}

/* A removed file stays in staging for its readers, since there is no other copy. */
void open_file_end_writing(struct open_file *file, const struct node *node)
{
    struct desk *desk = file->desk;
    struct error err;

    if (namespace_let_go(desk->names, node->ino, file->seen_ns, &err) < 0)
        log_error("cannot record that a file is closed: %s", err.text);
    if (node->is_removed) {
        draft_unmark(file);
        draft_drop_upload(file);
    } else {
        if (node->is_draft || draft_has_gap(file))
            withdraw(file, node);
        draft_drop(file);
    }
    free(file->failure);
    file->failure = NULL;
    file->gap_start = file->gap_end = 0;
    file->is_being_written = file->is_changed = file->is_mapped = false;
    open_file_save(file);
}

/* The handle's record outlasts the publishing, so that an heir would repeat that. */
static void remove_writer(struct handle *handle, struct node *node, bool publishes)
{
    struct desk *desk = handle->file->desk;
    struct open_file *file = open_file_get(desk, node->ino, false);
    bool is_last = handle->writes && --file->writers == 0;
    struct error err;

    if (is_last && publishes && !file->failure && draft_check_whole(file, node, &err) == 0)
        (void)draft_publish(file, node, &err);
    handle_remove(handle);
    if (is_last) {
        open_file_end_writing(file, node);
        desk->written_files--;
    }
    open_file_let_go(file);
}

static int open_to_write(struct desk *desk, struct ticket ticket, struct node *node,
                         enum opening opening, struct handle **out, struct error *err)
{
    if (node->is_removed && node->stale)
        return error_set(err, -ESTALE, "/%s has been removed", node->path);
    int rc = handle_make(desk, ticket, node->ino, out, err);
    if (rc < 0)
        return rc;
    struct open_file *file = (*out)->file;

    if (file->writers == 0)
        rc = begin_writing(file, node, opening, err);
    if (rc == 0)
        desk->config.changing(desk->config.owner, node->ino);
    if (rc == 0 && !(*out)->writes)
        add_writer(*out);
    if (rc == 0 && opening == OPEN_TO_OVERWRITE)
        rc = draft_resize(file, node, 0, err);
    if (rc < 0)
        remove_writer(*out, node, false);
    return rc;
}

/* The kernel may have found the node by its name before it was withdrawn, removed or replaced. */
static int check_readable(struct open_file *file, struct error *err)
{
    struct node_copy found;

    pthread_mutex_lock(&file->desk->lock);
    bool is_departing = file->is_departing;
    pthread_mutex_unlock(&file->desk->lock);
    if (is_departing)
        return error_set(err, -EAGAIN, "the file is being replaced or removed");
    if (namespace_get(file->desk->names, file->ino, &found, err) < 0)
        return err->code;
    bool is_too_late = found.node.is_removed && !file->staged;
    if (is_too_late)
        departure_expect_retry(file->desk, &found.node);
    if (is_too_late || found.node.stale)
        return error_set(err, -ESTALE, "/%s has been replaced or removed", found.node.path);
    return 0;
}

/* The handle comes first, so that a departure that begins after the check saves the file for it. */
int desk_try_open_to_read(struct desk *desk, struct ticket ticket, uint64_t ino,
                          struct handle **out, struct error *err)
{
    if (handle_make(desk, ticket, ino, out, err) < 0)
        return err->code;
    int rc = check_readable((*out)->file, err);
    (rc < 0 ? handle_remove : handle_offer)(*out);
    return rc;
}

int desk_open(struct desk *desk, struct ticket ticket, uint64_t ino, enum opening opening,
              struct handle **out, struct error *err)
{
    bool reads = opening == OPEN_TO_READ;
    int rc = reads ? desk_try_open_to_read(desk, ticket, ino, out, err) : -EAGAIN;
    struct turn turn;

    if (rc != -EAGAIN)
        return rc;
    if (begin_turn(desk, ino, &turn, err) < 0)
        return err->code;
    rc = reads ? desk_try_open_to_read(desk, ticket, ino, out, err)
               : open_to_write(desk, ticket, turn.node, opening, out, err);
    return end_turn(desk, &turn, rc);
}

/* Whether an earlier process has got as far as the handle. */
static bool find_created(struct intent *intent)
{
    struct node_copy found;
    struct error ignored; /* then it is made again */

    if (!intent->ticket.is_repeated || namespace_find(intent->desk->names, intent->site.ino,
                                                      intent->site.name, &found, &ignored) <= 0)
        return false;
    intent->ino = found.node.ino;
    intent->handle = handle_reclaim(intent->desk, intent->ticket, intent->ino);
    return intent->handle;
}

static int open_new(struct intent *intent, struct error *err)
{
    if (handle_make(intent->desk, intent->ticket, intent->ino, &intent->handle, err) < 0)
        return err->code;
    int rc = open_file_enrol(intent->handle->file, err);
    if (rc < 0)
        handle_remove(intent->handle);
    return rc;
}

int intent_create(struct intent *intent, struct error *err)
{
    struct desk *desk = intent->desk;
    const struct site *site = &intent->site;
    struct node node = desk_new_node(site, S_IFREG, &intent->attributes);
    struct staged *staged;

    if (find_created(intent))
        return 0;
    struct ufs *outlet = desk_check_newcomer(desk, site, err);
    if (!outlet || staged_create(desk->staging, &staged, err) < 0)
        return err->code;
    node.entry.version = DRAFT_VERSION;
    node.is_held = node.is_draft = true;
    node.seen_ns = NODE_ALWAYS;
    int rc = namespace_graft(desk->names, &node, err);
    intent->ino = node.ino;
    if (rc == 0 && (rc = open_new(intent, err)) < 0)
        (void)namespace_remove(desk->names, site->ino, site->name, clock_now_ns(), err);
    if (rc != 0) {
        staged_let_go(staged);
        return rc;
    }
    struct open_file *file = intent->handle->file;
    file->outlet = outlet;
    file->seen_ns = clock_now_ns();
    file->group_yields = intent->attributes.given & ATTRIBUTE_GID_YIELDS;
    file->staged = staged;
    file->is_being_written = true;
    open_file_save(file);
    desk_touch(desk, site->ino);
    add_writer(intent->handle);
    return 0;
}

int desk_create(struct desk *desk, struct ticket ticket, const struct newcomer *newcomer,
                uint64_t *ino, struct handle **out, struct error *err)
{
    struct intent intent = {desk, INTENT_CREATE, ticket};

    site_init(&intent.site, newcomer->directory, newcomer->name);
    intent.attributes = newcomer->attributes;
    int rc = intent_perform(&intent, err);
    *ino = intent.ino;
    *out = intent.handle;
    return rc;
}

static int begin_turn_of(const struct handle *handle, struct turn *turn, struct error *err)
{
    if (handle->is_lost)
        return error_set(err, -EIO,
                         "the file is not published: it was open for writing when the serving "
                         "process ended, and a write may have been lost; the log has more");
    return begin_turn(handle->file->desk, handle->file->ino, turn, err);
}

/* It takes no claim, so that it need not wait for an upload. */
int desk_read(struct handle *handle, uint64_t offset, void *bytes, size_t size, struct error *err)
{
    struct open_file *file = handle->file;

    pthread_mutex_lock(&file->desk->lock);
    struct staged *staged = file->staged;
    if (staged)
        staged_hold(staged);
    pthread_mutex_unlock(&file->desk->lock);
    if (!staged)
        return error_set(err, -ENODATA, "the file is not in staging");
    int rc = staged_read(staged, offset, bytes, size, err);
    staged_let_go(staged);
    return rc;
}

int desk_write(struct handle *handle, const struct desk_write *write, struct error *err)
{
    struct open_file *file = handle->file;
    struct turn turn;

    if (begin_turn_of(handle, &turn, err) < 0)
        return err->code;
    if (!write->is_mapped)
        handle_add_author(handle, write->thread);
    return end_turn(file->desk, &turn, draft_write(file, turn.node, write, err));
}

int desk_resize(struct handle *handle, pid_t thread, uint64_t size, enum resizing resizing,
                struct error *err)
{
    struct open_file *file = handle->file;
    struct turn turn;

    if (begin_turn_of(handle, &turn, err) < 0)
        return err->code;
    if (resizing == RESIZE_IF_SHORTER && size <= turn.node->entry.size)
        return end_turn(file->desk, &turn, 0);
    handle_add_author(handle, thread); /* first, since a repeated call may find nothing to do */
    return end_turn(file->desk, &turn, draft_resize(file, turn.node, size, err));
}

/*
 * It leaves the publishing to a writer that has other changes. Its handle has an author if not,
 * since a repeated call could not tell its own change from theirs.
 */
int desk_truncate(struct desk *desk, struct ticket ticket, uint64_t ino, uint64_t size,
                  struct error *err)
{
    struct handle *handle;
    struct turn turn;

    if (begin_turn(desk, ino, &turn, err) < 0)
        return err->code;
    int rc = open_to_write(desk, ticket, turn.node, OPEN_TO_WRITE, &handle, err);
    if (rc < 0)
        return end_turn(desk, &turn, rc);
    if (!turn.node->is_draft || handle->file->writers == 1)
        handle_add_author(handle, 0);
    rc = draft_resize(handle->file, turn.node, size, err);
    if (rc == 0 && authors_include(&handle->authors, 0))
        rc = draft_publish(handle->file, turn.node, err);
    remove_writer(handle, turn.node, false);
    return end_turn(desk, &turn, rc);
}

/* A parent that only closes what its child has written is the one that can still be told. */
int desk_flush(struct handle *handle, pid_t thread, struct error *err)
{
    struct open_file *file = handle->file;
    struct turn turn;
    int rc;

    if (begin_turn_of(handle, &turn, err) < 0)
        return err->code;
    if (file->is_mapped || authors_include(&handle->authors, thread))
        rc = draft_publish(file, turn.node, err);
    else if (file->failure && !turn.node->is_removed)
        rc = (*err = *file->failure).code;
    else
        rc = draft_check_whole(file, turn.node, err);
    file->is_flushed = true;
    open_file_save(file);
    return end_turn(file->desk, &turn, rc);
}

int desk_sync(struct handle *handle, struct error *err)
{
    struct open_file *file = handle->file;
    struct turn turn;

    if (begin_turn_of(handle, &turn, err) < 0)
        return err->code;
    return end_turn(file->desk, &turn, draft_publish(file, turn.node, err));
}

static void release(struct handle *handle, bool publishes_empty)
{
    struct desk *desk = handle->file->desk;
    struct turn turn;
    struct error err;

    if (!handle->writes) {
        handle_remove(handle);
    } else if (begin_turn(desk, handle->file->ino, &turn, &err) < 0) {
        log_error("cannot close a file: %s", err.text);
    } else {
        remove_writer(handle, turn.node, publishes_empty || turn.node->entry.size > 0);
        end_turn(desk, &turn, 0);
    }
}

void desk_release(struct handle *handle)
{
    release(handle, true);
}

/* An open has written nothing, so an empty draft is its own doing. A truncate's is meant. */
void handle_revoke(struct handle *handle)
{
    release(handle, authors_include(&handle->authors, 0));
}

/* Should it be staged in between, it is small, or somebody else holds it. */
bool desk_try_release(struct handle *handle)
{
    if (handle->writes || handle_is_staged(handle))
        return false;
    handle_remove(handle);
    return true;
}

void open_file_keep(struct open_file *file, const char *url)
{
    struct error err;

    file->is_kept = true;
    if (staged_keep(file->staged, url, &err) < 0)
        log_error("%s was still being written, and is lost: %s", url, err.text);
    else
        log_error("%s was still being written, and is kept as %s", url, staged_path(file->staged));
}

/*
 * The kernel drops the releases that have not been taken when it is unmounted. A forced unmount
 * looks the same, and there the flush may be a child's, of a file that is half written.
 */
void open_file_abandon(struct open_file *file, bool is_closed)
{
    char url[SOURCE_URL_MAX];
    struct turn turn;
    struct error err;

    if (file->writers == 0 || begin_turn(file->desk, file->ino, &turn, &err) < 0)
        return;
    bool is_due = turn.node->is_draft && !turn.node->is_removed && !file->failure &&
                  draft_check_whole(file, turn.node, &err) == 0;
    desk_format_url(file->desk, turn.node, turn.node->path, url);
    if (is_due && turn.node->entry.size > 0)
        open_file_keep(file, url);
    else if (is_due && is_closed && file->is_flushed)
        (void)draft_publish(file, turn.node, &err);
    if (turn.node->is_removed)
        draft_unmark(file);
    draft_drop_upload(file);
    end_turn(file->desk, &turn, 0);
}
