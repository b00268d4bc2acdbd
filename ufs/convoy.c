/*
 * A body without a length might be another than the file, as when a proxy decompresses it, and that
 * shows only at its end. So it is first measured, once, and no byte of that pass is used.
 */
#include "ufs/convoy.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "ufs/backend.h"

#define LINGER_MS 30000
#define LINGERING_MAX 64U /* each holds one of the pool's places */
#define LOOK_MS_MAX INT64_C(100)

struct rider {
    TAILQ_ENTRY(rider) link;
    struct ufs_read *read;
    uint64_t next; /* the offset in the file of the first byte that it lacks */
};

struct convoy {
    struct http_exchange exchange;
    struct quarry quarry;
    struct file_ref file;

    /* The pool's thread's own. */
    uint64_t reply_next; /* the offset in the file of the next byte to be offered to receive() */
    uint64_t furthest;   /* that any attempt has got */
    bool measuring;
    bool measured;
    int64_t idle_since_ms; /* 0 while it has riders */

    /* Under the lock. Only the pool's thread removes a rider. */
    LIST_ENTRY(convoy) link;
    TAILQ_HEAD(, rider) riders; /* by `next`, but for those that are being served */
    uint64_t position;          /* it is past the bytes before this */
    bool closed;

    char strings[];
};

static struct convoy *convoy_of(struct http_exchange *exchange)
{
    return CONTAINER_OF(exchange, struct convoy, exchange);
}

static struct convoys *all_of(const struct convoy *convoy)
{
    return &convoy->quarry.ufs->convoys;
}

static struct memo_key measured_key(const struct convoy *convoy)
{
    return memo_key(MEMO_MEASURED, convoy->file.path, convoy->file.version);
}

static struct rider *first_rider(struct convoy *convoy)
{
    pthread_mutex_lock(&all_of(convoy)->lock);
    struct rider *first = TAILQ_FIRST(&convoy->riders);
    pthread_mutex_unlock(&all_of(convoy)->lock);
    return first;
}

/* Under the lock. */
static void seat(struct convoy *convoy, struct rider *rider)
{
    struct rider *later = TAILQ_FIRST(&convoy->riders);

    while (later && later->next <= rider->next)
        later = TAILQ_NEXT(later, link);
    if (later)
        TAILQ_INSERT_BEFORE(later, rider, link);
    else
        TAILQ_INSERT_TAIL(&convoy->riders, rider, link);
}

static void drop_off(struct convoy *convoy, struct rider *rider, const struct error *outcome)
{
    ufs_read_done(convoy->quarry.ufs, rider->read, outcome);
    free(rider);
}

/* Moves on to `end`, and takes out the first rider that lacks bytes before there. */
static struct rider *take_due(struct convoy *convoy, uint64_t end)
{
    pthread_mutex_lock(&all_of(convoy)->lock);
    convoy->position = MAX(convoy->position, end);
    struct rider *rider = TAILQ_FIRST(&convoy->riders);
    if (rider && rider->next < end)
        TAILQ_REMOVE(&convoy->riders, rider, link);
    else
        rider = NULL;
    pthread_mutex_unlock(&all_of(convoy)->lock);
    return rider;
}

/* Gives out the bytes of the file from `first` to `end`. */
static void serve(struct convoy *convoy, const char *bytes, uint64_t first, uint64_t end)
{
    for (struct rider *rider; (rider = take_due(convoy, end));) {
        struct ufs_read *read = rider->read;
        uint64_t read_end = read->offset + read->length;
        size_t count = MIN(end, read_end) - rider->next;
        const char *wanted = bytes + (rider->next - first);

        rider->next += count;
        ufs_read_advance(convoy->quarry.ufs, read, wanted, count);
        if (rider->next == read_end) {
            drop_off(convoy, rider, &(struct error){0});
            continue;
        }
        pthread_mutex_lock(&all_of(convoy)->lock);
        seat(convoy, rider);
        pthread_mutex_unlock(&all_of(convoy)->lock);
    }
}

