/*
 * Runs code that follows pointers in a mapped file which may be damaged, and survives its faults.
 * It borrows the process's handlers meanwhile, so it is for checks at start-up.
 */
#pragma once

#include <stdbool.h>

/* False if `work` was cut short, so whatever it acquires must be reachable from `arg`. */
bool guard_run(void (*work)(void *arg), void *arg);

/* Cuts this thread's `work` short. Outside guard_run() it does nothing. */
void guard_escape(void);

/*
 * From now on `hook` runs, as a signal handler, on a thread that faults or aborts outside
 * guard_run(). If it returns, the fault takes its course. A process has one hook, and a
 * guest (process.h) none.
 */
void guard_watch(void (*hook)(void));
