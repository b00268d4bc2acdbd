/*
 * Questions are asked by scouts, which are child processes. A thread would not do: nothing
 * interrupts a request that a FUSE daemon has taken, so this process could not end until it was
 * answered. One scout asks for metrics. Another asks a mount for its workers' counters, so that a
 * frozen worker does not pass for a frozen mount.
 *
 * A scout is sent a byte, and replies with a line of JSON: {"answer"} or {"error"}.
 */
#include "cli/top_watch.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "fs/control.h"

#define METRICS_PATIENCE_MS 3000
#define COUNTERS_PATIENCE_MS 1000
#define REPLY_BYTES_MAX (256 * MIB)

struct quarry {
    const char *target;
    const struct remote_settings *settings;
    struct remote *remote;
};

typedef int scout_asker(struct quarry *quarry, json_t **answer, struct error *err);

struct scout {
    pid_t pid; /* 0 if it has not started */
    int socket;
    int64_t patience_ms;
    int64_t asked_ms; /* 0 unless a question is out */
    int64_t replied_ms;
    struct writer line;
    json_t *reply; /* the latest since the last reading, or NULL */
};

struct watch {
    struct scout metrics, counters;
    bool is_worker;
    bool has_heard;
    json_t *last_metrics, *last_counters;
    double last_counters_time_s;
    struct report report;
};

/* A worker's connection is kept. A mount is let go each time, or it could not be unmounted. */
static int ask_for_metrics(struct quarry *quarry, json_t **answer, struct error *err)
{
    int rc =
        quarry->remote ? 0 : remote_open(quarry->target, quarry->settings, &quarry->remote, err);

    if (rc == 0)
        rc = remote_inquire(quarry->remote, json_pack("{s:s}", "ask", "metrics"), answer, err);
    if (quarry->remote && (rc < 0 || !remote_is_worker(quarry->remote))) {
        remote_close(quarry->remote);
        quarry->remote = NULL;
    }
    return rc;
}

static int ask_for_counters(struct quarry *quarry, json_t **answer, struct error *err)
{
    return control_ask(quarry->target, CONTROL_COUNTERS, answer, err);
}

static _Noreturn void be_a_scout(int socket, scout_asker *ask, struct quarry *quarry)
{
    int nowhere = open("/dev/null", O_RDWR | O_CLOEXEC);
    FILE *out = fdopen(socket, "w");
    char order;

    /* One that is stuck in the mount must not hold a pipe or the terminal. */
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        (void)dup2(nowhere, fd);
    (void)prctl(PR_SET_PDEATHSIG, SIGKILL);
    (void)setsid();
    while (out && read(socket, &order, 1) == 1) {
        json_t *answer = NULL;
        struct error err;
        json_t *reply = ask(quarry, &answer, &err) == 0
                            ? json_pack("{s:o}", "answer", answer)
                            : json_pack("{s:o, s:b}", "error", control_text(err.text), "timed_out",
                                        err.code == -ETIMEDOUT);

        if (json_dumpf(reply, out, JSON_COMPACT) < 0 || fputc('\n', out) < 0 || fflush(out) < 0)
            break;
        json_decref(reply);
    }
    _exit(0);
}

static int scout_start(struct scout *scout, scout_asker *ask, struct quarry *quarry,
                       struct error *err)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return error_sys(err, -errno, "cannot make a socket");
    pid_t pid = fork();
    int rc = pid < 0 ? error_sys(err, -errno, "cannot start a process") : 0;
    if (pid <= 0)
        close(ends[0]);
    if (pid == 0)
        be_a_scout(ends[1], ask, quarry);
    close(ends[1]);
    if (rc == 0) {
        scout->pid = pid;
        scout->socket = ends[0];
    }
    return rc;
}

static void scout_stop(struct scout *scout)
{
    if (scout->pid > 0) {
        (void)kill(scout->pid, SIGKILL);
        close(scout->socket);
        /* One whose question a frozen daemon has taken cannot end yet. */
        (void)waitpid(scout->pid, NULL, scout->asked_ms != 0 ? WNOHANG : 0);
    }
    writer_free(&scout->line);
    json_decref(scout->reply);
}

static void scout_ask(struct scout *scout)
{
    if (scout->pid == 0 || scout->asked_ms != 0)
        return;
    scout->asked_ms = clock_now_ms();
    (void)send(scout->socket, "?", 1, MSG_NOSIGNAL); /* scout_hear() notices one that has gone */
}

static int scout_hear(struct scout *scout, struct error *err)
{
    char bytes[16 * KIB];
    struct writer *line = &scout->line;

    if (scout->pid == 0)
        return 0;
    ssize_t size = recv(scout->socket, bytes, sizeof bytes, MSG_DONTWAIT);
    if (size < 0 && (errno == EAGAIN || errno == EINTR))
        return 0;
    if (size <= 0)
        return error_set(err, -EPIPE, "the process that asks the target has ended");
    put_bytes(line, bytes, (size_t)size);
    if (line->failed || line->size > REPLY_BYTES_MAX)
        return error_no_memory(err);
    if (bytes[size - 1] != '\n')
        return 0;
    json_decref(scout->reply);
    scout->reply = json_loadb((const char *)line->data, line->size, 0, NULL);
    scout->asked_ms = 0;
    scout->replied_ms = clock_now_ms();
    line->size = 0;
    return scout->reply ? 0 : error_no_memory(err);
}