/* With no rider, it pauses, or else ends and takes no more. 0 if one has come meanwhile. */
static int idle(struct convoy *convoy)
{
    struct convoys *all = all_of(convoy);
    int64_t now_ms = clock_now_ms();
    int rc = HTTP_PAUSE;

    if (convoy->idle_since_ms == 0)
        convoy->idle_since_ms = now_ms;
    pthread_mutex_lock(&all->lock);
    if (!TAILQ_EMPTY(&convoy->riders))
        rc = 0;
    else if (now_ms - convoy->idle_since_ms >= LINGER_MS || all->count > LINGERING_MAX)
        rc = HTTP_ENOUGH;
    convoy->closed |= rc == HTTP_ENOUGH;
    pthread_mutex_unlock(&all->lock);
    convoy->exchange.check_ms =
        rc == HTTP_PAUSE ? MIN(1 + (now_ms - convoy->idle_since_ms) / 8, LOOK_MS_MAX) : 0;
    return rc;
}

static void check(struct http_exchange *exchange)
{
    if (idle(convoy_of(exchange)) != HTTP_PAUSE)
        http_resume(exchange);
}

static int changed_size(struct convoy *convoy)
{
    return error_set(&convoy->exchange.error, -ESTALE,
                     "it has changed, or a proxy has: it is not %" PRIu64 " bytes long",
                     convoy->file.size);
}

/* After a pause the same bytes come again, and those before `position` are passed over. */
static int receive(struct http_exchange *exchange, const void *bytes, size_t size)
{
    struct convoy *convoy = convoy_of(exchange);
    uint64_t end = convoy->reply_next + size;

    if (size > convoy->file.size - convoy->reply_next)
        return changed_size(convoy);
    for (uint64_t at = MAX(convoy->reply_next, convoy->position); at < end && !convoy->measuring;) {
        struct rider *first = first_rider(convoy);
        if (!first) {
            int rc = idle(convoy);
            if (rc != 0)
                return rc;
            continue;
        }
        convoy->idle_since_ms = 0;
        if (at % BLOCK_BYTES == 0 && first->next > at && first->read->passing)
            first->read->passing(first->read, at);
        uint64_t stop = MIN(end, round_up(at + 1, BLOCK_BYTES));
        serve(convoy, (const char *)bytes + (at - convoy->reply_next), at, stop);
        at = stop;
    }
    convoy->reply_next = end;
    exchange->advanced |= end > convoy->furthest;
    convoy->furthest = MAX(convoy->furthest, end);
    return 0;
}

/* A new attempt may serve riders from any offset. Without any, there is no need of one. */
static int prepare(struct http_exchange *exchange, struct http_request *request)
{
    struct convoy *convoy = convoy_of(exchange);

    pthread_mutex_lock(&all_of(convoy)->lock);
    convoy->position = 0;
    bool is_over = convoy->closed = TAILQ_EMPTY(&convoy->riders);
    pthread_mutex_unlock(&all_of(convoy)->lock);
    convoy->reply_next = 0;
    return is_over ? error_set(&exchange->error, -ECANCELED, "nobody waits for it")
                   : quarry_prepare(&convoy->quarry, exchange, request);
}

static int accept_reply(struct http_exchange *exchange)
{
    struct convoy *convoy = convoy_of(exchange);
    const struct http_reply *reply = &exchange->reply;
    uint8_t value[MEMO_VALUE_MAX];

    if (reply->status != 200)
        return error_set(&exchange->error, -EIO, "HTTP %ld for a whole file", reply->status);
    if (reply->range_first > 0 ||
        (reply->range_total != HTTP_UNKNOWN && (uint64_t)reply->range_total != convoy->file.size))
        return error_set(&exchange->error, -EIO, "the reply for a whole file holds other bytes");
    convoy->measuring = reply->content_length == HTTP_UNKNOWN && !convoy->measured &&
                        !memo_get(&convoy->quarry.ufs->memo, measured_key(convoy), value);
    return quarry_accept(&convoy->quarry, exchange, reply->content_length);
}

