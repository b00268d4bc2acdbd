/* How much memory there is to size caches by. */
#pragma once

#include <stdint.h>

/* The machine's, or the limit of this process's control group if that is lower. It reads files. */
uint64_t memory_allowed_bytes(void);
