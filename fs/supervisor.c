/*
 * One *reign* at a time: start a ward, follow it until it has been reaped, and judge its end. The
 * heir starts only then, since until then a system call of the ward's may still write to the arena.
 *
 * A hang is counted in pings, and not in time, so a supervisor that was frozen together with its
 * ward, as by Ctrl-Z or a paused container, blames nobody.
 */
#include "fs/supervisor.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/proc.h"
#include "fs/cord.h"
#include "fs/device.h"
#include "fs/page_dropper.h"
#include "fs/readiness.h"

#define PINGS_MISSED_MAX 4
#define STARTING_PINGS_MAX (20 * PINGS_MISSED_MAX) /* of an heir, which may register an arena */
#define DYING_MS 300000 /* giving back a large registered arena takes a while */
#define FIRST_PAUSE_MS 100
#define GO_ON (-2)

struct reign {
    pid_t pid; /* 0 once it has been reaped */
    int cord;  /* or -1 */
    int64_t began_ms, next_ping_ms;
    int64_t killed_ms; /* for hanging, or 0 */
    unsigned pings_missed, pings_while_starting;
    uint64_t oom_kills; /* of the machine, when it was last seen well */
    bool has_served, is_passing, is_frozen, has_run_out_of_memory;
    int status;
    char failure[ERROR_TEXT_MAX]; /* in its own words */
};

struct supervisor {
    struct supervisor_config config;
    struct estate *estate;
    int signals;
    sigset_t first_mask;
    bool is_stopping;
    unsigned crashes; /* at once, and in a row */
    struct reign reign;
};

static uint64_t count_oom_kills(void)
{
    return (uint64_t)MAX(proc_number("/proc/vmstat", "oom_kill "), 0);
}

static void become_heir(const struct supervisor *supervisor, int cord)
{
    sigset_t mask = supervisor->first_mask;
    struct error err;

    sigaddset(&mask, SIGHUP); /* a reload waits until it serves */
    sigprocmask(SIG_SETMASK, &mask, NULL);
    (void)succession_exec(supervisor->config.succession, &err);
    (void)cord_send(cord, NOTE_FAILED, err.text, -1);
    _exit(EXIT_FAILURE);
}

/* Returns 1 in the first ward. */
static int start_ward(struct supervisor *supervisor, struct error *err)
{
    int ends[2];

    int rc = cord_create(ends);
    if (rc < 0)
        return error_sys(err, rc, "cannot make a socket for the serving process");
    rc = estate_put(supervisor->estate, CORD_IN_ESTATE, ends[1], err);
    pid_t pid = rc < 0 ? -1 : fork();
    if (pid < 0 && rc == 0)
        rc = error_sys(err, -errno, "cannot start the serving process");
    if (pid == 0 && estate_is_inherited(supervisor->estate))
        become_heir(supervisor, ends[1]);
    close(ends[1]);
    if (pid <= 0)
        close(ends[0]);
    if (pid == 0) {
        sigprocmask(SIG_SETMASK, &supervisor->first_mask, NULL);
        return 1;
    }
    estate_remove(supervisor->estate, CORD_IN_ESTATE);
    if (rc < 0)
        return rc;
    (void)fcntl(ends[0], F_SETFL, O_NONBLOCK);
    supervisor->reign = (struct reign){pid, ends[0], clock_now_ms(), clock_now_ms(),
                                       .oom_kills = count_oom_kills()};
    return 0;
}

/* It must hold nothing but the anchor: no lock, and no line that is meant to close. */
static void start_dropper(const struct supervisor *supervisor, int socket)
{
    if (fork() != 0)
        return;
    (void)prctl(PR_SET_NAME, "warmfs-pages");
    if (dup2(socket, STDIN_FILENO) >= 0 &&
        dup2(device_anchor(supervisor->estate), STDOUT_FILENO) >= 0) {
        closefrom(STDERR_FILENO);
        page_dropper_serve(STDIN_FILENO, STDOUT_FILENO);
    }
    _exit(EXIT_SUCCESS);
}

