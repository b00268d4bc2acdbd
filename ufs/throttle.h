/*
 * How many requests may await a server's answer at once. When it asks us to slow down that is
 * halved, and each request that it then serves allows one more. Any thread; starts zeroed, which is
 * no limit.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

struct throttle {
    _Atomic unsigned running;
    _Atomic unsigned limit;   /* 0 if there is none */
    _Atomic unsigned ceiling; /* a limit that never moves; 0 if there is none */
    _Atomic int64_t cut_ms;
    _Atomic int64_t served_ms;
    _Atomic int64_t held_until_ms; /* nothing is to be sent before */
};

static inline bool throttle_is_asked(long status)
{
    return status == 429 || status == 503;
}

/* False if the request must wait. Otherwise throttle_leave() is due. */
bool throttle_enter(struct throttle *throttle);

/* `status` is that of the reply, or 0 if there was none. */
void throttle_leave(struct throttle *throttle, long status, int64_t now_ms);

/* The server has said that we send too much, and when to come back. That holds for all requests. */
void throttle_hold(struct throttle *throttle, int64_t seconds, int64_t now_ms);
