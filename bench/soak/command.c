/* fsbench soak as a job. */
#include "bench/commands.h"
#include "bench/soak/report.h"
#include "bench/soak/run.h"

struct soak_job {
    struct job job;
    struct terms terms;
};

static int run_once(const struct job *job, struct trial *trial, struct error *err)
{
    return soak_run(&CONTAINER_OF(job, struct soak_job, job)->terms, trial, err);
}

static int conduct(struct soak_job *soak)
{
    struct error err;

    soak->job = (struct job){
        "soak",          &soak->terms.common,     .parameters = terms_describe(&soak->terms),
        .run = run_once, .columns = soak_columns, .print = soak_print};
    int rc = soak->job.parameters ? log_set_levels(soak->terms.settings.log_levels, &err)
                                  : error_no_memory(&err);
    int status = rc < 0 ? fail(&err) : job_conduct(&soak->job);
    json_decref(soak->job.parameters);
    return status;
}

static int run(const struct command *command, char *const *args)
{
    struct soak_job soak;

    int status = terms_read(&soak.terms, command, args);
    if (status == COMMAND_CONTINUE)
        status = conduct(&soak);
    terms_free(&soak.terms);
    return status;
}

const struct command soak_command = {
    .name = "soak",
    .purpose = "check every byte for a long time, under faults",
    .usage = "  fsbench soak [SOURCE --workers LIST]\n",
    .summary =
        "Reads and writes, checking every byte, while it kills, freezes and restarts workers "
        "and mounts\n"
        "of its own, and breaks its own origin. Each cache is 64M unless --cache-size is "
        "given.\n"
        "With --workers it loads those instead, injects nothing, and writes only with --rw.",
    .examples =
        "  fsbench soak --duration 10m\n"
        "  # A cluster that is in place, with no faults\n"
        "  fsbench soak s3://datasets/imagenet --workers 'gpu[01-16]' --key-file cluster.key\n",
    .run = run,
};
