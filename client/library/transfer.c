/*
 * One thread drives all reads. A read follows its path, if it has one, and then goes out in pieces
 * of up to 1 MiB. Completions only put its slot back in the driver's queue, so no thread of the
 * client's ever copies more than the piece that it has brought.
 */
#include "client/library/transfer.h"

#include <stdlib.h>
#include <sys/stat.h>

/* Pieces under way, which bounds how much of a cache one read or one batch waits for. */
#define PIECES_OF_READ_MAX 64
#define PIECES_MAX 256

struct transfer {
    struct warmfs *fs;
    const struct order *failed; /* the earliest that has */
    struct error *err;

    pthread_mutex_t lock; /* over the rest */
    pthread_cond_t changed;
    STAILQ_HEAD(, slot) ready;
    unsigned pieces;
    bool awaits_room;
};

static const struct warmfs_file *file_of(const struct slot *slot)
{
    return slot->order->file ?: slot->search.found;
}

static uint64_t bytes_due(const struct slot *slot)
{
    uint64_t size = file_of(slot)->node.entry.size;

    return slot->order->offset < size ? MIN(slot->order->size, size - slot->order->offset) : 0;
}

/* Under the lock, since the driver may free all once it has that. */
static void hand_back(struct slot *slot)
{
    STAILQ_INSERT_TAIL(&slot->transfer->ready, slot, link);
    pthread_cond_signal(&slot->transfer->changed);
}

static void on_step(struct search *search)
{
    struct slot *slot = CONTAINER_OF(search, struct slot, search);
    struct transfer *transfer = slot->transfer;

    pthread_mutex_lock(&transfer->lock);
    hand_back(slot);
    pthread_mutex_unlock(&transfer->lock);
}

static void on_piece(void *arg, const struct read_result *result)
{
    struct slot *slot = arg;
    struct transfer *transfer = slot->transfer;
    struct library_shard *shard = &transfer->fs->shards[metrics_shard()];

    if (!result->error)
        tally(result->is_direct ? &shard->direct_bytes : &shard->copied_bytes, result->size);
    pthread_mutex_lock(&transfer->lock);
    if (result->error && slot->search.error.code == 0)
        slot->search.error = *result->error;
    transfer->pieces--;
    if (--slot->pieces == 0 && slot->has_sent_all)
        hand_back(slot);
    else if (transfer->awaits_room)
        pthread_cond_signal(&transfer->changed);
    pthread_mutex_unlock(&transfer->lock);
}

/* Waits for room for one more piece, and takes it. False if the read has failed meanwhile. */
static bool admit_piece(struct slot *slot, bool is_last)
{
    struct transfer *transfer = slot->transfer;

    pthread_mutex_lock(&transfer->lock);
    transfer->awaits_room = true;
    while (slot->pieces >= PIECES_OF_READ_MAX || transfer->pieces >= PIECES_MAX)
        pthread_cond_wait(&transfer->changed, &transfer->lock);
    transfer->awaits_room = false;
    bool goes_on = slot->search.error.code == 0;
    slot->pieces += goes_on;
    transfer->pieces += goes_on;
    slot->has_sent_all = is_last || !goes_on;
    if (slot->pieces == 0)
        hand_back(slot);
    pthread_mutex_unlock(&transfer->lock);
    return goes_on;
}

/* There is at least one. The slot comes back when the last has ended. */
static void send_pieces(struct slot *slot)
{
    const struct order *order = slot->order;
    struct warmfs *fs = slot->transfer->fs;
    const uint64_t end = order->offset + bytes_due(slot);

    if (*fs->rdma_is_put_off)
        *fs->rdma_is_put_off = false;
    slot->is_reading = true;
    for (uint64_t at = order->offset, length; at < end; at += length) {
        const struct destination place = {(char *)order->buffer + (at - order->offset),
                                          order->tract ? order->tract->berth : NULL};

        length = MIN(end - at, CLIENT_READ_BYTES_MAX - at % CLIENT_READ_BYTES_MAX);
        if (!admit_piece(slot, at + length == end))
            return;
        client_read_into(fs->client, &file_of(slot)->node, (struct stretch){at, length}, place,
                         on_piece, slot);
    }
}