static int conclude(struct http_exchange *exchange)
{
    struct convoy *convoy = convoy_of(exchange);

    if (exchange->reply.status != 200)
        return quarry_refused(&convoy->quarry, exchange);
    if (!first_rider(convoy) && (convoy->closed || convoy->reply_next == convoy->file.size))
        return 0;
    if (convoy->reply_next < convoy->file.size)
        return exchange->reply.chunked
                   ? changed_size(convoy)
                   : error_set(&exchange->error, -EAGAIN, "the reply ended early");
    memo_put(&convoy->quarry.ufs->memo, measured_key(convoy), "", 1);
    convoy->measured = true;
    convoy->furthest = 0;
    return HTTP_NEXT;
}

static void done(struct http_exchange *exchange)
{
    struct convoy *convoy = convoy_of(exchange);
    struct convoys *all = all_of(convoy);

    pthread_mutex_lock(&all->lock);
    LIST_REMOVE(convoy, link);
    all->count--;
    pthread_mutex_unlock(&all->lock);
    if (exchange->error.code == 0) /* for a rider, were there one */
        error_set(&exchange->error, -EIO, "the reply ended early");
    for (struct rider *rider; (rider = take_due(convoy, UINT64_MAX));)
        drop_off(convoy, rider, &exchange->error);
    free(convoy);
}

/* Under the lock. The nearest one behind `next`. */
static struct convoy *find(struct convoys *all, const struct file_ref *file, uint64_t next)
{
    struct convoy *best = NULL;
    struct convoy *convoy;

    LIST_FOREACH(convoy, &all->all, link)
        if (!convoy->closed && convoy->position <= next &&
            (!best || convoy->position > best->position) && convoy->file.size == file->size &&
            strcmp(convoy->file.path, file->path) == 0 &&
            strcmp(convoy->file.version, file->version) == 0)
            best = convoy;
    return best;
}

bool convoy_join(struct ufs *ufs, struct ufs_read *read)
{
    pthread_mutex_lock(&ufs->convoys.lock);
    struct convoy *convoy = find(&ufs->convoys, &read->file, read->offset);
    struct rider *rider = convoy ? malloc(sizeof *rider) : NULL;
    if (rider) {
        *rider = (struct rider){.read = read, .next = read->offset};
        seat(convoy, rider);
    }
    pthread_mutex_unlock(&ufs->convoys.lock);
    return rider;
}

/* Under the lock. */
static struct convoy *form(const struct quarry *quarry)
{
    static const struct http_hooks hooks = {.prepare = prepare,
                                            .accept = accept_reply,
                                            .receive = receive,
                                            .conclude = conclude,
                                            .check = check,
                                            .done = done};
    struct convoy *convoy = calloc(1, sizeof *convoy + file_ref_bytes(quarry->file));

    if (!convoy)
        return NULL;
    convoy->exchange.hooks = &hooks;
    convoy->file = file_ref_copy(quarry->file, convoy->strings);
    convoy->quarry = *quarry;
    convoy->quarry.file = &convoy->file;
    TAILQ_INIT(&convoy->riders);
    LIST_INSERT_HEAD(&all_of(convoy)->all, convoy, link);
    all_of(convoy)->count++;
    return convoy;
}

void convoy_take(const struct quarry *quarry, struct ufs_read *read, uint64_t next)
{
    struct ufs *ufs = quarry->ufs;
    struct rider *rider = malloc(sizeof *rider);

    pthread_mutex_lock(&ufs->convoys.lock);
    struct convoy *found = rider ? find(&ufs->convoys, &read->file, next) : NULL;
    struct convoy *convoy = found || !rider ? found : form(quarry);
    if (convoy) {
        *rider = (struct rider){.read = read, .next = next};
        seat(convoy, rider);
    }
    pthread_mutex_unlock(&ufs->convoys.lock);
    if (!convoy) {
        free(rider);
        error_no_memory(&read->error);
        ufs_read_done(ufs, read, &read->error);
    } else if (!found) {
        ufs_http_start(ufs, &convoy->exchange);
    }
}
