/*
 * When every block is read once an epoch, the best that a cache can do is to keep any fixed set of
 * them. So most of the cache holds residents, which stay; other blocks are visitors, which pass
 * through the little room that is left:
 *
 *     miss --> expected --> begun --> spent --> gone, and noted in the history
 *       |      (loaded      (partly   (read, or given up on; the first to be evicted)
 *       |       ahead)       read)      |  ^
 *       |                    read again v  | displaced
 *       '------------------------->  resident
 *
 * A block becomes a resident if there is room. Otherwise it displaces only a resident that has not
 * been used since the block's last use but one. Among epochs that cannot happen, whatever their
 * order: the resident was used in the last epoch, and that use of the block lies in the one before.
 * So nothing churns, a scan displaces nothing, and a new dataset takes over in its third epoch.
 *
 * Where many blocks do earn residence, what is popular is changing. Then it is enough that a
 * resident has been idle for twice as long as the block was away.
 *
 * The clock counts the bytes that have missed. It stands still while all is well, and needs no word
 * of the hits that mounts take straight from the roster.
 */
#include <stdlib.h>

#include "cache/block.h"
#include "cache/history.h"
#include "cache/policy.h"
#include "cache/roster.h"

/* The least room for visitors, and the most for read-ahead, are this share of the cache. */
#define VISITORS_SHARE 32

/* Room that visitors took from residents is given back at this share of the rate of misses. */
#define EBB_SHARE 512

/* Popularity is changing while at least this share of recent misses earn residence. */
#define UNREST_SHARE 32

/* Residents that are passed over at one go because a mount has read them. */
#define REPRIEVES_MAX 1024

#define FIRST_PATIENCE_BYTES (16 * BLOCK_BYTES)

/* The history has this many entries for each block that fits, within this share of the cache. */
#define HISTORY_PER_BLOCK 16
#define HISTORY_SHARE 64

/* In the order of eviction. */
enum standing { SPENT, RESIDENT, BEGUN, EXPECTED, STANDINGS };

struct policy {
    TAILQ_HEAD(, block) idlest_first[STANDINGS];
    uint64_t bytes[STANDINGS];
    uint64_t capacity;
    uint64_t visitors_room; /* what residents must leave; it grows when visitors need more */
    uint64_t patience;      /* how long a visitor waits for the rest of its reads */
    uint64_t unrest;        /* bytes that earned residence, of the last `capacity` / 4 or so */
    uint64_t usual_cost;    /* of blocks that miss */
    uint64_t now;
    struct history history;
    struct roster *roster;
};

static void auto_resize(struct policy *policy, uint64_t capacity)
{
    policy->capacity = capacity;
    policy->visitors_room = capacity / VISITORS_SHARE;
}

static struct policy *auto_create(uint64_t capacity, struct roster *roster)
{
    struct policy *policy = calloc(1, sizeof *policy);

    if (!policy)
        return NULL;
    for (int i = 0; i < STANDINGS; i++)
        TAILQ_INIT(&policy->idlest_first[i]);
    auto_resize(policy, capacity);
    policy->patience = MAX(MIN(capacity / 4, FIRST_PATIENCE_BYTES), policy->visitors_room);
    policy->usual_cost = BLOCK_BYTES;
    policy->now = 1;
    policy->roster = roster;
    return policy;
}

static void auto_destroy(struct policy *policy)
{
    history_free(&policy->history);
    free(policy);
}

static void unlink_block(struct policy *policy, struct block *block)
{
    TAILQ_REMOVE(&policy->idlest_first[block->standing], block, policy_link);
    policy->bytes[block->standing] -= block_cost(block->size);
}

static void link_as_used(struct policy *policy, struct block *block, enum standing standing)
{
    block->standing = standing;
    block->used_at = policy->now;
    block->wants_news = standing >= BEGUN;
    TAILQ_INSERT_TAIL(&policy->idlest_first[standing], block, policy_link);
    policy->bytes[standing] += block_cost(block->size);
}

/* Makes it the next to go. */
static void give_up_on(struct policy *policy, struct block *block)
{
    unlink_block(policy, block);
    block->standing = SPENT;
    TAILQ_INSERT_HEAD(&policy->idlest_first[SPENT], block, policy_link);
    policy->bytes[SPENT] += block_cost(block->size);
}

