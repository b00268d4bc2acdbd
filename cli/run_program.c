/*
 * The child stays in this process's group, so that it can use the terminal, and so that a shell's
 * job control and pipelines work. The price is that signals to the group reach it by themselves.
 */
#include "cli/run_program.h"

#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/command.h"

#define EXIT_SIGNALLED 128

static bool is_program(const char *path, struct stat *status)
{
    return stat(path, status) == 0 && S_ISREG(status->st_mode) && access(path, X_OK) == 0;
}

bool program_find(const char *name, char path[PATH_MAX], struct stat *status)
{
    (void)snprintf(path, PATH_MAX, "%s", name);
    if (strchr(name, '/'))
        return is_program(path, status);
    for (const char *rest = getenv("PATH") ?: "/bin:/usr/bin";; rest++) {
        int length = (int)strcspn(rest, ":");

        (void)snprintf(path, PATH_MAX, "%.*s%s%s", length, rest, length > 0 ? "/" : "", name);
        if (is_program(path, status))
            return true;
        rest += length;
        if (!*rest)
            return false;
    }
}

int program_exec(const struct program *program)
{
    const char *name = program->words[0];

    if (setenv("LD_PRELOAD", program->preload, 1) == 0)
        execvp(name, program->words);
    const int code = errno;
    say("cannot run %s: %s", name,
        code == ENOENT && !strchr(name, '/') ? "there is no such command" : strerror(code));
    return code == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
}

int program_hold_signals(struct program *program, struct error *err)
{
    sigset_t ending;

    /* Where it is ignored, no child can be waited for. */
    program->ignored_children = signal(SIGCHLD, SIG_DFL) == SIG_IGN;
    sigprocmask(SIG_BLOCK, NULL, &program->first_mask);
    command_hold_ending_signals(&ending);
    program->signals = signalfd(-1, &ending, SFD_CLOEXEC | SFD_NONBLOCK);
    return program->signals < 0 ? error_sys(err, -errno, "cannot watch for signals") : 0;
}

int program_take_signal(const struct program *program)
{
    struct signalfd_siginfo info;

    return read(program->signals, &info, sizeof info) == sizeof info ? (int)info.ssi_signo : 0;
}

/* Those that stop a process are left to do so, or a shell would not see the job stop. */
static sigset_t followed_signals(void)
{
    sigset_t signals;

    sigfillset(&signals);
    sigdelset(&signals, SIGTSTP);
    sigdelset(&signals, SIGTTIN);
    sigdelset(&signals, SIGTTOU);
    return signals;
}

/* A terminal signals its whole foreground group, but a hang-up only the session's leader. */
static bool is_from_terminal_to_group(const siginfo_t *info)
{
    if (info->si_code != SI_KERNEL)
        return false;
    if (info->si_signo == SIGHUP || info->si_signo == SIGCONT)
        return getsid(0) != getpid();
    return info->si_signo == SIGINT || info->si_signo == SIGQUIT || info->si_signo == SIGWINCH;
}

static void pass_on(const siginfo_t *info, pid_t child)
{
    if (info->si_code == SI_USER && info->si_pid == child)
        return; /* as by `kill 0` */
    if (!is_from_terminal_to_group(info) || getpgid(child) != getpgrp())
        kill(child, info->si_signo);
}

static _Noreturn void become_program(const struct program *program, pid_t parent)
{
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent)
        _exit(EXIT_FAILED);
    if (program->ignored_children)
        (void)signal(SIGCHLD, SIG_IGN);
    sigprocmask(SIG_SETMASK, &program->first_mask, NULL);
    _exit(program_exec(program));
}

/* As a container's first process it also has orphans to reap. */
static bool has_ended(pid_t child, int *status)
{
    pid_t ended;

    while ((ended = waitpid(-1, status, WNOHANG)) > 0)
        if (ended == child)
            return true;
    return false;
}

int program_follow(const struct program *program)
{
    const sigset_t followed = followed_signals();
    const pid_t parent = getpid();
    siginfo_t info;
    int status;

    sigprocmask(SIG_BLOCK, &followed, NULL);
    pid_t child = fork();
    if (child == 0)
        become_program(program, parent);
    if (child < 0) {
        say("cannot start %s: %s", program->words[0], strerror(errno));
        return W_EXITCODE(EXIT_CANNOT_RUN, 0);
    }
    while (!has_ended(child, &status))
        if (sigwaitinfo(&followed, &info) > 0 && info.si_signo != SIGCHLD)
            pass_on(&info, child);
    return status;
}

/* A shell leaves a loop only if its child dies of Ctrl-C. A container's first process cannot. */
int program_end_likewise(int wait_status)
{
    const int number = WTERMSIG(wait_status);
    sigset_t one;

    if (!WIFSIGNALED(wait_status))
        return WEXITSTATUS(wait_status);
    (void)prctl(PR_SET_DUMPABLE, 0); /* its core would replace the job's */
    (void)signal(number, SIG_DFL);
    sigemptyset(&one);
    sigaddset(&one, number);
    sigprocmask(SIG_UNBLOCK, &one, NULL);
    (void)raise(number);
    return EXIT_SIGNALLED + number;
}
