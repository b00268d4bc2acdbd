/* Gives a file or a directory its owner, mode and time. */
#include <fcntl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/proc.h"
#include "ufs/local.h"

bool local_means_not_allowed(int code)
{
    return code == EPERM || code == EINVAL || code == EOPNOTSUPP || code == ENOSYS;
}

static int apply_owner(int fd, const struct attributes *attributes, bool is_new)
{
    uid_t uid = attributes->given & ATTRIBUTE_UID ? attributes->uid : (uid_t)-1;
    gid_t gid = attributes->given & ATTRIBUTE_GID ? attributes->gid : (gid_t)-1;
    struct stat status;

    if (attributes->given & ATTRIBUTE_GID_YIELDS && fstat(fd, &status) == 0 &&
        status.st_gid != getegid())
        gid = (gid_t)-1;
    int rc = fchownat(fd, "", uid, gid, AT_EMPTY_PATH);
    /* The group alone may be ours to give. */
    if (rc < 0 && is_new && local_means_not_allowed(errno))
        rc = fchownat(fd, "", (uid_t)-1, gid, AT_EMPTY_PATH);
    return rc;
}

/* A directory keeps the bits that no mount shows: its group's inheritance, and stickiness. */
static int apply_mode(int fd, const char *name, mode_t mode)
{
    struct stat status;

    if (fstat(fd, &status) < 0)
        return -1;
    mode &= ACCESSPERMS;
    if (S_ISDIR(status.st_mode))
        mode |= status.st_mode & (S_ISGID | S_ISVTX);
    int rc = fchmod(fd, mode);
    return rc < 0 && errno == EBADF ? chmod(name, mode) : rc;
}

static int apply_time(int fd, const char *name, int64_t mtime_ns)
{
    int64_t fraction_ns = (mtime_ns % NS_PER_S + NS_PER_S) % NS_PER_S;
    const struct timespec times[] = {
        {.tv_nsec = UTIME_OMIT}, {mtime_ns / NS_PER_S - (mtime_ns % NS_PER_S < 0), fraction_ns}};

    int rc = futimens(fd, times);
    return rc < 0 && errno == EBADF ? utimensat(AT_FDCWD, name, times, 0) : rc;
}

static int judge(int result, bool is_new, const char *what, struct error *err)
{
    if (result == 0 || (is_new && local_means_not_allowed(errno)))
        return 0;
    tree_change_error(errno == EOPNOTSUPP ? -EPERM : -errno, err);
    return error_wrap(err, "cannot set its %s", what);
}

int local_apply(int fd, const struct attributes *attributes, bool is_new, struct error *err)
{
    const struct proc_path name = proc_fd_path(fd); /* by which one of O_PATH can be changed */
    int rc = 0;

    if (attributes->given & (ATTRIBUTE_UID | ATTRIBUTE_GID))
        rc = judge(apply_owner(fd, attributes, is_new), is_new, "owner", err);
    if (rc == 0 && attributes->given & ATTRIBUTE_MODE)
        rc = judge(apply_mode(fd, name.text, attributes->mode), is_new, "mode", err);
    if (rc == 0 && attributes->given & ATTRIBUTE_MTIME)
        rc = judge(apply_time(fd, name.text, attributes->mtime_ns), is_new, "time", err);
    return rc;
}
