/*
 * What an heir does with the desk of a process that has died, at whatever instant. It may be killed
 * in turn, so each step leaves the records sound.
 *
 *   a draft    carries on, and is sent afresh. If a write to it may have been lost, it is kept, its
 *              node is withdrawn, and its writers' handles fail from then on.
 *   a handle   keeps its id. One that was being released is released.
 *   an intent  gets its claim back before any call can come, and is finished by the same call when
 *              that comes again.
 *
 * A call does not come again on a kernel that cannot resend, or if its caller has been killed. So
 * after a while the heir finishes the other intents itself, and revokes the handles that no opener
 * has shown to have.
 */
#include <stdlib.h>

#include "base/array.h"
#include "base/clock.h"
#include "base/log.h"
#include "client/desk_state.h"
#include "client/internal.h"

/* Calls that come again are the first that the heir gets. */
#define PATIENCE_MS 5000

struct numbers {
    uint64_t *items;
    size_t count, capacity;
};

struct unfinished {
    struct intent intent;
    char name[NAME_LENGTH_MAX + 1], new_name[NAME_LENGTH_MAX + 1];
    struct catalog_move move; /* of a rename */
    LIST_ENTRY(unfinished) link;
};

struct legacy {
    struct desk *desk;
    struct numbers files;            /* inodes, each with a hold until the desk resumes */
    struct numbers handles;          /* ids of writers' */
    LIST_HEAD(, unfinished) intents; /* under the desk's lock */

    bool has_resumed;
    struct crew *settler;
    struct task settle;
    struct latch stopping;
};

static int add_number(struct numbers *numbers, uint64_t number, struct error *err)
{
    uint64_t *items =
        array_make_room(numbers->items, numbers->count, &numbers->capacity, sizeof *items);

    if (!items)
        return error_no_memory(err);
    numbers->items = items;
    items[numbers->count++] = number;
    return 0;
}

static int malformed(struct error *err)
{
    return error_set(err, -EPROTO, "it is malformed");
}

static int take_file(void *arg, uint64_t id, struct reader *record, struct error *err)
{
    struct legacy *legacy = arg;
    struct desk *desk = legacy->desk;
    struct reader start = *record;
    struct open_file *file = open_file_get(desk, get_u64(&start), true);
    struct staged *staged = NULL;
    const char *staged_id;
    struct error failure;

    if (!file)
        return error_no_memory(err);
    if (!open_file_load(record, file, &staged_id, &failure))
        return malformed(err);
    file->record = id;
    if (failure.code < 0 && !(file->failure = malloc(sizeof failure)))
        return error_no_memory(err);
    if (file->failure)
        *file->failure = failure;

    int rc = *staged_id ? staged_adopt(desk->staging, staged_id, &staged, err) : 0;
    if (rc == -ENOMEM || rc == -ENFILE) /* the next heir may do better */
        return rc;
    if (rc < 0)
        log_error("%s", err->text);
    if (rc < 0 && file->is_being_written)
        draft_note_gap(file, 0, UINT64_MAX, -EIO);
    file->staged = staged;
    return add_number(&legacy->files, file->ino, err);
}

static int take_handle(void *arg, uint64_t id, struct reader *record, struct error *err)
{
    struct legacy *legacy = arg;
    struct desk *desk = legacy->desk;
    struct handle loaded = {.id = id, .is_inherited = true};
    uint64_t ino;

    if (!handle_load(record, &loaded, &ino))
        return malformed(err);
    struct handle *handle = malloc(sizeof *handle);
    loaded.file = handle ? open_file_get(desk, ino, true) : NULL;
    if (!loaded.file) {
        free(handle);
        return error_no_memory(err);
    }
    *handle = loaded;
    LIST_INSERT_HEAD(&handle->file->handles, handle, link);
    logbook_set_owner(desk->handle_book, id, handle);
    handle->file->writers += handle->writes;
    return handle_writes(handle) ? add_number(&legacy->handles, id, err) : 0;
}

/* The kernel releases a handle only after the last write through it has been answered. */
static bool may_have_lost_write(const struct open_file *file)
{
    const struct desk_config *config = &file->desk->config;
    const struct handle *handle;

    LIST_FOREACH(handle, &file->handles, link)
        if (handle->writes && handle->state != HANDLE_CLOSING)
            return !config->calls_are_repeated &&
                   config->may_have_lost_write(config->owner, file->ino);
    return false;
}

/* Why its writers cannot carry on, or NULL. */
static const char *find_loss(struct open_file *file, const struct node *node)
{
    struct error ignored; /* the words below say it */

    file->outlet = desk_outlet(file->desk, node, &ignored);
    if (!file->outlet)
        return "its source is no longer writable";
    if (file->gap_end == UINT64_MAX)
        return "some of its bytes are lost";
    if (!node->is_removed && may_have_lost_write(file))
        return "a write that may have been under way has not been resent";
    return NULL;
}

