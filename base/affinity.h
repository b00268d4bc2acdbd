/* Where a process runs and where its memory lies. Threads inherit both, so call these before any.
 */
#pragma once

#include <sched.h>
#include <stdbool.h>

#include "base/error.h"

/* A list as the kernel writes them: "0-7,16,18-23". */
int affinity_parse(const char *text, cpu_set_t *out, struct error *err);

/* Keeps to those of `cpus` that are allowed already. -EINVAL if there are none. */
int affinity_confine(const cpu_set_t *cpus, struct error *err);

/* Keeps to a NUMA node's processors, and takes its memory for as long as it has some. */
int affinity_settle_on_node(int node, struct error *err);

bool affinity_has_several_nodes(void);
