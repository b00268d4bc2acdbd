#include "bench/page/page_file.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/path.h"
#include "bench/page/page.h"

/* Every report begins with this, and is known by it. */
#define MARK "<!-- A report by fsbench"
#define FIRST_LINE MARK ", which may replace it. Format 1. -->\n"

static bool has_ending(const char *path, const char *ending)
{
    return strcasecmp(strrchr(path, '.') ?: "", ending) == 0;
}

static bool has_mark(const char *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    char start[sizeof MARK] = "";

    if (fd < 0)
        return false;
    bool is_marked = read(fd, start, sizeof start - 1) > 0 && strcmp(start, MARK) == 0;
    (void)close(fd);
    return is_marked;
}

/* `old->st_mode` is 0 if there is nothing to replace. */
static int examine(const char *path, struct stat *old, struct error *err)
{
    if (lstat(path, old) < 0) {
        old->st_mode = 0;
        return errno == ENOENT ? 0 : error_sys(err, -errno, "cannot write %s", path);
    }
    if (!S_ISREG(old->st_mode) || !has_mark(path))
        return error_set(err, -EEXIST,
                         "%s exists and is not a report of fsbench's; give --report another name",
                         path);
    return 0;
}

/* Beside `path`, since a rename stays within a filesystem. Returns the descriptor. */
static int open_draft(const char *path, char draft[PATH_MAX], struct error *err)
{
    if (snprintf(draft, PATH_MAX, "%.*s.fsbench-report-%d-%jx", (int)(path_name(path) - path), path,
                 getpid(), (uintmax_t)clock_date_ns()) >= PATH_MAX)
        return error_sys(err, -ENAMETOOLONG, "cannot write %s", path);
    int fd = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    return fd < 0 ? error_sys(err, -errno, "cannot write %s", path) : fd;
}

int page_file_check(const char *path, struct error *err)
{
    char draft[PATH_MAX];
    struct stat old;

    if (!has_ending(path, ".html") && !has_ending(path, ".htm") && !has_ending(path, ".svg"))
        return error_set(err, -EINVAL, "--report: '%s' must end in .html, or in .svg for one chart",
                         path);
    int fd = examine(path, &old, err) ?: open_draft(path, draft, err);
    if (fd < 0)
        return fd;
    (void)close(fd);
    (void)unlink(draft);
    return 0;
}

/* Closes `fd`. */
static int fill(int fd, const char *path, const json_t *result, const struct column *columns,
                struct error *err)
{
    FILE *out = fdopen(fd, "w");

    if (!out) {
        (void)close(fd);
        return error_no_memory(err);
    }
    (void)fputs(FIRST_LINE, out);
    int rc = (has_ending(path, ".svg") ? page_print_chart : page_print)(result, columns, out, err);
    if (rc == 0 && (fflush(out) != 0 || ferror(out) || fsync(fd) < 0))
        rc = error_sys(err, -(errno ?: EIO), "cannot write %s", path);
    if (fclose(out) != 0 && rc == 0)
        rc = error_sys(err, -errno, "cannot write %s", path);
    return rc;
}

/* Looks again, since a run may take hours. */
static int put_in_place(const char *draft, const char *path, struct error *err)
{
    struct stat old;

    if (examine(path, &old, err) < 0)
        return err->code;
    if (old.st_mode)
        (void)chmod(draft, old.st_mode & ACCESSPERMS);
    int rc = renameat2(AT_FDCWD, draft, AT_FDCWD, path, old.st_mode ? 0 : RENAME_NOREPLACE);
    if (rc < 0 && errno == EINVAL) /* NFS, and many FUSE filesystems, take no flags */
        rc = rename(draft, path);
    return rc < 0 ? error_sys(err, -errno, "cannot write %s", path) : 0;
}

int page_file_write(const char *path, const json_t *result, const struct column *columns,
                    struct error *err)
{
    char draft[PATH_MAX];

    int fd = open_draft(path, draft, err);
    if (fd < 0)
        return fd;
    int rc = fill(fd, path, result, columns, err) ?: put_in_place(draft, path, err);
    if (rc < 0)
        (void)unlink(draft);
    return rc;
}
