/*
 * What every test program links. These helpers fail the running test themselves, so callers check
 * nothing, and the paths that they return live until the test ends. For the test's own thread,
 * except for the pattern functions.
 */
#pragma once

#include <criterion/criterion.h>
#include <stdbool.h>

#include "base/clock.h"
#include "base/error.h"
#include "tests/support/clocks.h"

/* A new empty folder. It goes when the run ends, with all that is in it, after a crash too. */
const char *temp_folder(void);

/* "FOLDER/NAME", with the name formatted. Creates nothing. */
const char *path_in(const char *folder, const char *format, ...) PRINTF_LIKE(2);

/* These replace the file, and create the folders above it. */
void write_file(const char *path, const void *data, size_t size);
void write_text(const char *path, const char *text);
void write_pattern(const char *path, uint64_t seed, uint64_t size);

/* Each seed names an endless stream of pseudo-random bytes; this gives its part from `offset`. */
void pattern_fill(uint64_t seed, uint64_t offset, void *out, size_t size);
bool pattern_matches(uint64_t seed, uint64_t offset, const void *data, size_t size);

/* The next number of a repeatable pseudo-random sequence. Any value will do for the first state. */
uint64_t random_next(uint64_t *state);

/* Long enough for a sanitizer build in an emulated guest on a busy machine. */
#define WAIT_LIMIT_MS 30000

/* Evaluates `condition` again and again until it holds, and fails the test after `limit_ms`. */
#define wait_within(limit_ms, condition)                                              \
    for (const int64_t began_ = clock_true_ms(); !(condition); wait_a_little(began_)) \
    cr_assert(clock_true_ms() < began_ + (limit_ms), "gave up waiting for %s", #condition)

#define wait_until(condition) wait_within(WAIT_LIMIT_MS, condition)

/* Sleeps for longer as a wait goes on, since a condition may be dear to evaluate. */
void wait_a_little(int64_t began_ms);

/* Under ThreadSanitizer, ends the test with a skip that says why. */
void skip_under_tsan(const char *reason);

/* As that, for a long test in which no threads meet. It may be a suite's `.init`. */
void skip_lone_thread_under_tsan(void);

/* Ends the test for want of FUSE, a server or RDMA: a skip that says why, or with CI=true a
 * failure. */
_Noreturn void skip_unavailable(const char *reason);

/* The value of an environment variable that a server or a device sets; unavailable without it. */
const char *require_env(const char *name);

/* Fails the test with the error's text unless `result` is 0. */
#define assert_ok(result, err) check_outcome(__FILE__, __LINE__, (result), &(err), 0, "")

/* Fails the test unless `result` is `code` and the error's text holds `words`. */
#define assert_error(result, err, code, words) \
    check_outcome(__FILE__, __LINE__, (result), &(err), (code), (words))

void check_outcome(const char *file, int line, int result, const struct error *err, int code,
                   const char *words);

/* How many of this process's descriptors lead to a name that begins with `target`. */
int count_descriptors(const char *target);

/*
 * As fork(), once every other thread sleeps. Criterion has one of its own, and a child would
 * inherit a sanitizer's allocator locked if that thread were in it.
 */
pid_t fork_when_quiet(void);
