/* warmfs as mount(8)'s helper. It turns fstab's words into those of `warmfs mount`, and runs that.
 */
#pragma once

#include <stdbool.h>

/* As mount.warmfs; or as mount.fuse3 calls it for the type fuse.warmfs: SOURCE DIR -o OPTIONS. */
bool mount_helper_is_called(int count, char **words);

/* Returns one of mount(8)'s exit statuses. */
int mount_helper_run(int count, char **words);
