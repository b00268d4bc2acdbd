#include "bench/cloud/guest.h"

#include <math.h>
#include <string.h>
#include <xxhash.h>

#include "base/clock.h"
#include "base/file_ref.h"
#include "bench/interrupt.h"
#include "bench/mount_counters.h"
#include "cli/errands.h"

#define VISITORS_SHARE 32 /* of a cache, in which a block stays only by displacing another */
#define GAPS_SHARE 10     /* of free room, which may lie in pieces too small to use */
#define DEVIATIONS 4      /* by which a worker's part of the blocks may exceed its due */

#define STALL_MS 60000
#define FREEING_ROUNDS_MAX 20
#define FREEING_PAUSE_MS 50

static double tier_room(const json_t *worker, const char *capacity_key, const char *used_key)
{
    double capacity = (double)control_count(worker, capacity_key);
    double room = capacity - capacity / VISITORS_SHARE - (double)control_count(worker, used_key);

    return capacity > 0 ? fmax(room - room / GAPS_SHARE, 0) : INFINITY;
}

/*
 * What fits the fullest worker is safe wherever it goes. More is safe if each worker has room for
 * its due and the chance excess, which grows with the square root of its blocks.
 */
uint64_t guest_room_bytes(const json_t *workers, uint64_t replicas)
{
    double certain = INFINITY;
    double likely_share = INFINITY; /* of the whole capacity */
    double capacity = 0;
    const char *id;
    json_t *worker;

    json_object_foreach((json_t *)workers, id, worker) {
        double own = fmax((double)control_count(worker, "capacity_bytes"), 1);
        double room = fmin(fmin(tier_room(worker, "capacity_bytes", "used_bytes"), own),
                           tier_room(worker, "disk_capacity_bytes", "disk_used_bytes"));
        double half = DEVIATIONS * sqrt(BLOCK_BYTES) / 2;
        double due = pow(sqrt(half * half + room) - half, 2);

        certain = fmin(certain, room);
        likely_share = fmin(likely_share, due / own);
        capacity += own;
    }
    return capacity > 0 ? (uint64_t)fmax(certain, likely_share * capacity / (double)replicas) : 0;
}

int guest_survey(const struct own_mount *mount, const struct sources *sources, struct hosts *out,
                 struct error *err)
{
    uint64_t replicas = 1;
    const char *id;
    json_t *answer;
    json_t *worker;

    if (control_ask(mount->point, CONTROL_COUNTERS, &answer, err) < 0)
        return err->code;
    json_t *workers = mount_counters_workers(answer);
    *out = (struct hosts){.first = UINT64_MAX};
    json_object_foreach(workers, id, worker) {
        uint64_t hash = XXH3_64bits(id, strlen(id));

        out->digest += hash;
        out->first = MIN(out->first, hash);
    }
    for (size_t i = 0; i < sources->count; i++)
        replicas = MAX(replicas, sources->items[i].settings.replicas);
    out->room_bytes = guest_room_bytes(workers, replicas);
    json_decref(workers);
    json_decref(answer);
    return 0;
}

struct order {
    struct trial *trial;
    const struct own_mount *mount;
    const struct cloud *cloud;
    uint64_t workers_down; /* that is no failure */
    struct errands errands;
    struct job_status status;
};

/* An agent takes a node whose progress stands still for one that hangs. */
static void show_counts(const struct order *order)
{
    const struct job_counts *counts = &order->status.counts;
    char text[64];

    (void)snprintf(text, sizeof text, "%ju files, %ju MB", (uintmax_t)counts->files,
                   (uintmax_t)(counts->fetched_bytes + counts->freed_bytes) / 1000000);
    trial_show(order->trial, order->errands.kind == JOB_LOAD ? "loading" : "freeing", -1, text);
}

static int add_files(struct order *order, const struct cloud_file *files, size_t count,
                     struct error *err)
{
    char path[CLOUD_PATH_BYTES];
    int rc = 0;

    for (size_t i = 0; rc == 0 && i < count; i++) {
        cloud_locate(order->cloud, &files[i], order->mount->point, path);
        if (order->errands.kind == JOB_FREE || files[i].length == files[i].size)
            rc = errands_add(&order->errands, path, err);
    }
    return rc;
}

static int follow(struct order *order, enum control_step step, enum job_phase until,
                  struct error *err)
{
    const bool is_load = order->errands.kind == JOB_LOAD;
    struct job_status *status = &order->status;
    struct job_counts before = {0};
    int64_t moved_ms = clock_now_ms();

    do {
        show_counts(order);
        if (errands_step(&order->errands, step, 0, status, err) < 0 ||
            (is_load && interrupt_check(err) < 0))
            return err->code;
        if (memcmp(&before, &status->counts, sizeof before) != 0)
            moved_ms = clock_now_ms();
        before = status->counts;
        if (clock_now_ms() - moved_ms > STALL_MS)
            return error_set(err, -ETIMEDOUT, "nothing has moved for %d s", STALL_MS / 1000);
    } while (status->phase < until);
    *err = status->error;
    return err->code;
}

static int explain_failure(struct errands *errands, struct error *err)
{
    json_t *failures = errands_failures(errands);
    const char *cause = json_string_value(json_object_get(json_array_get(failures, 0), "cause"));

    error_set(err, -EIO, "%s", cause ?: "the mount gives no cause");
    json_decref(failures);
    return err->code;
}

/* As warmfs load and warmfs free do. */
static int carry_out(struct order *order, enum job_kind kind, struct share share, struct error *err)
{
    const struct cloud *cloud = order->cloud;
    const struct job_counts *counts = &order->status.counts;

    order->errands = (struct errands){kind, .is_list = true};
    order->status = (struct job_status){0};
    int rc = add_files(order, cloud->files + share.first, share.count, err);
    if (rc == 0 && kind == JOB_FREE)
        rc = add_files(order, cloud->files + cloud->file_count, cloud->spare_count, err);
    if (rc == 0)
        rc = follow(order, CONTROL_STEP_PLAN, JOB_READY, err);
    if (rc == 0)
        rc = follow(order, CONTROL_STEP_GO, JOB_ENDED, err);
    if (rc == 0 && counts->failures + order->errands.stray_count >
                       MIN(counts->workers_down, order->workers_down))
        rc = explain_failure(&order->errands, err);
    errands_close(&order->errands);
    trial_show(order->trial, NULL, 0, "");
    return rc;
}

int guest_load(struct trial *trial, const struct own_mount *mount, const struct cloud *cloud,
               struct share share, struct error *err)
{
    return carry_out(&(struct order){trial, mount, cloud}, JOB_LOAD, share, err);
}

/* Read-ahead may still be on its way to a worker, so it goes on until a round finds nothing. */
int guest_free(struct trial *trial, const struct own_mount *mount, const struct cloud *cloud,
               struct share share, uint64_t workers_down, struct error *err)
{
    struct order order = {trial, mount, cloud, workers_down};

    for (int round = 1;; round++) {
        int rc = carry_out(&order, JOB_FREE, share, err);

        if (round > 1 && order.status.counts.freed_bytes == 0)
            return rc;
        if (round == FREEING_ROUNDS_MAX)
            return error_set(err, -EBUSY, "more keep arriving");
        clock_sleep_ms(FREEING_PAUSE_MS);
    }
}
