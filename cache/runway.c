#include "cache/runway.h"

#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/thread.h"

#define AHEAD_BYTES_MAX (64 * MIB) /* and never more than is in use */
#define PAGE_BYTES REGION_HUGE_PAGE_BYTES
#define LOCKS 61 /* a prime, since writers go in step at even distances */

struct runway {
    const struct region *arena;
    uint64_t capacity;
    uint64_t passed; /* the thread's own */
    _Atomic uint64_t wanted;
    _Atomic bool stopping;
    sem_t called;
    pthread_t thread;
    /* A fault in a page that is being made huge would leave it small, so its writers wait here. */
    pthread_mutex_t locks[LOCKS];
    _Atomic bool is_committed[]; /* for each page */
};

static void commit_page(struct runway *runway, uint64_t page)
{
    uint64_t offset = page * PAGE_BYTES;

    if (runway->is_committed[page])
        return;
    pthread_mutex_lock(&runway->locks[page % LOCKS]);
    if (!runway->is_committed[page])
        region_commit(runway->arena, offset, MIN(PAGE_BYTES, runway->capacity - offset));
    runway->is_committed[page] = true;
    pthread_mutex_unlock(&runway->locks[page % LOCKS]);
}

static void commit_wanted(struct runway *runway)
{
    for (; runway->passed < runway->wanted && !runway->stopping; runway->passed += PAGE_BYTES)
        commit_page(runway, runway->passed / PAGE_BYTES);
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
    uint64_t pages = round_up(capacity, PAGE_BYTES) / PAGE_BYTES;
    struct runway *runway = calloc(1, sizeof *runway + pages * sizeof *runway->is_committed);

    if (!runway)
        return error_no_memory(err);
    runway->arena = arena;
    runway->capacity = capacity;
    for (size_t i = 0; i < LOCKS; i++)
        pthread_mutex_init(&runway->locks[i], NULL);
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
    uint64_t wanted = MIN(round_up(end + MIN(end, AHEAD_BYTES_MAX), PAGE_BYTES), runway->capacity);

    for (uint64_t seen = runway->wanted; seen < wanted;) {
        if (atomic_compare_exchange_weak(&runway->wanted, &seen, wanted)) {
            sem_post(&runway->called);
            break;
        }
    }
}

void runway_reach(struct runway *runway, uint64_t offset, uint64_t size)
{
    for (uint64_t page = offset / PAGE_BYTES; page * PAGE_BYTES < offset + size; page++)
        commit_page(runway, page);
}