static int64_t scout_due_ms(const struct scout *scout)
{
    return scout->asked_ms != 0 ? scout->asked_ms + scout->patience_ms : 0;
}

static double scout_late_s(const struct scout *scout)
{
    return scout->asked_ms != 0 ? (double)(clock_now_ms() - scout->asked_ms) / 1000 : 0;
}

int watch_start(const char *target, const struct remote_settings *settings, struct watch **out,
                struct error *err)
{
    struct quarry quarry = {target, settings};
    struct watch *watch = calloc(1, sizeof *watch);

    if (!watch)
        return error_no_memory(err);
    watch->metrics.patience_ms = METRICS_PATIENCE_MS;
    watch->counters.patience_ms = COUNTERS_PATIENCE_MS;
    watch->is_worker = remote_names_worker(target);
    watch->report.target = target;
    int rc = scout_start(&watch->metrics, ask_for_metrics, &quarry, err);
    if (rc == 0 && !watch->is_worker)
        rc = scout_start(&watch->counters, ask_for_counters, &quarry, err);
    if (rc < 0)
        watch_stop(watch);
    else
        *out = watch;
    return rc;
}

void watch_stop(struct watch *watch)
{
    if (!watch)
        return;
    scout_stop(&watch->metrics);
    scout_stop(&watch->counters);
    json_decref(watch->last_metrics);
    json_decref(watch->last_counters);
    activity_free(&watch->report.activity);
    free(watch);
}

void watch_ask(struct watch *watch)
{
    scout_ask(&watch->metrics);
    scout_ask(&watch->counters);
}

void watch_fds(const struct watch *watch, struct pollfd fds[WATCH_FDS])
{
    fds[0] = (struct pollfd){watch->metrics.socket, POLLIN};
    fds[1] = (struct pollfd){watch->counters.pid ? watch->counters.socket : -1, POLLIN};
}

int watch_hear(struct watch *watch, struct error *err)
{
    return scout_hear(&watch->metrics, err) ?: scout_hear(&watch->counters, err);
}

int64_t watch_due_ms(const struct watch *watch)
{
    return MAX(scout_due_ms(&watch->metrics), scout_due_ms(&watch->counters));
}

static void replace(json_t **kept, json_t *value)
{
    json_decref(*kept);
    *kept = json_incref(value);
}

static int compare_with_last(struct watch *watch, json_t *metrics, struct error *err)
{
    struct report *report = &watch->report;
    json_t *counters = json_object_get(watch->counters.reply, "answer");
    const struct reading before = {watch->last_metrics, watch->last_counters,
                                   watch->last_counters_time_s};
    const struct reading after = {metrics, counters, (double)watch->counters.replied_ms / 1000,
                                  scout_late_s(&watch->counters)};
    int rc = 0;

    if (!before.metrics)
        report->state = WATCH_STARTING;
    else if (!readings_are_of_one_process(&before, &after))
        report->state = WATCH_RESTARTED;
    else if (report->state == WATCH_FROZEN || report->state == WATCH_DOWN)
        report->state = WATCH_RESUMED;
    else
        report->state = WATCH_LIVE;
    if (report->state == WATCH_LIVE)
        rc = activity_between(&before, &after, &report->activity, err);
    if (report->state == WATCH_LIVE && rc == 0)
        verdict_reach(&report->activity, &report->verdict);

    replace(&watch->last_metrics, metrics);
    if (counters) {
        replace(&watch->last_counters, counters);
        watch->last_counters_time_s = after.counters_time_s;
    }
    watch->has_heard = true;
    return rc < 0 ? error_wrap(err, "%s", report->target) : 0;
}

static int make_report(struct watch *watch, struct error *err)
{
    struct report *report = &watch->report;
    const json_t *reply = watch->metrics.reply;
    const char *why = json_string_value(json_object_get(reply, "error"));
    bool is_frozen = !reply || json_is_true(json_object_get(reply, "timed_out"));

    activity_free(&report->activity);
    report->verdict.count = 0;
    report->time_s = (double)clock_date_ns() / NS_PER_S;
    if (reply && !why)
        return compare_with_last(watch, json_object_get(reply, "answer"), err);
    if (!is_frozen && !watch->has_heard)
        return error_set(err, -EIO, "%s", why);
    report->state = is_frozen ? WATCH_FROZEN : WATCH_DOWN;
    verdict_of_absence(watch->is_worker, is_frozen, why, scout_late_s(&watch->metrics),
                       &report->verdict);
    return 0;
}

int watch_conclude(struct watch *watch, const struct report **out, struct error *err)
{
    int rc = make_report(watch, err);

    replace(&watch->metrics.reply, NULL);
    replace(&watch->counters.reply, NULL);
    *out = &watch->report;
    return rc;
}

bool watch_has_heard(const struct watch *watch)
{
    return watch->has_heard;
}
