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

static int add_handle(struct desk *desk, uint64_t ino, struct handle **out, struct error *err)
{
    struct handle *handle = calloc(1, sizeof *handle);
    struct open_file *file = handle ? open_file_get(desk, ino, true) : NULL;

    if (!file) {
        free(handle);
        return error_no_memory(err);
    }
    handle->file = file;
    pthread_mutex_lock(&desk->lock);
    LIST_INSERT_HEAD(&file->handles, handle, link);
    pthread_mutex_unlock(&desk->lock);
    *out = handle;
    return 0;
}

static void remove_handle(struct handle *handle)
{
    struct open_file *file = handle->file;

    pthread_mutex_lock(&file->desk->lock);
    LIST_REMOVE(handle, link);
    pthread_mutex_unlock(&file->desk->lock);
    free(handle);
    open_file_let_go(file);
}

static void add_writer(struct handle *handle)
{
    handle->writes = true;
    if (handle->file->writers++ == 0)
        handle->file->desk->written_files++;
}

/* An append to a version that has been replaced elsewhere would undo that change. */
static int begin_writing(struct open_file *file, const struct node *node, enum opening opening,
                         struct error *err)
{
    struct desk *desk = file->desk;

    file->outlet = desk_outlet(desk, node, err);
    if (!file->outlet)
        return err->code;
    if (node->is_removed)
        return file->staged ? 0 : error_set(err, -ESTALE, "/%s has been removed", node->path);
    if (opening == OPEN_TO_WRITE && !node->stale &&
        ufs_confirm(file->outlet, node->path, node->entry.version, err) < 0) {
        if (err->code == -ESTALE)
            desk_retire(desk, node->ino);
        return err->code;
    }
    file->is_in_store = file->is_published = true;
    return namespace_hold(desk->names, node->ino, &file->seen_ns, err);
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
static void end_writing(struct open_file *file, struct node *node, bool publishes)
{
    struct desk *desk = file->desk;
    struct error err;

    if (publishes && !file->failure && draft_check_whole(file, node, &err) == 0)
        (void)draft_publish(file, node, &err);
    if (namespace_let_go(desk->names, node->ino, file->seen_ns, &err) < 0)
        log_error("cannot record that a file is closed: %s", err.text);
    if (node->is_removed) {
        draft_drop_upload(file);
    } else {
        if (node->is_draft || draft_has_gap(file))
            withdraw(file, node);
        draft_drop(file);
    }
    free(file->failure);
    file->failure = NULL;
    file->gap_start = file->gap_end = 0;
    file->is_mapped = false;
    desk->written_files--;
}

static void remove_writer(struct handle *handle, struct node *node, bool publishes)
{
    if (handle->writes && --handle->file->writers == 0)
        end_writing(handle->file, node, publishes);
    remove_handle(handle);
}

static int open_to_write(struct desk *desk, struct node *node, enum opening opening,
                         struct handle **out, struct error *err)
{
    int rc = add_handle(desk, node->ino, out, err);
    if (rc < 0)
        return rc;
    struct open_file *file = (*out)->file;

    if (file->writers == 0)
        rc = begin_writing(file, node, opening, err);
    if (rc == 0)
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
int desk_try_open_to_read(struct desk *desk, uint64_t ino, struct handle **out, struct error *err)
{
    int rc = add_handle(desk, ino, out, err);

    if (rc == 0 && (rc = check_readable((*out)->file, err)) < 0)
        remove_handle(*out);
    return rc;
}

int desk_open(struct desk *desk, uint64_t ino, enum opening opening, struct handle **out,
              struct error *err)
{
    bool reads = opening == OPEN_TO_READ;
    int rc = reads ? desk_try_open_to_read(desk, ino, out, err) : -EAGAIN;
    struct turn turn;

    if (rc != -EAGAIN)
        return rc;
    if (begin_turn(desk, ino, &turn, err) < 0)
        return err->code;
    rc = reads ? desk_try_open_to_read(desk, ino, out, err)
               : open_to_write(desk, turn.node, opening, out, err);
    return end_turn(desk, &turn, rc);
}

static int create(struct desk *desk, const struct site *site, const struct newcomer *newcomer,
                  uint64_t *ino, struct handle **out, struct error *err)
{
    struct node node = desk_new_node(site, S_IFREG, &newcomer->attributes);
    struct ufs *outlet = desk_check_newcomer(desk, site, err);
    struct staged *staged;

    if (!outlet || staged_create(desk->staging, &staged, err) < 0)
        return err->code;
    node.entry.version = DRAFT_VERSION;
    node.is_held = node.is_draft = true;
    node.seen_ns = NODE_ALWAYS;
    int rc = namespace_graft(desk->names, &node, err);
    if (rc == 0 && (rc = add_handle(desk, node.ino, out, err)) < 0)
        (void)namespace_remove(desk->names, site->ino, site->name, clock_now_ns(), err);
    if (rc < 0) {
        staged_let_go(staged);
        return rc;
    }
    struct open_file *file = (*out)->file;
    file->outlet = outlet;
    file->seen_ns = clock_now_ns();
    file->group_yields = newcomer->attributes.given & ATTRIBUTE_GID_YIELDS;
    file->staged = staged;
    add_writer(*out);
    desk_touch(desk, site->ino);
    *ino = node.ino;
    return 0;
}

int desk_create(struct desk *desk, const struct newcomer *newcomer, uint64_t *ino,
                struct handle **out, struct error *err)
{
    struct claim claim;
    struct site site;

