/*
 * The janitor runs `warmfs mount`, and adopts the daemon that this leaves. It sends one byte, the
 * exit status of that command. Its end of the line closes when the mount has gone.
 */
#include "cli/run_janitor.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/command.h"
#include "fs/control.h"
#include "fs/mount_point.h"

#define QUIET_WAIT_MS 5000
#define OWN_END_MS 2000

struct duty {
    int line;
    int children;               /* a signalfd */
    pid_t launcher, supervisor; /* 0 once reaped */
    int launcher_status;
    bool has_children;
    pid_t session; /* the daemon's, or 0 */
    char point[PATH_MAX];
    dev_t device; /* 0 unless it has mounted */
};

/* It goes by its real path, at which `warmfs restart` looks for the next release. */
static _Noreturn void become_warmfs(char **words)
{
    char program[PATH_MAX];
    sigset_t none;

    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    if (realpath("/proc/self/exe", program))
        execv(program, words);
    say("cannot run warmfs again: %s", strerror(errno));
    _exit(EXIT_FAILED);
}

static int list_words(struct strings *words, int line, const struct strings *flags,
                      const char *source, const char *mount_point, struct error *err)
{
    int rc = strings_add(words, err, "warmfs") ?: strings_add(words, err, JANITOR_WORD)
                 ?: strings_add(words, err, "%d", line);

    for (size_t i = 0; rc == 0 && i < flags->count; i++)
        rc = strings_add(words, err, "%s", flags->items[i]);
    if (rc == 0)
        rc = strings_add(words, err, "--");
    if (rc == 0 && source)
        rc = strings_add(words, err, "%s", source);
    return rc < 0 ? rc : strings_add(words, err, "%s", mount_point);
}

int janitor_start(struct janitor *janitor, const struct strings *flags, const char *source,
                  const char *mount_point, struct error *err)
{
    struct strings words = {0};
    int ends[2];

    *janitor = (struct janitor){.line = -1};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return error_sys(err, -errno, "cannot make a socket for the mount on %s", mount_point);
    int rc = list_words(&words, ends[1], flags, source, mount_point, err);
    if (rc == 0 && (janitor->pid = fork()) < 0)
        rc = error_sys(err, -errno, "cannot start the mount on %s", mount_point);
    if (rc == 0 && janitor->pid == 0) {
        setsid();
        (void)fcntl(ends[1], F_SETFD, 0);
        become_warmfs(words.items);
    }
    close(ends[1]);
    janitor->line = ends[0];
    strings_free(&words);
    return rc;
}

int janitor_await_mount(const struct janitor *janitor, int interruption)
{
    struct pollfd watched[] = {{janitor->line, POLLIN}, {interruption, POLLIN}};
    uint8_t status;

    while (poll(watched, ARRAY_SIZE(watched), -1) < 0 && errno == EINTR)
        continue;
    if (watched[1].revents)
        return COMMAND_CONTINUE;
    if (read(janitor->line, &status, sizeof status) == sizeof status)
        return status;
    say("the process that makes a mount has died");
    return EXIT_FAILED;
}

void janitor_stop(struct janitor *janitor, const char *mount_point, int interruption)
{
    struct pollfd watched[] = {{janitor->line}, {interruption, POLLIN}}; /* for POLLHUP */

    if (janitor->line < 0)
        return;
    shutdown(janitor->line, SHUT_WR);
    if (poll(watched, 1, QUIET_WAIT_MS) == 0) {
        say("waiting for the mount on %s to end", mount_point);
        (void)poll(watched, ARRAY_SIZE(watched), -1);
    }
    if (watched[0].revents && janitor->pid > 0)
        (void)waitpid(janitor->pid, NULL, 0);
    close(janitor->line);
    janitor->line = -1;
}

static void reap(struct duty *duty)
{
    struct signalfd_siginfo ignored;
    pid_t child;
    int status;

    (void)!read(duty->children, &ignored, sizeof ignored);
    while ((child = waitpid(-1, &status, WNOHANG)) > 0) {
        if (child == duty->launcher) {
            duty->launcher = 0;
            duty->launcher_status = WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_FAILED;
        } else if (child == duty->supervisor) {
            duty->supervisor = 0;
        }
    }
    duty->has_children = child == 0;
}

/* Waits for a child to end. False if the line, which may be -1, has closed or time has run out. */
static bool await_child(struct duty *duty, int line, int limit_ms)
{
    struct pollfd watched[] = {{duty->children, POLLIN}, {line, POLLIN}};
    int ready = poll(watched, ARRAY_SIZE(watched), limit_ms);

    reap(duty);
    return ready != 0 && !watched[1].revents;
}

/* That of the daemon which answers there, and which its supervisor leads; 0; or an errno < 0. */
static pid_t find_session(const char *point)
{
    struct error ignored;
    json_t *answer;

    int rc = control_ask(point, CONTROL_DESCRIBE, &answer, &ignored);
    if (rc < 0)
        return rc;
    pid_t session = getsid((pid_t)control_count(answer, "pid"));
    json_decref(answer);
    return MAX(session, 0);
}

/* A launcher that was killed has not said whether it has mounted. */
static void find_own_mount(struct duty *duty, const char *mount_point)
{
    struct statx top;
    siginfo_t child;

    if (!duty->has_children || !realpath(mount_point, duty->point))
        return;
    const pid_t leader = find_session(duty->point);
    if (leader > 0 && waitid(P_PID, (id_t)leader, &child, WEXITED | WNOHANG | WNOWAIT) == 0)
        duty->session = duty->supervisor = leader;
    if ((duty->session > 0 || duty->launcher_status == EXIT_DONE) &&
        statx(AT_FDCWD, duty->point, AT_STATX_DONT_SYNC, 0, &top) == 0)
        duty->device = makedev(top.stx_dev_major, top.stx_dev_minor);
}

