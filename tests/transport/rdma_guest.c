/* NICs that come, fail and go. Each test makes Soft-RoCE devices of its own, in a guest. */
#include <linux/capability.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/transport/rig.h"

#define PATIENCE_MS 100
#define PACKET_BYTES 4096

/* A channel, the calls that keep it busy, and how often it has been down. */
struct traffic {
    struct rig *rig;
    _Atomic int downs;
};

static PRINTF_LIKE(1) pid_t start_shell(const char *format, ...)
{
    char command[512];
    va_list arguments;
    pid_t child;

    require_env("WARMFS_TEST_GUEST");
    va_start(arguments, format);
    (void)vsnprintf(command, sizeof command, format, arguments);
    va_end(arguments);
    char *args[] = {"sh", "-ec", command, NULL};
    cr_assert_eq(posix_spawnp(&child, args[0], NULL, NULL, args, environ), 0);
    return child;
}

/* Makes calls meanwhile if there is `traffic`. A removal that hangs fails here. */
static void await_shell(pid_t child, const struct traffic *traffic)
{
    int status = -1;

    wait_until((traffic ? rig_burst(traffic->rig, 16, 64 * KIB) : (void)0,
                waitpid(child, &status, WNOHANG) == child));
    cr_assert_eq(status, 0);
}

/* Interface nicN has the addresses 10.0.N.1 and fd00:N::1. */
static void add_interface(int nic)
{
    await_shell(start_shell("n=%d; ip link add nic$n up mtu 9000 type dummy; "
                            "ip address add 10.0.$n.1/24 dev nic$n; "
                            "ip address add fd00:$n::1/64 dev nic$n nodad",
                            nic),
                NULL);
}

static void add_device(int nic, const struct traffic *traffic)
{
    await_shell(start_shell("rdma link add rxe%d type rxe netdev nic%d", nic, nic), traffic);
}

static void add_nic(int nic)
{
    add_interface(nic);
    add_device(nic, NULL);
}

static void remove_device(int nic, const struct traffic *traffic)
{
    await_shell(start_shell("rdma link delete rxe%d", nic), traffic);
}

static void set_link(int nic, const char *state, const struct traffic *traffic)
{
    await_shell(start_shell("ip link set nic%d %s", nic, state), traffic);
}

static uint64_t packets_sent(int nic)
{
    const char *path = path_in("/sys/class/infiniband", "rxe%d/ports/1/hw_counters/sent_pkts", nic);
    char line[32];

    clock_sleep_ms(20); /* the kernel keeps its counters for 10 ms */
    FILE *file = fopen(path, "re");
    cr_assert(file && fgets(line, sizeof line, file));
    (void)fclose(file);
    return strtoull(line, NULL, 10);
}

static void count_downs(void *traffic, struct channel *channel)
{
    if (!channel_state(channel).up)
        ((struct traffic *)traffic)->downs++;
}

static void connect_by(struct traffic *traffic, enum transport_kind kind,
                       struct rig_options options)
{
    struct error err;

    options.host = options.host ? options.host : "127.0.0.1";
    options.without_shm = true;
    struct rig *rig = rig_start_with(kind, options);
    const struct channel_config config = {.transport = {rig->address, kind, rig->keys},
                                          .changed = count_downs,
                                          .owner = traffic,
                                          .silence_ms = RIG_SILENCE_MS,
                                          .patience_ms = PATIENCE_MS};
    *traffic = (struct traffic){.rig = rig};
    assert_ok(rig_try_connect(rig, config, &err), err);
}

/* With none, TCP carries the calls. */
static void await_queue_pairs(const struct traffic *traffic, unsigned count)
{
    wait_until((rig_burst(traffic->rig, 16, 64 * KIB),
                channel_state(traffic->rig->channel).queue_pairs == count));
    cr_assert_eq(channel_state(traffic->rig->channel).kind,
                 count > 0 ? TRANSPORT_RDMA : TRANSPORT_TCP);
}

