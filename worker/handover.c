#include "worker/handover.h"

#include <stdlib.h>

#include "base/clock.h"

#define KEEP_MS 1000

struct kept {
    TAILQ_ENTRY(kept) link;
    struct block_id id;
    struct block *block;
    int64_t since_ms;
};

struct handover {
    struct cache *cache;
    struct loop *timers;
    struct event *expiry;
    pthread_mutex_t lock;
    TAILQ_HEAD(, kept) kept; /* oldest first, which is also the order in which readers come */
};

static void arm(struct handover *handover)
{
    const struct timeval delay = timeval_from_ms(KEEP_MS);

    if (!evtimer_pending(handover->expiry, NULL))
        evtimer_add(handover->expiry, &delay);
}

/* Ends the oldest pin from before `before_ms` that is of `id`, or of any block if that is NULL. */
static bool end_one(struct handover *handover, const struct block_id *id, int64_t before_ms)
{
    struct kept *kept;

    pthread_mutex_lock(&handover->lock);
    TAILQ_FOREACH(kept, &handover->kept, link)
        if (kept->since_ms < before_ms && (!id || block_id_equal(id, &kept->id)))
            break;
    if (kept)
        TAILQ_REMOVE(&handover->kept, kept, link);
    pthread_mutex_unlock(&handover->lock);
    if (!kept)
        return false;
    cache_unpin(handover->cache, kept->block);
    free(kept);
    return true;
}

static void expire(evutil_socket_t none, short what, void *arg)
{
    struct handover *handover = arg;

    while (end_one(handover, NULL, clock_now_ms() - KEEP_MS))
        continue;
    pthread_mutex_lock(&handover->lock);
    bool any_left = !TAILQ_EMPTY(&handover->kept);
    pthread_mutex_unlock(&handover->lock);
    if (any_left)
        arm(handover);
}

void handover_keep(struct handover *handover, const struct block_id *id, struct block *block)
{
    struct kept *kept = malloc(sizeof *kept);

    if (!kept) {
        cache_unpin(handover->cache, block);
        return;
    }
    *kept = (struct kept){.id = *id, .block = block, .since_ms = clock_now_ms()};
    pthread_mutex_lock(&handover->lock);
    TAILQ_INSERT_TAIL(&handover->kept, kept, link);
    pthread_mutex_unlock(&handover->lock);
    arm(handover);
}

void handover_end(struct handover *handover, const struct block_id *id)
{
    end_one(handover, id, FOREVER_MS);
}

struct handover *handover_create(struct cache *cache, struct loop *timers)
{
    struct handover *handover = calloc(1, sizeof *handover);

    if (handover)
        handover->expiry = evtimer_new(loop_base(timers), expire, handover);
    if (!handover || !handover->expiry) {
        free(handover);
        return NULL;
    }
    handover->cache = cache;
    handover->timers = timers;
    pthread_mutex_init(&handover->lock, NULL);
    TAILQ_INIT(&handover->kept);
    return handover;
}

static void free_event(void *event)
{
    event_free(event);
}

void handover_destroy(struct handover *handover)
{
    if (!handover)
        return;
    loop_call(handover->timers, free_event, handover->expiry);
    while (end_one(handover, NULL, FOREVER_MS))
        continue;
    pthread_mutex_destroy(&handover->lock);
    free(handover);
}