static void give_up_on_overdue(struct policy *policy, enum standing standing, uint64_t patience)
{
    for (struct block *block; (block = TAILQ_FIRST(&policy->idlest_first[standing])) &&
                              policy->now - block->used_at > patience;)
        give_up_on(policy, block);
}

static uint64_t residents_room(const struct policy *policy)
{
    return policy->capacity - policy->visitors_room;
}

static uint64_t room_left(const struct policy *policy)
{
    return residents_room(policy) - MIN(policy->bytes[RESIDENT], residents_room(policy));
}

/* The first resident from `block` on that no mount has read unannounced. */
static struct block *truly_idle(struct policy *policy, struct block *block, int *reprieves)
{
    while (block && block->posted && roster_take_mark(policy->roster, &block->id)) {
        struct block *next = TAILQ_NEXT(block, policy_link);

        unlink_block(policy, block);
        link_as_used(policy, block, RESIDENT);
        block = ++*reprieves < REPRIEVES_MAX ? next : NULL;
    }
    return block;
}

/* Displaces residents that were last used before `tick`, if that makes room for `cost`. */
static bool displace(struct policy *policy, uint64_t cost, uint64_t tick)
{
    uint64_t wanted = cost - MIN(room_left(policy), cost);
    struct block *first_to_stay = TAILQ_FIRST(&policy->idlest_first[RESIDENT]);
    int reprieves = 0;

    for (uint64_t found = 0; found < wanted;) {
        first_to_stay = truly_idle(policy, first_to_stay, &reprieves);
        if (!first_to_stay || first_to_stay->used_at >= tick)
            return false;
        found += block_cost(first_to_stay->size);
        first_to_stay = TAILQ_NEXT(first_to_stay, policy_link);
    }
    for (struct block *idlest;
         (idlest = TAILQ_FIRST(&policy->idlest_first[RESIDENT])) != first_to_stay;)
        give_up_on(policy, idlest);
    return true;
}

/* A visitor that was evicted between two reads of one pass, as opposed to one that is reused. */
static bool was_cut_short(const struct policy *policy, const struct recollection *last)
{
    return last->flag && policy->now - last->tick < policy->capacity / 2;
}

static uint64_t unrest_span(const struct policy *policy)
{
    return MAX(policy->capacity / 4, 2 * BLOCK_BYTES);
}

static bool earns_residence(struct policy *policy, const struct block *block, enum motive motive)
{
    uint64_t cost = block_cost(block->size);
    struct recollection last;

    if (motive == MOTIVE_ORDER || cost <= room_left(policy))
        return true;
    if (motive == MOTIVE_GUESS ||
        !history_recall(&policy->history, block_id_hash(&block->id), &last) ||
        was_cut_short(policy, &last))
        return false;
    if (displace(policy, cost, last.earlier)) {
        policy->unrest += cost;
        return true;
    }
    return policy->unrest > unrest_span(policy) / UNREST_SHARE &&
           displace(policy, cost, last.tick - MIN(policy->now - last.tick, last.tick));
}

static uint64_t expected_bytes_max(const struct policy *policy)
{
    return MAX(policy->capacity / VISITORS_SHARE, block_cost(BLOCK_BYTES));
}

static bool auto_judge(struct policy *policy, struct block *block, enum motive motive)
{
    give_up_on_overdue(policy, BEGUN, policy->patience);
    give_up_on_overdue(policy, EXPECTED, policy->patience + expected_bytes_max(policy));
    if (earns_residence(policy, block, motive)) {
        block->standing = RESIDENT;
        return true;
    }
    block->standing = motive == MOTIVE_READ ? BEGUN : EXPECTED;
    return motive == MOTIVE_READ ||
           (motive == MOTIVE_AHEAD &&
            policy->bytes[EXPECTED] + block_cost(block->size) <= expected_bytes_max(policy));
}

static void recall(struct policy *policy, struct block *block)
{
    uint64_t hash = block_id_hash(&block->id);
    struct recollection last;

    block->used_before = 0;
    if (!history_recall(&policy->history, hash, &last))
        return;
    history_forget(&policy->history, hash);
    block->used_before = was_cut_short(policy, &last) ? last.earlier : last.tick;
    if (was_cut_short(policy, &last))
        policy->patience =
            MIN(MAX(policy->patience, 2 * (policy->now - last.tick)), policy->capacity / 2);
}

