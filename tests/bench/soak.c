#include <arpa/inet.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"
#include "bench/files/shuffle.h"
#include "bench/soak/bulletin.h"
#include "tests/support/support.h"

#define HOUR_MS INT64_C(3600000)

static struct fault fault_of(uint64_t seed, enum track track, uint64_t number)
{
    struct fault fault;

    cr_assert(
        schedule_fault(&(struct schedule){seed, FAULT_KINDS_ALL, 15000}, track, number, &fault));
    return fault;
}

static bool are_alike(struct fault one, struct fault other)
{
    return one.kind == other.kind && one.role == other.role && one.pause_ms == other.pause_ms &&
           one.span_ms == other.span_ms;
}

Test(schedule, it_follows_from_the_seed)
{
    unsigned alike = 0;

    for (enum track track = 0; track < TRACKS; track++) {
        for (uint64_t number = 0; number < 100; number++) {
            cr_assert(are_alike(fault_of(7, track, number), fault_of(7, track, number)));
            alike += are_alike(fault_of(7, track, number), fault_of(8, track, number));
        }
    }
    cr_assert_lt(alike, 3);
}

Test(schedule, twelve_faults_give_every_kind_to_each_that_is_hit_and_none_to_the_steady)
{
    const unsigned of_workers = 1 << FAULT_KILL | 1 << FAULT_RESTART | 1 << FAULT_FREEZE;

    for (uint64_t seed = 0; seed < 50; seed++) {
        unsigned kinds[CAST_ROLES] = {0};

        for (uint64_t i = 0; i < 24; i++) {
            struct fault fault = fault_of(seed, i % 2 ? TRACK_WORKERS : TRACK_MOUNTS, i / 2);

            kinds[fault.role - cast_own] |= 1U << fault.kind;
        }
        for (size_t i = 0; i < CAST_ROLES; i++) {
            unsigned due = cast_own[i].is_worker ? of_workers : of_workers | 1 << FAULT_HANG;

            cr_assert_eq(kinds[i], cast_own[i].is_hit ? due : 0, "%s", cast_own[i].name);
        }
    }
}

/* A day, with a sample every ten seconds and noise of up to `noise`. */
static struct trend day_of(uint64_t (*level)(int64_t at_ms), uint64_t noise)
{
    static struct history history;

    history = (struct history){0};
    for (int64_t at_ms = 0; at_ms < 24 * HOUR_MS; at_ms += 10000)
        history_add(&history, at_ms,
                    (uint64_t[GAUGES]){level(at_ms) + shuffle_seed(1, (uint64_t)at_ms) % noise});
    return history_trend(&history, GAUGE_MEMORY, HOUR_MS, 1000);
}

static uint64_t leak(int64_t at_ms)
{
    return (uint64_t)(at_ms / (HOUR_MS / 100));
}

static uint64_t warming(int64_t at_ms)
{
    return (uint64_t)MIN(at_ms, HOUR_MS);
}

static uint64_t step(int64_t at_ms)
{
    return at_ms > 10 * HOUR_MS ? 1000000 : 0;
}

static uint64_t bursts(int64_t at_ms)
{
    return at_ms / HOUR_MS % 6 == 0 ? 0 : (uint64_t)at_ms;
}

Test(history, a_leak_is_growth_and_warming_a_step_or_bursts_are_not)
{
    cr_assert(day_of(leak, 1).grows);
    cr_assert(day_of(leak, 500).grows);
    cr_assert(day_of(warming, 500).is_judged);
    cr_assert_not(day_of(warming, 500).grows);
    cr_assert_not(day_of(step, 500).grows);
    cr_assert_not(day_of(bursts, 500).grows);
}

