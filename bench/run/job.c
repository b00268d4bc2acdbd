#include "bench/run/job.h"

#include <sys/random.h>

#include "bench/interrupt.h"
#include "bench/nodes/coordinator.h"
#include "bench/nodes/deputy.h"
#include "bench/nodes/order.h"
#include "bench/page/page_file.h"
#include "bench/run/machine.h"
#include "bench/run/result.h"
#include "bench/run/result_json.h"
#include "cli/command.h"
#include "cli/daemon.h"
#include "cli/progress.h"
#include "transport/rdma_ports.h"

#define FIELD(member) .offset = offsetof(struct job_settings, member)

const struct option_spec job_options[] = {
    {"repeat", OPTION_COUNT, FIELD(repeat), "N", "1",
     "measure so many times, and give the median and the spread", .min = 1,
     .max = RESULT_REPEATS_MAX},
    {"nodes", OPTION_TEXT, FIELD(nodes), "LIST", NULL,
     "run on these hosts' fsbench agents together, and not here"},
    {"node-timeout", OPTION_DURATION, FIELD(node_timeout_ms), "DURATION", "10s",
     "a node that is silent for so long is lost"},
    {"stall-timeout", OPTION_DURATION, FIELD(stall_timeout_ms), "DURATION", "5m",
     "and so is one that answers, but gets nothing done for so long"},
    {"json", OPTION_SWITCH, FIELD(json), NULL, NULL, "print a JSON object"},
    {"report", OPTION_TEXT, FIELD(report), "FILE", NULL,
     "also write a page with charts (.html), or one chart (.svg)"},
    {0},
};

/* The last two rows, and the end. */
const struct option_spec *const job_output_options = job_options + ARRAY_SIZE(job_options) - 3;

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

/* Any mode may reach one, through a mount. */
static void note_software_rdma(struct trial *trial)
{
    struct rdma_ports ports = {0};
    struct error ignored; /* then none is known */

    (void)rdma_ports_read(&ports, &ignored);
    for (size_t i = 0; i < ports.count; i++) {
        const struct rdma_port *port = &ports.items[i];

        if (port->adapter.is_software && rdma_port_is_up(port))
            trial_note(trial, "%s is %s, so what went over it says nothing of a card.",
                       port->adapter.name, port->adapter.is_iwarp ? "Soft-iWARP" : "Soft-RoCE");
    }
    rdma_ports_free(&ports);
}

/* Runs every repeat on this node, and tells the trial of the machine and of how it ended. */
static void run_repeats(const struct job *job, struct trial *trial)
{
    struct error err;
    int rc = 0;

    trial->ops->tell(trial, json_pack("{s:o}", "machine", machine_describe()));
    note_software_rdma(trial);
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

static void perform_alone(const struct job *job, uint64_t token, struct result *result)
{
    static const struct trial_ops ops = {solo_tell, solo_meet, solo_show};
    struct solo solo = {
        {&ops, .node_count = 1, .token = token, .root = -1}, result, progress_start()};

    run_repeats(job, &solo.trial);
}

/* `nodes` is NULL for this process alone. */
static int perform(const struct job *job, const struct strings *nodes, struct result **out,
                   struct error *err)
{
    uint64_t token;

    if (getrandom(&token, sizeof token, 0) < 0)
        return error_sys(err, -errno, "cannot draw a random number");
    if (result_create(job, nodes, out, err) < 0)
        return err->code;
    if (nodes)
        return coordinator_run(job, nodes, token, *out, err);
    perform_alone(job, token, *out);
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

/* A line for each cause, with the first node that it befell. Returns how many. */
static size_t say_errors_of_nodes(const json_t *nodes)
{
    size_t lines = 0;

    for (size_t i = 0; i < json_array_size(nodes); i++) {
        const json_t *node = json_array_get(nodes, i);
        const json_t *error = json_object_get(node, "error");
        size_t earlier = 0;
        size_t later = 0;

        for (size_t k = 0; k < json_array_size(nodes); k++)
            if (k != i && json_equal(error, json_object_get(json_array_get(nodes, k), "error")))
                ++*(k < i ? &earlier : &later);
        if (!json_is_string(error) || earlier > 0)
            continue;
        if (later > 0)
            say("%s and %zu more: %s", result_string(node, "node"), later,
                json_string_value(error));
        else
            say("%s: %s", result_string(node, "node"), json_string_value(error));
        lines++;
    }
    return lines;
}

/* A run that measured nothing has only its error to show. */
static int publish(const struct job *job, const json_t *document)
{
    const char *error = json_string_value(json_object_get(document, "error"));
    bool has_phases = json_array_size(json_object_get(document, "phases")) > 0;
    int status = error ? EXIT_FAILED : EXIT_DONE;
    struct error err;

    if (has_phases && print(job, document, &err) < 0)
        status = fail(&err);
    (void)fflush(stdout);
    if (has_phases && job->settings->report &&
        page_file_write(job->settings->report, document, job->columns, &err) < 0)
        status = fail(&err);
    if (error && (has_phases || say_errors_of_nodes(json_object_get(document, "nodes")) == 0))
        say("%s", error);
    return status;
}

static int conduct(const struct job *job, const struct strings *nodes)
{
    struct result *result = NULL;
    json_t *document = NULL;
    struct error err;

    daemon_prepare();
    interrupt_watch();
    int rc = perform(job, nodes, &result, &err);
    if (rc == 0)
        rc = result_finish(result, &document, &err);
    int status = rc == 0 ? publish(job, document) : fail(&err);
    json_decref(document);
    result_free(result);
    return status;
}

int job_conduct(const struct job *job)
{
    struct strings nodes = {0};
    struct error err;

    if (deputy_trial()) {
        run_repeats(job, deputy_trial());
        return EXIT_DONE;
    }
    if (job->settings->report && page_file_check(job->settings->report, &err) < 0)
        return misused("%s", err.text);
    if (!job->settings->nodes)
        return conduct(job, NULL);
    int status =
        order_check(job, &nodes, &err) < 0 ? misused("%s", err.text) : conduct(job, &nodes);
    strings_free(&nodes);
    return status;
}
