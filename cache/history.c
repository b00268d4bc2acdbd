/*
 * A set-associative table. Each note draws a rank: 1 in 4 reaches rank 1, 1 in 16 rank 2, and 1 in
 * 64 rank 3. A note ages four times more slowly for each rank, and a full bucket loses its oldest.
 */
#include "cache/history.h"

#include <stdlib.h>

#include "base/util.h"

#define WAYS 16
#define RANK_MAX 3

struct entry {
    uint64_t hash : 48;       /* 0 if the entry is free */
    uint64_t gap_digits : 10; /* since the earlier tick, in floating point; 0 if there is none */
    uint64_t gap_shift : 6;
    uint64_t tick : 54;
    uint64_t rank : 2;
    uint64_t mark : 8;
};

struct history_bucket {
    struct entry entries[WAYS];
};

_Static_assert(sizeof(struct entry) == HISTORY_ENTRY_BYTES, "callers budget by it");

/* The finaliser of SplitMix64. */
static uint64_t scramble(uint64_t word)
{
    word = (word ^ word >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    word = (word ^ word >> 27) * UINT64_C(0x94d049bb133111eb);
    return word ^ word >> 31;
}

static uint64_t fingerprint(uint64_t hash)
{
    return MAX(scramble(hash) >> 16, 1);
}

static struct entry *entries_for(const struct history_table *table, uint64_t hash)
{
    return table->buckets[hash & (table->bucket_count - 1)].entries;
}

static struct entry *find_in(const struct history_table *table, uint64_t hash)
{
    if (table->bucket_count == 0)
        return NULL;
    struct entry *entries = entries_for(table, hash);
    for (int way = 0; way < WAYS; way++)
        if (entries[way].hash == hash)
            return &entries[way];
    return NULL;
}

static struct entry *find(const struct history *history, uint64_t hash)
{
    struct entry *entry = find_in(&history->table, fingerprint(hash));

    return entry ? entry : find_in(&history->outgrown, fingerprint(hash));
}

static void drop_outgrown(struct history *history)
{
    free(history->outgrown.buckets);
    history->outgrown = (struct history_table){0};
}

void history_free(struct history *history)
{
    drop_outgrown(history);
    free(history->table.buckets);
}

void history_grow(struct history *history, uint64_t entries)
{
    struct history_table grown = {.bucket_count = 1};

    if (entries < MAX(2 * history->table.bucket_count, 1) * WAYS)
        return;
    while (2 * grown.bucket_count * WAYS <= entries)
        grown.bucket_count *= 2;
    grown.buckets = calloc(grown.bucket_count, sizeof *grown.buckets);
    if (!grown.buckets)
        return;
    drop_outgrown(history);
    history->outgrown = history->table;
    history->outgrown_until = history->notes + grown.bucket_count * WAYS;
    history->table = grown;
}

static uint64_t age_of(const struct entry *entry, uint64_t now)
{
    return (now - (uint64_t)entry->tick) >> (2 * entry->rank);
}

static struct entry *choose_entry(const struct history *history, uint64_t hash, uint64_t now)
{
    struct entry *entries = entries_for(&history->table, hash);
    struct entry *chosen = entries;

    for (struct entry *entry = entries; entry < entries + WAYS; entry++) {
        if (entry->hash == hash)
            return entry;
        if (chosen->hash != 0 && (entry->hash == 0 || age_of(entry, now) > age_of(chosen, now)))
            chosen = entry;
    }
    return chosen;
}

void history_note(struct history *history, uint64_t hash, struct recollection what, uint64_t now)
{
    uint64_t draw = scramble(++history->notes) | UINT64_C(1) << (2 * RANK_MAX);
    uint64_t digits = what.earlier ? MAX(what.tick - what.earlier, 1) : 0;
    unsigned shift = 0;

    if (history->table.bucket_count == 0)
        return;
    if (history->notes > history->outgrown_until)
        drop_outgrown(history);
    struct entry *outdated = find_in(&history->outgrown, fingerprint(hash));
    if (outdated)
        outdated->hash = 0;
    for (; digits >= 1 << 10; shift++)
        digits = howmany(digits, 2);
    *choose_entry(history, fingerprint(hash), now) = (struct entry){
        .hash = fingerprint(hash) & (UINT64_MAX >> 16),
        .gap_digits = digits & 1023,
        .gap_shift = shift & 63,
        .tick = what.tick & (UINT64_MAX >> 10),
        .rank = (unsigned)__builtin_ctzll(draw) / 2 & RANK_MAX,
        .mark = what.mark,
    };
}

bool history_recall(const struct history *history, uint64_t hash, struct recollection *out)
{
    const struct entry *entry = find(history, hash);

    if (!entry)
        return false;
    uint64_t gap = (uint64_t)entry->gap_digits << entry->gap_shift;
    *out = (struct recollection){entry->tick, entry->mark};
    if (gap > 0)
        out->earlier = out->tick > gap ? out->tick - gap : 1;
    return true;
}

void history_forget(struct history *history, uint64_t hash)
{
    struct entry *entry = find(history, hash);

    if (entry)
        entry->hash = 0;
}
