/* Serves the calls behind users' load, pin, unpin and free; transport/orders.h has their parts. */
#pragma once

#include "worker/tiers.h"

struct steward;

struct steward_config {
    struct tiers *tiers; /* outlives the steward, as do the stores */
    struct stores *stores;
    uint64_t ram_bytes;
    const char *pins_dir; /* NULL if nothing can be pinned */
    bool is_heir;
};

/* Once the stores are served. It begins to fetch what is pinned. */
int steward_start(const struct steward_config *config, struct steward **out, struct error *err);

/* After the cache and the under-stores have stopped. Later calls fail at once. NULL is allowed. */
void steward_stop(struct steward *steward);

/* After steward_stop(), once nobody submits. NULL is allowed. */
void steward_free(struct steward *steward);

/* As a service's `submit`, for the ops from OP_ROOM to OP_SETTLE. */
void steward_submit(struct steward *steward, struct call *call);

void steward_set_relay(struct steward *steward, struct relay *relay);

/* Pins outside the new sources are soon released. NULL is allowed. */
void steward_note_sources(struct steward *steward);

/* Whether or not it is resident just now. */
uint64_t steward_pinned_bytes(const struct steward *steward);
