/* Mount points as seen from outside. Nothing here waits long for a daemon that is frozen. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

#include "base/error.h"

/* fusermount3 mounts without that file, which a minimal root lacks, but does not unmount. */
#define MTAB_CURE "have root run ln -s /proc/self/mounts /etc/mtab"

/*
 * Finds the real path, clears a dead warmfs mount from it, and checks that this user can mount
 * there. The error names the cure.
 */
int mount_point_check(const char *path, char real[PATH_MAX], struct error *err);

/* Unmounts a warmfs mount, and nothing else. With `lazily`, also one that is in use. */
int mount_point_unmount(const char *path, bool lazily, struct error *err);

/* Whether the mount at the real path `real` takes writes. It asks no daemon. */
bool mount_point_is_writable(const char *real);

/* Finds a warmfs mount at or below the real path `folder`. */
bool mount_point_find_below(const char *folder, char found[PATH_MAX]);

/* How many bytes of `below`, a path from `folder`, lead to the innermost warmfs mount on its way.
 */
size_t mount_point_find_within(const char *folder, const char *below);

/* Whether `path` lies in a warmfs mount. Only following the path may ask a daemon. */
bool mount_point_covers(const char *path);

/* Whether `path` leads into the mount with that number. It asks no daemon. */
bool mount_point_has_device(const char *path, dev_t device);
