/*
 * Makes blocks resident on users' orders, in order of arrival, and keeps those that are pinned.
 * However many users there are, their fetches together take only a share of the transfers and of
 * the RAM that is not pinned. Any thread; nothing waits but a look at the ledger.
 */
#pragma once

#include "worker/ledger.h"
#include "worker/tiers.h"

struct fetcher;

/* All that it points to outlives the fetcher. */
struct fetcher_config {
    struct tiers *tiers;
    struct stores *stores;
    struct ledger *ledger; /* NULL if nothing can be pinned */
    uint64_t ram_bytes;
};

/* The caller fills in the first part, and keeps it and its strings alive until `done`. */
struct fetch {
    struct range block;
    /* Exactly once, on any thread, perhaps at once; it must not block. `err` is NULL on success. */
    void (*done)(struct fetch *fetch, const struct error *err);

    struct tiers_order order; /* `keep` and `was_fetched` are for `done` */
    struct fetcher *fetcher;
    STAILQ_ENTRY(fetch) link;
};

int fetcher_start(const struct fetcher_config *config, struct fetcher **out, struct error *err);

/* After the cache and the under-stores have stopped. Later fetches fail at once. NULL is allowed.
 */
void fetcher_stop(struct fetcher *fetcher);

/* After fetcher_stop(), once nobody adds. NULL is allowed. */
void fetcher_free(struct fetcher *fetcher);

void fetcher_set_relay(struct fetcher *fetcher, struct relay *relay);

/* The queue is as long as the callers let it be. */
void fetcher_add(struct fetcher *fetcher, struct fetch *fetch);
