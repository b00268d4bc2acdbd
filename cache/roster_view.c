#include "cache/roster_view.h"

#include <errno.h>
#include <sched.h>

static bool fits(const struct roster_plan *plan, uint64_t seat_offset)
{
    return roster_plan_is_sound(plan) && plan->seats_offset <= seat_offset &&
           seat_offset % _Alignof(struct roster_seat) == 0;
}

struct roster_view roster_view_of(const struct roster_plan *plan, const struct region *arena,
                                  struct roster_seat *seat)
{
    return (struct roster_view){.plan = *plan,
                                .blocks = arena->base,
                                .slots = (void *)(arena->base + plan->slots_offset),
                                .marks = (void *)(arena->base + plan->marks_offset),
                                .seat = seat};
}

int roster_view_open(struct roster_view *view, const struct region *arena, const void *seat,
                     size_t seat_size, struct error *err)
{
    uint64_t seat_offset = (uint64_t)((const uint8_t *)seat - arena->base);
    struct roster_plan plan = {0};

    memcpy(&plan, seat, MIN(seat_size, sizeof plan));
    if (plan.version != ROSTER_VERSION)
        return error_set(err, -ENOTSUP, "its roster has version %ju, and not %d",
                         (uintmax_t)plan.version, ROSTER_VERSION);
    if (seat_size != sizeof *view->seat || !fits(&plan, seat_offset))
        return error_set(err, -EPROTO, "its roster is malformed");
    *view = roster_view_of(&plan, arena, (void *)(arena->base + seat_offset));
    return region_allow_writes(arena, plan.marks_offset, seat_offset + seat_size, err);
}

bool roster_view_lists(const struct roster_view *view, const struct block_id *id)
{
    uint64_t offset;
    uint32_t turn;

    return roster_find(&view->plan, view->slots, id, 0, &turn, &offset);
}

static int stake(const struct roster_view *view, uint64_t offset)
{
    unsigned first = (unsigned)sched_getcpu();

    for (unsigned i = 0; i < ROSTER_CLAIMS; i++) {
        unsigned claim = (first + i) % ROSTER_CLAIMS;
        uint64_t unused = 0;

        if (atomic_compare_exchange_strong(&view->seat->claims[claim].offset_plus_one, &unused,
                                           offset + 1))
            return (int)claim;
    }
    return -EBUSY;
}

int roster_view_claim(const struct roster_view *view, const struct block_id *id, uint32_t size,
                      const uint8_t **data)
{
    uint64_t offset;
    uint32_t turn;
    const struct roster_slot *slot =
        roster_find(&view->plan, view->slots, id, size, &turn, &offset);

    int claim = slot ? stake(view, offset) : -ENOENT;
    if (claim < 0)
        return claim;
    if (slot->turn != turn) {
        roster_view_release(view, claim);
        return -ENOENT;
    }
    roster_mark(view->marks, view->slots, slot);
    view->seat->claims[claim].hits++;
    *data = view->blocks + offset;
    return claim;
}

/* Only the claim's holder writes this, so it takes no locked instruction. */
void roster_view_count(const struct roster_view *view, int claim, uint64_t bytes)
{
    _Atomic uint64_t *count = &view->seat->claims[claim].bytes;

    atomic_store_explicit(count, atomic_load_explicit(count, memory_order_relaxed) + bytes,
                          memory_order_relaxed);
}

void roster_view_release(const struct roster_view *view, int claim)
{
    view->seat->claims[claim].offset_plus_one = 0;
}
