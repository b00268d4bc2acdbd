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
 * A block becomes a resident if there is room. Otherwise it has to displace one, and that never
 * pays among epochs, so it must show that these are not epochs of one dataset. There are 3 ways:
 *
 *  1. The resident has not been used since the block's last use but one. Among epochs, the resident
 *     was used in the last one, and that use of the block lies in the one before.
 *  2. No resident at all has been reused for a long time, nor since the block's last use, which
 *     lies well back: the job is a new one.
 *  3. Many blocks are getting in by the first way, so what is popular is changing. Then it is
 *     enough that the resident has been idle for twice as long as the block was away.
 *
 * Several jobs on one dataset look like 1 and 3, and show themselves in that the displaced come
 * back before those that displaced them are reused. Each such regret raises the bar: the time for
 * which a resident must have been idle.
 *
 * The clock counts the bytes that have missed. It stands still while all is well, and needs no word
 * of the hits that mounts take straight from the roster. All times are on that clock.
 */
#include <stdlib.h>

#include "cache/block.h"
#include "cache/history.h"
#include "cache/policy.h"
#include "cache/roster.h"

/* Shares of the capacity, as divisors. */
#define VISITORS_SHARE 32    /* the least room for visitors, and the most for read-ahead */
#define LONG_ABSENCE_SHARE 8 /* readers that are in step are closer than this */
#define TRAILING_SHARE 4     /* the most room for visitors that they get */
#define RECENT_SHARE 4       /* of misses, over which the workload is judged */
#define HISTORY_SHARE 16     /* at most */

#define HISTORY_PER_BLOCK 16 /* entries, for each block that fits */
#define UNREST_THRESHOLD (1.0 / 32)

/* What has grown to meet a need falls back over so many capacities of misses. */
#define EBB_CAPACITIES 8.0

/* The bar rises all the way for so small a share of the capacity in regrets, and halves for that in
 * displacements. So it is soon gone when the displaced are dead. */
#define REGRET_SHARE 32.0
#define DISPLACEMENT_SHARE 8.0

/* Residents that are passed over at one go because a mount has read them. */
#define REPRIEVES_MAX 1024

/* How a stay ended, in the history. From FATE_PARTLY_READ on, it says how far reading had got. */
enum fate { FATE_PLAIN, FATE_DISPLACED, FATE_PARTLY_READ };
#define FATE_STEP_BYTES (32 * KIB)

/* In the order of eviction. */
enum standing { SPENT, RESIDENT, BEGUN, EXPECTED, STANDINGS };

struct policy {
    TAILQ_HEAD(, block) idlest_first[STANDINGS];
    uint64_t bytes[STANDINGS];
    uint64_t capacity;
    uint64_t now;
    struct history history;
    struct roster *roster;

    double extra_room;  /* that visitors have proved to need */
    uint64_t lent_room; /* to readers that trail each other, until a resident is reused */
    double patience;    /* how long a visitor has proved to wait for the rest of its reads */
    double payback;     /* how long, of late, a block that displaced another took to be reused */
    double bar;         /* how long a resident must be idle to be displaced */

    double recent_misses;        /* blocks */
    double unrest;               /* the share of those bytes that got in by the first way */
    uint64_t resident_reused_at; /* any resident */
    uint64_t reread_bytes;       /* of visitors, since the last miss */
};

static struct policy *auto_create(uint64_t capacity, struct roster *roster)
{
    struct policy *policy = malloc(sizeof *policy);

    if (!policy)
        return NULL;
    *policy = (struct policy){.capacity = capacity, .now = EXTENT_GRAIN, .roster = roster};
    for (int i = 0; i < STANDINGS; i++)
        TAILQ_INIT(&policy->idlest_first[i]);
    return policy;
}

static void auto_destroy(struct policy *policy)
{
    history_free(&policy->history);
    free(policy);
}

