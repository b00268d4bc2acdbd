#include "bench/soak/history.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "bench/run/result_json.h"
#include "bench/sorted.h"

const char *const gauge_keys[GAUGES] = {"memory_bytes", "shared_bytes", "descriptors"};

static uint64_t bytes_of(const char *line, const char *label)
{
    return text_starts_with(line, label) ? strtoull(line + strlen(label), NULL, 10) * KIB : 0;
}

bool gauges_read(pid_t pid, uint64_t values[GAUGES])
{
    char text[256];

    memset(values, 0, GAUGES * sizeof *values);
    (void)snprintf(text, sizeof text, "/proc/%d/status", pid);
    FILE *status = fopen(text, "re");
    if (!status)
        return false;
    while (fgets(text, sizeof text, status)) {
        values[GAUGE_MEMORY] += bytes_of(text, "RssAnon:") + bytes_of(text, "VmSwap:");
        values[GAUGE_SHARED] += bytes_of(text, "RssShmem:");
    }
    (void)fclose(status);

    (void)snprintf(text, sizeof text, "/proc/%d/fd", pid);
    DIR *descriptors = opendir(text);
    if (!descriptors)
        return false;
    for (const struct dirent *entry; (entry = readdir(descriptors));)
        values[GAUGE_DESCRIPTORS] += *entry->d_name != '.';
    (void)closedir(descriptors);
    return values[GAUGE_MEMORY] > 0;
}

static int64_t point_ms(const struct history *history)
{
    return (int64_t)HISTORY_POINT_MS << history->doublings;
}

static void merge(struct history_point *into, struct history_point from)
{
    into->samples += from.samples;
    for (size_t gauge = 0; gauge < GAUGES; gauge++)
        into->sums[gauge] += from.sums[gauge];
}

void history_add(struct history *history, int64_t at_ms, const uint64_t values[GAUGES])
{
    struct history_point sample = {1};

    for (; at_ms / point_ms(history) >= HISTORY_POINTS_MAX; history->doublings++) {
        for (size_t i = 1; i < HISTORY_POINTS_MAX; i++) {
            merge(&history->points[i / 2], history->points[i]);
            history->points[i] = (struct history_point){0};
        }
    }
    memcpy(sample.sums, values, sizeof sample.sums);
    merge(&history->points[at_ms / point_ms(history)], sample);
}

/* Leaves them sorted. */
static uint64_t median(uint64_t *values, size_t count)
{
    sorted_make_counts(values, count);
    return values[count / 2];
}

struct trend history_trend(const struct history *history, enum gauge gauge, int64_t settle_ms,
                           uint64_t allowance)
{
    uint64_t values[HISTORY_POINTS_MAX];
    int64_t end_ms = 0;
    size_t count = 0;

    for (int64_t i = 0; i < HISTORY_POINTS_MAX; i++) {
        const struct history_point *point = &history->points[i];

        if (point->samples > 0 && i * point_ms(history) >= settle_ms) {
            values[count++] = point->sums[gauge] / point->samples;
            end_ms = (i + 1) * point_ms(history);
        }
    }
    if (count < HISTORY_JUDGED_POINTS_MIN || end_ms < 2 * settle_ms)
        return (struct trend){0};

    size_t third = count / 3;
    uint64_t *last = values + count - third;
    struct trend trend = {true, false, median(values, third),
                          median(values + third, count - 2 * third), median(last, third)};
    trend.grows = *last > trend.first + allowance && trend.middle > trend.first + allowance / 4 &&
                  trend.last > trend.middle + allowance / 4;
    return trend;
}

json_t *history_describe(const struct history *history)
{
    json_t *series = json_pack("{s:[], s:[], s:[], s:[]}", "seconds", gauge_keys[GAUGE_MEMORY],
                               gauge_keys[GAUGE_SHARED], gauge_keys[GAUGE_DESCRIPTORS]);

    for (int64_t i = 0; i < HISTORY_POINTS_MAX; i++) {
        const struct history_point *point = &history->points[i];

        if (point->samples == 0)
            continue;
        json_array_append_new(json_object_get(series, "seconds"),
                              json_real((double)(i * point_ms(history)) / 1000));
        for (size_t gauge = 0; gauge < GAUGES; gauge++)
            json_array_append_new(json_object_get(series, gauge_keys[gauge]),
                                  result_count(point->sums[gauge] / point->samples));
    }
    return series;
}
