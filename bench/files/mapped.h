/* Reads from a mapped file. One that has shrunk or cannot be read is an error, and no SIGBUS. */
#pragma once

#include <stddef.h>

/* Touches each page of `from`, or copies it all unless `to` is NULL. Any thread. 0 or -EFAULT. */
int mapped_read(void *to, const void *from, size_t size);
