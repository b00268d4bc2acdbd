/* A block as the cache's own files see it. The cache's lock guards all that changes. */
#pragma once

#include <sys/queue.h>

#include "base/extents.h"
#include "cache/block_id.h"

struct cache_request;

struct block {
    struct block_id id;
    uint32_t size;
    uint32_t filled;    /* bytes from the start that have arrived; they never change again */
    uint32_t pins : 29; /* one for each reader, and one for the fill while it lasts */
    uint32_t filling : 1;
    uint32_t failed : 1; /* out of the index, and freed with its last pin */
    uint32_t posted : 1; /* on the roster at some time, so that a mount may have claimed it */
    struct extent *extent;
    struct block *next_in_bucket;
    SLIST_HEAD(, cache_request) waiters; /* for bytes that have not arrived */
    TAILQ_ENTRY(block) policy_link;
};
