/* The desk's life, its table of open files, and what all its changes have in common. */
#include <stdlib.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/log.h"
#include "client/desk_state.h"
#include "client/internal.h"

static void abort_left(void *arg, const char *journal)
{
    struct desk *desk = arg;
    struct client *client = desk->client;
    struct error err;
    int rc = -ENXIO;

    for (uint32_t i = 0; rc == -ENXIO && i < client->branch_count && !desk->is_stopping; i++) {
        struct ufs *outlet = client->branches[i].outlet;

        if (outlet)
            rc = upload_abort_left(outlet, journal, &err);
    }
    if (rc < 0 && rc != -ENXIO) {
        log_warn("cannot abort an unfinished upload yet: %s", err.text);
        desk->may_have_leftovers = rc != -EACCES;
    }
}

static void sweep(struct task *task)
{
    struct desk *desk = CONTAINER_OF(task, struct desk, sweep);

    desk->may_have_leftovers = false;
    staging_visit_journals(desk->staging, abort_left, desk);
    desk->is_sweeping = false;
}

void desk_sweep(struct desk *desk)
{
    if (desk->may_have_leftovers && !atomic_exchange(&desk->is_sweeping, true))
        crew_post(desk->sweeper, &desk->sweep);
}

static void await_quiet(void *desk, uint64_t ino)
{
    desk_await_quiet(desk, ino);
}

int desk_start(const struct desk_config *config, struct desk **out, struct error *err)
{
    struct desk *desk = calloc(1, sizeof *desk);

    if (!desk)
        return error_no_memory(err);
    desk->config = *config;
    desk->client = config->client;
    desk->names = config->client->names;
    desk->sweep.run = sweep;
    desk->is_starting = true;
    claims_init(&desk->claims);
    pthread_mutex_init(&desk->lock, NULL);

    const struct herald_config herald = {config->client,   config->warms, config->state_dir,
                                         config->top_name, await_quiet,   desk};
    int rc = staging_open(&config->staging, &desk->staging, err);
    if (rc == 0)
        rc = desk_open_books(desk, err);
    if (rc == 0 && estate_is_inherited(config->estate))
        rc = legacy_take(desk, err);
    if (rc == 0)
        rc = crew_start("warmfs-sweep", 1, &desk->sweeper, err);
    if (rc == 0)
        rc = herald_start(&herald, &desk->herald, err);
    if (rc < 0) {
        desk_stop(desk, false);
        desk_free(desk);
        return rc;
    }
    staging_take_stock(desk->staging);
    desk->is_starting = false;
    desk_register_metrics(desk);
    desk->may_have_leftovers = true;
    desk_sweep(desk);
    *out = desk;
    return 0;
}

/* Only those who change the table may walk it without the lock, and they have stopped. */
void desk_stop(struct desk *desk, bool all_are_closed)
{
    struct open_file *file;

    desk->is_passed_on = !legacy_stop(desk->legacy);
    for (size_t i = 0; i < DESK_BUCKETS && !desk->is_passed_on; i++)
        LIST_FOREACH(file, &desk->buckets[i], link)
            open_file_abandon(file, all_are_closed);
    metrics_unregister(&desk->collector);
    herald_stop(desk->herald);
    desk->is_stopping = true;
    crew_stop(desk->sweeper);
}

static void free_file(struct open_file *file)
{
    (file->desk->is_passed_on ? staged_pass_on : staged_let_go)(file->staged);
    free(file->failure);
    free(file);
}

void desk_free(struct desk *desk)
{
    for (size_t i = 0; i < DESK_BUCKETS; i++) {
        for (struct open_file *file = LIST_FIRST(&desk->buckets[i]), *next; file; file = next) {
            next = LIST_NEXT(file, link);
            for (struct handle *handle = LIST_FIRST(&file->handles), *later; handle;
                 handle = later) {
                later = LIST_NEXT(handle, link);
                free(handle);
            }
            free_file(file);
        }
    }
    legacy_free(desk->legacy);
    logbook_close(desk->file_book);
    logbook_close(desk->handle_book);
    logbook_close(desk->intent_book);
    staging_close(desk->staging);
    free(desk);
}

struct desk_counters desk_counters(struct desk *desk)
{
    return (struct desk_counters){desk->written_files, desk->published_files, desk->published_bytes,
                                  desk->failed_publishes};
}

struct staging *desk_staging(const struct desk *desk)
{
    return desk->staging;
}

struct open_file *open_file_get(struct desk *desk, uint64_t ino, bool creates)
{
    struct open_files *bucket = &desk->buckets[ino % DESK_BUCKETS];
    struct open_file *file;

