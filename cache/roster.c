#include "cache/roster.h"

#include <assert.h>
#include <stdlib.h>

#define CAPACITY_PER_SLOT (8 * KIB)
#define PAGE_BYTES_MAX (64 * KIB)

_Static_assert(ROSTER_SEATS == 64, "a seat is a bit of `taken`");

struct roster {
    struct roster_seat own; /* this process's, whose claims end with it */
    struct roster_view view;
    struct roster_slot *slots; /* the view's, to write */
    struct roster_tally *tallies;
    struct roster_seat *seats;
    uint64_t taken;
    struct roster_reads past; /* of seats that were given back */
};

static struct roster_plan plan_for(uint64_t capacity)
{
    uint64_t buckets = howmany(capacity, CAPACITY_PER_SLOT * ROSTER_WAYS);
    uint64_t slots = buckets * ROSTER_WAYS;
    uint64_t marks_offset = round_up(capacity + slots * sizeof(struct roster_slot), PAGE_BYTES_MAX);
    uint64_t tallies_offset = round_up(marks_offset + slots, _Alignof(struct roster_tally));
    uint64_t seats_offset = tallies_offset + ROSTER_TALLIES * sizeof(struct roster_tally);

    return (struct roster_plan){ROSTER_VERSION, buckets,        capacity,
                                marks_offset,   tallies_offset, seats_offset};
}

uint64_t roster_bytes(uint64_t capacity)
{
    uint64_t end = plan_for(capacity).seats_offset + ROSTER_SEATS * sizeof(struct roster_seat);

    return round_up(end, PAGE_BYTES_MAX) - capacity;
}

struct roster *roster_create(const struct region *arena, uint64_t capacity)
{
    const struct roster_plan plan = plan_for(capacity);
    struct roster *roster = aligned_alloc(_Alignof(struct roster), sizeof *roster);

    if (!roster)
        return NULL;
    *roster = (struct roster){.view = roster_view_of(&plan, arena, &roster->own),
                              .slots = (void *)(arena->base + plan.slots_offset),
                              .tallies = (void *)(arena->base + plan.tallies_offset),
                              .seats = (void *)(arena->base + plan.seats_offset)};
    return roster;
}

const struct roster_view *roster_own_view(const struct roster *roster)
{
    return &roster->view;
}

void roster_destroy(struct roster *roster)
{
    for (int i = 0; roster && i < ROSTER_CLAIMS; i++)
        assert(roster->own.claims[i].offset_plus_one == 0);
    free(roster);
}

static bool is_listed(const struct roster_slot *slot)
{
    return slot->turn % 2 == 1;
}

static struct roster_slot *find(const struct roster *roster, const struct block_id *id)
{
    uint64_t offset;
    uint32_t turn;

    return (struct roster_slot *)roster_find(&roster->view.plan, roster->slots, id, 0, &turn,
                                             &offset);
}

static int listed_in(const struct roster_slot *bucket)
{
    int count = 0;

    for (int way = 0; way < ROSTER_WAYS; way++)
        count += is_listed(&bucket[way]);
    return count;
}

static struct roster_slot *emptiest_bucket(struct roster *roster, const struct block_id *id)
{
    struct roster_slot *best = &roster->slots[roster_bucket(&roster->view.plan, id, 0)];

    for (int choice = 1; choice < ROSTER_CHOICES && listed_in(best) > 0; choice++) {
        struct roster_slot *bucket = &roster->slots[roster_bucket(&roster->view.plan, id, choice)];

        if (listed_in(bucket) < listed_in(best))
            best = bucket;
    }
    return best;
}

/* An empty slot, or else the one that has changed least often, so that they take turns. */
static struct roster_slot *vacate(struct roster *roster, const struct block_id *id)
{
    struct roster_slot *bucket = emptiest_bucket(roster, id);
    struct roster_slot *chosen = bucket;

    for (int way = 0; way < ROSTER_WAYS; way++) {
        if (!is_listed(&bucket[way]))
            return &bucket[way];
        if (bucket[way].turn < chosen->turn)
            chosen = &bucket[way];
    }
    chosen->turn++;
    return chosen;
}

