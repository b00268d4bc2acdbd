#include "base/memory.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"

/* The lowest number in `file` of control group `group` and of the groups above it. */
static uint64_t lowest_limit(const char *hierarchy, char *group, const char *file)
{
    uint64_t lowest = UINT64_MAX;

    for (;;) {
        char path[PATH_MAX];
        char line[32];

        (void)snprintf(path, sizeof path, "%s%s/%s", hierarchy, group, file);
        FILE *stream = fopen(path, "re");
        if (stream) {
            uint64_t limit = fgets(line, sizeof line, stream) ? strtoull(line, NULL, 10) : 0;
            if (limit > 0) /* "max" reads as 0 */
                lowest = MIN(lowest, limit);
            (void)fclose(stream);
        }
        char *slash = strrchr(group, '/');
        if (!slash)
            return lowest;
        *slash = '\0';
    }
}

uint64_t memory_allowed_bytes(void)
{
    uint64_t allowed = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    FILE *groups = fopen("/proc/self/cgroup", "re");
    char line[PATH_MAX / 2];

    if (!groups)
        return allowed;
    while (fgets(line, sizeof line, groups)) {
        char *version1 = strstr(line, ":memory:");
        uint64_t limit = UINT64_MAX;

        line[strcspn(line, "\n")] = '\0';
        if (strncmp(line, "0::", 3) == 0)
            limit = lowest_limit("/sys/fs/cgroup", line + 3, "memory.max");
        else if (version1)
            limit = lowest_limit("/sys/fs/cgroup/memory", version1 + strlen(":memory:"),
                                 "memory.limit_in_bytes");
        allowed = MIN(allowed, limit);
    }
    (void)fclose(groups);
    return allowed;
}
