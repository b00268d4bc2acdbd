/*
 * Renames in a bucket: copy, then delete.
 *
 * A directory is copied a page of its listing at a time, and each confirmed copy is noted in a
 * spool. What is deleted afterwards comes from the spool alone, under the ETag that was noted: the
 * originals if every copy succeeded, and else the copies. So a key that another writer has added or
 * changed meanwhile stays.
 *
 * The spool dies with its process. The heir makes another, by copying again what is still there.
 *
 * Two mounts that make the same move make the same copies. Once an original is gone, the other may
 * be deleting them all, and then the copies are all there is.
 */
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/spool.h"
#include "ufs/gang.h"
#include "ufs/s3_change.h"

#define BATCH_KEYS 1000

/* One key. A marker has no ETags here: there is nothing in it to lose. */
struct passage {
    char below[S3_KEY_LENGTH_MAX + 1]; /* what follows the directory's slash */
    char old_etag[HTTP_ETAG_SIZE];
    char new_etag[HTTP_ETAG_SIZE];
    bool is_copied;
};

struct migration {
    struct ufs *ufs;
    struct ufs_move *move;
    bool target_had_marker;
    struct spool spool;
    const struct s3_item *items; /* of the batch that is being copied */
    _Atomic bool is_overtaken;   /* a key that was listed is gone */
    struct passage batch[BATCH_KEYS];
};

struct file_move {
    struct ufs *ufs;
    const struct ufs_move *move;
};

/* As s3_vacate(), unless the directory is sure to stay because the target lies in it. */
static int leave(struct ufs *ufs, const struct ufs_move *move,
                 int (*remove)(void *arg, struct error *err), void *arg, struct error *err)
{
    size_t folder_length = (size_t)(path_name(move->from) - move->from);

    int rc = strncmp(move->from, move->to, folder_length) == 0
                 ? remove(arg, err)
                 : s3_vacate(ufs, move->from, remove, arg, err);
    return rc < 0 ? error_wrap(err, "it has been copied, but not removed") : 0;
}

static int remove_original(void *arg, struct error *err)
{
    const struct file_move *file = arg;

    return s3_delete(file->ufs, file->move->from, file->move->version, err);
}

static int copy_file(struct ufs *ufs, struct ufs_move *move, struct error *err)
{
    struct s3_object copy;

    move_begin(move);
    int rc = s3_copy(ufs, move, move->from, move->version, HTTP_UNKNOWN, move->to, &copy, err);
    if (rc < 0)
        return rc == -ENOENT ? (err->code = -ESTALE) : rc;
    if (strcmp(copy.etag, move->version) != 0)
        move->copied(move, "", move->version, copy.etag);
    return 0;
}

static int move_file(struct ufs *ufs, struct ufs_move *move, struct error *err)
{
    if (move->stage != MOVE_ARRIVED && copy_file(ufs, move, err) < 0)
        return err->code;
    move->arrived(move);
    return leave(ufs, move, remove_original, &(struct file_move){ufs, move}, err);
}

static int copy_item(const struct migration *migration, const struct s3_item *item,
                     struct passage *passage, struct error *err)
{
    const char *below = path_below(migration->move->from, item->key);
    struct s3_object source = {.size = item->size}, copy;
    char to[S3_KEY_LENGTH_MAX + 1];

    if (item->is_garbled || !below || strlen(item->key) == strlen(migration->move->from))
        return error_set(err, -EILSEQ, "that key cannot be named in a request");
    int rc = s3_make_key(to, migration->move->to, below, err);
    if (rc < 0)
        return rc;
    (void)snprintf(passage->below, sizeof passage->below, "%s", below);
    if (item->size == 0 && !*path_name(to)) {
        to[strlen(to) - 1] = '\0';
        return s3_put_marker(migration->ufs, to, err);
    }
    if (!item->etag && s3_head(migration->ufs, item->key, &source, NULL, err) < 0)
        return err->code;
    (void)snprintf(passage->old_etag, sizeof passage->old_etag, "%s",
                   item->etag ? item->etag : source.etag);
    rc = s3_copy(migration->ufs, migration->move, item->key, passage->old_etag, source.size, to,
                 &copy, err);
    if (rc == 0)
        memcpy(passage->new_etag, copy.etag, sizeof passage->new_etag);
    return rc;
}

