#include "fs/premount.h"

#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/proc.h"
#include "base/text.h"

#define LEAD "/dev/fd/"
#define IN_ESTATE "fuse-premount"
#define FUSE_DEVICE makedev(10, 229)

bool premount_is_named(const char *mount_point)
{
    if (!text_starts_with(mount_point, LEAD))
        return false;
    const char *digits = mount_point + strlen(LEAD);
    return *digits && digits[strspn(digits, "0123456789")] == '\0';
}

/* The kernel queues its INIT as it mounts, so there is nothing to wait for. */
static int check(const char *name, int fd, struct error *err)
{
    struct pollfd device = {fd, POLLIN};
    struct stat status;

    if (fd <= STDERR_FILENO || fstat(fd, &status) < 0 || !S_ISCHR(status.st_mode) ||
        status.st_rdev != FUSE_DEVICE)
        return error_set(err, -EBADF,
                         "%s is not an open /dev/fuse; such a mount point is for a program like "
                         "Apptainer to give",
                         name);
    (void)poll(&device, 1, 0);
    if (device.revents & POLLERR)
        return error_set(err, -ENOTCONN, "nothing is mounted with %s; mount it first", name);
    if (!(device.revents & POLLIN))
        return error_set(err, -EBUSY, "another daemon has served %s; mount it anew", name);
    return 0;
}

int premount_adopt(const char *mount_point, struct estate *estate, struct error *err)
{
    int fd = (int)MIN(strtol(mount_point + strlen(LEAD), NULL, 10), INT_MAX);

    if (check(mount_point, fd, err) < 0 || estate_put(estate, IN_ESTATE, fd, err) < 0)
        return err->code;
    close(fd);
    return 0;
}

int premount_take(struct estate *estate, struct error *err)
{
    int fd = estate_get(estate, IN_ESTATE);

    estate_remove(estate, IN_ESTATE);
    return fd < 0 ? error_sys(err, fd, "cannot use the descriptor of the mount") : fd;
}

dev_t premount_number(int fd)
{
    char file[32];

    (void)snprintf(file, sizeof file, "/proc/self/fdinfo/%d", fd);
    return makedev(0, (unsigned)MAX(proc_number(file, "fuse_connection:"), 0));
}
