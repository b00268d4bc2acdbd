#include "fs/changes.h"

#include <stdlib.h>

#include "base/log.h"
#include "fs/internal.h"

#define DISK_THREADS 64
#define STORE_THREADS 256

/* In the estate: a 32-bit version, and the 64-bit inode of each write that was left unanswered. */
#define UNANSWERED "unanswered-writes"
#define UNANSWERED_VERSION 1

struct changes {
    struct fs *fs;
    struct desk *desk;
    struct crew *crews[PACE_OF_STORE + 1];
    struct reader unanswered; /* during the start; failed unless the last process has left word */

    pthread_mutex_t lock; /* over the rest, and the order in which changes are posted */
    pthread_cond_t released;
    struct change_queue releases, writes; /* that have not ended, oldest first */
    uint64_t release_count;
};

static void drop_attributes(void *owner, uint64_t ino)
{
    const struct changes *changes = owner;

    fs_drop_attributes(changes->fs, ino);
}

static bool may_have_lost_write(void *owner, uint64_t ino)
{
    const struct changes *changes = owner;
    struct reader inos = changes->unanswered;

    if (get_u32(&inos) != UNANSWERED_VERSION)
        return true;
    while (inos.left > 0 && !inos.failed)
        if (get_u64(&inos) == ino)
            return true;
    return inos.failed;
}

static void withdraw_key(void *changes, uint64_t ino)
{
    key_table_withdraw(((struct changes *)changes)->fs->key_table, ino);
}

static void release_inherited(void *changes, struct handle *handle)
{
    changes_release(changes, NULL, handle);
}

/* The word is only about its own process, so it goes before this one takes a request. */
static int start_desk(struct changes *changes, struct desk_config config, struct error *err)
{
    char *word = NULL;
    size_t size = 0;

    if (estate_get_bytes(config.estate, UNANSWERED, &word, &size, err) == 0)
        changes->unanswered = reader_over(word, size);
    config.outdated = drop_attributes;
    config.changing = withdraw_key;
    config.may_have_lost_write = may_have_lost_write;
    config.owner = changes;
    int rc = desk_start(&config, &changes->desk, err);
    changes->unanswered = (struct reader){0};
    free(word);
    if (rc < 0)
        return rc;
    estate_remove(config.estate, UNANSWERED);
    return 0;
}

int changes_start(struct fs *fs, const struct desk_config *config, struct error *err)
{
    struct changes *changes = fs->changes = malloc(sizeof *changes);

    if (!changes)
        return error_no_memory(err);
    *changes = (struct changes){fs, .lock = PTHREAD_MUTEX_INITIALIZER,
                                .released = PTHREAD_COND_INITIALIZER};
    TAILQ_INIT(&changes->releases);
    TAILQ_INIT(&changes->writes);

    int rc = crew_start("warmfs-stage", DISK_THREADS, &changes->crews[PACE_OF_DISK], err);
    if (rc == 0)
        rc = crew_start("warmfs-change", STORE_THREADS, &changes->crews[PACE_OF_STORE], err);
    return rc < 0 ? rc : start_desk(changes, *config, err);
}

void changes_resume(struct changes *changes)
{
    if (changes)
        desk_resume(changes->desk, release_inherited, changes);
}

void changes_pause(struct changes *changes)
{
    struct writer word = {0};
    const struct change *write;
    struct error err = {0};

    if (!changes)
        return;
    put_u32(&word, UNANSWERED_VERSION);
    pthread_mutex_lock(&changes->lock);
    TAILQ_FOREACH(write, &changes->writes, link)
        put_u64(&word, write->ino);
    pthread_mutex_unlock(&changes->lock);
    if ((word.failed ? error_no_memory(&err)
                     : estate_put_bytes(changes->fs->config.estate, UNANSWERED, word.data,
                                        word.size, &err)) < 0)
        log_warn("files that are being written may fail after the restart: %s", err.text);
    writer_free(&word);
}

void changes_stop(struct changes *changes, bool all_are_closed)
{
    if (!changes)
        return;
    crew_stop(changes->crews[PACE_OF_DISK]);
    crew_stop(changes->crews[PACE_OF_STORE]);
    if (changes->desk)
        desk_stop(changes->desk, all_are_closed);
}

void changes_free(struct changes *changes)
{
    if (changes && changes->desk)
        desk_free(changes->desk);
    free(changes);
}

struct desk *changes_desk(const struct changes *changes)
{
    return changes->desk;
}

struct ticket changes_ticket(void)
{
    const struct intake_mark mark = intake_current();

    return (struct ticket){mark.unique, mark.is_resent};
}

struct handle *changes_find_handle(fuse_req_t request, const struct fuse_file_info *file)
{
    static const struct error revoked = {
        -EIO, "the serving process ended while the file was being opened; open it again"};
    struct handle *handle = desk_find_handle(fs_of(request)->changes->desk, file->fh);

    if (!handle)
        respond_failure(request, revoked.code, &revoked);
    return handle;
}

/* The opener may have closed the file by now, so the handle goes by its id. */
void changes_note_opening(struct changes *changes, uint64_t handle, int rc)
{
    struct handle *refused = rc < 0 ? desk_take_handle(changes->desk, handle) : NULL;

    if (refused)
        desk_release(refused);
    else
        (void)desk_find_handle(changes->desk, handle);
}

struct change *change_create(fuse_req_t request, fuse_ino_t ino, const struct fuse_file_info *file,
                             size_t bytes)
{
    struct fs *fs = fs_of(request);
    struct handle *handle = NULL;

    if (file && file->fh && !(handle = changes_find_handle(request, file)))
        return NULL;
    struct change *change = malloc(sizeof *change + bytes);
    if (!change) {
        respond_no_memory(request);
        return NULL;
    }
    *change =
        (struct change){fs, fs->changes->desk, request, ino, changes_ticket(), .handle = handle};
    if (file)
        change->file = *file;
    return change;
}

