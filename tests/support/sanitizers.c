/* What Criterion needs to run under the sanitizers, and to fail when they report. */
#include <stdlib.h>

/* NOLINTBEGIN(bugprone-reserved-identifier): the sanitizers look for these names. */
const char *__asan_default_options(void);
const char *__tsan_default_options(void);
const char *__ubsan_default_options(void);

/* Criterion ignores the exit status of a test that has passed, but not its death by a signal. */
const char *__asan_default_options(void)
{
    return "abort_on_error=1:detect_stack_use_after_return=1";
}

const char *__tsan_default_options(void)
{
    return "abort_on_error=1:halt_on_error=1:second_deadlock_stack=1";
}

const char *__ubsan_default_options(void)
{
    return "print_stacktrace=1";
}
/* NOLINTEND(bugprone-reserved-identifier) */

#if defined(__SANITIZE_THREAD__) && defined(__x86_64__)
/*
 * Criterion maps each test's shared memory at 0x200000000000 + (rand_r() << 24), and nearly all of
 * that range is ThreadSanitizer's own. These numbers give addresses from 0x550000000000, which it
 * leaves to the program. Nothing in warmfs calls rand_r().
 */
int rand_r(unsigned *seed)
{
    return 0x350000 + (int)(++*seed % 0x4000);
}
#endif
