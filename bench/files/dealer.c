#include "bench/files/dealer.h"

#include <pthread.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "bench/files/shuffle.h"
#include "bench/interrupt.h"
#include "bench/team.h"

struct stretch {
    const struct listed_file *file;
    uint64_t next, end;
};

/* What one thread has still to do. Others lower its end. */
struct hand {
    alignas(128) pthread_mutex_t lock;
    struct stretch rest;
};

struct dealer {
    const struct deal *deal;
    struct hand *hands;
    atomic_size_t files_begun;
    atomic_bool is_over;
};

/* A file is drawn under the lock, so that a thread which finds none left sees where each went. */
static bool take_own(struct dealer *dealer, struct hand *hand, struct block_of_file *block)
{
    const struct deal *deal = dealer->deal;
    struct stretch *rest = &hand->rest;
    size_t count = deal->set->count;

    pthread_mutex_lock(&hand->lock);
    bool has_block = rest->next < rest->end;
    size_t place = has_block ? count : dealer->files_begun++;
    if (place < count) {
        const struct listed_file *file =
            &deal->set->files[deal->is_shuffled ? shuffle_at(deal->seed, count, place)
                                                : (deal->first + place) % count];
        *rest = (struct stretch){file, 0, file->size};
        has_block = true;
    }
    *block = (struct block_of_file){rest->file, rest->next,
                                    MIN(rest->end - rest->next, deal->block_bytes)};
    rest->next += block->size;
    pthread_mutex_unlock(&hand->lock);
    return has_block;
}

/* What `hand` can give away, which is nothing if it is too short. Under its lock. */
static struct stretch far_half(const struct dealer *dealer, const struct hand *hand)
{
    const struct stretch *rest = &hand->rest;
    uint64_t kept = round_down((rest->end - rest->next) / 2, dealer->deal->block_bytes);

    if (rest->end - rest->next < 2 * DEALER_PIECE_BYTES_MIN)
        return (struct stretch){0};
    return (struct stretch){rest->file, rest->next + kept, rest->end};
}

static struct hand *fullest_hand(const struct dealer *dealer)
{
    struct hand *fullest = NULL;
    uint64_t most = 0;

    for (struct hand *hand = dealer->hands; hand < dealer->hands + dealer->deal->threads; hand++) {
        pthread_mutex_lock(&hand->lock);
        struct stretch half = far_half(dealer, hand);
        pthread_mutex_unlock(&hand->lock);
        if (half.end - half.next > most) {
            most = half.end - half.next;
            fullest = hand;
        }
    }
    return fullest;
}

/* False if nobody has any to spare. True may still leave `own` empty, if another came first. */
static bool relieve_another(struct dealer *dealer, struct hand *own)
{
    struct hand *other = fullest_hand(dealer);

    if (!other)
        return false;
    pthread_mutex_lock(&other->lock);
    struct stretch half = far_half(dealer, other);
    other->rest.end -= half.end - half.next;
    pthread_mutex_unlock(&other->lock);

    pthread_mutex_lock(&own->lock);
    own->rest = half;
    pthread_mutex_unlock(&own->lock);
    return true;
}

static bool play_hand(void *arg, unsigned thread, size_t lane)
{
    struct dealer *dealer = arg;
    struct block_of_file block;

    while (!dealer->is_over && !interrupt_pending()) {
        if (!take_own(dealer, &dealer->hands[lane], &block)) {
            if (!relieve_another(dealer, &dealer->hands[lane]))
                break;
        } else if (!dealer->deal->take(dealer->deal->arg, (unsigned)lane, block)) {
            dealer->is_over = true;
        }
    }
    return true;
}

static void tick(void *arg, size_t hands_taken)
{
    const struct deal *deal = ((const struct dealer *)arg)->deal;

    if (deal->tick)
        deal->tick(deal->arg);
}

int dealer_run(const struct deal *deal, struct error *err)
{
    struct dealer dealer = {
        deal, aligned_alloc(alignof(struct hand), deal->threads * sizeof(struct hand))};

    if (!dealer.hands)
        return error_no_memory(err);
    for (unsigned i = 0; i < deal->threads; i++)
        dealer.hands[i] = (struct hand){PTHREAD_MUTEX_INITIALIZER};
    int rc = team_run(&(struct team){deal->threads, deal->threads, play_hand, tick, &dealer}, err);
    free(dealer.hands);
    return rc;
}
