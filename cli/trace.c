/* warmfs trace. It asks for the events every moment, which also shows that it is still there. */
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "cli/command.h"
#include "cli/daemon.h"
#include "cli/remote.h"
#include "cli/trace_summary.h"
#include "cli/trace_text.h"
#include "fs/control.h"
#include "fs/inquiry.h"

#define SCHEMA 1
#define PAUSE_MS 50

struct choices {
    bool summary, json, failed;
    int64_t duration_ms, slower_than_ms;
    uint64_t count, pid;
    struct strings ops;
};

struct run {
    const struct choices *choices;
    const char *target;
    struct remote *remote;
    sigset_t signals;
    struct trace_summary *summary;

    uint64_t listener;
    uint64_t shown, lost, lapses;
    bool has_more; /* events are waiting */
    bool is_over;

    /* By the target's clock. */
    int64_t heard_ns; /* up to when it has heard all */
    int64_t end_ns;   /* later events are not wanted */
};

#define FIELD(name) offsetof(struct choices, name)
static const struct option_spec options[] = {
    {"summary", OPTION_SWITCH, FIELD(summary), NULL, NULL,
     "print only the mix, concurrency and access pattern, at the end"},
    {"duration", OPTION_DURATION, FIELD(duration_ms), "DURATION", "forever", "end after this long"},
    {"count", OPTION_COUNT, FIELD(count), "N", NULL, "end after this many operations", .min = 1},
    {"op", OPTION_LIST, FIELD(ops), "OP", NULL, "only this operation, such as read; may repeat"},
    {"pid", OPTION_COUNT, FIELD(pid), "PID", NULL, "only this process, with all its threads",
     .min = 1, .max = INT32_MAX},
    {"slower-than", OPTION_DURATION, FIELD(slower_than_ms), "DURATION", NULL,
     "only what takes at least this long"},
    {"failed", OPTION_SWITCH, FIELD(failed), NULL, NULL, "only what does not end with ok"},
    {"json", OPTION_SWITCH, FIELD(json), NULL, NULL,
     "print a JSON object on each line, or one for the summary"},
    {0},
};

static bool is_wanted(const struct choices *choices, const struct trace_event *event)
{
    bool has_op = choices->ops.count == 0;

    for (size_t i = 0; i < choices->ops.count; i++)
        has_op |= strcmp(choices->ops.items[i], event->op) == 0;
    return has_op && (choices->pid == 0 || choices->pid == (uint64_t)event->pid) &&
           event->duration_ns / NS_PER_MS >= choices->slower_than_ms &&
           (!choices->failed || event->code != 0);
}

/* Takes `object`. 16 digits give a date to the microsecond. */
static void print_json(json_t *object, size_t flags)
{
    if (json_dumpf(object, stdout, flags | JSON_REAL_PRECISION(16)) == 0)
        (void)putchar('\n');
    json_decref(object);
}

static json_t *describe(const struct trace_event *event)
{
    return json_pack("{s:i, s:f, s:i, s:s, s:s, s:s, s:I, s:I, s:f, s:s, s:s, s:s}", //
                     "schema", SCHEMA, "time", (double)event->ended_ns / NS_PER_S,   //
                     "pid", event->pid, "process", event->process, "op", event->op,  //
                     "path", event->path, "offset", (json_int_t)event->offset,       //
                     "size", (json_int_t)event->size,                                //
                     "seconds", (double)event->duration_ns / NS_PER_S,               //
                     "result", result_name(event->code).text,                        //
                     "server", event->server, "tier", event->tier);
}

static void take_event(struct run *run, const struct trace_event *event)
{
    if (event->ended_ns > run->end_ns || !is_wanted(run->choices, event))
        return;
    if (run->summary)
        trace_summary_add(run->summary, event);
    else if (run->choices->json)
        print_json(describe(event), JSON_COMPACT);
    else
        trace_print_event(event);
    if (++run->shown == run->choices->count) {
        run->end_ns = event->ended_ns;
        run->is_over = true;
    }
}

/* With `lost` 0, it is not known how many. */
static void note_gap(struct run *run, uint64_t lost)
{
    run->lost += lost;
    run->lapses += lost == 0;
    if (run->summary)
        return;
    (void)fflush(stdout);
    if (run->choices->json)
        print_json(json_pack("{s:i, s:o}", "schema", SCHEMA, "lost",
                             lost > 0 ? json_integer((json_int_t)lost) : json_null()),
                   JSON_COMPACT);
    else if (lost > 0)
        say("%" PRIu64 " operations were missed, because the trace fell behind", lost);
    else
        say("operations may have been missed, because the trace or its target was interrupted");
}

static int ask(struct run *run, bool leaves, json_t **answer, struct error *err)
{
    return remote_inquire(run->remote,
                          json_pack("{s:s, s:I, s:b}", "ask", "trace", "listener",
                                    (json_int_t)run->listener, "leave", leaves),
                          answer, err);
}

