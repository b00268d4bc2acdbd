#include "bench/team.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/thread.h"
#include "bench/interrupt.h"
#include "cli/progress.h"

struct shared {
    const struct team *team;
    atomic_size_t next;
    atomic_bool stopped;
};

struct member {
    struct shared *shared;
    unsigned number;
    pthread_t thread;
};

static void *take_items(void *arg)
{
    const struct member *member = arg;
    struct shared *shared = member->shared;
    const struct team *team = shared->team;

    while (!shared->stopped && (team->outlasts_interrupt || !interrupt_pending())) {
        size_t item = shared->next++;

        if (item >= team->items)
            break;
        if (!team->work(team->arg, member->number, item))
            shared->stopped = true;
    }
    return NULL;
}

static bool join_within(pthread_t thread, int64_t ms)
{
    int64_t due_ns = clock_date_ns() + ms * NS_PER_MS;
    const struct timespec due = {due_ns / NS_PER_S, due_ns % NS_PER_S};
    return pthread_timedjoin_np(thread, NULL, &due) == 0;
}

int team_run(const struct team *team, struct error *err)
{
    struct shared shared = {.team = team};
    struct member *members = calloc(team->threads, sizeof *members);
    unsigned started = 0;
    int rc = 0;

    if (!members)
        return error_no_memory(err);
    for (; started < MIN(team->threads, team->items); started++) {
        members[started] = (struct member){&shared, started};
        rc = thread_start(&members[started].thread, "reader", take_items, &members[started], err);
        if (rc < 0) {
            shared.stopped = true;
            break;
        }
    }
    for (unsigned i = 0; i < started; i++) {
        do {
            size_t taken = shared.next;

            if (team->tick)
                team->tick(team->arg, MIN(taken, team->items));
        } while (!join_within(members[i].thread, PROGRESS_PERIOD_MS));
    }
    free(members);
    return rc;
}
