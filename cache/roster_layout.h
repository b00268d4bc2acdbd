/*
 * How the roster lies in shared memory, behind the blocks. Both ends are on one host, so it has
 * that host's byte order. docs/protocol.md gives the rules.
 *
 *     blocks | slots | marks | seats
 *                    '-- mounts write here
 *
 * Every access is sequentially consistent. A mount claims a block and then checks that it is still
 * listed; the worker unlists it and then checks for claims. So one of them sees the other.
 */
#pragma once

#include <stdatomic.h>

#include "cache/block_id.h"

#define ROSTER_VERSION 1
#define ROSTER_WAYS 4 /* slots in a bucket */
#define ROSTER_SEATS 64
#define ROSTER_CLAIMS 32 /* of a seat */

struct roster_slot {
    _Atomic uint32_t turn; /* odd while the slot lists a block; the rest changes only while even */
    _Atomic uint32_t index;
    _Atomic uint64_t key[2];
    _Atomic uint64_t offset;
};

/* A cache line each, since threads keep to different ones. */
struct roster_claim {
    _Alignas(64) _Atomic uint64_t offset_plus_one; /* of the block that is being read, or 0 */
    _Atomic uint64_t hits;
    _Atomic uint64_t bytes;
};

/* The sums of those counts. */
struct roster_reads {
    uint64_t hits, bytes;
};

/* Offsets are from the start of the arena. */
struct roster_plan {
    uint64_t version;
    uint64_t buckets;
    uint64_t slots_offset; /* where the blocks end */
    uint64_t marks_offset; /* a byte for each slot: its block has been read */
    uint64_t seats_offset;
};

struct roster_seat {
    struct roster_plan plan;
    struct roster_claim claims[ROSTER_CLAIMS];
};

_Static_assert(sizeof(struct roster_slot) == 32 && sizeof(struct roster_seat) == 2112 &&
                   ATOMIC_LLONG_LOCK_FREE == 2,
               "other processes rely on this layout");

/* The number of the first slot that may list `id`. */
static inline uint64_t roster_bucket(const struct roster_plan *plan, const struct block_id *id)
{
    return block_id_hash(id) % plan->buckets * ROSTER_WAYS;
}

static inline bool roster_slot_names(const struct roster_slot *slot, const struct block_id *id)
{
    uint64_t key[2];

    memcpy(key, id->file.bytes, sizeof key);
    return slot->key[0] == key[0] && slot->key[1] == key[1] && slot->index == id->index;
}
