#include "base/affinity.h"

#include "base/thread.h"
#include "tests/support/support.h"

Test(affinity, lists_are_read_as_the_kernel_writes_them)
{
    const char *const bad[] = {"", "1,", ",1", "3-1", "1-", "-1", "1 2", "a", "0-99999"};
    struct error err;
    cpu_set_t cpus;

    assert_ok(affinity_parse("0-2,7,64-65", &cpus, &err), err);
    cr_assert(CPU_COUNT(&cpus) == 6 && CPU_ISSET(2, &cpus) && CPU_ISSET(7, &cpus) &&
              CPU_ISSET(64, &cpus));
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
        assert_error(affinity_parse(bad[i], &cpus, &err), err, -EINVAL, "not a list");
}

Test(affinity, a_process_is_narrowed_and_never_widened)
{
    struct error err;
    cpu_set_t one;
    cpu_set_t all;

    CPU_ZERO(&one);
    CPU_SET((unsigned)sched_getcpu(), &one);
    assert_ok(affinity_confine(&one, &err), err);
    assert_ok(affinity_parse("0-1023", &all, &err), err);
    assert_ok(affinity_confine(&all, &err), err);
    cr_assert_eq(thread_cpu_count(), 1);
    CPU_XOR(&all, &all, &one);
    assert_error(affinity_confine(&all, &err), err, -EINVAL, "none of those");
}
