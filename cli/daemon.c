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
static void detach(int pipe, struct estate *kept)
{
    setsid();
    estate_close_others(kept, pipe);
    int nothing = open("/dev/null", O_RDWR);
    for (int fd = STDIN_FILENO; nothing >= 0 && fd <= STDERR_FILENO; fd++)
        dup2(nothing, fd);
    if (nothing > STDERR_FILENO)
        close(nothing);
}

int daemon_fork(struct launcher *launcher, struct estate *kept)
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
    detach(ends[1], kept);
    launcher->pipe = ends[1];
    return COMMAND_CONTINUE;
}

struct whole_path daemon_whole_path(const char *folder, const char *path)
{
    struct whole_path whole;

    if (*path == '/')
        (void)snprintf(whole.text, sizeof whole.text, "%s", path);
    else
        (void)snprintf(whole.text, sizeof whole.text, "%s/%s", folder, path);
    return whole;
}

int daemon_start_log(const struct settings *settings, const char *working_dir,
                     const char *state_dir, struct error *err)
{
    const char *file = settings->log_file;

    log_set_format(settings->log_format);
    int rc = log_set_levels(settings->log_levels, err);
    if (rc < 0 || (!state_dir && !file))
        return rc;
    const struct whole_path path = daemon_whole_path(file ? working_dir : state_dir, file ?: "log");
    return log_open_file(path.text, settings->log_bytes, state_dir, err);
}

void daemon_forget_launcher(struct launcher *launcher)
{
    if (launcher->pipe >= 0)
        close(launcher->pipe);
    launcher->pipe = -1;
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
    daemon_forget_launcher(launcher);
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
    sigaddset(&signals, SIGUSR2);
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

enum daemon_order daemon_await_order(void)
{
    sigset_t signals = held_signals();
    int number = 0;

    sigwait(&signals, &number);
    if (number == SIGHUP)
        return DAEMON_RELOAD;
    return number == SIGUSR2 ? DAEMON_MAKE_WAY : DAEMON_STOP;
}

void daemon_await_stop(void)
{
    struct sigaction hangup = {0};

    sigaction(SIGHUP, NULL, &hangup);
    while (daemon_await_order() == DAEMON_RELOAD && hangup.sa_handler == SIG_IGN)
        continue;
}

void daemon_request_stop(void)
{
    kill(getpid(), SIGTERM);
}

void daemon_request_way(void)
{
    kill(getpid(), SIGUSR2);
}
