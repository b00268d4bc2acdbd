/* What a result was measured on. */
#pragma once

#include <jansson.h>

/* {"host", "kernel", "architecture", "processor", "cpus", "memory_bytes"}; NULL without memory. */
json_t *machine_describe(void);
