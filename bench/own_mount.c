#include "bench/own_mount.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "bench/interrupt.h"
#include "fs/mount_point.h"
#include "ufs/source_flags.h"

#define STOP_LIMIT_MS 60000 /* a large cache takes seconds to give back */
#define LOG_TAIL_BYTES 8192
#define CLEARING_UP_MS 10000 /* for a mount that is started after Ctrl-C, to free blocks */

static int find_program(const char *name, char path[PATH_MAX], struct error *err)
{
    ssize_t length = readlink("/proc/self/exe", path, PATH_MAX - strlen(name) - 1);

    if (length < 0)
        return error_sys(err, -errno, "cannot find this program's folder");
    path[length] = '\0';
    memcpy(strrchr(path, '/') + 1, name, strlen(name) + 1);
    if (access(path, X_OK) < 0)
        return error_sys(err, -errno, "fsbench needs %s beside it", path);
    return 0;
}

int own_folder_make(const char *parent, char folder[OWN_FOLDER_BYTES], struct error *err)
{
    const char *usual = getenv("TMPDIR");
    const char *chosen = parent ?: usual && *usual ? usual : "/tmp";

    (void)snprintf(folder, OWN_FOLDER_BYTES, "%s/fsbench-XXXXXX", chosen);
    if (mkdtemp(folder))
        return 0;
    *folder = '\0';
    return error_sys(err, -errno, "cannot make a folder in %s%s", chosen,
                     parent ? "" : "; set TMPDIR");
}

static int make_folder(struct own_mount *mount, struct error *err)
{
    *mount = (struct own_mount){0};
    if (own_folder_make(NULL, mount->folder, err) < 0)
        return err->code;
    (void)snprintf(mount->point, sizeof mount->point, "%s/mount", mount->folder);
    return mkdir(mount->point, 0700) < 0 ? error_sys(err, -errno, "%s", mount->point) : 0;
}

int own_mount_open_log(const struct own_mount *mount, int flags)
{
    char path[PATH_MAX];

    (void)snprintf(path, sizeof path, "%s/log", mount->folder);
    return open(path, flags | O_CLOEXEC, 0600);
}

/*
 * In a process group of its own, so that Ctrl-C stops the readers first, and so that a mount's
 * supervisor and serving process can be killed together. It ends when the calling thread does.
 */
static int spawn(const struct own_mount *mount, char *const *words, int input, pid_t *pid,
                 struct error *err)
{
    int log = own_mount_open_log(mount, O_WRONLY | O_CREAT | O_APPEND);
    pid_t parent = getpid();
    pid_t child = log < 0 ? -1 : fork();
    sigset_t none;

    if (child == 0) {
        sigemptyset(&none);
        sigprocmask(SIG_SETMASK, &none, NULL);
        setpgid(0, 0);
        if (input >= 0)
            dup2(input, STDIN_FILENO);
        dup2(log, STDOUT_FILENO);
        dup2(log, STDERR_FILENO);
        if (prctl(PR_SET_PDEATHSIG, SIGTERM) == 0 && getppid() == parent)
            execv(words[0], words);
        _exit(127);
    }
    int rc = child < 0 ? error_sys(err, -errno, "cannot start warmfs") : 0;
    if (log >= 0)
        close(log);
    *pid = MAX(child, 0);
    return rc;
}

static void read_log_tail(const struct own_mount *mount, char tail[LOG_TAIL_BYTES])
{
    int log = own_mount_open_log(mount, O_RDONLY);
    off_t start = log < 0 ? 0 : MAX(lseek(log, 0, SEEK_END) - LOG_TAIL_BYTES + 1, mount->log_start);
    ssize_t length = log < 0 ? 0 : pread(log, tail, LOG_TAIL_BYTES - 1, start);

    if (log >= 0)
        close(log);
    tail[MAX(length, 0)] = '\0';
}

void own_mount_last_error(const struct own_mount *mount, char *out, size_t size)
{
    static const char *const marks[] = {" error: ", " warn: ", "warmfs: ", "fsbench: "};
    char tail[LOG_TAIL_BYTES];

    read_log_tail(mount, tail);
    *out = '\0';
    for (char *rest = tail, *line; (line = strsep(&rest, "\n"));) {
        for (size_t i = 0; i < ARRAY_SIZE(marks); i++) {
            const char *mark = strstr(line, marks[i]);
            if (mark) {
                (void)snprintf(out, size, "%s", mark + strlen(marks[i]));
                break;
            }
        }
    }
}

