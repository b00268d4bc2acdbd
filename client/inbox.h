/*
 * Where completions leave their answers for the one thread that has asked. That thread bounds how
 * many it has under way, and may free the inbox as soon as it has taken the last.
 */
#pragma once

#include <pthread.h>
#include <stdint.h>
#include <sys/queue.h>

/* Lives inside what has been answered, so putting cannot fail. */
struct letter {
    TAILQ_ENTRY(letter) link;
};

struct inbox {
    pthread_mutex_t lock;
    pthread_cond_t has_mail;
    TAILQ_HEAD(letters, letter) letters;
};

void inbox_init(struct inbox *inbox);

/* Any thread; never waits. */
void inbox_put(struct inbox *inbox, struct letter *letter);

/* The oldest. If there is none it waits for up to `ms`, and may then give NULL. */
struct letter *inbox_take(struct inbox *inbox, int64_t ms);

/* Waits until there is one. */
struct letter *inbox_await_latest(struct inbox *inbox);
