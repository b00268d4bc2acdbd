/*
 * Random steps on a small cache, with crashes, against a model of what has been promised:
 *
 *  - every byte that a reader gets is right, and so is every byte that a mount holds, from
 * whichever generation;
 *  - what was whole at a crash is there afterwards, and is fetched again only if it was damaged;
 *  - what is kept stays, and what is dropped or half filled is gone;
 *  - once every mount has left, all the room is to be had.
 *
 * A crash is a copy of the memory, which is put back after the cache has been taken down.
 * WARMFS_TEST_SEED runs one seed.
 */
#include <stdlib.h>
#include <unistd.h>

#include "tests/cache/rig.h"

#define CAPACITY (3 * BLOCK_BYTES)
#define BLOCKS 120
#define MOUNTS 3
#define LOANS 4 /* of a mount */
#define FILLS 2
#define STEPS 1200

struct loan {
    const uint8_t *data; /* NULL if there is none */
    uint32_t number, length;
    struct block *leased; /* until the worker dies */
    int claim;            /* or -1 */
};

struct mount {
    struct borrower borrower;
    struct loan loans[LOANS];
};

struct partial {
    struct block *block;
    uint32_t number, filled;
};

static struct model {
    uint64_t seed, random;
    int step;
    struct cache_config config;
    struct cache *cache;
    bool is_kept[BLOCKS], is_spoilt[BLOCKS];
    struct mount mounts[MOUNTS];
    struct partial fills[FILLS];
    uint64_t recovered, held, spoilt;
} model;

#define expect(condition) ((condition) ? (void)0 : fail_step(#condition))

static void fail_step(const char *what)
{
    cr_assert_fail("seed %ju, step %d: %s", (uintmax_t)model.seed, model.step, what);
}

static uint32_t pick(uint64_t count)
{
    return (uint32_t)(random_next(&model.random) % count);
}

static uint32_t size_of(uint32_t number)
{
    return number % 40 == 0 ? BLOCK_BYTES - number : number % 3 == 0 ? 1 + number : number * 2999;
}

static bool is_filling(uint32_t number)
{
    for (int i = 0; i < FILLS; i++)
        if (model.fills[i].block && model.fills[i].number == number)
            return true;
    return false;
}

static bool is_on_loan(uint32_t number)
{
    for (int i = 0; i < MOUNTS * LOANS; i++) {
        const struct loan *loan = &model.mounts[i / LOANS].loans[i % LOANS];

        if (loan->data && loan->number == number)
            return true;
    }
    return false;
}

/* Pinned, or NULL. */
static struct block *get(uint32_t number)
{
    if (is_filling(number))
        return NULL;
    const struct block_id id = numbered(number);
    bool was_there = cache_holds(model.cache, &id);
    bool is_known = cache_knows(model.cache, &id);
    struct got got = rig_get(model.cache, number, size_of(number));

    if (was_there && !model.is_spoilt[number])
        expect(got.block && !got.was_fetched);
    else if (got.block && (!is_known || model.is_spoilt[number]))
        expect(got.was_fetched);
    model.is_spoilt[number] = false;
    return got.block;
}

static void read_one(void)
{
    struct block *block = get(pick(BLOCKS));

    if (block)
        cache_unpin(model.cache, block);
}

static void keep_or_release(void)
{
    uint32_t number = pick(BLOCKS);
    const struct block_id id = numbered(number);
    struct block *block = model.is_kept[number] ? NULL : get(number);

    if (!block)
        cache_release(model.cache, &id);
    model.is_kept[number] = block && cache_keep(model.cache, block) == 0;
    if (block)
        cache_unpin(model.cache, block);
}

static void drop(void)
{
    uint32_t number = pick(BLOCKS);
    const struct block_id id = numbered(number);

    expect((cache_drop(model.cache, &id) == -EPERM) == model.is_kept[number]);
    expect(rig_holds(model.cache, number) == model.is_kept[number]);
}

static void abandon(struct partial *fill)
{
    if (fill->block)
        cache_fill_end(model.cache, fill->block, (struct supply){0}, &(struct error){-EIO, "cut"});
    fill->block = NULL;
}

