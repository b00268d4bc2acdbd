#include "bench/run/job.h"

#include <sys/random.h>

#include "bench/interrupt.h"
#include "bench/machine.h"
#include "bench/run/result.h"
#include "bench/run/result_json.h"
#include "cli/command.h"
#include "cli/daemon.h"
#include "cli/progress.h"

#define FIELD(member) .offset = offsetof(struct job_settings, member)

const struct option_spec job_options[] = {
    {"repeat", OPTION_COUNT, FIELD(repeat), "N", "1",
     "measure so many times, and give the median and the spread", .min = 1,
     .max = RESULT_REPEATS_MAX},
    {"nodes", OPTION_TEXT, FIELD(nodes), "LIST", NULL,
     "run on these hosts' fsbench agents together, and not here"},
    {"json", OPTION_SWITCH, FIELD(json), NULL, NULL, "print a JSON object"},
    {"report", OPTION_TEXT, FIELD(report), "FILE", NULL, "also write a page of HTML, with charts"},
    {0},
};

/* This process as the only node. */
struct solo {
    struct trial trial;
    struct result *result;
    struct progress progress;
};

static void solo_tell(struct trial *trial, json_t *news)
{
    result_take(CONTAINER_OF(trial, struct solo, trial)->result, 0, news);
}

static int solo_meet(struct trial *trial, json_t *offer, json_t **offers, struct error *err)
{
    *offers = json_pack("[o]", offer);
    return *offers ? 0 : error_no_memory(err);
}

static void solo_show(struct trial *trial, const char *label, double share, const char *text)
{
    struct progress *progress = &CONTAINER_OF(trial, struct solo, trial)->progress;

    if (!label) {
        progress_end(progress);
        return;
    }
    progress->label = label;
    progress->total = share < 0 ? 0 : 1000;
    progress_draw(progress, (uint64_t)(MAX(share, 0) * 1000), text);
}

void job_perform(const struct job *job, struct trial *trial)
{
    struct error err;
    int rc = 0;

    trial->ops->tell(trial, json_pack("{s:o}", "machine", machine_describe()));
    for (trial->repeat = 0; rc == 0 && trial->repeat < job->settings->repeat; trial->repeat++) {
        rc = job->run(job, trial, &err);
        if (interrupt_pending())
            rc = interrupt_check(&err); /* which is the cause, whatever failed because of it */
        if (trial->has_failures)
            break;
    }
    trial_show(trial, NULL, 0, "");
    trial->ops->tell(trial, rc < 0 ? json_pack("{s:o}", "error", result_text(err.text))
                                   : json_pack("{s:b}", "done", true));
}

static int perform_alone(const struct job *job, struct result **out, struct error *err)
{
    static const struct trial_ops ops = {solo_tell, solo_meet, solo_show};
    struct solo solo = {{&ops, .node_count = 1, .root = -1},
                        .progress = progress_start("", PROGRESS_BYTES, 0)};

    if (getrandom(&solo.trial.token, sizeof solo.trial.token, 0) < 0)
        return error_sys(err, -errno, "cannot draw a random number");
    if (result_create(job, NULL, &solo.result, err) < 0)
        return err->code;
    job_perform(job, &solo.trial);
    *out = solo.result;
    return 0;
}

static int print(const struct job *job, const json_t *document, struct error *err)
{
    if (job->settings->json) {
        result_print_json(document, stdout);
        return 0;
    }
    return job->print ? job->print(job, document, stdout, err)
                      : result_print_text(document, job->columns, stdout, err);
}

/* A run that measured nothing has only its error to show. */
static int publish(const struct job *job, const json_t *document)
{
    const char *error = json_string_value(json_object_get(document, "error"));
    int status = error ? EXIT_FAILED : EXIT_DONE;
    struct error err;

    if (json_array_size(json_object_get(document, "phases")) > 0 && print(job, document, &err) < 0)
        status = fail(&err);
    (void)fflush(stdout);
    if (error)
        say("%s", error);
    return status;
}

int job_conduct(const struct job *job)
{
    struct result *result = NULL;
    json_t *document = NULL;
    struct error err;

    daemon_prepare();
    interrupt_watch();
    int rc = perform_alone(job, &result, &err);
    if (rc == 0)
        rc = result_finish(result, &document, &err);
    int status = rc == 0 ? publish(job, document) : fail(&err);
    json_decref(document);
    result_free(result);
    return status;
}
