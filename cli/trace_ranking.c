#include "cli/trace_ranking.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

static struct ranked *find_place(struct ranking *ranking, const char *name)
{
    uint64_t hash = XXH3_64bits(name, strlen(name));
    struct ranked *set = ranking->sets[hash % RANKING_SETS];
    struct ranked *lightest = set;

    for (struct ranked *at = set; at < set + RANKING_WAYS; at++) {
        if (at->name && at->hash == hash && strcmp(at->name, name) == 0)
            return at;
        if (at->weight < lightest->weight)
            lightest = at;
    }
    char *copy = strdup(name);
    if (!copy)
        return NULL;
    free(lightest->name);
    *lightest = (struct ranked){copy, hash, .weight = lightest->weight};
    return lightest;
}

void ranking_add(struct ranking *ranking, const char *name, uint64_t bytes)
{
    struct ranked *place = find_place(ranking, name);

    if (!place)
        return;
    place->count++;
    place->weight++;
    place->bytes += bytes;
}

static bool outranks(const struct ranked *one, const struct ranked *other)
{
    if (one->count != other->count)
        return one->count > other->count;
    if (one->bytes != other->bytes)
        return one->bytes > other->bytes;
    return strcmp(one->name, other->name) < 0;
}

size_t ranking_top(const struct ranking *ranking, const struct ranked **top, size_t room)
{
    size_t count = 0;

    for (size_t i = 0; i < (size_t)RANKING_SETS * RANKING_WAYS; i++) {
        const struct ranked *item = &ranking->sets[i / RANKING_WAYS][i % RANKING_WAYS];
        size_t at = count;

        if (!item->name)
            continue;
        for (; at > 0 && outranks(item, top[at - 1]); at--)
            if (at < room)
                top[at] = top[at - 1];
        if (at < room)
            top[at] = item;
        count += count < room;
    }
    return count;
}

void ranking_clear(struct ranking *ranking)
{
    for (size_t set = 0; set < RANKING_SETS; set++)
        for (size_t way = 0; way < RANKING_WAYS; way++)
            free(ranking->sets[set][way].name);
}