static void fill_a_little(void)
{
    struct partial *fill = &model.fills[pick(FILLS)];

    if (!fill->block) {
        *fill = (struct partial){.number = pick(BLOCKS)};
        const struct block_id id = numbered(fill->number);
        if (cache_reserve(model.cache, &id, size_of(fill->number), MOTIVE_AHEAD, &fill->block) < 0)
            return;
        model.is_spoilt[fill->number] = false;
    }
    uint32_t size = size_of(fill->number);
    uint32_t end = MIN(fill->filled + 1 + pick(size), size);
    rig_fill(model.cache, fill->block, fill->number, fill->filled, end);
    fill->filled = end;
    if (end == size || pick(8) == 0)
        abandon(fill);
}

static void end_loan(struct mount *mount, struct loan *loan)
{
    if (!loan->data)
        return;
    expect(pattern_matches(loan->number, 0, loan->data, loan->length));
    if (loan->leased)
        cache_unpin(model.cache, loan->leased);
    if (loan->claim >= 0)
        roster_view_release(&mount->borrower.view, loan->claim);
    *loan = (struct loan){0};
}

static void pin_partial(struct cache_request *request, struct block *block, const struct error *err)
{
}

/* Of a whole block, or of what has come of one. */
static void lease(struct mount *mount, struct loan *loan)
{
    const struct partial *fill = &model.fills[pick(FILLS)];

    if (fill->block && pick(2) == 0) {
        *loan = (struct loan){NULL, fill->number, fill->filled, fill->block, -1};
        expect(cache_get_if_there(
            model.cache, &(struct cache_request){numbered(fill->number), size_of(fill->number),
                                                 fill->filled, .done = pin_partial}));
    } else {
        loan->leased = get(loan->number);
    }
    if (!loan->leased)
        return;
    expect(cache_lend(model.cache, loan->leased));
    loan->data = mount->borrower.arena.base + rig_offset(model.cache, loan->leased);
}

/* A mount whose worker has died may go on claiming, as one does that has not noticed. */
static void borrow(void)
{
    struct mount *mount = &model.mounts[pick(MOUNTS)];
    struct loan *loan = &mount->loans[pick(LOANS)];

    if (!mount->borrower.arena.base)
        mount->borrower = rig_borrow(model.cache);
    end_loan(mount, loan);
    uint32_t number = pick(BLOCKS);
    const struct block_id id = numbered(number);
    *loan = (struct loan){NULL, number, size_of(number), NULL, -1};
    if (mount->borrower.seat && pick(2) == 0)
        lease(mount, loan);
    else
        loan->claim = roster_view_claim(&mount->borrower.view, &id, loan->length, &loan->data);
}

static void leave(struct mount *mount)
{
    for (int i = 0; i < LOANS; i++)
        end_loan(mount, &mount->loans[i]);
    region_destroy(&mount->borrower.arena);
    if (mount->borrower.seat)
        cache_give_seat(model.cache, mount->borrower.seat);
    mount->borrower.seat = NULL;
}

static void take_down(void)
{
    cache_stop(model.cache);
    for (int i = 0; i < FILLS; i++)
        abandon(&model.fills[i]);
    for (struct mount *mount = model.mounts; mount < model.mounts + MOUNTS; mount++) {
        for (struct loan *loan = mount->loans; loan < mount->loans + LOANS; loan++) {
            if (loan->leased)
                cache_unpin(model.cache, loan->leased);
            loan->leased = NULL;
        }
        if (mount->borrower.seat)
            cache_give_seat(model.cache, mount->borrower.seat);
        mount->borrower.seat = NULL;
    }
    cache_destroy(model.cache);
}

static void spoil_one(void)
{
    uint32_t number = pick(BLOCKS);
    struct block *block = is_on_loan(number) ? NULL : get(number);

    if (!block)
        return;
    cache_data(model.cache, block)[pick(size_of(number))] ^= (uint8_t)(1 << pick(8));
    cache_unpin(model.cache, block);
    model.is_spoilt[number] = true;
    model.spoilt++;
}

