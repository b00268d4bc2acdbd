/*
 * The clocks that warmfs and libevent read, in the test's hands. A test of a deadline gives one
 * that no stall can reach, waits until all is in place, and then skips past it. Any thread may call
 * these. CLOCK_MONOTONIC stays true, and with it sleeps, latches, libcurl and wait_until().
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

int64_t clock_true_ms(void);

/* An event loop notices a skip when it next wakes. */
void clock_skip_ms(int64_t ms);

/* Keeps event loops from sleeping for long, for a test that cannot wake them. Call it first. */
void clock_expect_skips(void);

/* While it is held, ages and deadlines move only by skips. Afterwards it catches up. */
void clock_hold(bool is_held);

/* Sets the date so far from the true one, which the kernel still gives to files. */
void clock_shift_date_ms(int64_t ms);