    site_init(&site, newcomer->directory, newcomer->name);
    if (desk_claim(desk, &claim, &site, NULL, err) < 0)
        return err->code;
    int rc = create(desk, &site, newcomer, ino, out, err);
    claim_end(&desk->claims, &claim);
    return rc;
}

bool handle_writes(const struct handle *handle)
{
    return handle->writes;
}

bool handle_is_staged(const struct handle *handle)
{
    return handle->file->staged;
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

    if (begin_turn(file->desk, file->ino, &turn, err) < 0)
        return err->code;
    if (!write->is_mapped)
        authors_add(&handle->authors, write->thread);
    return end_turn(file->desk, &turn, draft_write(file, turn.node, write, err));
}

int desk_resize(struct handle *handle, pid_t thread, uint64_t size, enum resizing resizing,
                struct error *err)
{
    struct open_file *file = handle->file;
    struct turn turn;

    if (begin_turn(file->desk, file->ino, &turn, err) < 0)
        return err->code;
    if (resizing == RESIZE_IF_SHORTER && size <= turn.node->entry.size)
        return end_turn(file->desk, &turn, 0);
    int rc = draft_resize(file, turn.node, size, err);
    if (rc == 0)
        authors_add(&handle->authors, thread);
    return end_turn(file->desk, &turn, rc);
}

int desk_truncate(struct desk *desk, uint64_t ino, uint64_t size, struct error *err)
{
    struct handle *handle;
    struct turn turn;

    if (begin_turn(desk, ino, &turn, err) < 0)
        return err->code;
    bool is_being_written = turn.node->is_draft;
    int rc = open_to_write(desk, turn.node, OPEN_TO_WRITE, &handle, err);
    if (rc < 0)
        return end_turn(desk, &turn, rc);
    rc = draft_resize(handle->file, turn.node, size, err);
    if (rc == 0 && !is_being_written)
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

    if (begin_turn(file->desk, file->ino, &turn, err) < 0)
        return err->code;
    if (file->is_mapped || authors_include(&handle->authors, thread))
        rc = draft_publish(file, turn.node, err);
    else if (file->failure && !turn.node->is_removed)
        rc = (*err = *file->failure).code;
    else
        rc = draft_check_whole(file, turn.node, err);
    file->is_flushed = true;
    return end_turn(file->desk, &turn, rc);
}

int desk_sync(struct handle *handle, struct error *err)
{
    struct open_file *file = handle->file;
    struct turn turn;

    if (begin_turn(file->desk, file->ino, &turn, err) < 0)
        return err->code;
    return end_turn(file->desk, &turn, draft_publish(file, turn.node, err));
}

void desk_release(struct handle *handle)
{
    struct desk *desk = handle->file->desk;
    struct turn turn;
    struct error err;

    if (!handle->writes) {
        remove_handle(handle);
    } else if (begin_turn(desk, handle->file->ino, &turn, &err) < 0) {
        log_error("cannot close a file: %s", err.text);
    } else {
        remove_writer(handle, turn.node, true);
        end_turn(desk, &turn, 0);
    }
}

/* Should it be staged in between, it is small, or somebody else holds it. */
bool desk_try_release(struct handle *handle)
{
    if (handle->writes || handle_is_staged(handle))
        return false;
    remove_handle(handle);
    return true;
}

static void keep(struct open_file *file, const struct node *node)
{
    char url[SOURCE_URL_MAX];
    struct error err;

    desk_format_url(file->desk, node, node->path, url);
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
    struct turn turn;
    struct error err;

    if (file->writers == 0 || begin_turn(file->desk, file->ino, &turn, &err) < 0)
        return;
    bool is_due = turn.node->is_draft && !turn.node->is_removed && !file->failure &&
                  draft_check_whole(file, turn.node, &err) == 0;
    if (is_due && turn.node->entry.size > 0)
        keep(file, turn.node);
    else if (is_due && is_closed && file->is_flushed)
        (void)draft_publish(file, turn.node, &err);
    draft_drop_upload(file);
    end_turn(file->desk, &turn, 0);
}
