/*
 * Takes over what an earlier process has left in the vault. It reads only records, and the blocks
 * come back unchecked.
 *
 * A mount from before may still be replying from a block, by a lease or by a claim on the roster,
 * and may be frozen in the middle of that for any time. Such a block is held: pinned, until the
 * locks of that generation's mounts have gone, which they do only with the last mapping. Their
 * seats are held too, so a mount that has not noticed the restart may go on using the roster, by
 * the usual rules.
 */
#include <inttypes.h>
#include <stdlib.h>

#include "base/array.h"
#include "base/log.h"
#include "base/units.h"
#include "cache/cache_state.h"

struct recovery {
    struct cache *cache;
    struct relic *relics;
    size_t count;
    size_t hold_room;
};

static bool add_hold(struct recovery *recovery, struct hold hold)
{
    struct cache *cache = recovery->cache;
    struct hold *holds =
        array_make_room(cache->holds, cache->hold_count, &recovery->hold_room, sizeof *holds);

    if (!holds)
        return false;
    cache->holds = holds;
    cache->holds[cache->hold_count++] = hold;
    return true;
}

static int compare_with_relic(const void *offset, const void *relic)
{
    uint64_t a = *(const uint64_t *)offset;
    uint64_t b = ((const struct relic *)relic)->offset;

    return (a > b) - (a < b);
}

/* A claim counts as a loan, so that it holds a block that will never be posted again too. */
static void note_claims(const struct recovery *recovery, const struct hold *hold)
{
    for (int i = 0; i < ROSTER_CLAIMS; i++) {
        uint64_t offset = hold->seat->claims[i].offset_plus_one - 1;
        const struct relic *relic =
            bsearch(&offset, recovery->relics, recovery->count, sizeof *relic, compare_with_relic);
        struct record *record = relic ? records_at(recovery->cache->records, relic->number) : NULL;

        if (record && (record->lent_since == 0 || record->lent_since > hold->since))
            record->lent_since = hold->since;
    }
}

/* The roster is emptied first, so a claim that is not seen here fails at the mount. */
static bool hold_seats(struct recovery *recovery)
{
    struct cache *cache = recovery->cache;

    roster_withdraw_all(cache->roster);
    for (unsigned number = 0; number < ROSTER_SEATS; number++) {
        struct hold hold = {cache->vault.label->seat_lent_in[number]};

        if (!vault_is_borrowed(&cache->vault, hold.since)) {
            records_note_seat(cache->records, number, false);
            continue;
        }
        hold.seat = roster_inherit_seat(cache->roster, number);
        if (!add_hold(recovery, hold))
            return false;
        note_claims(recovery, &hold);
    }
    return true;
}

/* False if out of memory. */
static bool restore(struct recovery *recovery, struct relic *relic)
{
    struct cache *cache = recovery->cache;
    struct record *record = records_at(cache->records, relic->number);
    struct hold hold = {record->lent_since};
    bool is_held = vault_is_borrowed(&cache->vault, hold.since);

    int rc = is_held || record->state == RECORD_WHOLE
                 ? arena_restore(cache->arena, relic->number, is_held, &hold.block)
                 : -ENOENT;
    if (rc == -ENOMEM)
        return false;
    if (rc < 0) {
        records_remove(cache->records, relic->number);
        return true;
    }
    if (!is_held) {
        records_note_loan(cache->records, hold.block, false);
        return true;
    }
    if (!add_hold(recovery, hold))
        return false;
    hold.block->lent = true;
    cache_pin_locked(cache, hold.block);
    return true;
}

static int by_generation(const void *left, const void *right)
{
    const struct hold *a = left;
    const struct hold *b = right;

    return (a->since > b->since) - (a->since < b->since);
}

static bool restore_all(struct recovery *recovery)
{
    struct cache *cache = recovery->cache;

    if (vault_generation(&cache->vault) > 1 && !hold_seats(recovery))
        return false;
    for (size_t i = 0; i < recovery->count; i++)
        if (!restore(recovery, &recovery->relics[i]))
            return false;
    if (cache->hold_count > 0)
        qsort(cache->holds, cache->hold_count, sizeof *cache->holds, by_generation);
    return true;
}

int cache_recover(struct cache *cache, struct arena_config *arena, struct error *err)
{
    struct recovery recovery = {cache};

    if (records_open(&cache->table, &cache->vault, &recovery.relics, &recovery.count, err) < 0)
        return err->code;
    arena->records = cache->records = &cache->table;
    arena->expected_blocks = recovery.count;
    cache->arena = arena_create(arena);
    bool is_done = cache->arena && restore_all(&recovery);
    free(recovery.relics);
    if (cache->arena)
        runway_extend(cache->runway, arena_end_restoring(cache->arena));
    if (!is_done)
        return error_no_memory(err);

    struct arena_usage usage = arena_usage(cache->arena);
    cache->recovered_blocks = usage.unchecked_blocks;
    if (vault_generation(&cache->vault) > 1)
        log_info("the cache has %s in %" PRIu64 " blocks from before the restart",
                 units_size(usage.bytes).text, usage.unchecked_blocks);
    return 0;
}

/* A hold waits for the mounts of its generation and of all later ones, so the latest ends first. */
void cache_end_holds(struct cache *cache)
{
    for (uint32_t gone_since = UINT32_MAX; cache->hold_count > 0;) {
        const struct hold hold = cache->holds[cache->hold_count - 1];

        if (hold.since < gone_since && !cache->stopped &&
            vault_is_borrowed(&cache->vault, hold.since))
            return;
        gone_since = hold.since;
        cache->hold_count--;
        if (hold.block) {
            cache_unpin_locked(cache, hold.block);
        } else {
            records_note_seat(cache->records, roster_seat_number(cache->roster, hold.seat), false);
            roster_give_seat(cache->roster, hold.seat);
        }
    }
}
