#include "bench/own_mount.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "bench/interrupt.h"
#include "fs/control.h"
#include "fs/mount_point.h"

static int find_warmfs(char path[PATH_MAX], struct error *err)
{
    ssize_t length = readlink("/proc/self/exe", path, PATH_MAX - sizeof "warmfs");

    if (length < 0)
        return error_sys(err, -errno, "cannot find this program's folder");
    path[length] = '\0';
    memcpy(strrchr(path, '/') + 1, "warmfs", sizeof "warmfs");
    if (access(path, X_OK) < 0)
        return error_sys(err, -errno, "fsbench needs %s beside it", path);
    return 0;
}

static int make_folder(struct own_mount *mount, struct error *err)
{
    const char *parent = getenv("TMPDIR");

    parent = parent && *parent ? parent : "/tmp";
    (void)snprintf(mount->folder, sizeof mount->folder, "%s/fsbench-XXXXXX", parent);
    if (!mkdtemp(mount->folder)) {
        mount->folder[0] = '\0';
        return error_sys(err, -errno, "cannot make a folder in %s; set TMPDIR", parent);
    }
    (void)snprintf(mount->point, sizeof mount->point, "%s/mount", mount->folder);
    return mkdir(mount->point, 0700) < 0 ? error_sys(err, -errno, "%s", mount->point) : 0;
}

static int open_log(const struct own_mount *mount, int flags)
{
    char path[PATH_MAX];

    (void)snprintf(path, sizeof path, "%s/log", mount->folder);
    return open(path, flags | O_CLOEXEC, 0600);
}

/* Outside our process group, so that Ctrl-C stops the readers first. It ends when we do. */
static int spawn(struct own_mount *mount, char *const *words, struct error *err)
{
    int log = open_log(mount, O_WRONLY | O_CREAT | O_APPEND);
    pid_t parent = getpid();
    pid_t child = log < 0 ? -1 : fork();

    if (child == 0) {
        setpgid(0, 0);
        dup2(log, STDOUT_FILENO);
        dup2(log, STDERR_FILENO);
        if (prctl(PR_SET_PDEATHSIG, SIGTERM) == 0 && getppid() == parent)
            execv(words[0], words);
        _exit(127);
    }
    int rc = child < 0 ? error_sys(err, -errno, "cannot start warmfs") : 0;
    if (log >= 0)
        close(log);
    mount->pid = MAX(child, 0);
    return rc;
}

void own_mount_last_error(const struct own_mount *mount, char *out, size_t size)
{
    static const char *const marks[] = {" error: ", " warn: ", "warmfs: "};
    char tail[8192];
    int log = open_log(mount, O_RDONLY);
    off_t start = log < 0 ? 0 : MAX(lseek(log, 0, SEEK_END) - (off_t)sizeof tail + 1, 0);
    ssize_t length = log < 0 ? 0 : pread(log, tail, sizeof tail - 1, start);

    if (log >= 0)
        close(log);
    tail[MAX(length, 0)] = '\0';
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

static int await_mount(struct own_mount *mount, struct error *err)
{
    char cause[sizeof err->text];
    json_t *answer;

    while (control_ask(mount->point, CONTROL_DESCRIBE, &answer, err) < 0) {
        if (waitpid(mount->pid, NULL, WNOHANG) != 0) {
            mount->pid = 0;
            own_mount_last_error(mount, cause, sizeof cause);
            return error_set(err, -EIO, "%s", *cause ? cause : "warmfs ended without mounting");
        }
        if (interrupt_check(err) < 0)
            return err->code;
        clock_sleep_ms(10);
    }
    json_decref(answer);
    return 0;
}

int own_mount_start(struct own_mount *mount, const struct strings *args, struct error *err)
{
    struct strings words = {0};
    char warmfs[PATH_MAX];

    *mount = (struct own_mount){0};
    int rc = find_warmfs(warmfs, err);
    if (rc == 0)
        rc = make_folder(mount, err);
    const char *fixed[] = {warmfs, "mount", "--foreground"};
    for (size_t i = 0; rc == 0 && i < ARRAY_SIZE(fixed); i++)
        rc = strings_add(&words, err, "%s", fixed[i]);
    if (rc == 0) /* before `args`, which may name another */
        rc = strings_add(&words, err, "--state-dir=%s/state", mount->folder);
    for (size_t i = 0; rc == 0 && i < args->count; i++)
        rc = strings_add(&words, err, "%s", args->items[i]);
    if (rc == 0)
        rc = strings_add(&words, err, "%s", mount->point);
    if (rc == 0)
        rc = spawn(mount, words.items, err);
    strings_free(&words);
    return rc < 0 ? rc : await_mount(mount, err);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)remove(path);
    return 0;
}

void own_mount_stop(struct own_mount *mount)
{
    struct error ignored;

    if (mount->pid > 0) {
        kill(mount->pid, SIGTERM);
        while (waitpid(mount->pid, NULL, 0) < 0 && errno == EINTR)
            continue;
    }
    if (*mount->folder) {
        mount_point_unmount(mount->point, true, &ignored); /* it is there if the child crashed */
        nftw(mount->folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
    }
    *mount = (struct own_mount){0};
}

int own_mount_counters(const struct own_mount *mount, struct mount_counters *out, struct error *err)
{
    json_int_t fuse;
    json_int_t origin;
    json_int_t filling;
    json_int_t capacity;
    const char *transport;
    json_t *answer;

    int rc = control_ask(mount->point, CONTROL_COUNTERS, &answer, err);
    if (rc < 0)
        return rc;
    if (json_unpack(answer, "{s:{s:I}, s:[{s:I, s:I, s:I, s:s}]}", "fuse", "read_bytes", &fuse,
                    "workers", "origin_bytes", &origin, "filling_blocks", &filling,
                    "capacity_bytes", &capacity, "transport", &transport) < 0) {
        rc = error_set(err, -EIO, "the worker is down, so its counters cannot be read");
    } else {
        *out = (struct mount_counters){(uint64_t)fuse, (uint64_t)origin, (uint64_t)filling,
                                       (uint64_t)capacity};
        (void)snprintf(out->transport, sizeof out->transport, "%s", transport);
    }
    json_decref(answer);
    return rc;
}
