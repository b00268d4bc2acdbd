/*
 * How the roster lies in shared memory, behind the blocks. Both ends are on one host, so it has
 * that host's byte order. docs/protocol.md gives the rules.
 *
 *     blocks | slots | marks | tallies | seats
 *                    '-- readers write here
 *
 * Every access is sequentially consistent. A mount claims a block and then checks that it is still
 * listed; the worker unlists it and then checks for claims. So one of them sees the other.
 * A shim claims nothing: it copies the block, and then checks that it is still listed.
 */
#pragma once

#include <stdatomic.h>

#include "cache/block_id.h"

#define ROSTER_VERSION 1
#define ROSTER_WAYS 4    /* slots in a bucket */
#define ROSTER_CHOICES 2 /* buckets that may list a block, so that few overflow */
#define ROSTER_SEATS 64
#define ROSTER_CLAIMS 32 /* of a seat */
#define ROSTER_TALLIES 64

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

/* What shims have read. Each adds to its processor's. */
struct roster_tally {
    _Alignas(64) _Atomic uint64_t hits;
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
    uint64_t tallies_offset;
    uint64_t seats_offset;
};

struct roster_seat {
    struct roster_plan plan;
    struct roster_claim claims[ROSTER_CLAIMS];
};

_Static_assert(sizeof(struct roster_slot) == 32 && sizeof(struct roster_seat) == 2112 &&
                   ATOMIC_LLONG_LOCK_FREE == 2,
               "other processes rely on this layout");

/* Whether its parts are aligned, and each ends before the next begins. */
static inline bool roster_plan_is_sound(const struct roster_plan *plan)
{
    uint64_t slots = plan->buckets * ROSTER_WAYS;

    return plan->slots_offset <= plan->marks_offset && plan->marks_offset <= plan->tallies_offset &&
           plan->tallies_offset <= plan->seats_offset && plan->buckets > 0 &&
           plan->buckets < plan->marks_offset / ROSTER_WAYS &&
           slots <= (plan->marks_offset - plan->slots_offset) / sizeof(struct roster_slot) &&
           slots <= plan->tallies_offset - plan->marks_offset &&
           ROSTER_TALLIES * sizeof(struct roster_tally) <=
               plan->seats_offset - plan->tallies_offset &&
           plan->slots_offset % sizeof(struct roster_slot) == 0 &&
           plan->tallies_offset % _Alignof(struct roster_tally) == 0;
}

/* The number of the first slot of a bucket that may list `id`. */
static inline uint64_t roster_bucket(const struct roster_plan *plan, const struct block_id *id,
                                     int choice)
{
    uint64_t hash = block_id_hash(id);

    if (choice > 0)
        hash = (hash ^ hash >> 32) * UINT64_C(0xd6e8feb86659fd93) >> 16;
    return hash % plan->buckets * ROSTER_WAYS;
}

static inline bool roster_slot_names(const struct roster_slot *slot, const struct block_id *id)
{
    uint64_t key[2];

    memcpy(key, id->file.bytes, sizeof key);
    return slot->key[0] == key[0] && slot->key[1] == key[1] && slot->index == id->index;
}

/*
 * For a reader: the slot that lists a block of `size` bytes, or NULL. The block is at `offset` only
 * if the slot is later seen to have the same `turn`.
 */
static inline const struct roster_slot *roster_find(const struct roster_plan *plan,
                                                    const struct roster_slot *slots,
                                                    const struct block_id *id, uint32_t size,
                                                    uint32_t *turn, uint64_t *offset)
{
    uint64_t capacity = plan->slots_offset;

    for (int choice = 0; choice < ROSTER_CHOICES; choice++) {
        const struct roster_slot *bucket = &slots[roster_bucket(plan, id, choice)];

        for (const struct roster_slot *slot = bucket; slot < bucket + ROSTER_WAYS; slot++) {
            *turn = slot->turn;
            if (*turn % 2 == 1 && roster_slot_names(slot, id)) {
                *offset = slot->offset;
                return *offset < capacity && size <= capacity - *offset ? slot : NULL;
            }
        }
    }
    return NULL;
}

/* For a reader of the slot's block. It looks first, so that readers do not fight over the line. */
static inline void roster_mark(_Atomic uint8_t *marks, const struct roster_slot *slots,
                               const struct roster_slot *slot)
{
    if (!marks[slot - slots])
        marks[slot - slots] = true;
}
