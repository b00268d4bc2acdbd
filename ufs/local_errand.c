/* Runs one step of a change on the source's lane, for a caller that waits. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ufs/local.h"

struct errand_job {
    struct lane_job base;
    struct errand *original; /* only under a hold */
    size_t size;
    max_align_t copy[];
};

static int run_errand(struct lane_job *base, const void *tree, struct error *err)
{
    struct errand_job *job = CONTAINER_OF(base, struct errand_job, base);
    struct errand *errand = (struct errand *)job->copy;

    errand->job = base;
    errand->tree = tree;
    int rc = errand->run(errand, err);
    if (lane_hold(base, err) < 0)
        return err->code;
    memcpy(job->original, errand, job->size);
    lane_release(base);
    return rc;
}

int errand_run(struct ufs *ufs, const char *path, struct errand *errand, size_t size,
               struct error *err)
{
    struct errand_job *job = malloc(sizeof *job + size);

    if (!job)
        return error_no_memory(err);
    (void)snprintf(errand->path, sizeof errand->path, "%s", path_below(ufs->source->prefix, path));
    *job = (struct errand_job){{.run = run_errand}, errand, size};
    memcpy(job->copy, errand, size);
    ufs_count_request(ufs);
    return lane_run(lane_of(ufs), &job->base, err);
}

int errand_go_on(struct errand *errand, struct error *err)
{
    int rc = lane_hold(errand->job, err);

    if (rc == 0)
        lane_release(errand->job);
    return rc;
}