/* With `is_ending`, what has happened by now is the last that is wanted. */
static int fetch(struct run *run, bool is_ending, struct error *err)
{
    struct trace_event event = {0};
    json_t *answer = NULL;

    int rc = ask(run, false, &answer, err);
    if (rc < 0)
        return rc;
    const json_t *events = json_object_get(answer, "events");
    const int64_t now_ns = (int64_t)control_count(answer, "time_ns");

    if (run->listener != 0 && control_count(answer, "listener") != run->listener)
        note_gap(run, 0);
    if (control_count(answer, "lost") > 0)
        note_gap(run, control_count(answer, "lost"));
    run->listener = control_count(answer, "listener");
    run->has_more = json_is_true(json_object_get(answer, "more"));
    run->heard_ns =
        run->has_more ? MAX(run->heard_ns, (int64_t)control_count(answer, "last_ns")) : now_ns;
    if (is_ending)
        run->end_ns = MIN(run->end_ns, now_ns);
    for (size_t i = 0; rc == 0 && !run->is_over && i < json_array_size(events); i++) {
        if (inquiry_get_event(json_array_get(events, i), &event))
            take_event(run, &event);
        else
            rc = error_set(err, -EIO, "%s: an event is malformed", run->target);
    }
    run->is_over |= run->heard_ns >= run->end_ns;
    json_decref(answer);
    return rc;
}

/* Returns whether a signal has come. */
static bool pause_a_moment(const struct run *run)
{
    const struct timespec pause = {0, run->has_more ? 0 : PAUSE_MS * NS_PER_MS};

    return sigtimedwait(&run->signals, NULL, &pause) > 0;
}

static int begin(struct run *run, struct error *err)
{
    const struct choices *choices = run->choices;

    if (fetch(run, false, err) < 0)
        return err->code;
    if (choices->duration_ms < (INT64_MAX - run->heard_ns) / NS_PER_MS)
        run->end_ns = run->heard_ns + choices->duration_ms * NS_PER_MS;
    if (choices->summary && !(run->summary = trace_summary_create(run->heard_ns)))
        return error_no_memory(err);
    say("tracing %s; Ctrl-C ends it", run->target);
    if (!choices->summary && !choices->json)
        trace_print_heading();
    return 0;
}

static bool has_no_reader(void)
{
    struct pollfd output = {STDOUT_FILENO};

    return poll(&output, 1, 0) > 0 && (output.revents & POLLERR);
}

/* A mount that has been unmounted is the end of its trace, and no failure. */
static int follow(struct run *run, struct error *err)
{
    struct error ignored; /* it lapses anyway */
    json_t *answer = NULL;
    int rc = 0;

    while (rc == 0 && !run->is_over && fflush(stdout) == 0 && !ferror(stdout) && !has_no_reader())
        rc = fetch(run, pause_a_moment(run), err);
    if (rc == 0)
        (void)ask(run, true, &answer, &ignored);
    json_decref(answer);
    if (has_no_reader()) { /* as behind `| head`, where it ends like any other filter */
        (void)signal(SIGPIPE, SIG_DFL);
        (void)raise(SIGPIPE);
    }
    if (remote_is_worker(run->remote) || (rc != -ENOTTY && rc != -ENOENT))
        return rc;
    say("%s has been unmounted", run->target);
    return 0;
}

static int print_summary(const struct run *run, struct error *err)
{
    json_t *report = json_pack("{s:i, s:I, s:I}", "schema", SCHEMA, "lost", (json_int_t)run->lost,
                               "lapses", (json_int_t)run->lapses);
    int64_t end_ns = run->is_over ? run->end_ns : run->heard_ns;

    int rc = json_object_update_new(report, trace_summary_report(run->summary, end_ns)) < 0
                 ? error_no_memory(err)
                 : 0;
    if (rc == 0 && run->choices->json)
        print_json(json_incref(report), JSON_INDENT(2));
    else if (rc == 0)
        rc = trace_print_summary(report, err);
    json_decref(report);
    return rc;
}

static int trace(const char *target, const struct choices *choices,
                 const struct remote_settings *settings)
{
    struct run run = {choices, target, .end_ns = INT64_MAX};
    struct error err;

    daemon_prepare();
    int rc = remote_open_lightly(target, settings, &run.remote, &err);
    command_hold_ending_signals(&run.signals);
    if (rc == 0)
        rc = begin(&run, &err);
    if (rc == 0)
        rc = follow(&run, &err);
    remote_close(run.remote);

    int status = rc < 0 ? fail(&err) : EXIT_DONE;
    if (run.summary && print_summary(&run, &err) < 0)
        status = fail(&err);
    trace_summary_free(run.summary);
    return status;
}

static int run(const struct command *command, char *const *args)
{
    struct remote_settings settings = {0};
    struct choices choices = {0};
    const struct option_group groups[] = {
        {"Options", options, &choices}, {NULL, remote_options, &settings}, {0}};
    struct strings targets = {0};

    options_preset(groups);
    int status = remote_parse(command, groups, args, &targets, &settings);
    if (status == COMMAND_CONTINUE && targets.count != 1)
        status = misused("give one path in a mount, or a worker's HOST:PORT");
    if (status == COMMAND_CONTINUE && choices.duration_ms == 0)
        status = misused("--duration must be more than 0");
    if (status == COMMAND_CONTINUE)
        status = trace(targets.items[0], &choices, &settings);
    strings_free(&choices.ops);
    strings_free(&targets);
    return status;
}

const struct command trace_command = {
    .name = "trace",
    .purpose = "show each operation as it ends",
    .usage = "  warmfs trace TARGET\n",
    .summary =
        "Shows each operation at or under a path in a mount, or of the worker at HOST:PORT,\n"
        "as it ends. What the kernel answers from its own caches is not seen.",
    .examples = "  warmfs trace /mnt/data --op read --slower-than 100ms\n"
                "  # How a job reads\n"
                "  warmfs trace /mnt/data --summary --duration 30s\n",
    .run = run,
};
