/* Takes a FUSE session's requests from the kernel, and runs their operations. */
#pragma once

#define FUSE_USE_VERSION 35
#include <fuse_lowlevel.h>
#include <stdbool.h>

#include "base/loop.h"

struct intake;

/* With `polls` or a `loop`, operations must never wait. */
struct intake_config {
    bool polls; /* look for the next request for a moment before sleeping */
    /* If not NULL, the loop that reads would be handed to anyway. It listens in place of a thread,
     * and outlives intake_stop(). */
    struct loop *loop;
    void (*ended)(void); /* no more requests can be taken; on any thread */
    size_t write_bytes;  /* the most that a WRITE brings */
};

/* Sets `out` before the first request, and perhaps on failure. */
int intake_start(const struct intake_config *config, struct fuse_session *session,
                 struct intake **out, struct error *err);

/* Once this returns no request is taken. NULL is allowed, and so is a second call. */
void intake_stop(struct intake *intake);

/* After intake_stop(). NULL is allowed. */
void intake_free(struct intake *intake);

/* Whether the kernel has closed the connection. NULL is allowed. */
bool intake_is_cut_off(const struct intake *intake);

/* Whether a request waits, and none has been taken since the last call. */
bool intake_is_stuck(struct intake *intake);

/* A read of `size` bytes is about to be served. If that takes a while, another thread listens. */
void intake_note_read(struct intake *intake, size_t size);

struct intake_mark {
    uint64_t unique; /* the kernel's number for the request, which stays when it is resent */
    bool is_resent;  /* an earlier process has taken it, and may have done any part of it */
};

/* Of the request whose operation is running on this thread. */
struct intake_mark intake_current(void);
