/* Eviction policies: which block goes when room is needed. Called under the cache's lock. */
#pragma once

struct block;
struct policy;

struct policy_ops {
    const char *name;
    struct policy *(*create)(void); /* NULL if out of memory */
    void (*destroy)(struct policy *policy);
    void (*insert)(struct policy *policy, struct block *block);
    void (*touch)(struct policy *policy, struct block *block); /* a reader asked for it again */
    void (*remove)(struct policy *policy, struct block *block);
    /* The block to evict first if `after` is NULL, else the next; NULL after the last. It may be
     * pinned: the caller passes over those. */
    struct block *(*victim)(struct policy *policy, struct block *after);
};

/* The least recently used block goes first. */
extern const struct policy_ops policy_lru;
