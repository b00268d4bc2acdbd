#include "cli/daemon.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/log.h"
#include "cli/command.h"
#include "cli/settings.h"

#define REPORT_FD 3

/* Smaller than PIPE_BUF, so it arrives whole or not at all. */
struct report {
    int status;
    char message[2048];
};

static int await_report(int pipe, pid_t daemon)
{
    struct report report;
    int how = 0;

    bool reported = read(pipe, &report, sizeof report) == sizeof report;
    close(pipe);
    if (!reported || report.status != EXIT_DONE)
        waitpid(daemon, &how, 0); /* so that a failure leaves no process behind */
    if (reported) {
        say("%s", report.message);
        return report.status;
    }
    say("the daemon ended as it started (%s); run it with -f to see why",
        WIFSIGNALED(how) ? strsignal(WTERMSIG(how)) : "it exited");
    return EXIT_FAILED;
}

/* A descriptor that stayed open would keep its other end, such as a shell's pipe, waiting. */
static void detach(int pipe)
{
    setsid();
    if (pipe != REPORT_FD)
        dup3(pipe, REPORT_FD, O_CLOEXEC);
    closefrom(REPORT_FD + 1);
    int nothing = open("/dev/null", O_RDWR);
    for (int fd = STDIN_FILENO; nothing >= 0 && fd <= STDERR_FILENO; fd++)
        dup2(nothing, fd);
    if (nothing > STDERR_FILENO)
        close(nothing);
}

int daemon_fork(struct launcher *launcher)
{
    int ends[2];
    pid_t daemon = pipe2(ends, O_CLOEXEC) == 0 ? fork() : -1;

    if (daemon < 0) {
        say("cannot start the daemon: %s", strerror(errno));
        return EXIT_FAILED;
    }
    if (daemon > 0) {
        close(ends[1]);
        return await_report(ends[0], daemon);
    }
    close(ends[0]);
    detach(ends[1]);
    launcher->pipe = REPORT_FD;
    return COMMAND_CONTINUE;
}

int daemon_start_log(const struct launcher *launcher, const struct settings *settings,
                     const char *folder, struct error *err)
{
    bool is_detached = launcher->pipe >= 0;
    char own[PATH_MAX + 16];

    log_set_format(settings->log_format);
    int rc = log_set_levels(settings->log_levels, err);
    if (rc < 0 || (!is_detached && !settings->log_file))
        return rc;
    (void)snprintf(own, sizeof own, "%s/log", folder);
    return log_open_file(settings->log_file ?: own, settings->log_bytes, is_detached, err);
}

bool daemon_report(struct launcher *launcher, int status, const char *message)
{
    struct report report = {.status = status};

    if (launcher->pipe >= 0 || status == EXIT_DONE)
        log_write(status == EXIT_DONE ? LOG_LEVEL_INFO : LOG_LEVEL_ERROR, "%s", message);
    else
        say("%s", message);
    if (launcher->pipe < 0)
        return true;
    (void)snprintf(report.message, sizeof report.message, "%s", message);
    bool heard = write(launcher->pipe, &report, sizeof report) == sizeof report;
    close(launcher->pipe);
    launcher->pipe = -1;
    return heard;
}

void daemon_guard_descriptors(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
            _exit(EXIT_FAILED);
}

void daemon_prepare(void)
{
    struct rlimit files;

    (void)signal(SIGPIPE, SIG_IGN);
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
}

bool daemon_is_abandoned(const struct launcher *launcher)
{
    struct pollfd end = {launcher->pipe};

    return poll(&end, 1, 0) > 0;
}

/* A signal that is held arrives even where it is ignored, as SIGHUP is under nohup. */
static sigset_t held_signals(void)
{
    sigset_t signals;

    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGHUP);
    return signals;
}

void daemon_hold_signals(void)
{
    sigset_t signals = held_signals();

    pthread_sigmask(SIG_BLOCK, &signals, NULL);
}

bool daemon_stop_is_pending(void)
{
    sigset_t pending;

    return sigpending(&pending) == 0 &&
           (sigismember(&pending, SIGTERM) || sigismember(&pending, SIGINT));
}

bool daemon_await_hangup(void)
{
    sigset_t signals = held_signals();
    int number = 0;

    sigwait(&signals, &number);
    return number == SIGHUP;
}

void daemon_await_stop(void)
{
    struct sigaction hangup = {0};

    sigaction(SIGHUP, NULL, &hangup);
    while (daemon_await_hangup() && hangup.sa_handler == SIG_IGN)
        continue;
}

void daemon_request_stop(void)
{
    kill(getpid(), SIGTERM);
}
