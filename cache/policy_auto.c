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
 * A block becomes a resident if there is room, or if it has been here before and residents have
 * been idle for much longer than it was away. A scan therefore displaces nothing, and a new dataset
 * displaces the old one in its second and third epochs.
 *
 * The clock counts the bytes that have missed. It stands still while all is well, and needs no word
 * of the hits that mounts take straight from the roster.
 */
#include <stdlib.h>

#include "cache/block.h"
#include "cache/history.h"
#include "cache/policy.h"

/* The least room for visitors, and the most for read-ahead, are this share of the cache. */
#define VISITORS_SHARE 32

/* Room that visitors took from residents is given back at this share of the rate of misses. */
#define EBB_SHARE 512

/* How many times a newcomer's absence a resident must have been idle; see idleness_needed(). */
#define IDLE_FACTOR 2
#define IDLE_FACTOR_OUTRIGHT 32

/* The usual absence is a moving average over about this many blocks. */
#define ABSENCES_AVERAGED 32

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
    uint64_t usual_absence; /* of blocks that come back */
    uint64_t usual_cost;    /* of blocks that miss */
    uint64_t now;
    struct history history;
};

static void auto_resize(struct policy *policy, uint64_t capacity)
{
    policy->capacity = capacity;
    policy->visitors_room = capacity / VISITORS_SHARE;
}

static struct policy *auto_create(uint64_t capacity)
{
    struct policy *policy = calloc(1, sizeof *policy);

    if (!policy)
        return NULL;
    for (int i = 0; i < STANDINGS; i++)
        TAILQ_INIT(&policy->idlest_first[i]);
    auto_resize(policy, capacity);
    policy->patience = MIN(capacity / 4, FIRST_PATIENCE_BYTES);
    policy->usual_cost = BLOCK_BYTES;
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

static void give_up_on_overdue(struct policy *policy, enum standing standing)
{
    for (struct block *block; (block = TAILQ_FIRST(&policy->idlest_first[standing])) &&
                              policy->now - block->used_at > policy->patience;)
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

/*
 * In a shuffle some blocks come back early by chance, and are no better for it. So a block is taken
 * to have been away for as long as is usual, unless it is back very much sooner.
 */
static uint64_t idleness_needed(const struct policy *policy, uint64_t absence)
{
    return MIN(IDLE_FACTOR * MAX(absence, policy->usual_absence), IDLE_FACTOR_OUTRIGHT * absence);
}

/* Displaces residents that have been idle for so long, if that makes room for `cost`. */
static bool displace(struct policy *policy, uint64_t cost, uint64_t idleness)
{
    uint64_t wanted = cost - MIN(room_left(policy), cost);
    struct block *first_to_stay = TAILQ_FIRST(&policy->idlest_first[RESIDENT]);

    for (uint64_t found = 0; found < wanted;) {
        if (!first_to_stay || policy->now - first_to_stay->used_at < idleness)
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

static bool earns_residence(struct policy *policy, const struct block *block, enum motive motive)
{
    struct recollection last;

    if (motive == MOTIVE_ORDER || block_cost(block->size) <= room_left(policy))
        return true;
    if (motive == MOTIVE_GUESS ||
        !history_recall(&policy->history, block_id_hash(&block->id), &last) ||
        was_cut_short(policy, &last))
        return false;
    return displace(policy, block_cost(block->size),
                    idleness_needed(policy, policy->now - last.tick + block_cost(block->size)));
}

static uint64_t expected_bytes_max(const struct policy *policy)
{
    return MAX(policy->capacity / VISITORS_SHARE, block_cost(BLOCK_BYTES));
}

static bool auto_judge(struct policy *policy, struct block *block, enum motive motive)
{
    give_up_on_overdue(policy, BEGUN);
    give_up_on_overdue(policy, EXPECTED);
    if (earns_residence(policy, block, motive))
        block->standing = RESIDENT;
    else
        block->standing = motive == MOTIVE_AHEAD ? EXPECTED : motive == MOTIVE_READ ? BEGUN : SPENT;
    return block->standing != EXPECTED ||
           policy->bytes[EXPECTED] + block_cost(block->size) <= expected_bytes_max(policy);
}

static uint64_t average_in(uint64_t average, uint64_t sample)
{
    return (average * (ABSENCES_AVERAGED - 1) + sample) / ABSENCES_AVERAGED;
}

static void learn_from_return(struct policy *policy, const struct block *block)
{
    uint64_t hash = block_id_hash(&block->id);
    struct recollection last;

    if (!history_recall(&policy->history, hash, &last))
        return;
    history_forget(&policy->history, hash);
    uint64_t absence = policy->now - last.tick;
    if (was_cut_short(policy, &last))
        policy->patience = MIN(MAX(policy->patience, 2 * absence), policy->capacity / 2);
    else
        policy->usual_absence =
            policy->usual_absence ? average_in(policy->usual_absence, absence) : absence;
}

static uint64_t ebb(uint64_t level, uint64_t cost, uint64_t floor)
{
    return level > floor ? level - MIN(cost / EBB_SHARE, level - floor) : level;
}

static void auto_insert(struct policy *policy, struct block *block, enum motive motive)
{
    uint64_t cost = block_cost(block->size);
    uint64_t least = policy->capacity / VISITORS_SHARE;

    if (motive != MOTIVE_ORDER)
        learn_from_return(policy, block);
    policy->now += cost;
    policy->usual_cost = MAX(average_in(policy->usual_cost, cost), 1);
    policy->visitors_room = ebb(policy->visitors_room, cost, least);
    policy->patience = ebb(policy->patience, cost, MAX(least, 2 * BLOCK_BYTES));
    block->read_bytes = 0;
    link_as_used(policy, block, block->standing);
}

static void auto_touch(struct policy *policy, struct block *block, enum motive motive,
                       uint32_t length)
{
    enum standing standing = RESIDENT;

    unlink_block(policy, block);
    if (block->standing != RESIDENT && motive != MOTIVE_ORDER) {
        /* Readers in step with each other prove nothing, so it gets no credit for being early. */
        uint64_t absence = MAX(policy->now - block->used_at, policy->usual_absence);

        if (block->read_bytes < block->size ||
            !displace(policy, block_cost(block->size),
                      IDLE_FACTOR * MAX(absence, policy->visitors_room))) {
            block->read_bytes = MIN(block->read_bytes + length, block->size);
            standing = block->read_bytes < block->size ? BEGUN : SPENT;
        }
    } else {
        block->read_bytes = block->size;
    }
    link_as_used(policy, block, standing);
}

static void remember(struct policy *policy, const struct block *block)
{
    history_grow(&policy->history, MIN(policy->capacity / policy->usual_cost * HISTORY_PER_BLOCK,
                                       policy->capacity / HISTORY_SHARE / HISTORY_ENTRY_BYTES));
    history_note(&policy->history, block_id_hash(&block->id),
                 (struct recollection){block->used_at, .flag = block->wants_news}, policy->now);
}

static void auto_remove(struct policy *policy, struct block *block, const struct block *successor)
{
    unlink_block(policy, block);
    if (!successor)
        return;
    remember(policy, block);
    /* Were its place filled again, the next visitor would evict another resident, and so on. */
    if (block->standing == RESIDENT && successor->standing != RESIDENT)
        policy->visitors_room =
            MIN(MAX(policy->visitors_room,
                    MIN(policy->visitors_room + block_cost(block->size),
                        policy->capacity - MIN(policy->bytes[RESIDENT], policy->capacity))),
                policy->capacity / 2);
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