static void expect_to_carry(const struct traffic *traffic, int nic)
{
    uint64_t before = packets_sent(nic);

    for (int i = 0; i < 4; i++)
        rig_round_trip(traffic->rig, FROM_ARENA, (struct order){0, 256 * KIB});
    cr_assert_geq(packets_sent(nic) - before, 256 * KIB / PACKET_BYTES);
}

static void finish_unbroken(struct traffic *traffic)
{
    cr_assert_eq(traffic->downs, 0);
    rig_finish(traffic->rig);
}

static struct rdma_settings on_nics(const char *nics)
{
    struct rdma_settings settings = *rdma_settings_or_defaults(NULL);

    settings.nics = nics;
    return settings;
}

Test(rdma_guest, calls_are_striped_over_two_nics_and_outlast_both)
{
    const struct rdma_settings both = on_nics("nic1,rxe2");
    struct traffic traffic;

    add_nic(1);
    add_nic(2);
    connect_by(&traffic, TRANSPORT_AUTO, (struct rig_options){.worker_rdma = &both});
    await_queue_pairs(&traffic, 2);
    expect_to_carry(&traffic, 1);
    expect_to_carry(&traffic, 2);

    set_link(1, "down", &traffic);
    await_queue_pairs(&traffic, 1);
    expect_to_carry(&traffic, 2);
    set_link(2, "down", &traffic);
    await_queue_pairs(&traffic, 0);
    struct channel_state state = channel_state(traffic.rig->channel);
    cr_assert_not_null(strstr(state.reason, "no rdma: "), "%s", state.reason);

    set_link(1, "up", &traffic);
    await_queue_pairs(&traffic, 1);
    set_link(2, "up", &traffic);
    await_queue_pairs(&traffic, 2);
    expect_to_carry(&traffic, 2);
    finish_unbroken(&traffic);
}

/* As when a bond of two cards fails over. */
Test(rdma_guest, a_worker_follows_its_address_to_another_device)
{
    const struct rdma_settings floating = on_nics("10.0.7.1");
    struct traffic traffic;

    add_nic(7);
    add_nic(8);
    connect_by(&traffic, TRANSPORT_AUTO, (struct rig_options){.worker_rdma = &floating});
    await_queue_pairs(&traffic, 1);
    set_link(7, "down", &traffic);
    await_queue_pairs(&traffic, 0);
    await_shell(start_shell("ip address del 10.0.7.1/24 dev nic7; "
                            "ip address add 10.0.7.1/24 dev nic8"),
                &traffic);
    await_queue_pairs(&traffic, 1);
    expect_to_carry(&traffic, 8);
    finish_unbroken(&traffic);
}

/* Root is held to its memlock limit only without this. Threads that start later inherit it. */
static void limit_memlock(uint64_t bytes)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};

    cr_assert_eq(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){bytes, bytes}), 0);
    cr_assert_eq(syscall(SYS_capget, &header, sets), 0);
    sets[CAP_TO_INDEX(CAP_IPC_LOCK)].effective &= ~(uint32_t)CAP_TO_MASK(CAP_IPC_LOCK);
    cr_assert_eq(syscall(SYS_capset, &header, sets), 0);
}

Test(rdma_guest, auto_follows_a_device_that_comes_late_goes_and_returns)
{
    struct traffic traffic;

    add_interface(3);
    limit_memlock(16 * MIB);
    connect_by(&traffic, TRANSPORT_AUTO,
               (struct rig_options){.host = "10.0.3.1", .pool_bytes = 32 * MIB});
    await_queue_pairs(&traffic, 0);
    for (int round = 0; round < 2; round++) {
        add_device(3, &traffic);
        await_queue_pairs(&traffic, 1);
        expect_to_carry(&traffic, 3);
        cr_assert_eq(pool_bytes(traffic.rig->pool), 12 * MIB);
        remove_device(3, &traffic);
        await_queue_pairs(&traffic, 0);
        cr_assert_eq(pool_bytes(traffic.rig->pool), 32 * MIB);
    }
    finish_unbroken(&traffic);
}

