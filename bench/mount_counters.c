#include "bench/mount_counters.h"

#include <string.h>

#include "fs/control.h"

json_t *mount_counters_workers(const json_t *answer)
{
    json_t *workers = json_object();
    json_t *worker;
    size_t i;

    json_array_foreach(json_object_get(answer, "workers"), i, worker) {
        const char *id = json_string_value(json_object_get(worker, "id"));

        if (id && !json_object_get(workers, id))
            json_object_set(workers, id, worker);
    }
    return workers;
}

/* The transport that is shown is the one furthest from the mount. */
static void add_worker(struct mount_counters *out, const json_t *worker)
{
    static const char *const nearest_first[] = {"", "embedded", "shm", "rdma", "tcp"};
    const char *transport = json_string_value(json_object_get(worker, "transport"));

    out->origin_bytes += control_count(worker, "origin_bytes");
    out->filling_blocks += control_count(worker, "filling_blocks");
    out->capacity_bytes += control_count(worker, "capacity_bytes");
    out->shim_bytes += control_count(worker, "shim_bytes");
    for (size_t i = 0; i < ARRAY_SIZE(nearest_first) && strcmp(nearest_first[i], transport) != 0;
         i++)
        if (strcmp(nearest_first[i], out->transport) == 0)
            (void)snprintf(out->transport, sizeof out->transport, "%s", transport);
}

int mount_counters_read(const char *point, struct mount_counters *out, struct error *err)
{
    const char *id;
    json_t *answer;
    json_t *worker;
    size_t i;

    int rc = control_ask(point, CONTROL_COUNTERS, &answer, err);
    if (rc < 0)
        return rc;
    json_t *workers = mount_counters_workers(answer);
    *out =
        (struct mount_counters){control_count(json_object_get(answer, "fuse"), "read_bytes"),
                                control_count(json_object_get(answer, "fallback"), "origin_bytes")};
    out->fallback_bytes = out->origin_bytes;
    json_array_foreach(json_object_get(answer, "workers"), i, worker)
        out->workers_down += !json_is_true(json_object_get(worker, "up"));
    json_object_foreach(workers, id, worker)
        add_worker(out, worker);
    if (json_object_size(workers) == 0)
        rc = error_set(err, -EIO, "no worker is up, so there are no counters to read");
    json_decref(workers);
    json_decref(answer);
    return rc;
}