static void auto_resize(struct policy *policy, uint64_t capacity)
{
    policy->capacity = capacity;
}

/* The weight of a block in what is averaged over `span`. */
static double weight_of(const struct block *block, double span)
{
    return MIN((double)block_cost(block->size) / span, 1.0);
}

static double recent_span(const struct policy *policy)
{
    return MAX((double)policy->capacity / RECENT_SHARE, 2.0 * BLOCK_BYTES);
}

static uint64_t visitors_room(const struct policy *policy)
{
    return MIN(policy->capacity / VISITORS_SHARE + (uint64_t)policy->extra_room + policy->lent_room,
               policy->capacity / 2);
}

static uint64_t room_left(const struct policy *policy)
{
    uint64_t room = policy->capacity - visitors_room(policy);

    return room - MIN(policy->bytes[RESIDENT], room);
}

static uint64_t expected_bytes_max(const struct policy *policy)
{
    return MAX(policy->capacity / VISITORS_SHARE, BLOCK_BYTES);
}

static uint64_t time_before(const struct policy *policy, uint64_t span)
{
    return policy->now - MIN(span, policy->now);
}

static bool is_settled(const struct policy *policy, const struct block *block)
{
    return block->came_at < time_before(policy, policy->capacity / LONG_ABSENCE_SHARE);
}

static void unlink_block(struct policy *policy, struct block *block)
{
    TAILQ_REMOVE(&policy->idlest_first[block->standing], block, policy_link);
    policy->bytes[block->standing] -= block_cost(block->size);
}