Test(rdma_guest, rdma_by_name_goes_down_with_its_device_and_never_falls_back)
{
    struct traffic traffic;
    struct probe probe;

    add_nic(4);
    connect_by(&traffic, TRANSPORT_RDMA, (struct rig_options){.host = "10.0.4.1"});
    struct rig *rig = traffic.rig;
    remove_device(4, NULL);
    wait_until(traffic.downs > 1 && rig_has_trouble(rig, "the worker says"));
    probe_send(rig, &probe, FROM_ARENA, (struct order){0, 10}, CALL_PROMPT);
    wait_until(probe.done);
    assert_error(probe.call.error.code, probe.call.error, -ENOTCONN, "no rdma: the worker says");

    add_device(4, NULL);
    wait_until(channel_state(rig->channel).up);
    cr_assert_eq(channel_state(rig->channel).kind, TRANSPORT_RDMA);
    expect_to_carry(&traffic, 4);
    rig_finish(rig);
}

Test(rdma_guest, ipv6_works_and_a_mount_keeps_to_the_nics_that_it_is_given)
{
    struct rdma_settings chosen = on_nics("fd00:5::1");
    struct traffic traffic;
    struct error err;

    add_nic(5);
    connect_by(&traffic, TRANSPORT_RDMA,
               (struct rig_options){.host = "[fd00:5::1]", .mount_rdma = &chosen});
    struct rig *rig = traffic.rig;
    expect_to_carry(&traffic, 5);
    channel_stop(rig->channel);
    channel_free(rig->channel);
    rig->channel = NULL;

    const struct channel_config config = {.transport = {rig->address, TRANSPORT_RDMA, rig->keys}};
    chosen.nics = "mlx5_9";
    assert_error(rig_try_connect(rig, config, &err), err, -ENOTCONN, "mlx5_9 names no RDMA NIC");
    rig_finish(rig);
}

/*
 * A second worker keeps the pool registered, as in a cluster, so the stalled one's key stays good.
 * Only the death of the queue pair stands between its Write and the buffer's next user.
 */
Test(rdma_guest, a_write_that_arrives_after_its_call_timed_out_damages_nothing)
{
    struct pool_waiter waiter = {0};
    struct channel *bystander;
    struct traffic traffic;
    struct probe stalled;
    struct error err;

    add_nic(6);
    struct rig *other = rig_start_with(
        TRANSPORT_RDMA, (struct rig_options){.host = "10.0.6.1", .without_shm = true});
    connect_by(&traffic, TRANSPORT_RDMA, (struct rig_options){.host = "10.0.6.1"});
    struct rig *rig = traffic.rig;
    const struct channel_config config = {
        .transport = {other->address, TRANSPORT_RDMA, other->keys},
        .loop = rig->loop,
        .pool = rig->pool,
        .silence_ms = 100 * WAIT_LIMIT_MS};
    assert_ok(channel_open(&config, &bystander, &err), err);

    rig_time_out(rig, &stalled, 64 * KIB);
    struct pool_buffer reused = pool_take(rig->pool, UINT64_MAX, POOL_BYTES_MIN, false, &waiter);
    cr_assert_not_null(reused.data);
    pattern_fill(99, 0, reused.data, POOL_BYTES_MIN);

    uint64_t before = packets_sent(6);
    latch_open(&rig->resume);
    wait_until(channel_state(rig->channel).up && rig->leases == 0);
    cr_assert_geq(packets_sent(6) - before, 64 * KIB / PACKET_BYTES, "the Write was never sent");
    cr_assert(pattern_matches(99, 0, reused.data, POOL_BYTES_MIN), "the Write landed");

    pool_give(rig->pool, reused);
    channel_stop(bystander);
    channel_free(bystander);
    rig_finish(rig);
    rig_finish(other);
}