struct change *change_create_named(fuse_req_t request, fuse_ino_t directory,
                                   const struct fuse_file_info *file, const char *name)
{
    struct change *change = change_create(request, directory, file, strlen(name) + 1);

    if (change)
        memcpy(change->bytes, name, strlen(name) + 1);
    return change;
}

/* What programs meet every day, and the errno says it all. On -ESTALE the kernel tries again. */
static bool is_about_name(int code)
{
    return code == -ENOENT || code == -EEXIST || code == -ENOTEMPTY || code == -EXDEV ||
           code == -EROFS || code == -ESTALE || code == -ENAMETOOLONG || code == -ENOTDIR ||
           code == -EISDIR;
}

void change_reply_error(fuse_req_t request, const char *action, bool has_handle,
                        const struct error *err)
{
    bool is_answer = !has_handle && is_about_name(err->code);
    /* These are about workers and this process, and ENOTCONN would pass for a dead mount. */
    bool is_ours = err->code == -ENOTCONN || err->code == -ECANCELED || err->code == -ENXIO ||
                   err->code == -ENOSYS;

    if (action && is_answer)
        log_debug("%s failed: %s", action, err->text);
    else if (action)
        log_error("%s failed: %s", action, err->text);
    if (is_answer)
        respond_code(request, err->code);
    else
        respond_failure(request, is_ours ? -EIO : err->code, err);
}

static void run_change(struct task *task)
{
    struct change *change = CONTAINER_OF(task, struct change, task);
    struct changes *changes = change->fs->changes;
    struct error err;

    if (change->serve(change, &err) < 0)
        change_reply_error(change->request, change->action, change->handle, &err);
    if (change->queue) {
        pthread_mutex_lock(&changes->lock);
        TAILQ_REMOVE(change->queue, change, link);
        if (change->queue == &changes->releases)
            pthread_cond_broadcast(&changes->released);
        pthread_mutex_unlock(&changes->lock);
    }
    free(change);
}

/* A release is in its crew's queue ahead of all that wait for it, so it always gets a thread. */
void change_post(struct change *change, enum pace pace, const char *action,
                 int (*serve)(struct change *change, struct error *err))
{
    struct changes *changes = change->fs->changes;

    change->serve = serve;
    change->action = action;
    change->task.run = run_change;
    pthread_mutex_lock(&changes->lock);
    change->releases_before = changes->release_count;
    changes->release_count += change->queue == &changes->releases;
    if (pace == PACE_OF_DISK)
        change->queue = &changes->writes;
    if (change->queue)
        TAILQ_INSERT_TAIL(change->queue, change, link);
    crew_post(changes->crews[pace], &change->task);
    pthread_mutex_unlock(&changes->lock);
}

static int release(struct change *change, struct error *err)
{
    desk_release(change->handle);
    return change->request ? change_reply(change, 0) : 0;
}

void changes_release(struct changes *changes, fuse_req_t request, struct handle *handle)
{
    struct change *change = malloc(sizeof *change);

    if (change) {
        *change =
            (struct change){changes->fs,        changes->desk,    request,
                            handle_ino(handle), .handle = handle, .queue = &changes->releases};
        change_post(change, PACE_OF_STORE, NULL, release);
    } else if (request) {
        respond_no_memory(request);
    }
}

static bool must_wait(const struct changes *changes, uint64_t releases_before, fuse_ino_t ino)
{
    const struct change *release;

    TAILQ_FOREACH(release, &changes->releases, link)
        if (release->releases_before < releases_before && (ino == 0 || release->ino == ino))
            return true;
    return false;
}

void change_await_releases(const struct change *change, fuse_ino_t ino)
{
    struct changes *changes = change->fs->changes;

    pthread_mutex_lock(&changes->lock);
    while (must_wait(changes, change->releases_before, ino))
        pthread_cond_wait(&changes->released, &changes->lock);
    pthread_mutex_unlock(&changes->lock);
}

bool changes_is_releasing(struct changes *changes, fuse_ino_t ino)
{
    pthread_mutex_lock(&changes->lock);
    bool is_releasing = must_wait(changes, UINT64_MAX, ino);
    pthread_mutex_unlock(&changes->lock);
    return is_releasing;
}

int change_reply(const struct change *change, int rc)
{
    if (rc == 0)
        respond_code(change->request, 0);
    return rc;
}

int change_reply_entry(const struct change *change, uint64_t ino, const struct fuse_file_info *file,
                       struct error *err)
{
    struct client *client = change->fs->client;
    struct node_copy made;

    if (namespace_get(client_names(client), ino, &made, err) < 0)
        return err->code;
    made.node.seen_ns = NODE_ALWAYS; /* it is new, and so has all of its TTL */

    const struct fuse_entry_param entry =
        fs_entry(change->fs, &made.node, catalog_valid_ms(client_catalog(client), &made.node));
    if (!file)
        respond_entry(change->request, &entry);
    else
        changes_note_opening(change->fs->changes, file->fh,
                             respond_created(change->request, &entry, file));
    return 0;
}

struct newcomer change_newcomer(const struct change *change)
{
    const struct fuse_ctx *asker = fuse_req_ctx(change->request);

    return (struct newcomer){change->ino,
                             change->bytes,
                             {ATTRIBUTE_MODE | ATTRIBUTE_UID | ATTRIBUTE_GID | ATTRIBUTE_GID_YIELDS,
                              change->attributes.mode & ACCESSPERMS, asker->uid, asker->gid}};
}