/* The gap makes it final, and has the node withdrawn even if it is no draft. */
static void lose(struct open_file *file, const char *url_to_keep_as)
{
    struct handle *handle;

    if (url_to_keep_as && file->staged && staged_size(file->staged) > 0 && !draft_has_gap(file))
        open_file_keep(file, url_to_keep_as);
    draft_note_gap(file, 0, UINT64_MAX, -EIO);
    open_file_save(file);
    LIST_FOREACH(handle, &file->handles, link) {
        handle->is_lost |= handle->writes;
        handle->writes = false;
        handle_save(handle);
    }
    file->writers = 0;
}

static void report_and_lose(struct open_file *file, const struct node *node, const char *reason)
{
    char url[SOURCE_URL_MAX];
    struct error err;

    desk_format_url(file->desk, node, node->path, url);
    error_set(&err, -EIO,
              "%s is not published: it was open for writing when the serving process "
              "ended, and %s",
              url, reason);
    desk_report_failure(file->desk, node, false, &err);
    file->desk->failed_publishes++;
    lose(file, node->is_draft && !node->is_removed ? url : NULL);
}

/* The namespace has been made anew, so there is no node to mend. */
static void lose_nameless(struct open_file *file)
{
    log_error("a file that was open for writing is not published: the namespace has been lost");
    lose(file, file->is_changed ? STAGING_UNKNOWN_DESTINATION : NULL);
    file->is_being_written = false;
    draft_drop(file);
}

static int mend_file(struct open_file *file, struct error *err)
{
    struct node_copy found;
    struct node *node = &found.node;

    if (!file->is_being_written)
        return 0;
    int rc = namespace_get(file->desk->names, file->ino, &found, err);
    if (rc == -ESTALE)
        lose_nameless(file);
    if (rc < 0)
        return rc == -ESTALE ? 0 : rc;
    file->is_changed |= file->staged && staged_size(file->staged) != node->entry.size;
    if (file->is_changed && file->staged && draft_match_node(file, node, err) < 0)
        return err->code;

    const char *loss = file->writers > 0 ? find_loss(file, node) : NULL;
    if (loss)
        report_and_lose(file, node, loss);
    if (file->writers == 0)
        open_file_end_writing(file, node);
    else
        file->desk->written_files++;
    return 0;
}

static int mend_files(struct legacy *legacy, struct error *err)
{
    int rc = 0;

    for (size_t i = 0; rc == 0 && i < legacy->files.count; i++) {
        struct open_file *file = open_file_get(legacy->desk, legacy->files.items[i], false);

        rc = mend_file(file, err);
        open_file_let_go(file);
    }
    return rc;
}

/* A create that has got as far as its handle needs nothing more, and any other starts again. */
static void undo_create(const struct intent *intent)
{
    struct desk *desk = intent->desk;
    const struct site *site = &intent->site;
    struct node_copy found;
    struct error err;

    if (namespace_find(desk->names, site->ino, site->name, &found, &err) <= 0 ||
        !found.node.is_held)
        return;
    struct open_file *file = open_file_get(desk, found.node.ino, false);
    if (!file && namespace_remove(desk->names, site->ino, site->name, clock_now_ns(), &err) < 0)
        log_error("cannot record that a file has gone: %s", err.text);
    open_file_let_go(file);
}

static void keep_name(struct site *site, char room[NAME_LENGTH_MAX + 1])
{
    if (site->name)
        site->name = memcpy(room, site->name, strlen(site->name) + 1);
}

static int take_intent(void *arg, uint64_t id, struct reader *record, struct error *err)
{
    struct legacy *legacy = arg;
    struct desk *desk = legacy->desk;
    struct unfinished *unfinished = malloc(sizeof *unfinished);

    if (!unfinished)
        return error_no_memory(err);
    struct intent *intent = &unfinished->intent;
    *intent = (struct intent){desk, .record = id, .is_inherited = true};
    int rc = intent_load(record, intent) ? 0 : malformed(err);
    keep_name(&intent->site, unfinished->name);
    keep_name(&intent->to, unfinished->new_name);
    if (rc == 0 && intent->kind == INTENT_CREATE) {
        undo_create(intent);
    } else if (rc == 0 && (rc = intent_claim(intent, err)) == 0) {
        unfinished->move = (struct catalog_move){intent->claim.source, intent->site.path};
        if (intent->kind == INTENT_RENAME)
            catalog_begin_move(client_catalog(desk->client), &unfinished->move);
        LIST_INSERT_HEAD(&legacy->intents, unfinished, link);
        return 0;
    }
    free(unfinished);
    if (rc < 0 && rc != -ESTALE) /* which is of a namespace that has been made anew */
        return rc;
    logbook_erase(desk->intent_book, id);
    return 0;
}

/* With NULL, any. */
static struct unfinished *find_unfinished(struct legacy *legacy, const struct ticket *ticket,
                                          bool takes)
{
    struct unfinished *unfinished;

    pthread_mutex_lock(&legacy->desk->lock);
    LIST_FOREACH(unfinished, &legacy->intents, link)
        if (!ticket || unfinished->intent.ticket.number == ticket->number)
            break;
    if (unfinished && takes)
        LIST_REMOVE(unfinished, link);
    pthread_mutex_unlock(&legacy->desk->lock);
    return unfinished;
}

