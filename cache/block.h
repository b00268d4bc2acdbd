/* A block as the cache's own files see it. The cache's lock guards all that changes. */
#pragma once

#include <sys/queue.h>

#include "base/extents.h"
#include "cache/checksum.h"
#include "cache/vault_layout.h"

struct cache_request;

struct block {
    struct block_id id;
    uint32_t size;
    uint32_t filled;    /* bytes from the start that have arrived; they never change again */
    uint32_t pins : 23; /* one for each reader, and one for the fill while it lasts */
    uint32_t filling : 1;
    uint32_t failed : 1; /* out of the index, and freed with its last pin */
    uint32_t posted : 1; /* on the roster at some time, so that a mount may have claimed it */
    uint32_t kept : 1;   /* never evicted, and unknown to the policy */
    uint32_t doomed : 1; /* dropped while in use: it goes once it is not, unless asked for again */
    uint32_t unchecked : 1; /* whole in an earlier process; `filled` is 0 until checked */
    uint32_t checking : 1;  /* and the check has a pin */
    uint32_t damaged : 1;   /* never found again, and only stays for those who may be reading it */
    uint32_t lent : 1;      /* its record says that a mount may be replying from it */
    struct extent *extent;
    struct block *next_in_bucket;
    SLIST_HEAD(, cache_request) waiters; /* for bytes that have not arrived */

    /* The policy's. */
    TAILQ_ENTRY(block) policy_link;
    uint64_t used_at;
    uint64_t came_at;
    uint64_t used_before; /* in its previous stay, or 0 */
    uint32_t read_bytes;
    uint32_t read_end; /* of the latest read */
    uint8_t standing;
    bool is_guess; /* and has not been used */
    bool is_on_trial;
    bool wants_news; /* of every read, so it stays off the roster */

    /* Only in an arena that outlasts the process. Those who have a pin read them without the lock.
     */
    uint32_t record;         /* its number, or 0 */
    _Atomic uint64_t sums[]; /* of each part as it arrived, or 0 until it has been summed */
};

static inline uint32_t block_part_count(uint32_t size)
{
    return howmany(size, CHECKSUM_PART_BYTES);
}

/* The room that a block takes. Its bookkeeping counts where that is a noticeable share. */
static inline uint64_t block_cost(uint32_t size)
{
    size_t extra_bytes = sizeof(struct block) + sizeof(struct extent) + sizeof(struct record) + 32;

    return round_up(size, EXTENT_GRAIN) + (size < 64 * KIB ? extra_bytes : 0);
}