/* The name was there, so its absence is no answer to a read. */
static void note_failed_read(struct slot *slot)
{
    struct error *cause = &slot->search.error;
    struct error ignored; /* then the name is asked about when its time is up */

    if (cause->code == -ESTALE)
        (void)namespace_set_stale(client_names(slot->transfer->fs->client), file_of(slot)->node.ino,
                                  NODE_ALWAYS, &ignored);
    else if (cause->code != -EACCES && cause->code != -ECANCELED && cause->code != -ENOMEM)
        cause->code = -EIO;
}

static void end_read(struct slot *slot)
{
    struct transfer *transfer = slot->transfer;
    const struct order *order = slot->order;
    struct error *cause = &slot->search.error;

    if (cause->code == 0) {
        *order->result = (int64_t)bytes_due(slot);
    } else {
        if (transfer->fs->is_closed) /* whichever part was first to give way */
            cause->code = -ECANCELED;
        else if (slot->is_reading)
            note_failed_read(slot);
        *order->result = library_blame(cause, "read", order->path ?: order->file->node.path);
        if (!transfer->failed || order < transfer->failed) {
            transfer->failed = order;
            *transfer->err = *cause;
        }
    }
    tract_let_go(order->tract);
    free(slot->search.found);
}

/* Takes the read's next step, and returns whether it has ended instead. */
static bool advance(struct slot *slot)
{
    struct error *cause = &slot->search.error;

    if (!slot->is_reading && cause->code == 0) {
        if (slot->transfer->fs->is_closed) {
            error_set(cause, -ECANCELED, "the connection has been closed");
        } else if (!file_of(slot)) {
            search_step(&slot->search);
            return false;
        } else if (S_ISDIR(file_of(slot)->node.entry.mode)) {
            error_set(cause, -EISDIR, "it is a directory");
        } else if (bytes_due(slot) > 0) {
            send_pieces(slot);
            return false;
        }
    }
    end_read(slot);
    return true;
}

static void occupy(struct slot *slot, struct transfer *transfer, const struct order *order)
{
    slot->transfer = transfer;
    slot->order = order;
    slot->is_reading = slot->has_sent_all = false;
    slot->pieces = 0;
    slot->search.answered = on_step;
    search_begin(&slot->search, transfer->fs, order->path);
}

/* NULL if none is ready and it may not wait. */
static struct slot *take_ready(struct transfer *transfer, bool waits)
{
    pthread_mutex_lock(&transfer->lock);
    while (waits && STAILQ_EMPTY(&transfer->ready))
        pthread_cond_wait(&transfer->changed, &transfer->lock);
    struct slot *slot = STAILQ_FIRST(&transfer->ready);
    if (slot)
        STAILQ_REMOVE_HEAD(&transfer->ready, link);
    pthread_mutex_unlock(&transfer->lock);
    return slot;
}

/* What has begun goes before what has not, so reads that hit all pass through one slot. */
int transfer_run(const struct transfer_plan *plan, struct error *err)
{
    struct transfer transfer = {.fs = plan->fs,
                                .err = err,
                                .lock = PTHREAD_MUTEX_INITIALIZER,
                                .changed = PTHREAD_COND_INITIALIZER,
                                .ready = STAILQ_HEAD_INITIALIZER(transfer.ready)};
    STAILQ_HEAD(, slot) vacated = STAILQ_HEAD_INITIALIZER(vacated);

    for (size_t begun = 0, ended = 0, used = 0; ended < plan->count;) {
        bool may_begin = begun < plan->count && begun - ended < TRANSFER_READS_AT_ONCE;
        struct slot *slot = begun > ended ? take_ready(&transfer, !may_begin) : NULL;

        if (!slot) {
            if ((slot = STAILQ_FIRST(&vacated)))
                STAILQ_REMOVE_HEAD(&vacated, link);
            else
                slot = &plan->slots[used++];
            occupy(slot, &transfer, &plan->orders[begun++]);
        }
        if (advance(slot)) {
            STAILQ_INSERT_HEAD(&vacated, slot, link);
            ended++;
        }
    }
    return transfer.failed ? err->code : 0;
}
