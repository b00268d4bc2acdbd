/* What /proc tells of this process and its machine. Unlike sysfs.h, never a copy. Any thread. */
#pragma once

#include <stdint.h>

struct proc_path {
    char text[32];
};

/* The link to what `fd` has open. Use as proc_fd_path(fd).text within one expression. */
struct proc_path proc_fd_path(int fd);

/* The decimal number after `label`, on the first line that starts with that; else -1. */
int64_t proc_number(const char *file, const char *label);
