/* Eviction policies: which blocks deserve to stay, and which go first. Under the cache's lock. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct block;
struct policy;
struct roster;

/* Why a block is wanted. */
enum motive {
    MOTIVE_READ,
    MOTIVE_AHEAD, /* a reader is about to come for it */
    MOTIVE_GUESS, /* one may; it goes only into free room */
    MOTIVE_ORDER, /* a user said so; it takes the place of whatever is idlest */
};

struct want {
    enum motive motive;
    uint32_t offset; /* in the block, of the bytes that a reader takes */
    uint32_t length;
};

struct policy_ops {
    /* NULL if out of memory. `roster`, if there is one, knows of reads that were not announced. */
    struct policy *(*create)(uint64_t capacity, struct roster *roster);
    void (*destroy)(struct policy *policy);
    /* How much of the cache is the policy's: all that is not kept. */
    void (*resize)(struct policy *policy, uint64_t capacity);

    /* Before room is made for a new block, which may then fail. False refuses it, which is only for
     * blocks that nobody waits for. */
    bool (*judge)(struct policy *policy, struct block *block, const struct want *want);
    void (*insert)(struct policy *policy, struct block *block, const struct want *want);
    void (*touch)(struct policy *policy, struct block *block, const struct want *want);
    /* `successor` is the judged block that it is evicted for, or NULL if it is not evicted. */
    void (*remove)(struct policy *policy, struct block *block, const struct block *successor);

    /* The block to evict first if `after` is NULL, else the next; NULL after the last. It may be
     * pinned: the caller passes over those. */
    struct block *(*victim)(struct policy *policy, struct block *after);
    /* Higher for a block that would be missed more. */
    uint64_t (*worth)(const struct policy *policy, const struct block *block);
    /* How far readers may load ahead, all together, without being refused. */
    uint64_t (*ahead_bytes)(const struct policy *policy);
};

/* Keeps a steady share of a dataset that is read again and again, in any order. */
extern const struct policy_ops policy_auto;

/* The least recently used block goes first. */
extern const struct policy_ops policy_lru;
