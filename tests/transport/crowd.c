/* What a connection costs each end: a real worker in its own process, and many channels here. */
#include <dirent.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/proc.h"
#include "tests/support/worker_process.h"
#include "tests/transport/rig.h"
#include "transport/messages.h"

/*
 * The sanitizers keep a shadow of all memory, and much of what has been freed. In an emulated guest
 * they are also slow to greet, so they get a smaller crowd, a few at a time.
 */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define CROWD 64
#define OVERHEAD 8
#define AT_ONCE 8
#else
#define CROWD 256
#define OVERHEAD 1
#define AT_ONCE CROWD
#endif

struct cost {
    long resident_kib;
    long pinned_kib;
    long descriptors;
};

struct member {
    struct channel *channel;
    struct probe probes[4]; /* together they fill a stream's input buffer */
};

struct crowd {
    pid_t worker;
    char address[WORKER_ADDRESS_BYTES];
    struct channel_config config;
    struct member members[1 + CROWD];
};

static struct cost cost_of(pid_t process)
{
    struct cost cost = {proc_number(path_in("/proc", "%d/smaps_rollup", process), "Rss:"),
                        proc_number(path_in("/proc", "%d/status", process), "VmPin:"), 0};
    DIR *folder = opendir(path_in("/proc", "%d/fd", process));

    cr_assert(folder && cost.resident_kib > 0 && cost.pinned_kib >= 0);
    while (readdir(folder))
        cost.descriptors++;
    closedir(folder);
    return cost;
}

static void mark_done(struct call *call)
{
    lease_release(call->lease);
    CONTAINER_OF(call, struct probe, call)->done = true;
}

static size_t count_up(const struct member *first, size_t count)
{
    size_t up = 0;

    clock_sleep_ms(50); /* an emulated guest has better things to do */
    for (size_t i = 0; i < count; i++)
        up += channel_state(first[i].channel).up;
    return up;
}

static void join(struct crowd *crowd, struct member *first, size_t count)
{
    static const uint8_t body[CALL_BODY_MAX];
    struct addresses addresses;
    struct error err;

    assert_ok(address_resolve(crowd->address, &addresses, &err), err);
    for (struct member *member = first; member < first + count; member++)
        assert_ok(channel_start(&crowd->config, &addresses, &member->channel, &err), err);
    /* They take turns in no set order, so the limit is on the time without progress. */
    for (size_t up = 0, now = 0; up < count; up = now)
        wait_until((now = count_up(first, count)) > up);
    for (struct member *member = first; member < first + count; member++) {
        for (size_t i = 0; i < ARRAY_SIZE(member->probes); i++) {
            struct call *call = &member->probes[i].call;
            *call = (struct call){OP_INFO, CALL_PROMPT, body, sizeof body, 4096, mark_done};
            service_submit(channel_service(member->channel), call);
        }
        for (size_t i = 0; i < ARRAY_SIZE(member->probes); i++) {
            wait_until(member->probes[i].done);
            assert_ok(member->probes[i].call.error.code, member->probes[i].call.error);
        }
    }
}

static void check_growth(const char *end, struct cost before, struct cost after, struct cost bound)
{
    double resident_kib = (double)(after.resident_kib - before.resident_kib) / CROWD;
    double pinned_kib = (double)(after.pinned_kib - before.pinned_kib) / CROWD;
    double descriptors = (double)(after.descriptors - before.descriptors) / CROWD;

    (void)fprintf(stderr, "%s, %s: %.1f KiB resident, %.1f KiB pinned, %.2f descriptors each\n",
                  criterion_current_suite->name, end, resident_kib, pinned_kib, descriptors);
    cr_expect_leq(resident_kib, (double)bound.resident_kib * OVERHEAD);
    cr_expect_leq(pinned_kib, (double)bound.pinned_kib);
    cr_expect_leq(descriptors, (double)bound.descriptors + 0.1);
}

static void hold_a_crowd(enum transport_kind kind, const char *host, struct cost bound)
{
    static struct crowd crowd;
    struct error err;
    int status;

    memset(&crowd, 0, sizeof crowd); /* so that it is resident from the start */
    crowd.worker = worker_process_start(temp_folder(), host, "4M", crowd.address);
    crowd.config = (struct channel_config){.transport = {crowd.address, kind},
                                           .silence_ms = 10 * WAIT_LIMIT_MS};
    assert_ok(loop_start("channels", &crowd.config.loop, &err), err);
    assert_ok(pool_create(POOL_BYTES_MIN, &crowd.config.pool, &err), err);
    join(&crowd, crowd.members, 1); /* which pays for what all share */
    const struct cost worker = cost_of(crowd.worker);
    const struct cost mount = cost_of(getpid());

    for (size_t joined = 0; joined < CROWD; joined += AT_ONCE)
        join(&crowd, crowd.members + 1 + joined, AT_ONCE);
    check_growth("worker", worker, cost_of(crowd.worker), bound);
    check_growth("mount", mount, cost_of(getpid()), bound);
    for (size_t i = 0; i < ARRAY_SIZE(crowd.members); i++) {
        cr_assert(channel_state(crowd.members[i].channel).up);
        channel_stop(crowd.members[i].channel);
        channel_free(crowd.members[i].channel);
    }
    loop_stop(crowd.config.loop);
    pool_destroy(crowd.config.pool);
    kill(crowd.worker, SIGTERM);
    cr_assert(waitpid(crowd.worker, &status, 0) == crowd.worker && status == 0);
}

Test(tcp, a_worker_holds_256_connections_in_64_kib_each)
{
    hold_a_crowd(TRANSPORT_TCP, "127.0.0.1", (struct cost){64, 0, 1});
}

Test(rdma, a_worker_holds_256_connections_in_256_kib_each_and_no_descriptor)
{
    long page_kib = sysconf(_SC_PAGESIZE) / 1024; /* each queue is rounded up to pages */

    hold_a_crowd(TRANSPORT_RDMA, require_env("WARMFS_TEST_RDMA_ADDRESS"),
                 (struct cost){240 + 4 * page_kib, 144 + 4 * page_kib, 0});
}