static uint64_t ebb(uint64_t level, uint64_t cost, uint64_t floor)
{
    return level > floor ? level - MIN(cost / EBB_SHARE, level - floor) : level;
}

static void auto_insert(struct policy *policy, struct block *block, enum motive motive)
{
    uint64_t cost = block_cost(block->size);
    uint64_t least = policy->capacity / VISITORS_SHARE;

    recall(policy, block);
    policy->now += cost;
    policy->usual_cost = howmany(policy->usual_cost * 31 + cost, 32);
    policy->unrest -= howmany(policy->unrest, unrest_span(policy) / cost);
    policy->visitors_room = ebb(policy->visitors_room, cost, least);
    policy->patience = ebb(policy->patience, cost, MAX(least, 2 * BLOCK_BYTES));
    block->read_bytes = 0;
    block->came_at = policy->now;
    link_as_used(policy, block, block->standing);
}

/* Readers that are in step with each other prove nothing. A visitor that outstays the rest does. */
static bool earns_promotion(struct policy *policy, const struct block *visitor)
{
    uint64_t cost = block_cost(visitor->size);

    return cost <= room_left(policy) ||
           (policy->now - visitor->came_at > 2 * policy->visitors_room &&
            displace(policy, cost, visitor->came_at));
}

static void auto_touch(struct policy *policy, struct block *block, enum motive motive,
                       uint32_t length)
{
    bool was_read = block->read_bytes >= block->size;

    unlink_block(policy, block);
    block->read_bytes = MIN(block->read_bytes + length, block->size);
    if (block->standing == RESIDENT || motive == MOTIVE_ORDER ||
        (was_read && earns_promotion(policy, block)))
        link_as_used(policy, block, RESIDENT);
    else
        link_as_used(policy, block, block->read_bytes < block->size ? BEGUN : SPENT);
}

static void remember(struct policy *policy, const struct block *block)
{
    history_grow(&policy->history, MIN(policy->capacity / policy->usual_cost * HISTORY_PER_BLOCK,
                                       policy->capacity / HISTORY_SHARE / HISTORY_ENTRY_BYTES));
    history_note(&policy->history, block_id_hash(&block->id),
                 (struct recollection){block->used_at, block->wants_news, block->used_before},
                 policy->now);
}

/* A visitor has evicted a resident. Were its place filled again, the next would do the same. */
static void yield_room(struct policy *policy, uint64_t cost)
{
    uint64_t vacated = policy->capacity - MIN(policy->bytes[RESIDENT], policy->capacity);
    uint64_t wanted = MIN(policy->visitors_room + cost, vacated);

    policy->visitors_room = MIN(MAX(policy->visitors_room, wanted), policy->capacity / 2);
}

static void auto_remove(struct policy *policy, struct block *block, const struct block *successor)
{
    unlink_block(policy, block);
    if (!successor)
        return;
    remember(policy, block);
    if (block->standing == RESIDENT && successor->standing != RESIDENT)
        yield_room(policy, block_cost(block->size));
}

static struct block *auto_victim(struct policy *policy, struct block *after)
{
    struct block *next = after ? TAILQ_NEXT(after, policy_link) : NULL;

    for (int standing = after ? after->standing + 1 : 0; !next && standing < STANDINGS; standing++)
        next = TAILQ_FIRST(&policy->idlest_first[standing]);
    return next;
}

static uint64_t auto_worth(const struct policy *policy, const struct block *block)
{
    if (block->standing == SPENT)
        return 0;
    return 1 + (block->standing == RESIDENT ? block->used_at : policy->now + 1);
}

static uint64_t auto_ahead_bytes(const struct policy *policy)
{
    return room_left(policy) + expected_bytes_max(policy);
}

const struct policy_ops policy_auto = {
    .create = auto_create,
    .destroy = auto_destroy,
    .resize = auto_resize,
    .judge = auto_judge,
    .insert = auto_insert,
    .touch = auto_touch,
    .remove = auto_remove,
    .victim = auto_victim,
    .worth = auto_worth,
    .ahead_bytes = auto_ahead_bytes,
};