static void link_as_used(struct policy *policy, struct block *block, enum standing standing)
{
    if (block->standing == RESIDENT && is_settled(policy, block)) {
        policy->resident_reused_at = policy->now;
        policy->lent_room = 0;
    }
    block->is_guess = false;
    block->standing = standing;
    block->used_at = policy->now;
    block->wants_news = standing != RESIDENT;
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

static void give_up_on_idle(struct policy *policy, enum standing standing, uint64_t patience)
{
    for (struct block *block; (block = TAILQ_FIRST(&policy->idlest_first[standing])) &&
                              block->used_at < time_before(policy, patience);)
        give_up_on(policy, block);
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

/* Displaces residents that were last used before `time`, if that makes room for the newcomer. */
static bool displace(struct policy *policy, const struct block *newcomer, uint64_t time)
{
    uint64_t cost = block_cost(newcomer->size);
    uint64_t wanted = cost - MIN(room_left(policy), cost);
    struct block *first_to_stay = TAILQ_FIRST(&policy->idlest_first[RESIDENT]);
    int reprieves = 0;

    time = MIN(time, time_before(policy, (uint64_t)policy->bar));
    for (uint64_t found = 0; found < wanted;) {
        first_to_stay = truly_idle(policy, first_to_stay, &reprieves);
        if (!first_to_stay || first_to_stay->used_at >= time)
            return false;
        found += block_cost(first_to_stay->size);
        first_to_stay = TAILQ_NEXT(first_to_stay, policy_link);
    }
    for (struct block *idlest;
         (idlest = TAILQ_FIRST(&policy->idlest_first[RESIDENT])) != first_to_stay;) {
        policy->bar *= 1 - weight_of(idlest, (double)policy->capacity / DISPLACEMENT_SHARE) / 2;
        give_up_on(policy, idlest);
    }
    return true;
}

/* The history counts in grains, which lasts for centuries. */
static bool recall(const struct policy *policy, const struct block *block,
                   struct recollection *last)
{
    if (!history_recall(&policy->history, block_id_hash(&block->id), last))
        return false;
    last->tick *= EXTENT_GRAIN;
    last->earlier *= EXTENT_GRAIN;
    return true;
}

static void remember(struct policy *policy, const struct block *block)
{
    double fitting = policy->recent_misses * (double)policy->capacity / recent_span(policy);
    struct recollection note = {block->used_at, FATE_PLAIN, block->used_before};

    if (block->standing == SPENT && !block->wants_news) {
        note.mark = FATE_DISPLACED; /* the gap to `earlier` then stands for its idle time */
        note.earlier =
            block->used_at - MIN(policy->now - block->used_at, block->used_at - EXTENT_GRAIN);
    } else if (block->wants_news && block->read_bytes < block->size) {
        note.mark = (uint8_t)(FATE_PARTLY_READ + block->read_end / FATE_STEP_BYTES);
    }
    note.tick /= EXTENT_GRAIN;
    note.earlier /= EXTENT_GRAIN;
    history_grow(&policy->history, MIN((uint64_t)(fitting * HISTORY_PER_BLOCK),
                                       policy->capacity / HISTORY_SHARE / HISTORY_ENTRY_BYTES));
    history_note(&policy->history, block_id_hash(&block->id), note, policy->now / EXTENT_GRAIN);
}

/* Whether it was evicted between two reads of one pass, which is no sign of reuse. */
static bool was_cut_short(const struct policy *policy, const struct recollection *last,
                          const struct want *want)
{
    if (last->mark < FATE_PARTLY_READ || last->tick < time_before(policy, policy->capacity / 2))
        return false;
    uint64_t read_end = (last->mark - FATE_PARTLY_READ) * FATE_STEP_BYTES;
    return want->offset >= read_end && want->offset <= read_end + BLOCK_BYTES / 4;
}

/* Whether it is back for a reader that trails another, while the residents' own job is idle. */
static bool is_trailed(const struct policy *policy, const struct recollection *last)
{
    return last->mark == FATE_PLAIN && policy->resident_reused_at < last->tick &&
           last->tick > time_before(policy, policy->capacity / LONG_ABSENCE_SHARE) &&
           visitors_room(policy) < policy->capacity / TRAILING_SHARE;
}

static bool earns_residence(struct policy *policy, const struct block *block,
                            const struct want *want)
{
    struct recollection last;

    if (want->motive == MOTIVE_ORDER || block_cost(block->size) <= room_left(policy))
        return true;
    if (want->motive == MOTIVE_GUESS || !recall(policy, block, &last) ||
        was_cut_short(policy, &last, want))
        return false;
    if (is_trailed(policy, &last)) { /* a longer visit serves it, and costs a scan less */
        if (displace(policy, block, time_before(policy, policy->capacity / LONG_ABSENCE_SHARE)))
            policy->lent_room += block_cost(block->size);
        return false;
    }
    if (displace(policy, block, last.earlier)) {
        policy->unrest += weight_of(block, recent_span(policy));
        return true;
    }
    const struct block *idlest = TAILQ_FIRST(&policy->idlest_first[RESIDENT]);
    if (idlest && idlest->is_guess) /* an epoch would have read it before anything came back */
        return displace(policy, block, policy->now);
    uint64_t absence = policy->now - last.tick;
    if (policy->resident_reused_at < MIN(last.tick, time_before(policy, policy->capacity)) &&
        absence > policy->capacity / LONG_ABSENCE_SHARE)
        return displace(policy, block, last.tick);
    return policy->unrest > UNREST_THRESHOLD &&
           displace(policy, block, time_before(policy, 2 * absence));
}

static bool auto_judge(struct policy *policy, struct block *block, const struct want *want)
{
    uint64_t patience = MAX(policy->capacity / VISITORS_SHARE, (uint64_t)policy->patience);

    give_up_on_idle(policy, BEGUN, patience);
    give_up_on_idle(policy, EXPECTED, patience + expected_bytes_max(policy));
    if (earns_residence(policy, block, want)) {
        block->standing = RESIDENT;
        return true;
    }
    if (want->motive == MOTIVE_GUESS) { /* later, free room is only a gap between evictions */
        block->standing = SPENT;
        return policy->history.notes == 0;
    }
    block->standing = want->motive == MOTIVE_READ ? BEGUN : EXPECTED;
    return want->motive == MOTIVE_READ ||
           policy->bytes[EXPECTED] + block_cost(block->size) <= expected_bytes_max(policy);
}

static void learn_from_return(struct policy *policy, struct block *block, const struct want *want)
{
    struct recollection last;

    block->used_before = 0;
    if (!recall(policy, block, &last))
        return;
    history_forget(&policy->history, block_id_hash(&block->id));
    double absence = (double)(policy->now - last.tick);
    block->used_before = last.tick;
    if (was_cut_short(policy, &last, want)) {
        block->used_before = last.earlier;
        block->read_bytes = want->offset;
        policy->patience = MIN(MAX(policy->patience, 2 * absence), (double)policy->capacity / 2);
    } else if (last.mark == FATE_DISPLACED &&
               absence - (double)(last.tick - last.earlier) < policy->payback) {
        policy->bar += MAX(1.25 * absence - policy->bar, 0) *
                       weight_of(block, (double)policy->capacity / REGRET_SHARE);
    }
}

static void auto_insert(struct policy *policy, struct block *block, const struct want *want)
{
    double ebb = 1 - weight_of(block, EBB_CAPACITIES * (double)policy->capacity);
    double fading = 1 - weight_of(block, recent_span(policy));

    block->read_bytes = block->read_end = 0;
    learn_from_return(policy, block, want);
    policy->now += round_up(block_cost(block->size), EXTENT_GRAIN);
    policy->extra_room *= ebb;
    policy->patience *= ebb;
    policy->bar *= ebb;
    policy->unrest *= fading;
    policy->recent_misses = policy->recent_misses * fading + 1;
    policy->reread_bytes = 0;
    block->came_at = policy->now;
    block->is_on_trial = block->standing == RESIDENT && block->used_before != 0;
    link_as_used(policy, block, block->standing);
    block->is_guess = want->motive == MOTIVE_GUESS;
}

/*
 * For a visitor that is read again. Readers that are in step with each other prove nothing. It
 * counts if it has outstayed the other visitors, or if all could have been reread without a miss.
 */
static bool earns_promotion(struct policy *policy, const struct block *visitor)
{
    uint64_t room = visitors_room(policy);

    return block_cost(visitor->size) <= room_left(policy) ||
           ((visitor->came_at < time_before(policy, 2 * room) || policy->reread_bytes > room) &&
            displace(policy, visitor, visitor->came_at));
}

static void auto_touch(struct policy *policy, struct block *block, const struct want *want)
{
    bool was_read = block->read_bytes >= block->size;
    bool is_reread = was_read && block->standing != RESIDENT;

    if (block->is_on_trial && was_read) {
        block->is_on_trial = false;
        policy->payback += ((double)(policy->now - block->came_at) - policy->payback) *
                           weight_of(block, recent_span(policy));
    }
    unlink_block(policy, block);
    block->read_bytes = MIN(block->read_bytes + want->length, block->size);
    if (want->length > 0)
        block->read_end = want->offset + want->length;
    policy->reread_bytes += is_reread ? want->length : 0;
    if (block->standing == RESIDENT || want->motive == MOTIVE_ORDER ||
        (is_reread && earns_promotion(policy, block)))
        link_as_used(policy, block, RESIDENT);
    else
        link_as_used(policy, block, block->read_bytes < block->size ? BEGUN : SPENT);
}

/* A visitor has evicted a resident. Were its place filled again, the next would do the same. */
static void yield_room(struct policy *policy, uint64_t cost)
{
    uint64_t vacated = policy->capacity - MIN(policy->bytes[RESIDENT], policy->capacity);
    uint64_t room = visitors_room(policy);

    if (vacated > room && room < policy->capacity / 2)
        policy->extra_room += (double)MIN(cost, vacated - room);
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
    return block->standing == RESIDENT ? block->used_at : policy->now + 1;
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
