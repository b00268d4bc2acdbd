/*
 * When blocks that are no longer held were last asked for, in a table of bounded size. It forgets:
 * nearly all notes outlast an eighth as many later ones as it has entries, and a random sample
 * lasts 4, 16 and 64 times as long. So even a dataset far larger than the table is recognised when
 * it comes round again. Not thread-safe.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define HISTORY_ENTRY_BYTES 16

/* It starts zeroed, and remembers nothing until it is given room. */
struct history {
    struct history_table {
        struct history_bucket *buckets;
        uint64_t bucket_count; /* a power of two, or 0 */
    } table, outgrown;         /* growing copies nothing: the old table is consulted for a while */
    uint64_t notes;            /* ever made */
    uint64_t outgrown_until;   /* that many */
};

/* Ticks are of any clock that never runs backwards, and are below 2^54. */
struct recollection {
    uint64_t tick;
    uint8_t mark;     /* the caller's */
    uint64_t earlier; /* the tick before, or 0; it comes back up to 0.2% of the gap too early */
};

void history_free(struct history *history);

/* Grows to the largest power of two within `entries`, if there is memory. It never shrinks. */
void history_grow(struct history *history, uint64_t entries);

/* `hash` is a block_id_hash(). */
void history_note(struct history *history, uint64_t hash, struct recollection what, uint64_t now);
bool history_recall(const struct history *history, uint64_t hash, struct recollection *out);
void history_forget(struct history *history, uint64_t hash);
