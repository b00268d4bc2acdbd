#include "fs/mount_point.h"

#include <errno.h>
#include <fcntl.h>
#include <mntent.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/path.h"
#include "base/proc.h"
#include "fs/capture.h"

#define MOUNT_TYPE "fuse.warmfs"
#define RELEASES_WAIT_S 10
#define VERDICT_MS 5000
#define BUSY_TRIES 20
#define BUSY_PAUSE_MS 15

/* Like realpath(), which would stat the last name and so fail on a dead mount. */
static int find_real_path(const char *path, char real[PATH_MAX])
{
    int fd = open(path, O_PATH | O_CLOEXEC);

    if (fd < 0)
        return -errno;
    ssize_t length = readlink(proc_fd_path(fd).text, real, PATH_MAX - 1);
    int rc = length < 0 ? -errno : 0;
    close(fd);
    real[MAX(length, 0)] = '\0';
    return rc;
}

/* Only the last mount at one place counts, because it lies on top. */
static bool find_mount(const char *real, bool or_below, char found[PATH_MAX])
{
    FILE *table = setmntent("/proc/self/mounts", "re");
    char strings[4 * PATH_MAX];
    struct mntent mount;

    *found = '\0';
    if (!table)
        return false;
    while (getmntent_r(table, &mount, strings, sizeof strings)) {
        const char *below = path_below(real + 1, mount.mnt_dir + 1);
        if (below && (or_below || !*below) && strcmp(mount.mnt_type, MOUNT_TYPE) == 0)
            (void)snprintf(found, PATH_MAX, "%s", mount.mnt_dir);
        else if (strcmp(mount.mnt_dir, found) == 0)
            *found = '\0';
    }
    endmntent(table);
    return *found;
}

static bool is_warmfs_mount(const char *real)
{
    char found[PATH_MAX];

    return find_mount(real, false, found);
}

bool mount_point_find_below(const char *folder, char found[PATH_MAX])
{
    return find_mount(folder, true, found);
}

size_t mount_point_find_within(const char *folder, const char *below)
{
    char real[PATH_MAX];
    char strings[4 * PATH_MAX];
    struct mntent mount;
    size_t longest = 0;

    FILE *table = find_real_path(folder, real) < 0 ? NULL : setmntent("/proc/self/mounts", "re");
    if (!table)
        return 0;
    while (getmntent_r(table, &mount, strings, sizeof strings)) {
        const char *inner = path_below(real + 1, mount.mnt_dir + 1);

        if (inner && path_below(inner, below) && strcmp(mount.mnt_type, MOUNT_TYPE) == 0)
            longest = MAX(longest, strlen(inner));
    }
    endmntent(table);
    return longest;
}

/* A line has the device as its third word, and the type after " - ". Paths have no spaces. */
static bool is_warmfs_device(unsigned major, unsigned minor)
{
    FILE *table = fopen("/proc/self/mountinfo", "re");
    char wanted[32];
    char device[32];
    char *line = NULL;
    size_t room = 0;
    bool is_ours = false;

    if (!table)
        return false;
    (void)snprintf(wanted, sizeof wanted, "%u:%u", major, minor);
    while (!is_ours && getline(&line, &room, table) > 0)
        is_ours = strstr(line, " - " MOUNT_TYPE " ") && sscanf(line, "%*s %*s %31s", device) == 1 &&
                  strcmp(device, wanted) == 0;
    free(line);
    (void)fclose(table);
    return is_ours;
}

bool mount_point_covers(const char *path)
{
    struct statx there;

    return statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, 0, &there) == 0 &&
           is_warmfs_device(there.stx_dev_major, there.stx_dev_minor);
}

bool mount_point_has_device(const char *path, dev_t device)
{
    struct statx there;

    return statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, 0, &there) == 0 &&
           makedev(there.stx_dev_major, there.stx_dev_minor) == device;
}

/* The kernel answers for a dead mount at once. A frozen one keeps only the child waiting. */
static bool is_dead(const char *real)
{
    struct statx ignored;
    bool verdict = false;
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return false;
    pid_t child = fork();
    if (child == 0) {
        dup2(ends[1], STDIN_FILENO);
        closefrom(STDOUT_FILENO);
        verdict = statx(AT_FDCWD, real, AT_STATX_FORCE_SYNC, STATX_BASIC_STATS, &ignored) < 0 &&
                  (errno == ENOTCONN || errno == ECONNABORTED);
        _exit(write(STDIN_FILENO, &verdict, sizeof verdict) < 0);
    }
    close(ends[1]);
    if (child > 0 && poll(&(struct pollfd){ends[0], POLLIN}, 1, VERDICT_MS) > 0) {
        (void)!read(ends[0], &verdict, sizeof verdict);
        (void)waitpid(child, NULL, 0);
    } else if (child > 0) {
        kill(child, SIGKILL);
    }
    close(ends[0]);
    return verdict;
}