static int copy_one(void *arg, size_t index, struct error *err)
{
    struct migration *migration = arg;
    const struct s3_item *item = &migration->items[index];

    int rc = copy_item(migration, item, &migration->batch[index], err);
    if (rc == -ENOENT) {
        migration->is_overtaken = true;
        err->code = -ESTALE;
    }
    if (rc < 0)
        return error_wrap(err, "%.300s", item->key);
    migration->batch[index].is_copied = true;
    return 0;
}

static int note(struct spool *spool, const struct passage *passage, struct error *err)
{
    uint8_t bytes[sizeof *passage + 16];
    struct writer record = writer_over(bytes, sizeof bytes);

    put_string(&record, passage->below);
    put_string(&record, passage->old_etag);
    put_string(&record, passage->new_etag);
    return spool_add(spool, &record, err);
}

/* As spool_next(). */
static int recall(struct spool *spool, struct passage *out, struct error *err)
{
    struct reader record;

    int rc = spool_next(spool, &record, err);
    if (rc <= 0)
        return rc;
    (void)snprintf(out->below, sizeof out->below, "%s", get_string(&record, sizeof out->below - 1));
    (void)snprintf(out->old_etag, sizeof out->old_etag, "%s",
                   get_string(&record, HTTP_ETAG_SIZE - 1));
    (void)snprintf(out->new_etag, sizeof out->new_etag, "%s",
                   get_string(&record, HTTP_ETAG_SIZE - 1));
    return record.failed ? error_set(err, -EIO, "the list of copied keys is damaged") : 1;
}

static int copy_batch(struct migration *migration, const struct s3_item *items, size_t count,
                      struct error *err)
{
    struct error fault;

    memset(migration->batch, 0, count * sizeof *migration->batch);
    migration->items = items;
    int rc = gang_run(migration->ufs, count, copy_one, migration, err);
    for (size_t i = 0; i < count; i++)
        if (migration->batch[i].is_copied &&
            note(&migration->spool, &migration->batch[i], rc < 0 ? &fault : err) < 0)
            return err->code;
    return rc;
}

static int copy_page(void *migration, const struct s3_page *page, struct error *err)
{
    int rc = 0;

    for (size_t at = 0; rc == 0 && at < page->count; at += BATCH_KEYS)
        rc = copy_batch(migration, page->items + at, MIN(page->count - at, BATCH_KEYS), err);
    return rc;
}

static int copy_all(struct migration *migration, struct error *err)
{
    const struct paging wanted = {
        .path = migration->move->from, .is_deep = true, .max_keys = BATCH_KEYS};

    int rc = s3_paging_visit(&wanted, migration->ufs, copy_page, migration, err);
    if (rc == 0 && migration->spool.bytes == 0 && migration->move->stage != MOVE_ARRIVED)
        return error_set(err, -ENOENT, "there is no such folder");
    return rc;
}

static int report_copies(struct migration *migration, struct error *err)
{
    struct ufs_move *move = migration->move;
    struct passage *passage = migration->batch;

    int rc = spool_rewind(&migration->spool, err);
    while (rc >= 0 && (rc = recall(&migration->spool, passage, err)) > 0)
        if (*passage->below && path_is_valid(passage->below) &&
            strcmp(passage->old_etag, passage->new_etag) != 0)
            move->copied(move, passage->below, passage->old_etag, passage->new_etag);
    return rc;
}

static int delete_passage(const struct migration *migration, const char *folder, const char *below,
                          const char *etag, struct error *err)
{
    char key[S3_KEY_LENGTH_MAX + 1];

    if (s3_make_key(key, folder, below, err) < 0 ||
        s3_delete(migration->ufs, key, *etag ? etag : NULL, err) < 0)
        return error_wrap(err, "%.300s", key);
    return 0;
}

