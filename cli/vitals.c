#include "cli/vitals.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/clock.h"
#include "base/scarcity.h"
#include "ufs/source_flags.h"

static const struct metric build = {"warmfs_build_info", METRIC_GAUGE,
                                    "The release, and whether it is a mount or a worker."};
static const struct metric config = {"warmfs_config_hash", METRIC_GAUGE,
                                     "A number that differs when the flags or the sources do."};
static const struct metric started = {"warmfs_start_time_seconds", METRIC_GAUGE,
                                      "When the process started, since 1970."};
static const struct metric restarts_total = {
    "warmfs_restarts_total", METRIC_COUNTER,
    "Processes that have served before this one, and have crashed or made way."};
static const struct metric cpu = {"warmfs_cpu_seconds_total", METRIC_COUNTER,
                                  "Processor time that the process has used."};
static const struct metric processors = {"warmfs_processors", METRIC_GAUGE,
                                         "How many processors the process may run on."};
static const struct metric resident = {"warmfs_resident_bytes", METRIC_GAUGE,
                                       "The process's resident memory."};
static const struct metric descriptors = {"warmfs_open_descriptors", METRIC_GAUGE,
                                          "The process's open file descriptors."};

static void put_resident(struct sheet *sheet)
{
    FILE *file = fopen("/proc/self/statm", "re");
    char line[128];

    const char *pages = file && fgets(line, sizeof line, file) ? strchr(line, ' ') : NULL;
    if (pages)
        sheet_put(sheet, &resident, NULL, strtod(pages, NULL) * getpagesize());
    if (file)
        (void)fclose(file);
}

static void put_descriptors(struct sheet *sheet)
{
    DIR *folder = opendir("/proc/self/fd");
    int count = -3; /* two dots, and the folder's own */

    if (!folder)
        return;
    while (readdir(folder))
        count++;
    closedir(folder);
    sheet_put(sheet, &descriptors, NULL, count);
}

static void collect(struct collector *collector, struct sheet *sheet)
{
    const struct vitals *vitals = CONTAINER_OF(collector, struct vitals, collector);
    struct timespec used;

    sheet_put(sheet, &build, LABELS("version", WARMFS_VERSION, "role", vitals->role), 1);
    sheet_put(sheet, &config, NULL, vitals->config_hash);
    sheet_put_ns(sheet, &started, NULL, (uint64_t)vitals->started_ns);
    sheet_put_count(sheet, &restarts_total, NULL, vitals->restarts);
    if (clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used) == 0)
        sheet_put_ns(sheet, &cpu, NULL, (uint64_t)timespec_to_ns(used));
    sheet_put(sheet, &processors, NULL, thread_cpu_count());
    put_resident(sheet);
    put_descriptors(sheet);
    scarcity_collect(sheet);
}

void vitals_start(struct vitals *vitals, const char *role, uint64_t restarts)
{
    vitals->restarts = restarts;
    vitals->role = role;
    vitals->started_ns = clock_date_ns();
    metrics_register(&vitals->collector, collect);
}

static uint32_t hash_text(const char *text, uint32_t seed)
{
    return XXH32(text, strlen(text), seed);
}

/* A sum, since order is no change. Secrets are masked, or their hash could be searched for them. */
static uint32_t hash_flags(const struct strings *flags, uint32_t seed)
{
    uint32_t sum = seed;

    for (size_t i = 0; i < flags->count; i++)
        sum += hash_text(source_flag_shown(flags->items[i]).text, seed);
    return sum;
}

void vitals_note_config(struct vitals *vitals, const struct settings *settings,
                        const struct sources *sources)
{
    uint32_t sum = hash_flags(&settings->mount_flags, 0) + hash_flags(&settings->process_flags, 0);

    for (size_t i = 0; i < sources->count; i++) {
        const struct source *source = &sources->items[i];
        uint32_t place = hash_text(source->prefix, hash_text(source->store, 0));

        sum += hash_flags(&source->flags, hash_text(source->name ?: "", place));
    }
    vitals->config_hash = sum;
}
