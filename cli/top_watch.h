/* Takes readings of a target that may freeze, end or be replaced at any moment. */
#pragma once

#include <poll.h>

#include "cli/remote.h"
#include "cli/verdict.h"

#define WATCH_FDS 2

enum watch_state {
    WATCH_STARTING,  /* there is one reading at most */
    WATCH_LIVE,      /* the only state with activity */
    WATCH_RESTARTED, /* another process answers now */
    WATCH_RESUMED,   /* the same one answers again */
    WATCH_FROZEN,
    WATCH_DOWN,
};

struct report {
    const char *target;
    enum watch_state state;
    double time_s; /* since 1970 */
    struct activity activity;
    struct verdict verdict; /* has no findings between an absence and the next interval */
};

struct watch;

/* Forks, so call it before there are threads. The arguments outlive it. */
int watch_start(const char *target, const struct remote_settings *settings, struct watch **out,
                struct error *err);

/* Does not wait for the target. NULL is allowed. */
void watch_stop(struct watch *watch);

/* Begins a reading. */
void watch_ask(struct watch *watch);

/* For the caller to poll. It calls watch_hear() when any is ready. */
void watch_fds(const struct watch *watch, struct pollfd fds[WATCH_FDS]);
int watch_hear(struct watch *watch, struct error *err);

/* When the reading is to be concluded, by clock_now_ms(): in the past once it is complete. */
int64_t watch_due_ms(const struct watch *watch);

/* The report lasts until the next. Fails if the target is down, and has never answered. */
int watch_conclude(struct watch *watch, const struct report **out, struct error *err);

bool watch_has_heard(const struct watch *watch);
