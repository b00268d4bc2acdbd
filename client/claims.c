#include "client/claims.h"

#include "base/clock.h"
#include "base/path.h"
#include "base/waits.h"

void claims_init(struct claims *claims)
{
    pthread_mutex_init(&claims->lock, NULL);
    pthread_cond_init(&claims->ended, NULL);
    TAILQ_INIT(&claims->queue);
}

static bool covers(const struct claim *claim, const char *own_path, const char *path)
{
    const char *below = path_below(own_path, path);

    return below && !(claim->is_shallow && *below);
}

static bool overlap(const struct claim *one, const struct claim *other)
{
    if (one->source != other->source)
        return false;
    for (int i = 0; i < CLAIM_PATHS_MAX && one->paths[i]; i++)
        for (int k = 0; k < CLAIM_PATHS_MAX && other->paths[k]; k++)
            if (covers(one, one->paths[i], other->paths[k]) ||
                covers(other, other->paths[k], one->paths[i]))
                return true;
    return false;
}

static bool must_wait(const struct claims *claims, const struct claim *claim)
{
    for (const struct claim *at = TAILQ_FIRST(&claims->queue); at != claim;
         at = TAILQ_NEXT(at, link))
        if (overlap(at, claim))
            return true;
    return false;
}

void claim_begin(struct claims *claims, struct claim *claim)
{
    pthread_mutex_lock(&claims->lock);
    TAILQ_INSERT_TAIL(&claims->queue, claim, link);
    if (must_wait(claims, claim)) {
        int64_t start_ns = clock_now_ns();

        do
            pthread_cond_wait(&claims->ended, &claims->lock);
        while (must_wait(claims, claim));
        waits_note(WAIT_PATH_CLAIM, clock_now_ns() - start_ns);
    }
    pthread_mutex_unlock(&claims->lock);
}

void claim_end(struct claims *claims, struct claim *claim)
{
    pthread_mutex_lock(&claims->lock);
    TAILQ_REMOVE(&claims->queue, claim, link);
    pthread_cond_broadcast(&claims->ended);
    pthread_mutex_unlock(&claims->lock);
}
