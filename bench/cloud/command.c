/* fsbench [SOURCE] as a job. */
#include "bench/cloud/report.h"
#include "bench/cloud/run.h"
#include "bench/commands.h"

struct cloud_job {
    struct job job;
    struct plan plan;
};

static int run_once(const struct job *job, struct trial *trial, struct error *err)
{
    return cloud_run(&CONTAINER_OF(job, struct cloud_job, job)->plan, trial, err);
}

static int conduct(struct cloud_job *cloud)
{
    static const char *const sums[] = {"origin_bytes", "fuse_bytes", NULL};
    const struct plan *plan = &cloud->plan;
    const struct remote_settings keys = {plan->settings.key_file};
    struct strings flags = {0};
    struct error err;

    cloud->job = (struct job){"cloud",         &plan->common,       &keys,          &flags,
                              &plan->operands, plan_describe(plan), run_once,       sums,
                              report_derive,   report_conclude,     report_columns, report_print};
    int rc = log_set_levels(plan->settings.log_levels, &err);
    if (rc == 0)
        rc = plan_flags(plan, &flags, &err);
    int status = rc < 0 ? fail(&err) : job_conduct(&cloud->job);
    json_decref(cloud->job.parameters);
    cloud->job = (struct job){0};
    strings_free(&flags);
    return status;
}

static int run(const struct command *command, char *const *args)
{
    struct cloud_job cloud;

    int status = plan_read(&cloud.plan, command, args);
    if (status == COMMAND_CONTINUE)
        status = conduct(&cloud);
    plan_free(&cloud.plan);
    return status;
}

const struct command cloud_command = {
    .name = "cloud",
    .purpose = "measure the cloud against the cache",
    .usage = "  fsbench [SOURCE]\n",
    .summary = "With no mode it reads the same files from the origin, and through a new warmfs "
               "mount when\n"
               "cold, warm and hot. SOURCE is s3://BUCKET/PREFIX, http(s)://HOST/FOLDER/, a "
               "directory, or\n"
               "a folder in a warmfs mount. With no SOURCE it uses a simulated cloud.",
    .examples = "  # A simulated cloud\n"
                "  fsbench\n"
                "  # A bucket, with a page of charts\n"
                "  fsbench s3://datasets/imagenet --threads 32 --limit 8G --report bucket.html\n",
    .run = run,
};
