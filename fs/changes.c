#include "fs/changes.h"

#include <stdlib.h>

#include "base/log.h"
#include "fs/internal.h"

#define DISK_THREADS 64
#define STORE_THREADS 256

struct changes {
    struct desk *desk;
    struct crew *crews[PACE_OF_STORE + 1];

    pthread_mutex_t lock; /* over the rest, and the order in which changes are posted */
    pthread_cond_t released;
    TAILQ_HEAD(, change) releases; /* that have not ended, oldest first */
    uint64_t release_count;
};

int changes_start(const struct desk_config *config, struct changes **out, struct error *err)
{
    struct changes *changes = calloc(1, sizeof *changes);

    if (!changes)
        return error_no_memory(err);
    pthread_mutex_init(&changes->lock, NULL);
    pthread_cond_init(&changes->released, NULL);
    TAILQ_INIT(&changes->releases);
    *out = changes;

    int rc = crew_start("warmfs-stage", DISK_THREADS, &changes->crews[PACE_OF_DISK], err);
    if (rc == 0)
        rc = crew_start("warmfs-change", STORE_THREADS, &changes->crews[PACE_OF_STORE], err);
    return rc < 0 ? rc : desk_start(config, &changes->desk, err);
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

struct change *change_create(fuse_req_t request, fuse_ino_t ino, const struct fuse_file_info *file,
                             size_t bytes)
{
    struct fs *fs = fuse_req_userdata(request);
    struct change *change = malloc(sizeof *change + bytes);

    if (!change) {
        respond_no_memory(request);
        return NULL;
    }
    *change = (struct change){fs, fs->changes->desk, request, ino};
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
    bool has_handle = change->file.fh != 0; /* before an open makes one */
    struct error err;

    if (change->serve(change, &err) < 0)
        change_reply_error(change->request, change->action, has_handle, &err);
    if (change->is_release) {
        pthread_mutex_lock(&changes->lock);
        TAILQ_REMOVE(&changes->releases, change, release_link);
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
    if (change->is_release) {
        changes->release_count++;
        TAILQ_INSERT_TAIL(&changes->releases, change, release_link);
    }
    crew_post(changes->crews[pace], &change->task);
    pthread_mutex_unlock(&changes->lock);
}

static bool must_wait(const struct changes *changes, uint64_t releases_before, fuse_ino_t ino)
{
    const struct change *release;

    TAILQ_FOREACH(release, &changes->releases, release_link)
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
    else if (respond_created(change->request, &entry, file) < 0)
        desk_release(handle_of(file));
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
