#include "base/affinity.h"

#include <ctype.h>
#include <dirent.h>
#include <limits.h>
#include <linux/mempolicy.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define NODES "/sys/devices/system/node/"
#define NODES_MAX 1024
#define WORD_BITS (CHAR_BIT * sizeof(unsigned long))

static bool take_number(const char **text, unsigned long *out)
{
    char *end;

    if (!isdigit((unsigned char)**text))
        return false;
    *out = strtoul(*text, &end, 10);
    *text = end;
    return *out < CPU_SETSIZE;
}

static bool take_range(const char **text, cpu_set_t *set)
{
    unsigned long first;

    if (!take_number(text, &first))
        return false;
    unsigned long last = first;
    if (**text == '-') {
        ++*text;
        if (!take_number(text, &last) || last < first)
            return false;
    }
    for (; first <= last; first++)
        CPU_SET(first, set);
    return true;
}

int affinity_parse(const char *text, cpu_set_t *out, struct error *err)
{
    CPU_ZERO(out);
    for (const char *at = text; take_range(&at, out) && (!*at || *at == ','); at++)
        if (!*at)
            return 0;
    return error_set(err, -EINVAL, "\"%.100s\" is not a list of processors; write it as 0-7,16-23",
                     text);
}

/* A library may have started threads already. One that has just ended is no fault. */
static void confine_others(const cpu_set_t *cpus)
{
    DIR *threads = opendir("/proc/self/task");

    if (!threads)
        return;
    for (const struct dirent *thread; (thread = readdir(threads));)
        (void)sched_setaffinity((pid_t)strtol(thread->d_name, NULL, 10), sizeof *cpus, cpus);
    closedir(threads);
}

int affinity_confine(const cpu_set_t *cpus, struct error *err)
{
    cpu_set_t allowed;

    if (sched_getaffinity(0, sizeof allowed, &allowed) < 0)
        return error_sys(err, -errno, "cannot tell which processors are allowed");
    CPU_AND(&allowed, &allowed, cpus);
    if (CPU_COUNT(&allowed) == 0)
        return error_set(err, -EINVAL, "this process may run on none of those processors");
    if (sched_setaffinity(0, sizeof allowed, &allowed) < 0)
        return error_sys(err, -errno, "cannot choose processors");
    confine_others(&allowed);
    return 0;
}

static int read_list(const char *path, cpu_set_t *out, struct error *err)
{
    FILE *file = fopen(path, "re");
    char line[4096] = "";

    if (!file)
        return error_sys(err, -errno, "cannot read %s", path);
    if (fgets(line, sizeof line, file))
        line[strcspn(line, "\n")] = '\0';
    (void)fclose(file);
    return affinity_parse(line, out, err);
}

int affinity_settle_on_node(int node, struct error *err)
{
    unsigned long nodes[NODES_MAX / WORD_BITS] = {0};
    char path[sizeof NODES + 32];
    cpu_set_t cpus;

    if (node < 0 || node >= NODES_MAX)
        return error_set(err, -EINVAL, "there is no NUMA node %d", node);
    (void)snprintf(path, sizeof path, NODES "node%d/cpulist", node);
    int rc = read_list(path, &cpus, err);
    if (rc == 0)
        rc = affinity_confine(&cpus, err);
    if (rc < 0)
        return rc;
    /* Preferred and not bound, because a cache may be larger than a node. */
    nodes[(unsigned)node / WORD_BITS] = 1UL << (unsigned)node % WORD_BITS;
    if (syscall(SYS_set_mempolicy, MPOL_PREFERRED, nodes, NODES_MAX + 1) < 0)
        return error_sys(err, -errno, "it runs there, but cannot ask for memory there");
    return 0;
}

bool affinity_has_several_nodes(void)
{
    struct error ignored;
    cpu_set_t nodes; /* they are listed as processors are */

    return read_list(NODES "online", &nodes, &ignored) == 0 && CPU_COUNT(&nodes) > 1;
}
