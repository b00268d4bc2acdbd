#include "fs/succession.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"

#define PROGRAM "program"
#define NEXT_PROGRAM "next-program"
#define PATH "program-path"
#define END "end"
#define FAILURE "restart-failure"

#define OWN_PROGRAM "/proc/self/exe"
#define VERSION_LEAD "warmfs "
#define TRIAL_MS 60000 /* a busy node may load the program from a shared filesystem */

static const char starting[] = "it is still starting";
static const char restarting[] = "it is being restarted already";

static void take_text(struct estate *estate, const char *name, char *out, size_t room)
{
    struct error absent;
    char *text = NULL;
    size_t size;

    (void)estate_get_bytes(estate, name, &text, &size, &absent);
    (void)snprintf(out, room, "%s", text ?: "");
    free(text);
}

static void leave_text(struct estate *estate, const char *name, const char *text)
{
    struct error ignored; /* the heir then has less to say */

    if (estate_put_bytes(estate, name, text, strlen(text), &ignored) < 0)
        estate_remove(estate, name);
}

static int open_program(const char *path, struct error *err)
{
    int fd = open(path, O_PATH | O_CLOEXEC);

    return fd < 0 ? error_sys(err, -errno, "cannot open the program %s", path) : fd;
}

static int keep_own_program(struct estate *estate, struct error *err)
{
    int fd = open_program(OWN_PROGRAM, err);

    if (fd < 0)
        return fd;
    int rc = estate_put(estate, PROGRAM, fd, err);
    close(fd);
    return rc;
}

/* Links are kept, since an upgrade may point them elsewhere. Those of /proc and /dev pass. */
static void find_path(char path[PATH_MAX])
{
    const char *given = (const char *)getauxval(AT_EXECFN); // NOLINT(performance-no-int-to-ptr)
    char folder[PATH_MAX] = "";

    if (given && !text_starts_with(given, "/proc/") && !text_starts_with(given, "/dev/fd/") &&
        (*given == '/' || getcwd(folder, sizeof folder)) &&
        snprintf(path, PATH_MAX, "%s%s%s", folder, *folder ? "/" : "", given) < PATH_MAX)
        return;
    if (!realpath(OWN_PROGRAM, path))
        (void)snprintf(path, PATH_MAX, OWN_PROGRAM);
}

int succession_begin(struct succession *succession, const char *command, char *const *args,
                     struct error *err)
{
    *succession = (struct succession){.command = command, .args = args, .veto = starting};
    if (estate_import(&succession->estate, err) < 0)
        return err->code;
    struct estate *estate = succession->estate;
    if (!estate_is_inherited(estate)) {
        find_path(succession->path);
        int rc = estate_put_bytes(estate, PATH, succession->path, strlen(succession->path), err);
        return rc < 0 ? rc : keep_own_program(estate, err);
    }
    take_text(estate, PATH, succession->path, sizeof succession->path);
    take_text(estate, END, succession->end, sizeof succession->end);
    take_text(estate, FAILURE, succession->failure, sizeof succession->failure);
    (void)prctl(PR_SET_NAME, "warmfs"); /* or ps shows the number of a descriptor */
    return 0;
}

void succession_end(struct succession *succession)
{
    estate_free(succession->estate);
    succession->estate = NULL;
}

void succession_confirm(struct succession *succession, void (*leave)(void))
{
    struct error err;

    if (keep_own_program(succession->estate, &err) < 0)
        log_warn("a crash would bring the previous program back: %s", err.text);
    estate_remove(succession->estate, NEXT_PROGRAM);
    estate_remove(succession->estate, FAILURE);
    succession->leave = leave;
    atomic_compare_exchange_strong(&succession->veto, &(const char *){starting}, NULL);
    succession->has_served = true;
}

/* The dynamic loader may warn first. Without a version, `out` gets the last line. */
static void read_version(int pipe, char *out, size_t room)
{
    const int64_t end_ms = clock_now_ms() + TRIAL_MS;
    size_t length = 0;
    char letter;

    while (clock_now_ms() < end_ms && poll(&(struct pollfd){pipe, POLLIN}, 1, TRIAL_MS) > 0 &&
           read(pipe, &letter, 1) == 1) {
        if (letter == '\n' && text_starts_with(out, VERSION_LEAD))
            return;
        if (letter == '\n') {
            length = 0;
        } else if (length + 1 < room) {
            out[length++] = letter;
            out[length] = '\0';
        }
    }
}

/* Returns what it has printed in time, and ends it. */
static int ask_version(const char *path, char *out, size_t room)
{
    posix_spawn_file_actions_t actions;
    pid_t child;
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return -errno;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
    int code =
        posix_spawn(&child, path, &actions, NULL, (char *[]){"warmfs", "--version", NULL}, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    if (code == 0) {
        read_version(ends[0], out, room);
        kill(child, SIGKILL);
        (void)waitpid(child, NULL, 0);
    }
    close(ends[0]);
    return -code;
}

static int choose(struct succession *succession, struct error *err)
{
    char version[256] = "";
    int fd = open_program(succession->path, err);

    if (fd < 0)
        return fd;
    int rc = ask_version(succession->path, version, sizeof version);
    if (rc < 0)
        error_sys(err, rc, "cannot run %s", succession->path);
    else if (!text_starts_with(version, VERSION_LEAD))
        rc = error_set(err, -ENOEXEC, "%s --version says \"%s\"", succession->path, version);
    else
        rc = estate_put(succession->estate, NEXT_PROGRAM, fd, err);
    close(fd);
    if (rc == 0)
        log_info("restarting as %s, from %s", version, succession->path);
    return rc;
}

int succession_restart(struct succession *succession, struct error *err)
{
    const char *veto = NULL;

    if (!atomic_compare_exchange_strong(&succession->veto, &veto, restarting))
        return error_set(err, -EBUSY, "not restarted: %s", veto);
    if (choose(succession, err) < 0) {
        atomic_compare_exchange_strong(&succession->veto, &(const char *){restarting}, NULL);
        return error_wrap(err, "not restarted");
    }
    succession->leave();
    return 0;
}

bool succession_fall_back(struct succession *succession, const char *cause)
{
    int next = estate_get(succession->estate, NEXT_PROGRAM);

    if (next < 0)
        return false;
    close(next);
    estate_remove(succession->estate, NEXT_PROGRAM);
    leave_text(succession->estate, FAILURE, cause);
    return true;
}

void succession_advance(struct succession *succession, const char *end)
{
    leave_text(succession->estate, END, end);
    estate_advance(succession->estate);
}

int succession_exec(struct succession *succession, struct error *err)
{
    size_t count = 0;

    while (succession->args[count])
        count++;
    char **words = calloc(count + 3, sizeof *words);
    if (!words)
        return error_no_memory(err);
    words[0] = succession->path;
    words[1] = (char *)succession->command;
    memcpy(words + 2, succession->args, count * sizeof *words);

    /* A script's interpreter reads it through the descriptor, so that has to pass the exec. */
    int fd = estate_exported(succession->estate, NEXT_PROGRAM);
    if (fd < 0)
        fd = estate_exported(succession->estate, PROGRAM);
    if (estate_export(succession->estate, err) == 0) {
        fexecve(fd, words, environ);
        error_sys(err, -errno, "cannot run %s", succession->path);
    }
    free(words);
    return err->code;
}
