/* Accepts reads. A single one runs on its caller's thread, and a batch on one of the crew's. */
#include <stdlib.h>
#include <string.h>

#include "client/library/transfer.h"

_Static_assert(sizeof(struct warmfs_read) == 64 || sizeof(void *) < 8, "its size is a promise");

/* After the orders come the slots, and then the paths. */
struct warmfs_batch {
    struct task task;
    struct transfer_plan plan;
    unsigned forks;
    struct latch ended;
    struct error error;
    struct order orders[];
};

/* NULL if it is sound. */
static const char *find_fault(const struct warmfs *fs, const struct warmfs_read *read)
{
    if (!read->file == !read->path)
        return "it needs a file or a path, and not both";
    if (read->file && read->file->fs != fs)
        return "its file is of another connection";
    if (read->size > 0 && (!read->buffer || read->size > UINTPTR_MAX - (uintptr_t)read->buffer))
        return "it has no buffer of that size";
    if (read->reserved[0] != 0 || read->reserved[1] != 0)
        return "what is reserved must be 0, or it needs a later libwarmfs";
    return NULL;
}

static struct order accept_read(struct warmfs *fs, struct warmfs_read *read)
{
    return (struct order){read->file,   read->path,   read->buffer,
                          read->size,   read->offset, tract_hold(fs, read->buffer, read->size),
                          &read->result};
}

int64_t warmfs_pread(struct warmfs_file *file, void *buffer, size_t size, uint64_t offset)
{
    struct warmfs_read read = {file, NULL, buffer, size, offset};
    const char *fault = file ? find_fault(file->fs, &read) : "there is no file";
    struct slot slot;

    if (fault)
        return error_set(library_error(), -EINVAL, "read: %s", fault);
    int rc = library_enter(file->fs);
    if (rc < 0)
        return rc;
    const struct order order = accept_read(file->fs, &read);
    (void)transfer_run(&(struct transfer_plan){file->fs, &order, 1, &slot}, library_error());
    library_leave(file->fs);
    return read.result;
}

/* It needs no call of its own: a disconnection waits for the crew. */
static void run_batch(struct task *task)
{
    struct warmfs_batch *batch = CONTAINER_OF(task, struct warmfs_batch, task);

    (void)transfer_run(&batch->plan, &batch->error);
    latch_open(&batch->ended);
}

static int submit(struct warmfs *fs, struct warmfs_read *reads, size_t count,
                  struct warmfs_batch **out, struct error *err)
{
    const size_t slot_count = MIN(count, TRANSFER_READS_AT_ONCE);
    size_t bytes = sizeof **out + count * sizeof(struct order) + slot_count * sizeof(struct slot);

    if (!out || (!reads && count > 0))
        return error_set(err, -EINVAL, "an argument is NULL");
    for (size_t i = 0; i < count; i++) {
        const char *fault = find_fault(fs, &reads[i]);

        if (fault)
            return error_set(err, -EINVAL, "read %zu of the batch: %s", i, fault);
        bytes += reads[i].path ? strlen(reads[i].path) + 1 : 0;
    }
    struct warmfs_batch *batch = malloc(bytes);
    if (!batch)
        return error_no_memory(err);
    struct slot *slots = (void *)(batch->orders + count);
    char *paths = (char *)(slots + slot_count);

    *batch = (struct warmfs_batch){
        {run_batch}, {fs, batch->orders, count, slots}, fs->forks, LATCH_INIT};
    for (size_t i = 0; i < count; i++) {
        batch->orders[i] = accept_read(fs, &reads[i]);
        if (reads[i].path) {
            batch->orders[i].path = paths;
            paths = stpcpy(paths, reads[i].path) + 1;
        }
    }
    *out = batch;
    crew_post(fs->batchers, &batch->task);
    return 0;
}

int warmfs_submit(struct warmfs *fs, struct warmfs_read *reads, size_t count,
                  struct warmfs_batch **out)
{
    int rc = library_enter(fs);

    if (rc < 0)
        return rc;
    rc = submit(fs, reads, count, out, library_error());
    library_leave(fs);
    return rc;
}

int warmfs_wait(struct warmfs_batch *batch, int timeout_ms)
{
    if (!batch)
        return error_set(library_error(), -EINVAL, "there is no batch");
    int rc = forks_check(batch->forks);
    if (rc < 0)
        return rc;
    if (timeout_ms < 0)
        latch_wait(&batch->ended);
    else if (!latch_wait_ms(&batch->ended, timeout_ms))
        return error_set(library_error(), -EINPROGRESS, "the batch is still under way");
    rc = batch->error.code;
    if (rc < 0)
        *library_error() = batch->error;
    free(batch);
    return rc;
}