Test(history, it_sees_a_real_process_leak_memory_and_descriptors)
{
    static struct history history;
    uint64_t values[GAUGES];

    for (int64_t point = 0; point < 30; point++) {
        cr_assert_neq(mmap(NULL, MIB, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0),
                      MAP_FAILED);
        cr_assert_geq(open("/dev/null", O_RDONLY | O_CLOEXEC), 0);
        cr_assert(gauges_read(getpid(), values));
        history_add(&history, point * HISTORY_POINT_MS, values);
    }
    cr_assert(history_trend(&history, GAUGE_MEMORY, 0, 8 * MIB).grows);
    cr_assert(history_trend(&history, GAUGE_DESCRIPTORS, 0, 8).grows);
    cr_assert_not(history_trend(&history, GAUGE_SHARED, 0, MIB).grows);
    cr_assert_not(history_trend(&history, GAUGE_MEMORY, 16 * HISTORY_POINT_MS, 0).is_judged);
}

Test(bulletin, only_the_replacement_of_its_own_process_excuses_a_mount)
{
    static struct bulletin bulletin;
    const struct role *mount = &cast_own[3];
    const struct role *other = &cast_own[5];

    struct incident *kill =
        bulletin_begin_fault(&bulletin, &(struct fault){TRACK_MOUNTS, FAULT_KILL, mount});
    kill->ended_ms = kill->began_ms + 10;
    bulletin_begin_fault(&bulletin, &(struct fault){TRACK_MOUNTS, FAULT_FREEZE, other});
    cr_assert(bulletin_circumstances(&bulletin, mount, kill->ended_ms).was_replaced);
    cr_assert_not(bulletin_circumstances(&bulletin, other, kill->ended_ms).was_replaced);
    struct circumstances later = bulletin_circumstances(&bulletin, mount, kill->ended_ms + 1);
    cr_assert_not(later.was_replaced);
    cr_assert_str_eq(later.text, "freeze of pair-hit");
}

/* How many bytes answer a GET, with the first in `head`; or a negative errno. */
static ssize_t fetch(const struct origin *origin, char head[13], int64_t patience_ms)
{
    static const char request[] = "GET /g/0000/0000000.bin HTTP/1.0\r\n\r\n";
    const uint16_t port = (uint16_t)strtoul(strrchr(origin_url(origin), ':') + 1, NULL, 10);
    const struct sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    const struct timeval patience = timeval_from_ms(patience_ms);
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    char reply[20000] = "";

    cr_assert_eq(setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience), 0);
    bool is_asked = connect(fd, (const struct sockaddr *)&address, sizeof address) == 0 &&
                    send(fd, request, strlen(request), MSG_NOSIGNAL) > 0;
    ssize_t size = is_asked ? recv(fd, reply, sizeof reply, MSG_WAITALL) : -1;
    size = size < 0 ? -errno : size;
    (void)snprintf(head, 13, "%.12s", reply);
    close(fd);
    return size;
}

Test(origin, each_fault_shows_and_then_passes)
{
    struct dataset *dataset;
    struct origin *origin;
    struct error err;
    char head[13];

    cr_assert_eq(dataset_create(&(struct dataset_shape){1, {{"g", 1, 10000, 1}}}, &dataset, &err),
                 0);
    cr_assert_eq(origin_start(dataset, (struct origin_pace){0}, &origin, &err), 0);
    ssize_t whole = fetch(origin, head, 0);
    cr_assert_gt(whole, 10000);
    for (enum origin_fault fault = ORIGIN_REFUSES; fault <= ORIGIN_STALLS; fault++) {
        cr_assert_eq(origin_break(origin, fault, &err), 0);
        ssize_t size = fetch(origin, head, fault == ORIGIN_STALLS ? 100 : 0);
        if (fault == ORIGIN_UNAVAILABLE)
            cr_assert_str_eq(head, "HTTP/1.1 503");
        else
            cr_assert_eq(size, fault == ORIGIN_REFUSES ? -ECONNREFUSED
                               : fault == ORIGIN_CUTS  ? whole - 5000
                                                       : -EAGAIN);
        cr_assert_eq(origin_break(origin, ORIGIN_WELL, &err), 0);
        cr_assert_eq(fetch(origin, head, 0), whole);
    }
    origin_stop(origin);
    dataset_free(dataset);
}
