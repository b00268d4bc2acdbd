#include "cli/status_text.h"

#include <limits.h>
#include <stdbool.h>

#include "base/text.h"
#include "base/units.h"
#include "base/util.h"
#include "cli/json_fields.h"
#include "fs/control.h"

static void print_text(const json_t *object, const char *key, const char *then)
{
    const char *text = json_string_value(json_object_get(object, key));
    char escaped[4 * PATH_MAX];

    text_escape(escaped, sizeof escaped, text ? text : "several sources");
    (void)printf("%s%s", escaped, then);
}

/* Rounded down, so that 100% means all of it. */
static unsigned percent_cached(const json_t *usage)
{
    uint64_t bytes = control_count(usage, "bytes");
    uint64_t cached = control_count(usage, "cached_bytes");

    return cached < bytes ? MIN((unsigned)(100.0 * (double)cached / (double)bytes), 99U) : 100;
}

static void print_usage(const json_t *usage)
{
    uint64_t files = control_count(usage, "files");

    if (!json_object_get(usage, "files"))
        return;
    (void)printf("  %ju file%s, %s, of which %s cached (%u%%)\n", (uintmax_t)files,
                 files == 1 ? "" : "s", units_size(control_count(usage, "bytes")).text,
                 units_size(control_count(usage, "cached_bytes")).text, percent_cached(usage));
    if (control_count(usage, "cached_bytes") > 0)
        (void)printf("  %s in RAM, %s on disk, %s pinned\n",
                     units_size(control_count(usage, "ram_bytes")).text,
                     units_size(control_count(usage, "disk_bytes")).text,
                     units_size(control_count(usage, "pinned_bytes")).text);
}

static void print_shares(const json_t *rows, const char *title, const char *key)
{
    json_t *row;
    size_t i;

    if (json_array_size(rows) > 0)
        (void)printf("  %6s %11s %11s %11s %11s  %s\n", "cached", "size", "RAM", "disk", "pinned",
                     title);
    json_array_foreach(rows, i, row) {
        (void)printf("  %5u%% %11s %11s %11s %11s  ", percent_cached(row),
                     units_size(control_count(row, "bytes")).text,
                     units_size(control_count(row, "ram_bytes")).text,
                     units_size(control_count(row, "disk_bytes")).text,
                     units_size(control_count(row, "pinned_bytes")).text);
        print_text(row, key, is_true_at(row, "directory") ? "/\n" : "\n");
    }
}

static void print_blocks(const json_t *blocks)
{
    static const char *const places[] = {"not cached", "RAM", "disk", "RAM and disk"};
    json_t *block;
    size_t i;

    if (json_array_size(blocks) > 0)
        (void)printf("  %6s %11s  %-12s %-6s  %s\n", "block", "size", "tier", "pinned", "worker");
    json_array_foreach(blocks, i, block) {
        (void)printf("  %6zu %11s  %-12s %-6s  ", i, units_size(control_count(block, "bytes")).text,
                     places[is_true_at(block, "ram") + 2 * is_true_at(block, "disk")],
                     is_true_at(block, "pinned") ? "yes" : "no");
        if (json_is_string(json_object_get(block, "worker")))
            print_text(block, "worker", "\n");
        else
            (void)puts("none is up");
    }
}

static void print_path(const json_t *path)
{
    const json_t *workers = json_object_get(path, "workers");

    print_text(path, "path", ": ");
    print_text(path, "source", "\n");
    print_usage(path);
    print_shares(json_object_get(path, "children"), "name", "name");
    print_blocks(json_object_get(path, "blocks"));
    if (control_count(path, "left_out") > 0)
        (void)printf("  and %ju more; see --limit\n", (uintmax_t)control_count(path, "left_out"));
    if (json_array_size(workers) > 1)
        print_shares(workers, "worker", "address");
}

static void print_worker(const json_t *worker)
{
    (void)fputs("worker ", stdout);
    print_text(worker, "address", "");
    if (is_true_at(worker, "up") &&
        !json_equal(json_object_get(worker, "address"), json_object_get(worker, "transport"))) {
        (void)fputs(" over ", stdout);
        print_text(worker, "transport", " (");
        print_text(worker, "transport_reason", ")");
    }
    if (!is_true_at(worker, "up")) {
        (void)fputs("\n  down: ", stdout);
        print_text(worker, "error", "\n");
        return;
    }
    (void)printf("\n  %s of %s used, %ju hits, %ju misses, %s from the origin\n",
                 units_size(control_count(worker, "used_bytes")).text,
                 units_size(control_count(worker, "capacity_bytes")).text,
                 (uintmax_t)control_count(worker, "hits"),
                 (uintmax_t)control_count(worker, "misses"),
                 units_size(control_count(worker, "origin_bytes")).text);
    if (control_count(worker, "disk_capacity_bytes") > 0)
        (void)printf("  %s of %s used on disk, %ju hits, %ju errors\n",
                     units_size(control_count(worker, "disk_used_bytes")).text,
                     units_size(control_count(worker, "disk_capacity_bytes")).text,
                     (uintmax_t)control_count(worker, "disk_hits"),
                     (uintmax_t)control_count(worker, "disk_errors"));
}

static void print_writes(const json_t *writes)
{
    json_t *kept;
    size_t i;

    if (!writes)
        return;
    (void)printf("  %ju files published (%s), %ju failed, %ju open; %s of %s staged in ",
                 (uintmax_t)control_count(writes, "published_files"),
                 units_size(control_count(writes, "published_bytes")).text,
                 (uintmax_t)control_count(writes, "failed_publishes"),
                 (uintmax_t)control_count(writes, "open_files"),
                 units_size(control_count(writes, "staged_bytes")).text,
                 units_size(control_count(writes, "staging_bytes")).text);
    print_text(writes, "staging_dir", "\n");
    json_array_foreach(json_object_get(writes, "kept"), i, kept) {
        (void)printf("  NOT PUBLISHED, %s: ", units_size(control_count(kept, "bytes")).text);
        print_text(kept, "destination", " is kept as ");
        print_text(kept, "file", "\n");
    }
    if (control_count(writes, "kept_left_out") > 0)
        (void)printf("  NOT PUBLISHED: %ju more in that folder\n",
                     (uintmax_t)control_count(writes, "kept_left_out"));
}

void status_print(const json_t *report)
{
    const json_t *paths = json_object_get(report, "paths");
    json_t *item;
    size_t i;

    json_array_foreach(paths, i, item)
        print_path(item);
    if (json_array_size(paths) > 1 && json_object_get(report, "files")) {
        (void)puts("in all");
        print_usage(report);
    }
    json_array_foreach(json_object_get(report, "workers"), i, item)
        print_worker(item);
    const json_t *fallback = json_object_get(report, "fallback");
    if (control_count(fallback, "reads") + control_count(fallback, "queries") > 0)
        (void)printf("for want of a worker, %s read and %ju names asked about at the origin\n",
                     units_size(MAX(control_count(fallback, "read_bytes"),
                                    control_count(fallback, "origin_bytes")))
                         .text,
                     (uintmax_t)control_count(fallback, "queries"));
    json_array_foreach(json_object_get(report, "mounts"), i, item) {
        (void)printf("daemon %ju, with its state and log in ",
                     (uintmax_t)control_count(item, "pid"));
        print_text(item, "state_dir", "\n");
        print_writes(json_object_get(item, "writes"));
    }
}
