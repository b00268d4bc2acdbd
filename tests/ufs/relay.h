/* A relay on loopback in front of MinIO, which does harm to the requests that it is told to. */
#pragma once

#include <stdbool.h>

#define RELAY_SLOW_MS 6000

enum harm {
    HARM_NONE,       /* it only counts */
    HARM_ANSWER,     /* with `status` and `body`; MinIO never hears of it */
    HARM_TRICKLE,    /* a 200 with spaces for RELAY_SLOW_MS and then `body`; likewise */
    HARM_LOSE_REPLY, /* MinIO carries it out, and the relay hangs up */
    HARM_CORRUPT,    /* one bit of its body */
    HARM_DELAY,      /* it hangs up, and passes the request on just before the next completion */
    HARM_HOLD,       /* until relay_release(); then as HARM_ANSWER if it has a `status` */
    HARM_STALL,      /* its body is not taken until relay_release() */
    HARM_CRAWL,      /* taking its body lasts RELAY_SLOW_MS */
};

struct rule {
    const char *method;
    const char *words; /* that the request's head holds */
    enum harm harm;
    unsigned times; /* 0 for always */
    const char *status, *body;

    _Atomic unsigned seen;
    _Atomic unsigned ended; /* of those that it has applied to */
};

/* `rules` end with a zeroed one. The first that fits and is not used up applies. Returns its URL.
 */
const char *relay_start(struct rule *rules);

void relay_release(void);

/* After the engine has stopped. */
void relay_stop(void);