/* Programs may still have files of the dead mount open, so it is detached. */
static int clear_dead_mounts(const char *path, const char *real, struct error *err)
{
    while (is_warmfs_mount(real)) {
        if (!is_dead(real))
            return error_set(err, -EBUSY,
                             "%s is already a warmfs mount; run warmfs unmount on it first", path);
        if (mount_point_unmount(real, true, err) < 0)
            return error_wrap(err, "cannot clear the dead mount on %s", path);
        log_info("cleared the dead mount on %s", real);
    }
    return 0;
}

static int check_device(struct error *err)
{
    int fd = open("/dev/fuse", O_RDWR | O_CLOEXEC);

    if (fd >= 0) {
        close(fd);
        return 0;
    }
    if (errno == EACCES)
        return error_set(err, -EACCES,
                         "this user may not open /dev/fuse; have root run chmod 666 /dev/fuse");
    return error_set(err, -ENODEV,
                     "cannot open /dev/fuse (%s); run modprobe fuse, or give the container "
                     "--device /dev/fuse --cap-add SYS_ADMIN",
                     strerror(errno));
}

int mount_point_check(const char *path, char real[PATH_MAX], struct error *err)
{
    struct stat status;

    int rc = find_real_path(path, real);
    if (rc == -ENOENT)
        return error_set(err, rc, "the mount point %s does not exist; make it with mkdir -p", path);
    if (rc == 0 && clear_dead_mounts(path, real, err) < 0)
        return err->code;
    if (rc < 0 || stat(real, &status) < 0)
        return error_sys(err, rc < 0 ? rc : -errno, "cannot use the mount point %s", path);
    if (!S_ISDIR(status.st_mode))
        return error_set(err, -ENOTDIR, "the mount point %s is a file; name a directory", path);
    if (geteuid() != 0 && access(real, W_OK) < 0)
        return error_set(
            err, -EACCES,
            "this user may not write to the mount point %s; use a directory of your own", path);
    return check_device(err);
}

static int run_fusermount(const char *real, bool lazily, struct error *err)
{
    char *args[] = {"fusermount3", lazily ? "-uz" : "-u", "--", (char *)real, NULL};
    struct capture capture;
    int status = 0;
    pid_t child;

    capture_begin(&capture);
    int code = posix_spawnp(&child, args[0], NULL, NULL, args, environ);
    if (code == 0 && waitpid(child, &status, 0) < 0)
        code = errno;
    capture_end(&capture);
    if (code != 0)
        return error_sys(err, -code, "cannot run fusermount3, which the package fuse3 holds");
    if (status != 0 && access("/etc/mtab", F_OK) < 0)
        return error_set(err, -EIO, "%s; " MTAB_CURE, capture.text);
    if (status != 0)
        return error_set(err, strstr(capture.text, strerror(EBUSY)) ? -EBUSY : -EIO, "%s",
                         capture.text);
    return 0;
}

bool mount_point_is_writable(const char *real)
{
    FILE *table = setmntent("/proc/self/mounts", "re");
    char strings[4 * PATH_MAX];
    struct mntent mount;
    bool is_writable = false;

    while (table && getmntent_r(table, &mount, strings, sizeof strings))
        if (strcmp(mount.mnt_dir, real) == 0)
            is_writable = hasmntopt(&mount, MNTOPT_RW);
    if (table)
        endmntent(table);
    return is_writable;
}

/*
 * Waits for the files that are published only at their release, such as empty ones. A child asks,
 * so that a frozen daemon can still be unmounted.
 */
static void await_releases(const char *real)
{
    pid_t child = fork();

    if (child == 0) {
        (void)signal(SIGALRM, SIG_DFL);
        alarm(RELEASES_WAIT_S);
        int fd = open(real, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        _exit(fd < 0 || fsync(fd) < 0);
    }
    if (child > 0)
        (void)waitpid(child, NULL, 0);
}

static int try_unmount(const char *path, const char *real, bool lazily, struct error *err)
{
    if (umount2(real, UMOUNT_NOFOLLOW | (lazily ? MNT_DETACH : 0)) == 0)
        return 0;
    return errno == EPERM ? run_fusermount(real, lazily, err)
                          : error_sys(err, -errno, "cannot unmount %s", path);
}

int mount_point_unmount(const char *path, bool lazily, struct error *err)
{
    char real[PATH_MAX];

    int rc = find_real_path(path, real);
    if (rc < 0)
        return error_sys(err, rc, "cannot find %s", path);
    if (!is_warmfs_mount(real))
        return error_set(err, -EINVAL, "%s is not the mount point of a warmfs mount", path);
    if (!lazily && mount_point_is_writable(real))
        await_releases(real);
    /* `top` and `trace` keep it busy for a moment with each question. */
    for (int tries = 1; (rc = try_unmount(path, real, lazily, err)) == -EBUSY && tries < BUSY_TRIES;
         tries++)
        clock_sleep_ms(BUSY_PAUSE_MS);
    if (rc == -EBUSY)
        return error_set(err, rc, "%s is in use; leave it and close its files, or give --lazy",
                         path);
    return rc;
}