    pthread_mutex_lock(&desk->lock);
    LIST_FOREACH(file, bucket, link)
        if (file->ino == ino)
            break;
    if (!file && creates && (file = calloc(1, sizeof *file))) {
        file->desk = desk;
        file->ino = ino;
        LIST_INSERT_HEAD(bucket, file, link);
    }
    if (file)
        file->holds++;
    pthread_mutex_unlock(&desk->lock);
    return file;
}

void open_file_let_go(struct open_file *file)
{
    if (!file)
        return;
    pthread_mutex_lock(&file->desk->lock);
    bool is_last = --file->holds == 0;
    if (is_last)
        LIST_REMOVE(file, link);
    if (is_last && file->record)
        logbook_erase(file->desk->file_book, file->record);
    pthread_mutex_unlock(&file->desk->lock);
    if (is_last)
        free_file(file);
}

/* Returns 1 if the site's path is as it was. */
static int locate(struct desk *desk, struct site *site, bool is_claimed, struct error *err)
{
    char path[PATH_LENGTH_MAX + 1];

    if (!site)
        return 1;
    if (namespace_get(desk->names, site->ino, &site->copy, err) < 0)
        return err->code;
    if ((site->name && !path_name_is_valid(site->name)) ||
        path_join(is_claimed ? path : site->path, site->copy.node.path, site->name ?: "") < 0)
        return error_set(err, -ENAMETOOLONG, "a name may have %d bytes, and a path %d",
                         NAME_LENGTH_MAX, PATH_LENGTH_MAX);
    return !is_claimed || strcmp(path, site->path) == 0;
}

/* A rename that came first may have moved the sites during the wait. */
int desk_claim(struct desk *desk, struct claim *claim, struct site *one, struct site *other,
               struct error *err)
{
    int rc = 0;

    while (rc == 0) {
        if (locate(desk, one, false, err) < 0 || locate(desk, other, false, err) < 0)
            return err->code;
        if (other && other->copy.node.source != one->copy.node.source)
            return error_set(err, -EXDEV, "nothing can be renamed from one source to another");
        *claim = (struct claim){
            one->copy.node.source, {one->path, other ? other->path : NULL}, !one->name};
        claim_begin(&desk->claims, claim);
        rc = locate(desk, one, true, err);
        if (rc > 0)
            rc = locate(desk, other, true, err);
        if (rc <= 0)
            claim_end(&desk->claims, claim);
    }
    return MIN(rc, 0);
}

void desk_await_quiet(struct desk *desk, uint64_t ino)
{
    struct site site;
    struct claim claim;
    struct error ignored; /* then there is nothing to wait for */

    site_init(&site, ino, NULL);
    if (desk_claim(desk, &claim, &site, NULL, &ignored) == 0)
        claim_end(&desk->claims, &claim);
}

struct ufs *desk_outlet(const struct desk *desk, const struct node *node, struct error *err)
{
    struct ufs *outlet = client_outlet(desk->client, node);

    if (!outlet)
        error_set(err, -EROFS, "/%s is not in a source with --rw", node->path);
    return outlet;
}

struct amendment desk_amendment(const struct desk *desk, const struct node *node)
{
    const struct catalog_source *served = &desk->client->served[node->source];

    return (struct amendment){served->store, served->salt};
}

int desk_adopt(struct desk *desk, const struct node *node, const struct ufs *outlet,
               const struct stored *stored, struct error *err)
{
    struct amendment amendment = desk_amendment(desk, node);

    if (S_ISREG(node->entry.mode))
        amendment.version = stored->version;
    if (ufs_keeps_attributes(outlet)) {
        amendment.ownership = &stored->entry;
        amendment.mtime_ns = &stored->entry.mtime_ns;
    } else {
        amendment.makes_attributes_own = true;
    }
    return namespace_amend(desk->names, node->ino, &amendment, err);
}

/* If the call that removed a node has failed, the kernel still finds it by its name. */
void desk_retire(struct desk *desk, uint64_t ino)
{
    static const struct amendment stale = {.makes_stale = true};
    struct node_copy found;
    struct error err;

    bool is_removed = namespace_get(desk->names, ino, &found, &err) == 0 && found.node.is_removed;
    if ((is_removed ? namespace_amend(desk->names, ino, &stale, &err)
                    : namespace_set_stale(desk->names, ino, NODE_ALWAYS, &err)) < 0)
        log_error("cannot record that a file has changed: %s", err.text);
    if (!desk->is_starting) /* desk_resume() makes up for it */
        desk->config.outdated(desk->config.owner, ino);
}

void desk_touch(struct desk *desk, uint64_t directory)
{
    const struct amendment touched = {.mtime_ns = &(int64_t){clock_date_ns()}};
    struct error ignored; /* the change itself has been recorded */

    (void)namespace_amend(desk->names, directory, &touched, &ignored);
}

void desk_format_url(const struct desk *desk, const struct node *node, const char *path,
                     char out[SOURCE_URL_MAX])
{
    source_format_url(out, desk->client->served[node->source].store, path);
}