void roster_post(struct roster *roster, const struct block_id *id, uint64_t offset)
{
    uint64_t key[2];

    if (find(roster, id))
        return;
    struct roster_slot *slot = vacate(roster, id);
    memcpy(key, id->file.bytes, sizeof key);
    slot->key[0] = key[0];
    slot->key[1] = key[1];
    slot->index = id->index;
    slot->offset = offset;
    roster->view.marks[slot - roster->slots] = false;
    slot->turn++;
}

bool roster_take_mark(struct roster *roster, const struct block_id *id)
{
    const struct roster_slot *slot = find(roster, id);

    return slot && atomic_exchange(&roster->view.marks[slot - roster->slots], false);
}

/* A shim that sees a byte of the next block in this space must also see that this one has gone. */
static void keep_order(void)
{
#ifndef __SANITIZE_THREAD__ /* which knows no fences, and cannot see the shims */
    atomic_thread_fence(memory_order_release);
#endif
}

static bool is_claimed(const struct roster_seat *seat, uint64_t offset)
{
    for (int i = 0; i < ROSTER_CLAIMS; i++)
        if (seat->claims[i].offset_plus_one == offset + 1)
            return true;
    return false;
}

bool roster_withdraw(struct roster *roster, const struct block_id *id, uint64_t offset)
{
    struct roster_slot *slot = find(roster, id);

    if (slot)
        slot->turn++;
    keep_order();
    for (uint64_t left = roster->taken; left != 0; left &= left - 1)
        if (is_claimed(&roster->seats[__builtin_ctzll(left)], offset))
            return false;
    return !is_claimed(&roster->own, offset);
}

void roster_withdraw_all(struct roster *roster)
{
    for (uint64_t i = 0; i < roster->view.plan.buckets * ROSTER_WAYS; i++)
        if (is_listed(&roster->slots[i]))
            roster->slots[i].turn++;
    keep_order();
    for (int i = 0; i < ROSTER_TALLIES; i++)
        roster->tallies[i].hits = roster->tallies[i].bytes = 0;
}

struct roster_seat *roster_take_seat(struct roster *roster)
{
    if (roster->taken == UINT64_MAX)
        return NULL;
    int number = __builtin_ctzll(~roster->taken);
    roster->taken |= UINT64_C(1) << number;
    roster->seats[number] = (struct roster_seat){.plan = roster->view.plan};
    return &roster->seats[number];
}

static void add_reads(struct roster_reads *sum, const struct roster_seat *seat)
{
    for (int i = 0; i < ROSTER_CLAIMS; i++) {
        sum->hits += seat->claims[i].hits;
        sum->bytes += seat->claims[i].bytes;
    }
}

struct roster_seat *roster_inherit_seat(struct roster *roster, unsigned number)
{
    struct roster_reads earlier = {0};

    add_reads(&earlier, &roster->seats[number]);
    roster->past.hits -= earlier.hits; /* they are not this process's */
    roster->past.bytes -= earlier.bytes;
    roster->taken |= UINT64_C(1) << number;
    return &roster->seats[number];
}

unsigned roster_seat_number(const struct roster *roster, const struct roster_seat *seat)
{
    return (unsigned)(seat - roster->seats);
}

void roster_give_seat(struct roster *roster, struct roster_seat *seat)
{
    add_reads(&roster->past, seat);
    roster->taken &= ~(UINT64_C(1) << roster_seat_number(roster, seat));
}

struct roster_reads roster_reads(const struct roster *roster)
{
    struct roster_reads reads = roster->past;

    for (uint64_t left = roster->taken; left != 0; left &= left - 1)
        add_reads(&reads, &roster->seats[__builtin_ctzll(left)]);
    return reads;
}

struct roster_reads roster_own_reads(const struct roster *roster)
{
    struct roster_reads reads = {0};

    add_reads(&reads, &roster->own);
    return reads;
}

struct roster_reads roster_shim_reads(const struct roster *roster)
{
    struct roster_reads reads = {0};

    for (int i = 0; i < ROSTER_TALLIES; i++) {
        reads.hits += roster->tallies[i].hits;
        reads.bytes += roster->tallies[i].bytes;
    }
    return reads;
}

unsigned roster_seats_taken(const struct roster *roster)
{
    return (unsigned)__builtin_popcountll(roster->taken);
}
