/*
 * Which faults a soak injects, and when. It follows from the seed alone. There are three tracks,
 * each with one fault at a time, so that those of a worker, a mount and the origin overlap.
 */
#pragma once

#include "bench/soak/cast.h"

enum track { TRACK_WORKERS, TRACK_MOUNTS, TRACK_ORIGIN, TRACKS };

enum fault_kind {
    FAULT_KILL,    /* SIGKILL; a worker is started again after the span */
    FAULT_RESTART, /* warmfs restart */
    FAULT_FREEZE,  /* SIGSTOP for the span */
    FAULT_HANG,    /* SIGSTOP to a serving process, until its supervisor replaces it */
    FAULT_REFUSE,
    FAULT_503,
    FAULT_CUT,
    FAULT_STALL,
    FAULT_KINDS,
};

#define FAULT_KINDS_ALL ((1U << FAULT_KINDS) - 1)

/* Ended by NULL. */
extern const char *const fault_names[];

struct schedule {
    uint64_t seed;
    unsigned kinds;      /* a bit for each */
    int64_t interval_ms; /* the mean pause on a track, and the longest span */
};

struct fault {
    enum track track;
    enum fault_kind kind;
    const struct role *role; /* NULL for the origin */
    int64_t pause_ms;        /* before it, from the end of the last on its track */
    int64_t span_ms;         /* 0 if it is over as soon as warmfs has recovered */
};

/* The fault of that `number` on a track. False if the track has none. */
bool schedule_fault(const struct schedule *schedule, enum track track, uint64_t number,
                    struct fault *out);

const char *fault_target(const struct fault *fault);

/* Whether its process is replaced by another. */
bool fault_is_fatal(const struct fault *fault);