static int await_start(struct own_mount *mount, bool (*has_started)(struct own_mount *mount),
                       struct error *err)
{
    int64_t grace_end_ms = clock_now_ms() + (interrupt_pending() ? CLEARING_UP_MS : 0);
    char cause[sizeof err->text];

    while (!has_started(mount)) {
        if (waitpid(mount->pid, NULL, WNOHANG) != 0) {
            mount->pid = 0;
            own_mount_last_error(mount, cause, sizeof cause);
            return error_set(err, -EIO, "%s",
                             *cause ? cause : "a child process ended as it started");
        }
        if (clock_now_ms() >= grace_end_ms && interrupt_check(err) < 0)
            return err->code;
        clock_sleep_ms(10);
    }
    return 0;
}

/* The answer to stat() waits for the mount, and its tuning follows within microseconds. */
static bool is_mounted(struct own_mount *mount)
{
    struct stat folder;
    struct stat point;

    return stat(mount->folder, &folder) == 0 && stat(mount->point, &point) == 0 &&
           folder.st_dev != point.st_dev;
}

static bool is_listening(struct own_mount *worker)
{
    static const char mark[] = "listening on ";
    char tail[LOG_TAIL_BYTES];

    read_log_tail(worker, tail);
    const char *address = strstr(tail, mark);
    if (address) {
        address += strlen(mark);
        (void)snprintf(worker->point, sizeof worker->point, "%.*s", (int)strcspn(address, " "),
                       address);
    }
    return address;
}

static bool is_source_flag(const char *word)
{
    char name[64];

    if (!text_starts_with(word, "--"))
        return false;
    (void)snprintf(name, sizeof name, "%.*s", (int)strcspn(word + 2, "="), word + 2);
    return options_find(source_options, name);
}

/*
 * Anyone can read a command line. So the first secret goes to a file in memory, `hidden`, and so do
 * the source's later flags, which keeps their order.
 */
static int add_arg(struct strings *words, const char *word, int *hidden, struct error *err)
{
    if (*hidden < 0 ? !source_flag_is_secret(word) : !is_source_flag(word))
        return strings_add(words, err, "%s", word);
    if (strpbrk(word, "\r\n"))
        return error_set(err, -EINVAL, "%.*s holds a line break", (int)strcspn(word, "="), word);
    if (*hidden < 0 && strings_add(words, err, "--source-flags=/dev/stdin") < 0)
        return err->code;
    if (*hidden < 0)
        *hidden = memfd_create("source-flags", MFD_CLOEXEC);
    if (*hidden < 0 || dprintf(*hidden, "%s\n", word) < 0)
        return error_sys(err, -errno, "cannot hand the source's flags over");
    return 0;
}

/* `command` is a program's name and its first words; `last` follows `args` unless it is NULL. */
static int start(const struct own_mount *mount, const char *const *command, bool has_state,
                 const struct strings *args, const char *last, pid_t *pid, struct error *err)
{
    struct strings words = {0};
    char program[PATH_MAX];
    int hidden = -1;

    int rc = find_program(*command, program, err);
    if (rc == 0)
        rc = strings_add(&words, err, "%s", program);
    while (rc == 0 && *++command)
        rc = strings_add(&words, err, "%s", *command);
    if (rc == 0 && has_state) /* before `args`, which may name another */
        rc = strings_add(&words, err, "--state-dir=%s/state", mount->folder);
    for (size_t i = 0; rc == 0 && i < args->count; i++)
        rc = add_arg(&words, args->items[i], &hidden, err);
    if (rc == 0 && last)
        rc = strings_add(&words, err, "%s", last);
    if (rc == 0)
        rc = spawn(mount, words.items, hidden, pid, err);
    if (hidden >= 0)
        close(hidden);
    strings_free(&words);
    return rc;
}

int own_mount_start(struct own_mount *mount, const struct strings *args, struct error *err)
{
    static const char *const command[] = {"warmfs", "mount", "--foreground", NULL};

    int rc = make_folder(mount, err)
                 ?: start(mount, command, true, args, mount->point, &mount->pid, err);
    return rc < 0 ? rc : await_start(mount, is_mounted, err);
}

