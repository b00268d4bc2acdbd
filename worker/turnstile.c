#include "worker/turnstile.h"

#include "base/clock.h"

#define PATIENCE_MS 25000 /* a little less than a fill lasts that gets no answer */

void turnstile_init(struct turnstile *turnstile, uint64_t bytes_max)
{
    *turnstile = (struct turnstile){.bytes_max = bytes_max, .lock = PTHREAD_MUTEX_INITIALIZER};
    STAILQ_INIT(&turnstile->queue);
}

/* Drops the lock around callbacks. One thread does it for all, so they never nest. */
static void turn(struct turnstile *turnstile)
{
    if (turnstile->turning)
        return;
    turnstile->turning = true;
    for (struct entrant *first; (first = STAILQ_FIRST(&turnstile->queue));) {
        bool is_hopeless = turnstile->failed_ms - first->since_ms >= PATIENCE_MS;

        if (!is_hopeless && turnstile->bytes >= turnstile->bytes_max)
            break;
        STAILQ_REMOVE_HEAD(&turnstile->queue, link);
        turnstile->bytes += is_hopeless ? 0 : first->size;
        pthread_mutex_unlock(&turnstile->lock);
        first->turn(first, !is_hopeless);
        pthread_mutex_lock(&turnstile->lock);
    }
    turnstile->turning = false;
}

void turnstile_enter(struct turnstile *turnstile, struct entrant *entrant)
{
    entrant->since_ms = clock_now_ms();
    pthread_mutex_lock(&turnstile->lock);
    entrant->was_held = turnstile->bytes >= turnstile->bytes_max;
    STAILQ_INSERT_TAIL(&turnstile->queue, entrant, link);
    turn(turnstile);
    pthread_mutex_unlock(&turnstile->lock);
}

void turnstile_count(struct turnstile *turnstile, uint32_t size)
{
    pthread_mutex_lock(&turnstile->lock);
    turnstile->bytes += size;
    pthread_mutex_unlock(&turnstile->lock);
}

void turnstile_refund(struct turnstile *turnstile, uint32_t size)
{
    pthread_mutex_lock(&turnstile->lock);
    turnstile->bytes -= size;
    turn(turnstile);
    pthread_mutex_unlock(&turnstile->lock);
}

void turnstile_fill_ended(void *arg, uint32_t size, bool failed)
{
    struct turnstile *turnstile = arg;

    pthread_mutex_lock(&turnstile->lock);
    turnstile->bytes -= size;
    turnstile->failed_ms = failed ? clock_now_ms() : 0;
    turn(turnstile);
    pthread_mutex_unlock(&turnstile->lock);
}
