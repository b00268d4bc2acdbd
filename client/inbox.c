#include "client/inbox.h"

#include "base/thread.h"

void inbox_init(struct inbox *inbox)
{
    pthread_mutex_init(&inbox->lock, NULL);
    pthread_cond_init(&inbox->has_mail, NULL);
    TAILQ_INIT(&inbox->letters);
}

void inbox_put(struct inbox *inbox, struct letter *letter)
{
    pthread_mutex_lock(&inbox->lock);
    TAILQ_INSERT_TAIL(&inbox->letters, letter, link);
    pthread_cond_signal(&inbox->has_mail);
    pthread_mutex_unlock(&inbox->lock);
}

struct letter *inbox_take(struct inbox *inbox, int64_t ms)
{
    pthread_mutex_lock(&inbox->lock);
    if (ms > 0 && TAILQ_EMPTY(&inbox->letters))
        cond_wait_ms(&inbox->has_mail, &inbox->lock, ms);
    struct letter *letter = TAILQ_FIRST(&inbox->letters);
    if (letter)
        TAILQ_REMOVE(&inbox->letters, letter, link);
    pthread_mutex_unlock(&inbox->lock);
    return letter;
}

struct letter *inbox_await_latest(struct inbox *inbox)
{
    pthread_mutex_lock(&inbox->lock);
    while (TAILQ_EMPTY(&inbox->letters))
        pthread_cond_wait(&inbox->has_mail, &inbox->lock);
    struct letter *letter = TAILQ_LAST(&inbox->letters, letters);
    TAILQ_REMOVE(&inbox->letters, letter, link);
    pthread_mutex_unlock(&inbox->lock);
    return letter;
}