int own_yardstick_start(struct own_mount *mount, const struct strings *args, struct error *err)
{
    static const char *const command[] = {"fsbench", "passthrough", "--foreground", NULL};

    int rc = make_folder(mount, err)
                 ?: start(mount, command, false, args, mount->point, &mount->pid, err);
    return rc < 0 ? rc : await_start(mount, is_mounted, err);
}

int own_worker_start(struct own_mount *worker, const char *host, const struct strings *args,
                     struct error *err)
{
    char listen[128];
    const char *const command[] = {"warmfs", "worker", listen, NULL};

    (void)snprintf(listen, sizeof listen, strchr(host, ':') ? "--listen=[%s]:0" : "--listen=%s:0",
                   host);
    int rc =
        make_folder(worker, err) ?: start(worker, command, true, args, NULL, &worker->pid, err);
    return rc < 0 ? rc : await_start(worker, is_listening, err);
}

int own_worker_start_again(struct own_mount *worker, const struct strings *args, struct error *err)
{
    const char *const command[] = {"warmfs", "worker", "--listen", worker->point, NULL};

    if (worker->pid > 0)
        (void)waitpid(worker->pid, NULL, 0);
    worker->pid = 0;
    int log = own_mount_open_log(worker, O_RDONLY);
    if (log < 0)
        return error_sys(err, -errno, "cannot open the log in %s", worker->folder);
    worker->log_start = lseek(log, 0, SEEK_END);
    close(log);
    int rc = start(worker, command, true, args, NULL, &worker->pid, err);
    return rc < 0 ? rc : await_start(worker, is_listening, err);
}

int own_mount_command(const struct own_mount *mount, const char *name, const struct strings *args,
                      struct error *err)
{
    const char *const command[] = {"warmfs", name, NULL};
    char cause[sizeof err->text];
    int status = 0;
    pid_t child = 0;

    int rc = start(mount, command, false, args, mount->point, &child, err);
    if (rc != 0)
        return rc;
    while (waitpid(child, &status, WNOHANG) == 0) {
        if (interrupt_pending())
            kill(child, SIGKILL);
        clock_sleep_ms(10);
    }
    if (status == 0)
        return 0;
    own_mount_last_error(mount, cause, sizeof cause);
    return error_set(err, -EIO, "warmfs %s has failed: %s", name, cause);
}

int own_mount_run_self(const struct own_mount *mount, const char *const *args, int input,
                       pid_t *pid, struct error *err)
{
    struct strings words = {0};
    char warmfs[PATH_MAX];
    char self[PATH_MAX];
    const char *const command[] = {warmfs, "run", "--", self};

    if (!realpath("/proc/self/exe", self))
        return error_sys(err, -errno, "cannot find this program");
    int rc = find_program("warmfs", warmfs, err);
    for (size_t i = 0; rc == 0 && i < ARRAY_SIZE(command); i++)
        rc = strings_add(&words, err, "%s", command[i]);
    for (; rc == 0 && *args; args++)
        rc = strings_add(&words, err, "%s", *args);
    if (rc == 0)
        rc = spawn(mount, words.items, input, pid, err);
    strings_free(&words);
    return rc;
}

void own_mount_kill(const struct own_mount *mount)
{
    if (mount->pid > 0)
        kill(-mount->pid, SIGKILL);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)remove(path);
    return 0;
}

void remove_tree(const char *folder)
{
    nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

static bool ends_soon(pid_t child)
{
    int64_t due_ms = clock_now_ms() + STOP_LIMIT_MS;

    while (waitpid(child, NULL, WNOHANG) == 0) {
        if (clock_now_ms() >= due_ms)
            return false;
        clock_sleep_ms(5);
    }
    return true;
}

void own_mount_stop(struct own_mount *mount)
{
    struct error ignored;

    if (mount->pid > 0)
        kill(mount->pid, SIGTERM);
    if (mount->pid > 0 && !ends_soon(mount->pid)) {
        own_mount_kill(mount);
        (void)ends_soon(mount->pid);
    }
    if (*mount->folder) {
        mount_point_unmount(mount->point, true, &ignored); /* it is there if the child crashed */
        remove_tree(mount->folder);
    }
    *mount = (struct own_mount){0};
}