static void begin_stopping(struct supervisor *supervisor)
{
    if (!supervisor->is_stopping)
        readiness_tell(supervisor->estate, READINESS_STOPPING, "");
    supervisor->is_stopping = true;
}

/* What it had under that name is out of date, even if it cannot have the new one. */
static void keep(struct supervisor *supervisor, const struct note *note)
{
    struct error ignored; /* only the ward has a log */

    if (note->fd >= 0 && estate_put(supervisor->estate, note->text, note->fd, &ignored) == 0)
        return;
    estate_remove(supervisor->estate, note->text);
    if (note->fd != -1)
        (void)cord_send(supervisor->reign.cord, NOTE_NOT_KEPT, note->text, -1);
}

static void heed(struct supervisor *supervisor, const struct note *note)
{
    struct reign *reign = &supervisor->reign;

    switch (note->kind) {
    case NOTE_PONG:
        reign->pings_missed = 0;
        reign->oom_kills = reign->pid > 0 ? count_oom_kills() : reign->oom_kills;
        break;
    case NOTE_PUT:
        keep(supervisor, note);
        break;
    case NOTE_SERVING:
        reign->has_served = true;
        if (!estate_is_inherited(supervisor->estate))
            supervisor->config.serving(supervisor->config.owner);
        break;
    case NOTE_READY:
        if (!supervisor->is_stopping)
            readiness_tell(supervisor->estate, READINESS_SERVING, "");
        break;
    case NOTE_FAILED:
        memcpy(reign->failure, note->text, sizeof reign->failure);
        break;
    case NOTE_PASSING:
        reign->is_passing = true;
        if (!supervisor->is_stopping)
            readiness_tell(supervisor->estate, READINESS_RESTARTING, "");
        break;
    case NOTE_STOPPING:
        begin_stopping(supervisor);
        break;
    case NOTE_DROPPER:
        if (note->fd >= 0)
            start_dropper(supervisor, note->fd);
        break;
    default:
        break;
    }
}

static void hang_up(struct reign *reign)
{
    if (reign->cord >= 0)
        close(reign->cord);
    reign->cord = -1;
}

static void take_notes(struct supervisor *supervisor)
{
    struct note note;
    int rc;

    while ((rc = cord_receive(supervisor->reign.cord, &note)) == 0) {
        heed(supervisor, &note);
        if (note.fd >= 0)
            close(note.fd);
    }
    if (rc == -EPIPE)
        hang_up(&supervisor->reign);
}

static void take_signals(struct supervisor *supervisor)
{
    struct reign *reign = &supervisor->reign;
    struct signalfd_siginfo info;
    int status;

    while (read(supervisor->signals, &info, sizeof info) == sizeof info) {
        if (info.ssi_signo == SIGTERM || info.ssi_signo == SIGINT)
            begin_stopping(supervisor);
        if (info.ssi_signo != SIGCHLD && reign->pid > 0)
            kill(reign->pid, info.ssi_signo == SIGHUP ? SIGHUP : SIGTERM);
    }
    for (pid_t child; (child = waitpid(-1, &status, WNOHANG | WUNTRACED | WCONTINUED)) > 0;) {
        if (child != reign->pid)
            continue;
        if (WIFSTOPPED(status) || WIFCONTINUED(status)) {
            reign->is_frozen = WIFSTOPPED(status);
        } else {
            reign->status = status;
            reign->pid = 0;
        }
    }
}

