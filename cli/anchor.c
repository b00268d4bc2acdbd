#include "cli/anchor.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "fs/control.h"
#include "fs/mount_point.h"

size_t anchor_tidy(const char *path, char *out)
{
    char *end = stpcpy(out, *path == '/' ? "" : ".");
    size_t plain_from = (size_t)(end - out);

    for (size_t length; *path; path += length + (path[length] == '/')) {
        length = strcspn(path, "/");
        if (length == 0 || (length == 1 && *path == '.'))
            continue;
        *end++ = '/';
        end = mempcpy(end, path, length);
        if (length == 2 && strncmp(path, "..", 2) == 0)
            plain_from = (size_t)(end - out);
    }
    *end = '\0';
    return plain_from;
}

static void cut_at(const char *whole, const char *end, struct anchor *out)
{
    (void)snprintf(out->path, sizeof out->path, "%.*s", end > whole ? (int)(end - whole) : 1,
                   end > whole ? whole : "/");
    (void)snprintf(out->below, sizeof out->below, "%s", end + (*end == '/'));
}

int anchor_find(const char *path, struct anchor *out)
{
    char whole[sizeof out->path];

    if (!*path || strlen(path) >= PATH_MAX)
        return *path ? -ENAMETOOLONG : -ENOENT;
    for (const char *end = whole + anchor_tidy(path, whole);; end = strchrnul(end + 1, '/')) {
        cut_at(whole, end, out);
        /* Another FUSE filesystem may lie on the way. */
        int fd = *end && !mount_point_covers(out->path) ? -ENOTTY : control_open(out->path);

        if (fd >= 0) {
            (void)close(fd);
            size_t inner = mount_point_find_within(out->path, out->below);
            if (inner > 0)
                cut_at(whole, end + 1 + inner, out);
            return 0;
        }
        if (!*end || (fd != -ENOTTY && fd != -EACCES))
            return fd;
    }
}