/* Alive or dead. If somebody has unmounted it, its place and its number may be another's now. */
static bool is_still_mounted(const struct duty *duty)
{
    if (duty->device == 0 || !mount_point_covers(duty->point) ||
        !mount_point_has_device(duty->point, duty->device))
        return false;
    const pid_t session = find_session(duty->point);
    if (session == -ENOTCONN || session == -ECONNABORTED)
        return true;
    return duty->has_children && (session <= 0 || duty->session == 0 || session == duty->session);
}

/* The first two of `words` make way for the command's. */
static void launch(struct duty *duty, char **words, const char *mount_point)
{
    duty->launcher = fork();
    if (duty->launcher == 0) {
        words[0] = "warmfs";
        words[1] = "mount";
        become_warmfs(words);
    }
    if (duty->launcher < 0)
        say("cannot start the mount on %s: %s", mount_point, strerror(errno));
    while (duty->launcher > 0 && await_child(duty, duty->line, -1))
        continue;
    if (duty->launcher > 0)
        kill(duty->launcher, SIGKILL); /* its daemon gives up when it finds that out */
    while (duty->launcher > 0)
        await_child(duty, -1, -1);
    find_own_mount(duty, mount_point);
}

/*
 * A job that exits without closing a file is not told of a failure, and nobody can ask later.
 * Returns whether files are still being written.
 */
static bool settle_writes(const char *point)
{
    struct error ignored; /* the log has it all */
    json_t *answer, *kept;
    size_t i;

    int top = mount_point_is_writable(point) ? control_open(point) : -1;
    if (top < 0)
        return false;
    (void)fsync(top);
    close(top);
    if (control_ask(point, CONTROL_COUNTERS, &answer, &ignored) < 0)
        return false;
    const json_t *writes = json_object_get(answer, "writes");
    json_array_foreach(json_object_get(writes, "kept"), i, kept)
        say("NOT PUBLISHED: %s is kept as %s",
            json_string_value(json_object_get(kept, "destination")) ?: "a file",
            json_string_value(json_object_get(kept, "file")) ?: "a file in staging");
    if (control_count(writes, "kept_left_out") > 0)
        say("NOT PUBLISHED: %ju more are kept there",
            (uintmax_t)control_count(writes, "kept_left_out"));
    const bool has_writers = control_count(writes, "open_files") > 0;
    json_decref(answer);
    return has_writers;
}

static void await_daemon(struct duty *duty, int limit_ms)
{
    while (duty->has_children && await_child(duty, -1, limit_ms))
        continue;
}

/* False if the daemon has to go on. */
static bool unmount(const char *point)
{
    struct error err;

    if (mount_point_unmount(point, false, &err) == 0)
        return true;
    if (err.code == -EBUSY && mount_point_unmount(point, true, &err) == 0)
        say("%s is detached; its daemon ends once the processes that use it have closed their "
            "files",
            point);
    else
        say("%s", err.text);
    return false;
}

/*
 * A copy of the mount, in a namespace that was made meanwhile, does not make it busy, and would
 * keep the daemon for good.
 */
static void end_mount(struct duty *duty)
{
    reap(duty);
    const bool is_there = is_still_mounted(duty);
    const bool has_writers = is_there && settle_writes(duty->point);
    if (is_there && !unmount(duty->point))
        return;
    await_daemon(duty, OWN_END_MS);
    if (duty->supervisor == 0 || duty->device == 0)
        return;
    if (!is_there) {
        say("the mount is no longer on %s, and its daemon, process %d, has not ended", duty->point,
            duty->supervisor);
    } else if (has_writers) {
        say("%s is detached; files are being written through a copy of it, and its daemon ends "
            "with that copy",
            duty->point);
    } else {
        kill(duty->supervisor, SIGTERM);
        await_daemon(duty, -1);
    }
}

static int prepare(struct duty *duty, struct error *err)
{
    sigset_t signals;

    (void)prctl(PR_SET_NAME, "warmfs-janitor");
    sigfillset(&signals);
    sigprocmask(SIG_SETMASK, &signals, NULL);
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    duty->children = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
    if (duty->children < 0 || fcntl(duty->line, F_SETFD, FD_CLOEXEC) < 0 ||
        prctl(PR_SET_CHILD_SUBREAPER, 1) < 0)
        return error_sys(err, -errno, "cannot look after a mount");
    return 0;
}

int janitor_serve(int count, char **words)
{
    struct duty duty = {.launcher_status = EXIT_FAILED};
    struct error err;

    if (count < 4)
        return misused(JANITOR_WORD " is for warmfs run");
    duty.line = (int)strtol(words[2], NULL, 10);
    if (prepare(&duty, &err) < 0)
        return fail(&err);
    launch(&duty, words + 1, words[count - 1]);
    (void)!chdir("/"); /* so as to keep no filesystem busy */
    (void)send(duty.line, &(uint8_t){(uint8_t)duty.launcher_status}, 1, MSG_NOSIGNAL);
    while (await_child(&duty, duty.line, -1))
        continue;
    end_mount(&duty);
    return EXIT_DONE;
}
