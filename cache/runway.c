#include "cache/runway.h"

#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/thread.h"

#define AHEAD_BYTES_MAX (64 * MIB) /* and never more than is in use */

struct runway {
    const struct region *arena;
    uint64_t capacity;
    uint64_t committed; /* the thread's own */
    _Atomic uint64_t wanted;
    _Atomic bool stopping;
    sem_t called;
    pthread_t thread;
};

static void commit_wanted(struct runway *runway)
{
    while (runway->committed < runway->wanted && !runway->stopping) {
        uint64_t size = MIN(REGION_HUGE_PAGE_BYTES, runway->capacity - runway->committed);

        region_commit(runway->arena, runway->committed, size);
        runway->committed += size;
    }
}

static void *run(void *arg)
{
    struct runway *runway = arg;

    while (!runway->stopping) {
        sem_wait(&runway->called);
        commit_wanted(runway);
    }
    return NULL;
}

int runway_start(const struct region *arena, uint64_t capacity, struct runway **out,
                 struct error *err)
{
    struct runway *runway = malloc(sizeof *runway);

    if (!runway)
        return error_no_memory(err);
    *runway = (struct runway){.arena = arena, .capacity = capacity};
    sem_init(&runway->called, 0, 0);
    int rc = thread_start(&runway->thread, "warmfs-commit", run, runway, err);
    if (rc < 0)
        free(runway);
    else
        *out = runway;
    return rc;
}

void runway_stop(struct runway *runway)
{
    if (!runway)
        return;
    runway->stopping = true;
    sem_post(&runway->called);
    pthread_join(runway->thread, NULL);
    sem_destroy(&runway->called);
    free(runway);
}

void runway_extend(struct runway *runway, uint64_t end)
{
    uint64_t wanted =
        MIN(round_up(end + MIN(end, AHEAD_BYTES_MAX), REGION_HUGE_PAGE_BYTES), runway->capacity);

    for (uint64_t seen = runway->wanted; seen < wanted;) {
        if (atomic_compare_exchange_weak(&runway->wanted, &seen, wanted)) {
            sem_post(&runway->called);
            break;
        }
    }
}
