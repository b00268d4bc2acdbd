#include "client/readahead.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>

#include "base/file_ref.h"
#include "base/waits.h"

#define SET_BITS 6
#define STREAMS_PER_SET 16

/* The kernel's own read-ahead arrives out of order, so a stream's reads need only be this close. */
#define SLACK_BYTES BLOCK_BYTES

/*
 * A stream must have read this much before anything is loaded for it: little from the start of a
 * file, where only a look at a header is to be ruled out, and more from elsewhere.
 */
#define PROOF_FROM_START_BYTES (256 * KIB)
#define PROOF_ELSEWHERE_BYTES (8 * MIB)

/* The window is this many times what was read since, which bounds what an early stop wastes. */
#define WINDOW_GROWTH 8

/* A stream that has not read for one or two of these no longer takes a share of the budget. */
#define PERIOD_MS 4000

struct stream {
    uint64_t ino; /* 0 if the place is free */
    uint64_t end; /* of its furthest read */
    uint64_t bytes_read;
    uint64_t proof_bytes;
    uint64_t loaded_end;
    uint64_t last_use;
    int64_t counted_period; /* in which it was last counted as sharing the budget; 0 if none */
};

struct readahead {
    uint64_t budget_bytes;
    _Atomic uint64_t limit_bytes;
    pthread_mutex_t lock;
    uint64_t uses;
    int64_t period;
    unsigned sharers[2]; /* counted in this period, and in the one before */
    struct stream sets[1 << SET_BITS][STREAMS_PER_SET];
};

int readahead_create(uint64_t cache_bytes, struct readahead **out, struct error *err)
{
    struct readahead *readahead = calloc(1, sizeof *readahead);

    if (!readahead)
        return error_no_memory(err);
    readahead->budget_bytes = cache_bytes / 4;
    readahead->limit_bytes = UINT64_MAX;
    pthread_mutex_init(&readahead->lock, NULL);
    *out = readahead;
    return 0;
}

void readahead_limit(struct readahead *readahead, uint64_t bytes)
{
    readahead->limit_bytes = bytes;
}

void readahead_destroy(struct readahead *readahead)
{
    if (readahead)
        pthread_mutex_destroy(&readahead->lock);
    free(readahead);
}

static void turn_period(struct readahead *readahead, int64_t now_ms)
{
    int64_t period = now_ms / PERIOD_MS + 2;

    if (period <= readahead->period)
        return;
    readahead->sharers[1] = period == readahead->period + 1 ? readahead->sharers[0] : 0;
    readahead->sharers[0] = 0;
    readahead->period = period;
}

static void stop_sharing(struct readahead *readahead, struct stream *stream)
{
    int64_t age = readahead->period - stream->counted_period;

    if (age < 2)
        readahead->sharers[age]--;
    stream->counted_period = 0;
}

static uint64_t take_share(struct readahead *readahead, struct stream *stream)
{
    stop_sharing(readahead, stream);
    stream->counted_period = readahead->period;
    readahead->sharers[0]++;

    unsigned sharers = readahead->sharers[0] + readahead->sharers[1];
    uint64_t limit_bytes = readahead->limit_bytes;
    return MIN(readahead->budget_bytes / sharers, MAX(limit_bytes / sharers, BLOCK_BYTES));
}

static struct stream *find_stream(struct readahead *readahead, uint64_t ino, uint64_t offset)
{
    struct stream *set = readahead->sets[ino * UINT64_C(0x9e3779b97f4a7c15) >> (64 - SET_BITS)];
    struct stream *idlest = set;

    for (struct stream *stream = set; stream < set + STREAMS_PER_SET; stream++) {
        if (stream->ino == ino && offset + SLACK_BYTES >= stream->end &&
            offset <= stream->end + SLACK_BYTES)
            return stream;
        if (stream->last_use < idlest->last_use)
            idlest = stream;
    }
    stop_sharing(readahead, idlest);
    *idlest = (struct stream){.ino = ino,
                              .proof_bytes = offset < SLACK_BYTES ? PROOF_FROM_START_BYTES
                                                                  : PROOF_ELSEWHERE_BYTES};
    return idlest;
}

static struct stretch extend_window(struct readahead *readahead, struct stream *stream,
                                    uint64_t file_size)
{
    uint64_t earned = WINDOW_GROWTH * (stream->bytes_read - stream->proof_bytes);
    uint64_t share = round_down(take_share(readahead, stream), BLOCK_BYTES);
    uint64_t reading_end = round_up(stream->end, BLOCK_BYTES);
    uint64_t end = round_up(stream->end + MIN(earned, READAHEAD_BYTES_MAX), BLOCK_BYTES);
    uint64_t start = MAX(stream->loaded_end, reading_end);

    end = MIN(MIN(end, reading_end + share), file_size);
    if (end <= start)
        return (struct stretch){0};
    stream->loaded_end = end;
    return (struct stretch){start, end - start};
}

struct stretch readahead_advise(struct readahead *readahead, uint64_t ino, uint64_t file_size,
                                struct stretch read, int64_t now_ms)
{
    struct stretch advice = {0};

    if (file_size <= BLOCK_BYTES)
        return advice;
    waits_lock(&readahead->lock, WAIT_READAHEAD_LOCK);
    turn_period(readahead, now_ms);
    struct stream *stream = find_stream(readahead, ino, read.offset);
    stream->last_use = ++readahead->uses;
    stream->bytes_read += read.length;
    stream->end = MAX(stream->end, read.offset + read.length);
    if (stream->end >= file_size) { /* the next pass over the file starts afresh */
        stop_sharing(readahead, stream);
        *stream = (struct stream){0};
    } else if (stream->bytes_read > stream->proof_bytes) {
        advice = extend_window(readahead, stream, file_size);
    }
    pthread_mutex_unlock(&readahead->lock);
    return advice;
}