static void ping(struct supervisor *supervisor)
{
    struct reign *reign = &supervisor->reign;

    reign->next_ping_ms = clock_now_ms() + supervisor->config.hang_ms / PINGS_MISSED_MAX;
    if (!reign->has_served && estate_is_inherited(supervisor->estate))
        reign->pings_while_starting++; /* it answers them, whatever its start waits for */
    if (reign->pings_missed++ < PINGS_MISSED_MAX &&
        reign->pings_while_starting <= STARTING_PINGS_MAX) {
        (void)cord_send(reign->cord, NOTE_PING, "", -1);
        return;
    }
    kill(reign->pid, SIGKILL);
    reign->killed_ms = clock_now_ms();
    reign->next_ping_ms = reign->killed_ms + DYING_MS;
}

static int follow(struct supervisor *supervisor, struct error *err)
{
    struct reign *reign = &supervisor->reign;

    while (reign->pid > 0) {
        struct pollfd watched[] = {{supervisor->signals, POLLIN}, {reign->cord, POLLIN}};

        if (clock_now_ms() >= reign->next_ping_ms && reign->killed_ms != 0)
            return error_set(err, -EDEADLK, "process %d has hung, and SIGKILL does not end it",
                             reign->pid);
        if (clock_now_ms() >= reign->next_ping_ms)
            ping(supervisor);
        (void)poll(watched, ARRAY_SIZE(watched),
                   (int)MIN(MAX(reign->next_ping_ms - clock_now_ms(), 0), INT_MAX));
        take_signals(supervisor);
        take_notes(supervisor); /* after it is reaped too, for its last ones */
    }
    hang_up(reign);
    return 0;
}

static bool was_killed(const struct reign *reign)
{
    return WIFSIGNALED(reign->status) && WTERMSIG(reign->status) == SIGKILL;
}

/* The kernel has killed it for its cache. If that stayed, the next victim would be the job. */
static void yield_memory(struct supervisor *supervisor)
{
    struct reign *reign = &supervisor->reign;

    reign->has_run_out_of_memory =
        was_killed(reign) && reign->killed_ms == 0 && count_oom_kills() > reign->oom_kills;
    if (reign->has_run_out_of_memory)
        estate_remove(supervisor->estate, ESTATE_ARENA);
}

static void describe_end(const struct reign *reign, pid_t pid, struct error *end)
{
    const int status = reign->status;

    if (*reign->failure)
        error_set(end, -EIO, "process %d could not start: %s", pid, reign->failure);
    else if (reign->killed_ms != 0)
        error_set(end, -EIO, "process %d %s", pid, reign->is_frozen ? "was frozen" : "had hung");
    else if (reign->has_run_out_of_memory)
        error_set(end, -EIO, "process %d was killed as memory ran out; lower --cache-size", pid);
    else if (WIFSIGNALED(status))
        error_set(end, -EIO, "process %d was killed by SIG%s", pid,
                  sigabbrev_np(WTERMSIG(status)) ?: "RT");
    else
        error_set(end, -EIO, "process %d ended with status %d", pid, WEXITSTATUS(status));
}

/* Whoever kills or freezes a process from outside shows no fault of its own. */
static bool has_crashed_at_once(const struct supervisor *supervisor)
{
    const struct reign *reign = &supervisor->reign;
    int64_t lived_ms = clock_now_ms() - reign->began_ms;

    if (!reign->has_served)
        return true;
    if (reign->killed_ms != 0)
        return !reign->is_frozen &&
               lived_ms - 2 * supervisor->config.hang_ms < SUPERVISOR_SETTLED_MS;
    return !was_killed(reign) && !reign->is_passing && lived_ms < SUPERVISOR_SETTLED_MS;
}

/* An heir takes requests a moment before it says that it serves. */
static bool may_have_died_of_a_request(const struct reign *reign)
{
    return reign->has_served || (!*reign->failure && !was_killed(reign));
}

/* What stood in the way may pass. */
static void pause_after_crash(struct supervisor *supervisor)
{
    take_signals(supervisor);
    if (supervisor->crashes > 1 && supervisor->crashes < SUPERVISOR_CRASHES_MAX)
        (void)poll(&(struct pollfd){supervisor->signals, POLLIN}, 1,
                   FIRST_PAUSE_MS << supervisor->crashes);
    take_signals(supervisor);
}