static void free_unfinished(struct unfinished *unfinished)
{
    if (unfinished->intent.kind == INTENT_RENAME)
        catalog_end_move(client_catalog(unfinished->intent.desk->client), &unfinished->move);
    free(unfinished);
}

bool desk_has_begun(struct desk *desk, struct ticket ticket)
{
    return ticket.is_repeated && desk->legacy && find_unfinished(desk->legacy, &ticket, false);
}

bool legacy_finish(struct intent *repeated, int *rc, struct error *err)
{
    struct legacy *legacy = repeated->desk->legacy;
    struct unfinished *unfinished = legacy && repeated->ticket.is_repeated
                                        ? find_unfinished(legacy, &repeated->ticket, true)
                                        : NULL;

    if (!unfinished)
        return false;
    *rc = intent_run(&unfinished->intent, err);
    repeated->ino = unfinished->intent.ino;
    intent_end(&unfinished->intent);
    free_unfinished(unfinished);
    return true;
}

/* The kernel takes the call to have failed, so it must look up again what that has changed. */
static void finish_unasked(struct legacy *legacy)
{
    struct desk *desk = legacy->desk;
    struct error err;

    for (struct unfinished *unfinished; (unfinished = find_unfinished(legacy, NULL, true));) {
        struct intent *intent = &unfinished->intent;

        if (intent_run(intent, &err) < 0)
            log_error("cannot finish a change that a restart has cut short: %s", err.text);
        if (intent->kind == INTENT_ATTRIBUTES)
            desk->config.outdated(desk->config.owner, intent->ino);
        else if (intent->ino != 0 && intent->kind != INTENT_MKDIR)
            desk_retire(desk, intent->ino);
        if (intent->move.displaced != 0)
            desk_retire(desk, intent->move.displaced);
        intent_end(intent);
        free_unfinished(unfinished);
    }
}

/* Its record stays as it is, or the next heir would release it as if its opener had. */
static void revoke_if_unclaimed(struct desk *desk, uint64_t id)
{
    pthread_mutex_lock(&desk->lock);
    struct handle *handle = logbook_owner(desk->handle_book, id);
    bool is_unclaimed = handle && handle->is_inherited && handle->state == HANDLE_OFFERED;
    if (is_unclaimed)
        handle->state = HANDLE_CLOSING;
    pthread_mutex_unlock(&desk->lock);
    if (is_unclaimed)
        handle_revoke(handle);
}

static void settle(struct task *task)
{
    struct legacy *legacy = CONTAINER_OF(task, struct legacy, settle);

    if (!legacy->desk->config.calls_are_repeated)
        finish_unasked(legacy);
    (void)latch_wait_ms(&legacy->stopping, PATIENCE_MS);
    finish_unasked(legacy);
    for (size_t i = 0; i < legacy->handles.count; i++)
        revoke_if_unclaimed(legacy->desk, legacy->handles.items[i]);
}

int legacy_take(struct desk *desk, struct error *err)
{
    struct legacy *legacy = desk->legacy = malloc(sizeof *legacy);

    if (!legacy)
        return error_no_memory(err);
    *legacy = (struct legacy){desk, .settle.run = settle, .stopping = LATCH_INIT};
    for (uint32_t i = 0; i < desk->client->branch_count; i++)
        if (desk->client->branches[i].outlet) /* its predecessor may have had to */
            desk_forget_directory(desk, i);
    if (crew_start("warmfs-settle", 1, &legacy->settler, err) < 0 ||
        logbook_replay(desk->file_book, take_file, legacy, err) < 0 ||
        logbook_replay(desk->handle_book, take_handle, legacy, err) < 0 ||
        mend_files(legacy, err) < 0)
        return err->code;
    return logbook_replay(desk->intent_book, take_intent, legacy, err);
}

/* A file's record goes only after the kernel has been told, so a kill cannot keep that from it. */
void desk_resume(struct desk *desk, void (*release)(void *arg, struct handle *handle), void *arg)
{
    struct legacy *legacy = desk->legacy;

    legacy->has_resumed = true;
    for (size_t i = 0; i < legacy->files.count; i++) {
        struct open_file *file = open_file_get(desk, legacy->files.items[i], false);

        desk->config.outdated(desk->config.owner, file->ino);
        open_file_let_go(file);
        open_file_let_go(file); /* take_file()'s hold */
    }
    for (size_t i = 0; i < legacy->handles.count; i++) {
        struct handle *handle = logbook_owner(desk->handle_book, legacy->handles.items[i]);

        if (handle->state == HANDLE_CLOSING)
            release(arg, handle);
    }
    crew_post(legacy->settler, &legacy->settle);
}

bool legacy_stop(struct legacy *legacy)
{
    if (!legacy)
        return true;
    latch_open(&legacy->stopping);
    crew_stop(legacy->settler);
    for (struct unfinished *unfinished; (unfinished = find_unfinished(legacy, NULL, true));)
        free_unfinished(unfinished);
    return legacy->has_resumed;
}

void legacy_free(struct legacy *legacy)
{
    if (!legacy)
        return;
    free(legacy->files.items);
    free(legacy->handles.items);
    free(legacy);
}