static void restart(bool is_crash)
{
    int fd = dup(cache_region(model.cache)->fd);
    off_t size = lseek(fd, 0, SEEK_END);
    void *memory = malloc((size_t)size);
    bool was_there[BLOCKS];

    if (pick(2) == 0)
        spoil_one();
    for (uint32_t number = 0; number < BLOCKS; number++)
        was_there[number] = rig_holds(model.cache, number) && !model.is_spoilt[number];
    cache_stop(model.cache); /* so that no other thread writes during the copy */
    expect(!is_crash || pread(fd, memory, (size_t)size, 0) == size);
    take_down();
    expect(!is_crash || pwrite(fd, memory, (size_t)size, 0) == size);
    free(memory);
    close(fd);

    model.config.checks_lazily = pick(2) == 0;
    model.cache = rig_open(&model.config);
    memset(model.is_kept, 0, sizeof model.is_kept);
    for (uint32_t number = 0; number < BLOCKS; number++)
        expect(!was_there[number] || rig_holds(model.cache, number));
    model.recovered += cache_stats(model.cache).recovered_blocks;
    model.held += cache_stats(model.cache).holds;
}

static void check_promises(void)
{
    for (int i = 0; i < MOUNTS * LOANS; i++) {
        const struct loan *loan = &model.mounts[i / LOANS].loans[i % LOANS];

        expect(!loan->data || pattern_matches(loan->number, 0, loan->data, MIN(loan->length, 64U)));
    }
    for (uint32_t number = 0; number < BLOCKS; number++)
        expect(!model.is_kept[number] || rig_holds(model.cache, number));
    expect(cache_stats(model.cache).used_bytes <= CAPACITY);
}

static void take_step(void)
{
    uint32_t chance = pick(200);

    if (chance < 90)
        read_one();
    else if (chance < 140)
        borrow();
    else if (chance < 165)
        fill_a_little();
    else if (chance < 180)
        keep_or_release();
    else if (chance < 190)
        drop();
    else if (chance < 196)
        leave(&model.mounts[pick(MOUNTS)]);
    else
        restart(chance > 196);
}

static void check_that_all_room_is_free(void)
{
    struct block *blocks[CAPACITY / BLOCK_BYTES];

    restart(true);
    for (int i = 0; i < MOUNTS; i++)
        leave(&model.mounts[i]);
    wait_until(cache_stats(model.cache).holds == 0 && cache_stats(model.cache).busy_blocks == 0 &&
               (model.config.checks_lazily || cache_stats(model.cache).unchecked_blocks == 0));
    for (uint32_t number = 0; number < BLOCKS; number++) {
        const struct block_id id = numbered(number);

        (void)cache_drop(model.cache, &id);
    }
    expect(cache_stats(model.cache).used_bytes == 0);
    for (uint32_t i = 0; i < ARRAY_SIZE(blocks); i++)
        expect((blocks[i] = rig_get(model.cache, BLOCKS + i, BLOCK_BYTES).block));
    for (uint32_t i = 0; i < ARRAY_SIZE(blocks); i++)
        cache_unpin(model.cache, blocks[i]);
}

static void run(uint64_t seed)
{
    model = (struct model){seed, seed,
                           .config = {CAPACITY, true, seed % 2 ? &policy_auto : &policy_lru,
                                      .estate = estate_create()}};
    model.cache = rig_open(&model.config);
    for (; model.step < STEPS; model.step++) {
        take_step();
        check_promises();
    }
    check_that_all_room_is_free();
    take_down();
    estate_free(model.config.estate);
    expect(model.recovered > 0 && model.held > 0 && model.spoilt > 0);
}

Test(arena_model, its_promises_hold_through_crashes, .timeout = 600)
{
    const char *chosen = getenv("WARMFS_TEST_SEED");

    for (uint64_t seed = 1; seed <= (chosen ? 1 : 4); seed++)
        run(chosen ? strtoull(chosen, NULL, 10) : seed);
}
