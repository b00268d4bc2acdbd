#include "ufs/gang.h"

#include <stdlib.h>

struct hand {
    struct task task;
    struct gang *gang;
    bool is_posted; /* or running */
};

/* Hands that are still in the engine's queue keep it alive, and touch nothing else. */
struct gang {
    const struct ufs *ufs;
    bool (*step)(void *arg);
    void *arg;

    pthread_mutex_t lock; /* guards all below */
    pthread_cond_t rested;
    unsigned users; /* its owner, and the hands that are posted */
    unsigned running;
    bool was_roused; /* while no hand was free */
    bool is_dismissed;
    unsigned hand_count;
    struct hand hands[];
};

struct run {
    gang_piece_fn *piece;
    void *arg;
    size_t count;
    _Atomic size_t next;
    _Atomic bool has_failed;
    struct error *err; /* of whoever sets `has_failed` */
};

/* Lets go of the lock too. */
static void leave(struct gang *gang)
{
    bool is_last = --gang->users == 0;

    pthread_mutex_unlock(&gang->lock);
    if (is_last) {
        pthread_cond_destroy(&gang->rested);
        pthread_mutex_destroy(&gang->lock);
        free(gang);
    }
}

static void post(struct hand *hand)
{
    hand->is_posted = ufs_post_change(hand->gang->ufs, &hand->task);
    hand->gang->users += hand->is_posted;
}

static void take_turn(struct task *task)
{
    struct hand *hand = CONTAINER_OF(task, struct hand, task);
    struct gang *gang = hand->gang;
    bool may_be_more = false;

    pthread_mutex_lock(&gang->lock);
    if (!gang->is_dismissed) {
        gang->running++;
        gang->was_roused = false;
        pthread_mutex_unlock(&gang->lock);
        may_be_more = gang->step(gang->arg);
        pthread_mutex_lock(&gang->lock);
        gang->running--;
        pthread_cond_signal(&gang->rested);
    }
    hand->is_posted = false;
    if (!gang->is_dismissed && (may_be_more || gang->was_roused))
        post(hand);
    leave(gang);
}

struct gang *gang_create(const struct ufs *ufs, bool (*step)(void *arg), void *arg)
{
    unsigned count = ufs_part_limits(ufs)->in_flight;
    struct gang *gang = malloc(sizeof *gang + count * sizeof *gang->hands);

    if (!gang)
        return NULL;
    *gang = (struct gang){.ufs = ufs, .step = step, .arg = arg, .users = 1, .hand_count = count};
    pthread_mutex_init(&gang->lock, NULL);
    pthread_cond_init(&gang->rested, NULL);
    for (unsigned i = 0; i < count; i++)
        gang->hands[i] = (struct hand){.task.run = take_turn, .gang = gang};
    return gang;
}

void gang_rouse(struct gang *gang)
{
    unsigned i = 0;

    pthread_mutex_lock(&gang->lock);
    while (i < gang->hand_count && gang->hands[i].is_posted)
        i++;
    if (i < gang->hand_count)
        post(&gang->hands[i]);
    else
        gang->was_roused = true;
    pthread_mutex_unlock(&gang->lock);
}

void gang_dismiss(struct gang *gang)
{
    if (!gang)
        return;
    pthread_mutex_lock(&gang->lock);
    gang->is_dismissed = true;
    while (gang->running > 0)
        pthread_cond_wait(&gang->rested, &gang->lock);
    leave(gang);
}

static bool run_piece(void *arg)
{
    struct run *run = arg;
    size_t index = run->next++;
    struct error err;

    if (index >= run->count || run->has_failed)
        return false;
    if (run->piece(run->arg, index, &err) < 0 && !atomic_exchange(&run->has_failed, true))
        *run->err = err;
    return true;
}

int gang_run(const struct ufs *ufs, size_t count, gang_piece_fn *piece, void *arg,
             struct error *err)
{
    struct run run = {.piece = piece, .arg = arg, .count = count, .err = err};
    struct gang *gang = count > 1 ? gang_create(ufs, run_piece, &run) : NULL;

    for (size_t i = 0; gang && i < MIN(count - 1, gang->hand_count); i++)
        gang_rouse(gang);
    while (run_piece(&run))
        continue;
    gang_dismiss(gang);
    return run.has_failed ? err->code : 0;
}
