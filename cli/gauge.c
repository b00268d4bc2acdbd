#include "cli/gauge.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/units.h"
#include "cli/command.h"

#define SAMPLE_MS 500
#define PLAIN_FIRST_MS 2000
#define PLAIN_MS_MAX 60000
#define TEXT_MAX 128

struct gauge gauge_start(void)
{
    return (struct gauge){progress_start(), clock_now_ms() + PLAIN_FIRST_MS};
}

/* In bytes a second; 0 until it is known. */
static double recent_rate(struct gauge *gauge, uint64_t bytes)
{
    int64_t now_ms = clock_now_ms();
    size_t count = gauge->sample_count;

    if (count == 0 || now_ms - gauge->samples[(count - 1) % GAUGE_SAMPLES].ms >= SAMPLE_MS) {
        gauge->samples[count % GAUGE_SAMPLES] = (typeof(*gauge->samples)){now_ms, bytes};
        gauge->sample_count = ++count;
    }
    size_t oldest = count > GAUGE_SAMPLES ? count % GAUGE_SAMPLES : 0;
    return (double)(bytes - gauge->samples[oldest].bytes) * 1000 /
           (double)MAX(now_ms - gauge->samples[oldest].ms, 1);
}

static void describe_fetching(struct gauge *gauge, const struct job_counts *counts,
                              char text[TEXT_MAX])
{
    double rate = recent_rate(gauge, counts->fetched_bytes);
    uint64_t left_bytes = counts->due_bytes - MIN(counts->fetched_bytes, counts->due_bytes);
    char left[48] = "";

    if (left_bytes == 0) {
        (void)snprintf(left, sizeof left, ", checking");
    } else if (rate > 0) {
        uint64_t seconds = (uint64_t)((double)left_bytes / rate) + 1;

        (void)snprintf(left, sizeof left, ", %" PRIu64 ":%02" PRIu64 ":%02" PRIu64 " left",
                       seconds / 3600, seconds / 60 % 60, seconds % 60);
    }
    (void)snprintf(text, TEXT_MAX, "%s of %s, %.*f MB/s%s", units_size(counts->fetched_bytes).text,
                   units_size(counts->due_bytes).text, rate < 10e6, rate / 1e6, left);
}

void gauge_show(struct gauge *gauge, enum job_kind kind, const struct job_status *status)
{
    const struct job_counts *counts = &status->counts;
    bool is_fetching = status->phase >= JOB_WORKING && (kind == JOB_LOAD || kind == JOB_PIN);
    int64_t now_ms = clock_now_ms();
    char text[TEXT_MAX];

    if (is_fetching && counts->due_bytes == 0)
        (void)snprintf(text, sizeof text, "checking %" PRIu64 " files", counts->files);
    else if (is_fetching)
        describe_fetching(gauge, counts, text);
    else if (status->phase < JOB_WORKING)
        (void)snprintf(text, sizeof text, "found %" PRIu64 " files so far, %s", counts->files,
                       units_size(counts->bytes).text);
    else
        (void)snprintf(text, sizeof text, "%s %s so far", kind == JOB_FREE ? "freed" : "unpinned",
                       units_size(counts->freed_bytes + counts->released_bytes).text);
    gauge->line.total = is_fetching ? counts->due_bytes : 0;
    progress_draw(&gauge->line, counts->fetched_bytes, text);
    if (!gauge->line.visible && now_ms >= gauge->next_plain_ms) {
        say("%s", text);
        gauge->next_plain_ms = now_ms + MIN(now_ms - gauge->line.start_ms, PLAIN_MS_MAX);
    }
}

void gauge_wipe(const struct gauge *gauge)
{
    progress_end(&gauge->line);
}
