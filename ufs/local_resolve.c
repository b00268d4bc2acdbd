#include "ufs/local_resolve.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "ufs/local_lane.h"

struct resolution {
    struct lane_job job;
    char *real; /* the asker's */
};

static int resolve(struct lane_job *job, const void *path, struct error *err)
{
    char real[PATH_MAX];

    if (!realpath(path, real))
        return error_sys(err, -errno, "cannot resolve it");
    int rc = lane_hold(job, err);
    if (rc < 0)
        return rc;
    memcpy(CONTAINER_OF(job, struct resolution, job)->real, real, strlen(real) + 1);
    lane_release(job);
    return 0;
}

int local_resolve(const char *path, char real[PATH_MAX], struct error *err)
{
    const struct lane_config config = {
        .max_threads = 1, .deadline_ms = FOREVER_MS, .context = strdup(path), .free_context = free};
    struct lane *lane;

    int rc = config.context ? lane_start(&config, &lane, err) : error_no_memory(err);
    if (rc < 0)
        return err->code = -EIO;
    struct resolution *resolution = calloc(1, sizeof *resolution);
    if (resolution) {
        resolution->job.run = resolve;
        resolution->real = real;
        rc = lane_check(lane, &resolution->job, err);
    } else {
        rc = error_set(err, -EIO, "out of memory");
    }
    lane_close(lane);
    return rc;
}