static int delete_original(void *arg, size_t index, struct error *err)
{
    const struct migration *migration = arg;
    const struct passage *passage = &migration->batch[index];

    return delete_passage(migration, migration->move->from, passage->below, passage->old_etag, err);
}

static int delete_copy(void *arg, size_t index, struct error *err)
{
    const struct migration *migration = arg;
    const struct passage *passage = &migration->batch[index];
    char original[S3_KEY_LENGTH_MAX + 1];
    struct s3_object object;

    if (!*passage->below && migration->target_had_marker)
        return 0;
    if (s3_make_key(original, migration->move->from, passage->below, err) < 0 ||
        (*passage->old_etag && s3_head(migration->ufs, original, &object, NULL, err) < 0))
        return error_wrap(err, "%.300s", original);
    return delete_passage(migration, migration->move->to, passage->below, passage->new_etag, err);
}

static int delete_all(struct migration *migration, gang_piece_fn *delete_one, struct error *err)
{
    int rc = spool_rewind(&migration->spool, err);

    for (size_t count = BATCH_KEYS; rc == 0 && count == BATCH_KEYS;) {
        count = 0;
        while (count < BATCH_KEYS &&
               (rc = recall(&migration->spool, &migration->batch[count], err)) > 0)
            count++;
        if (rc >= 0)
            rc = gang_run(migration->ufs, count, delete_one, migration, err);
    }
    return rc;
}

static int delete_originals(void *migration, struct error *err)
{
    return delete_all(migration, delete_original, err);
}

static int open_spool(struct spool *spool, struct error *err)
{
    const char *folders[] = {getenv("TMPDIR"), "/var/tmp", "/tmp", "/dev/shm"};

    for (size_t i = 0; i < ARRAY_SIZE(folders); i++)
        if (folders[i] && *folders[i] && spool_open(spool, folders[i], err) == 0)
            return 0;
    err->code = -EIO;
    return error_wrap(err, "set TMPDIR to a folder that can be written");
}

static int migrate(struct migration *migration, struct error *err)
{
    struct ufs_move *move = migration->move;
    struct error fault;

    move_begin(move);
    int rc = copy_all(migration, err);
    if (rc == 0)
        rc = report_copies(migration, err);
    if (rc == 0) {
        move->arrived(move);
        return leave(migration->ufs, move, delete_originals, migration, err);
    }
    if (move->stage == MOVE_ARRIVED)
        return error_wrap(err, "it has been copied, but not removed");
    if (migration->is_overtaken)
        return error_wrap(err, "another writer is removing it, so the copies stay");
    if (delete_all(migration, delete_copy, &fault) < 0)
        log_warn("copies from a move that failed stay under %s: %s", move->to, fault.text);
    return rc;
}

static int move_directory(struct ufs *ufs, struct ufs_move *move, struct error *err)
{
    if (strlen(move->to) == S3_KEY_LENGTH_MAX)
        return error_set(err, -ENAMETOOLONG, "a key has %d bytes at most", S3_KEY_LENGTH_MAX);
    struct migration *migration = calloc(1, sizeof *migration);
    if (!migration)
        return error_no_memory(err);
    migration->ufs = ufs;
    migration->move = move;
    migration->target_had_marker = true; /* in doubt */
    int rc = move->stage == MOVE_NEW
                 ? s3_check_empty(ufs, move->to, &migration->target_had_marker, err)
                 : 0;
    if (rc == 0)
        rc = open_spool(&migration->spool, err);
    if (rc == 0)
        rc = migrate(migration, err);
    spool_close(&migration->spool);
    free(migration);
    return rc;
}

int s3_move(struct ufs *ufs, struct ufs_move *move, struct error *err)
{
    return move->version ? move_file(ufs, move, err) : move_directory(ufs, move, err);
}
