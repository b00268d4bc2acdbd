/* What a read-only mount answers if whoever mounted it has not told the kernel that it is. */
#pragma once

#include "fs/gateway.h"

/* Makes each change EROFS. That takes real opens, or a shared mapping could dirty cached pages. */
void refusals_add_operations(struct fuse_lowlevel_ops *operations);
