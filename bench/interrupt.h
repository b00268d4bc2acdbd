/* Ctrl-C, SIGTERM and SIGHUP as a request to stop, which long work asks about. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

/* The same signal a second time ends the process at once. */
void interrupt_watch(void);

/* As if SIGTERM had come, but never as a second signal. Any thread. */
void interrupt_request(void);

/* Any thread. */
bool interrupt_pending(void);

/* -EINTR if a signal has come, else 0. */
int interrupt_check(struct error *err);

/* Ends the process by the signal that has come, if one has, so that a shell's loop stops too. */
void interrupt_pass_on(void);
