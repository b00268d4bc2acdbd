#include "bench/run/machine.h"

#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>

#include "base/memory.h"
#include "base/text.h"
#include "base/thread.h"

#define LINE_BYTES 256

/* False where the kernel gives no name, as on most Arm machines. */
static bool find_processor(char name[LINE_BYTES])
{
    FILE *info = fopen("/proc/cpuinfo", "re");
    char line[LINE_BYTES];
    char *colon = NULL;

    if (!info)
        return false;
    while (!colon && fgets(line, sizeof line, info))
        colon = text_starts_with(line, "model name") ? strchr(line, ':') : NULL;
    (void)fclose(info);
    if (colon)
        (void)text_escape(name, LINE_BYTES, text_trim(colon + 1));
    return colon != NULL;
}

json_t *machine_describe(void)
{
    struct utsname system = {0};
    char processor[LINE_BYTES];
    char host[LINE_BYTES];

    (void)uname(&system);
    (void)text_escape(host, sizeof host, system.nodename);
    return json_pack("{ss ss ss ss? si sI}", "host", host, "kernel", system.release, "architecture",
                     system.machine, "processor", find_processor(processor) ? processor : NULL,
                     "cpus", (int)thread_cpu_count(), "memory_bytes",
                     (json_int_t)memory_allowed_bytes());
}
