/* Sizes and durations as people write them. */
#pragma once

#include "base/error.h"

/* "4096", "512M", "1.5 GiB", "64gb": every unit is binary. "25%" is of memory_allowed_bytes(). */
int units_parse_size(const char *text, uint64_t *bytes, struct error *err);

/* "100" is in MB/s. "500k", "1.5 GB/s": these are decimal, and only "MiB/s" and the like binary. */
int units_parse_rate(const char *text, uint64_t *bytes_per_s, struct error *err);

/* "250ms", "1s", "1.5 min", "2h", "7d", "0", or "forever" for FOREVER_MS. */
int units_parse_duration(const char *text, int64_t *ms, struct error *err);

struct size_text {
    char text[24];
};

/* "784 B", "1.5 GiB". Use as units_size(bytes).text within one expression. */
struct size_text units_size(uint64_t bytes);
