/* A reader's side of the roster: it finds whole blocks, and holds them to read. Any thread. */
#pragma once

#include "base/region.h"
#include "cache/roster_layout.h"

struct roster_view {
    struct roster_plan plan;
    const uint8_t *blocks;
    const struct roster_slot *slots;
    _Atomic uint8_t *marks;
    struct roster_seat *seat;
};

/* For the arena's owner, which need not check its own plan. */
struct roster_view roster_view_of(const struct roster_plan *plan, const struct region *arena,
                                  struct roster_seat *seat);

/* `seat` is what the worker lent, within `arena`. The view is good for as long as that loan. */
int roster_view_open(struct roster_view *view, const struct region *arena, const void *seat,
                     size_t seat_size, struct error *err);

/* Advice only: it may go at any time. */
bool roster_view_lists(const struct roster_view *view, const struct block_id *id);

/*
 * Holds a block of `size` bytes against eviction, and returns the number of the claim. -ENOENT if
 * the block is not listed, and -EBUSY if every claim is in use. Never waits.
 */
int roster_view_claim(const struct roster_view *view, const struct block_id *id, uint32_t size,
                      const uint8_t **data);

/* For the worker's metrics: so many bytes are read under the claim. */
void roster_view_count(const struct roster_view *view, int claim, uint64_t bytes);

void roster_view_release(const struct roster_view *view, int claim);
