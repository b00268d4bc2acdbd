/*
 * Locks on paths. A claim covers its paths and all below them, so that a directory does not move
 * while anything in it changes. Claims that overlap are granted in order of arrival.
 */
#pragma once

#include "base/thread.h"

#define CLAIM_PATHS_MAX 2

/* The caller fills in the first part. It is all borrowed until the claim ends. */
struct claim {
    uint32_t source;
    const char *paths[CLAIM_PATHS_MAX]; /* the last may be NULL */
    bool is_shallow;                    /* it covers nothing below them */

    TAILQ_ENTRY(claim) link;
};

struct claims {
    pthread_mutex_t lock;
    pthread_cond_t ended;
    TAILQ_HEAD(, claim) queue; /* granted and waiting; one for each thread at most */
};

void claims_init(struct claims *claims);

/* Waits. A thread has one claim at a time. */
void claim_begin(struct claims *claims, struct claim *claim);
void claim_end(struct claims *claims, struct claim *claim);