/* Returns GO_ON, or the exit status. */
static int judge(struct supervisor *supervisor, pid_t pid, struct error *err)
{
    const struct reign *reign = &supervisor->reign;
    struct succession *succession = supervisor->config.succession;
    bool has_exited = WIFEXITED(reign->status);
    struct error end;

    yield_memory(supervisor);
    describe_end(reign, pid, &end);
    if (!estate_is_inherited(supervisor->estate) && !reign->has_served) {
        device_unmount(supervisor->estate, supervisor->config.mount_point);
        if (!has_exited)
            error_set(err, -EIO, "the daemon ended as it started: %s", end.text);
        return has_exited ? WEXITSTATUS(reign->status) : EXIT_FAILURE;
    }
    supervisor->crashes = has_crashed_at_once(supervisor) ? supervisor->crashes + 1 : 0;
    pause_after_crash(supervisor);
    if (supervisor->is_stopping || !device_is_connected(supervisor->estate)) {
        device_unmount(supervisor->estate, supervisor->config.mount_point);
        if (!reign->has_served)
            return EXIT_SUCCESS;
        if (!has_exited)
            *err = end;
        return has_exited ? WEXITSTATUS(reign->status) : EXIT_FAILURE;
    }
    if (supervisor->crashes == SUPERVISOR_CRASHES_MAX) {
        error_set(err, -EIO, "giving up on %s after %d crashes in a row; the last: %s",
                  supervisor->config.mount_point, SUPERVISOR_CRASHES_MAX, end.text);
        return EXIT_FAILURE;
    }
    if (supervisor->crashes >= SUPERVISOR_SUSPICIOUS_CRASHES && may_have_died_of_a_request(reign))
        device_fail_requests(supervisor->estate);
    if (!reign->is_passing) {
        readiness_tell(supervisor->estate, READINESS_RECOVERING, end.text);
        (void)succession_fall_back(succession, end.text);
    }
    succession_advance(succession, reign->is_passing ? "" : end.text);
    return GO_ON;
}

/* A fork may fail for a while, on a machine that is out of memory. */
static int start_ward_patiently(struct supervisor *supervisor, struct error *err)
{
    int rc = start_ward(supervisor, err);

    for (int tries = 1; rc < 0 && tries < SUPERVISOR_CRASHES_MAX; tries++) {
        clock_sleep_ms(FIRST_PAUSE_MS << tries);
        rc = start_ward(supervisor, err);
    }
    return rc;
}

static int supervise(struct supervisor *supervisor, struct error *err)
{
    int status = GO_ON;

    while (status == GO_ON) {
        int rc = start_ward_patiently(supervisor, err);
        if (rc != 0)
            return rc > 0 ? SUPERVISOR_IN_WARD : EXIT_FAILURE;
        err->code = 0;
        (void)!chdir("/"); /* so as to keep no filesystem busy */

        pid_t pid = supervisor->reign.pid;
        status = follow(supervisor, err) < 0 ? EXIT_FAILURE : judge(supervisor, pid, err);
    }
    return status;
}

int supervisor_run(const struct supervisor_config *config, struct error *err)
{
    struct supervisor supervisor = {*config, config->succession->estate};
    sigset_t signals;

    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGHUP);
    sigaddset(&signals, SIGCHLD);
    (void)signal(SIGCHLD, SIG_DFL); /* where it is ignored, no child can be waited for */
    sigprocmask(SIG_BLOCK, &signals, &supervisor.first_mask);
    supervisor.signals = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
    if (supervisor.signals < 0) {
        error_sys(err, -errno, "cannot watch for signals");
        return EXIT_FAILURE;
    }
    int status = supervise(&supervisor, err);
    close(supervisor.signals);
    return status;
}
