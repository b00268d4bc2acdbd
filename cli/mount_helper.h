/* warmfs as mount(8)'s helper. It turns fstab's words into a `warmfs mount`, and runs that. */
#pragma once

#include <stdbool.h>

#define MOUNT_HELPER_NAME "mount.warmfs"
#define MOUNT_HELPER_USAGE \
    MOUNT_HELPER_NAME " SOURCE MOUNTPOINT [-sfnv] [-N NAMESPACE] [-o OPTION,...]"

/* As mount.warmfs; or as mount.fuse3 calls it for the type fuse.warmfs: SOURCE DIR -o OPTIONS. */
bool mount_helper_is_called(int count, char **words);

/* Returns one of mount(8)'s exit statuses. */
int mount_helper_run(int count, char **words);
