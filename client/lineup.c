#include "client/lineup.h"

#include <stdlib.h>

#include "base/log.h"

int lineup_init(struct lineup *lineup, size_t count, struct error *err)
{
    *lineup = (struct lineup){calloc(count + 1, sizeof *lineup->contenders),
                              calloc(count + 1, sizeof *lineup->workers)};
    return lineup->contenders && lineup->workers ? 0 : error_no_memory(err);
}

void lineup_free(struct lineup *lineup)
{
    free(lineup->contenders);
    free(lineup->workers);
}

/* By identity, and the nearer of two ways to one worker first. */
static int compare_workers(const void *left, const void *right)
{
    const struct peer_status *a = &((const struct lined_up *)left)->status;
    const struct peer_status *b = &((const struct lined_up *)right)->status;

    if (a->identity.id != b->identity.id)
        return a->identity.id < b->identity.id ? -1 : 1;
    if (a->identity.instance != b->identity.instance)
        return a->identity.instance < b->identity.instance ? -1 : 1;
    return b->is_near - a->is_near;
}

/* Machines that were cloned with their state folders have one id. Each still gets a share. */
static void add_worker(struct lineup *lineup, struct lined_up worker)
{
    struct census *census = &lineup->census;
    const struct lined_up *last = census->up > 0 ? &lineup->workers[census->up - 1] : NULL;
    const struct identity *identity = &worker.status.identity;
    bool is_twin = last && last->status.identity.id == identity->id;

    if (is_twin && last->status.identity.instance == identity->instance)
        return;
    if (is_twin && !lineup->has_warned)
        log_warn("workers %s and %s have one identity, so a restart of either moves blocks; remove "
                 "the file `identity` from the state folder of one",
                 peer_member(last->peer)->name, peer_member(worker.peer)->name);
    lineup->has_warned |= is_twin;
    lineup->contenders[census->up] =
        (struct contender){is_twin ? identity->instance : identity->id, identity->capacity_bytes};
    lineup->workers[census->up++] = worker;
    census->near += worker.status.is_near;
    census->capacity_bytes += identity->capacity_bytes;
}

void lineup_draw(struct lineup *lineup, struct peer *const *members, size_t count)
{
    size_t up = 0;

    lineup->census = (struct census){.members = count};
    for (size_t i = 0; i < count; i++) {
        struct peer_status status = peer_status(members[i]);

        lineup->census.untried += !status.has_been_tried;
        lineup->census.refusing += status.refuses_key;
        if (status.is_up)
            lineup->workers[up++] = (struct lined_up){members[i], status};
    }
    lineup->census.down = count - up;
    qsort(lineup->workers, up, sizeof *lineup->workers, compare_workers);
    for (size_t i = 0; i < up; i++)
        add_worker(lineup, lineup->workers[i]);
}

struct choice lineup_choose(const struct lineup *lineup, uint64_t key, unsigned replicas,
                            double after, uint64_t seed)
{
    struct rank ranks[SOURCE_REPLICAS_MAX];
    size_t count = placement_rank(key, lineup->contenders, lineup->census.up, after, ranks,
                                  MIN(MAX(replicas, 1U), ARRAY_SIZE(ranks)));

    if (count == 0)
        return (struct choice){0};
    size_t chosen = (key + seed) % count;
    for (size_t i = count; i-- > 0;) {
        const struct lined_up *worker = &lineup->workers[ranks[i].index];

        if (worker->status.is_near && !peer_is_embedded(lineup->workers[ranks[chosen].index].peer))
            chosen = i;
    }
    return (struct choice){peer_hold(lineup->workers[ranks[chosen].index].peer),
                           ranks[chosen].score, chosen > 0};
}
