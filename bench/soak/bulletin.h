/*
 * The memory that a soak's two processes share (stage.h). Either may be killed at any moment, so
 * no lock guards it: each field has one writer, and an atomic says when it may be read.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "bench/origin/origin.h"
#include "bench/own_mount.h"
#include "bench/soak/history.h"
#include "bench/soak/schedule.h"

#define BULLETIN_FAULTS_KEPT 1024 /* of each track, the latest */

struct incident {
    struct fault fault;
    int64_t began_ms;         /* just before it was injected */
    _Atomic int64_t ended_ms; /* once warmfs has recovered; FOREVER_MS until then */
};

struct fault_log {
    _Atomic uint64_t count;
    struct incident ring[BULLETIN_FAULTS_KEPT];
};

struct bulletin {
    /* Before there is a stage. Each is "" once it has been removed. */
    char folder[OWN_FOLDER_BYTES];
    char memory_folder[OWN_FOLDER_BYTES]; /* on tmpfs, for an arena; "" for a guest */

    /* The load's. */
    pthread_mutex_t life;     /* held by its main thread for as long as there is a stage */
    _Atomic int64_t began_ms; /* 0 until it has */
    atomic_bool is_calm;      /* the faults are to end */
    atomic_bool is_aborted;   /* the mounts are to be killed, which frees a call that hangs */
    atomic_bool is_dismissed; /* it has finished with the mounts */
    atomic_bool has_scratch;  /* its path is whole; a part of it would name the user's files */
    char scratch[PATH_MAX];   /* a folder in a guest's mount, for the stage to remove at its end */

    /* The stage's. */
    atomic_bool is_ready;
    char sources_file[PATH_MAX]; /* of its own origin and store */
    struct {
        char point[PATH_MAX]; /* or a worker's address */
        char transport[16];
    } places[CAST_ROLES];
    struct fault_log logs[TRACKS];
    /* These are read once it has ended. */
    struct history served[CAST_ROLES], supervisors[CAST_ROLES], load, stage;
    uint64_t injected[TRACKS][FAULT_KINDS];
    struct origin_counters origin;

    /* Anybody's: the first thing to go wrong that is not one failed call. It ends the run. */
    atomic_bool is_trouble_claimed, has_trouble;
    struct error trouble;
};

void bulletin_report_trouble(struct bulletin *bulletin, const struct error *trouble);

/* The seconds from the load's beginning. */
double bulletin_seconds(const struct bulletin *bulletin, int64_t at_ms);

/* On its track's thread. */
struct incident *bulletin_begin_fault(struct bulletin *bulletin, const struct fault *fault);

struct circumstances {
    char text[256];    /* "kill of worker-hit, stall of origin", or "no fault" */
    bool was_replaced; /* the role's process */
};

/* The faults that have been in force at any time from `since_ms` until now. */
struct circumstances bulletin_circumstances(const struct bulletin *bulletin,
                                            const struct role *role, int64_t since_ms);
