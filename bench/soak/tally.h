/*
 * What the load's threads have met. Each is a hand, which takes one turn after another and
 * marks the end of each call. A failure is put down with the faults that were in force, and with
 * the cause that the mount gives.
 */
#pragma once

#include <pthread.h>

#include "bench/run/meter.h"
#include "bench/soak/bulletin.h"
#include "bench/soak/terms.h"

/* The readers' come first. */
enum turn {
    TURN_WHOLE,
    TURN_RANDOM,
    TURN_MAPPED,
    TURN_HELD,
    TURN_LIST,
    TURN_WRITE,
    TURN_RENAME,
    TURN_REMOVE,
    TURNS,
};

extern const char *const turn_names[TURNS];

struct stall {
    int64_t ms, began_ms;
    enum turn turn;
    struct circumstances faults;
};

/* Of a hand, or of all of one mount's. */
struct record {
    uint64_t turns[TURNS]; /* that ended well */
    uint64_t read_bytes, written_bytes;
    uint64_t errors;
    uint64_t excused_reads, excused_writes;
    uint64_t fuse_bytes; /* that the mount has counted in its latest life */
    struct stall longest;
};

/* Its owner fills in the first part, and zeroes the rest. */
struct tally {
    const struct terms *terms;
    struct bulletin *bulletin;
    struct meter *meter;
    bool kernel_resends;

    pthread_mutex_t lock;
    json_t *excuses; /* the first few texts, under the lock */
    _Atomic uint64_t bytes, errors, excused;
};

/* One thread's, but for the atomics. Its owner fills in the first part, and zeroes the rest. */
struct hand {
    struct tally *tally;
    unsigned number; /* of its lane in the meter */
    size_t role;

    uint64_t draws;
    _Atomic enum turn turn;
    _Atomic int64_t call_began_ns; /* 0 while it makes none */
    int64_t turn_began_ms;
    struct record record;
};

bool tally_goes_on(const struct tally *tally);

/* Whether this kernel sends again what a serving process that died has not answered. */
bool tally_kernel_resends(void);

/* As say(), in place of the progress bar, which comes back below it. Any thread. */
void tally_say(const char *format, ...) PRINTF_LIKE(1);

const char *hand_point(const struct hand *hand);

/* From the seed and the hand's number. `bound` is at least 1. */
uint64_t hand_draw(struct hand *hand, uint64_t bound);

void hand_begin_turn(struct hand *hand, enum turn turn);

/* A call has returned, and the next begins. It keeps errno. */
void hand_step(struct hand *hand, uint64_t read_bytes, uint64_t written_bytes);

/* Sleeps without that counting as a stall, unless the tally has ended. */
void hand_rest(struct hand *hand, int64_t ms);

/*
 * Straight after the call that failed, or with `rc` 0 after the last. -EILSEQ is a wrong byte,
 * which nothing excuses. `path` is in the mount.
 */
void hand_end_turn(struct hand *hand, int rc, const char *path, struct error *err);

/* From another thread. Fails if its call has gone on for longer than the terms allow. */
int hand_check(const struct hand *hand, struct error *err);

void record_add(struct record *sum, const struct record *part);
