/*
 * How long a store's GETs take, by size, and so which one is a straggler worth racing. One is, if
 * it has taken several times the usual and a later one has already finished: when all are slow, a
 * race would only add load. Any thread; the figures are estimates, so updates may race.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define FELLOWS_CLASSES 4

/* Starts zeroed. */
struct fellows {
    struct {
        _Atomic int64_t usual_us;
        _Atomic int64_t latest_began_ms; /* of those that have finished */
    } classes[FELLOWS_CLASSES];
    _Atomic int debt; /* a race adds to it, and each GET that finishes takes one off */
    _Atomic uint64_t fetched_bytes, raced_bytes;
};

void fellows_note(struct fellows *fellows, uint64_t bytes, int64_t began_ms, int64_t now_ms);

/* How long to wait before asking fellows_allow_race(); 0 if a GET of this size is never raced. */
int64_t fellows_check_ms(const struct fellows *fellows, uint64_t bytes);

/* True takes a race from the budget. */
bool fellows_allow_race(struct fellows *fellows, uint64_t bytes, int64_t began_ms, int64_t now_ms);
