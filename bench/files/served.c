#include "bench/files/served.h"

#include <linux/magic.h>
#include <math.h>
#include <string.h>
#include <sys/vfs.h>

#include "base/proc.h"
#include "bench/run/result_json.h"
#include "fs/control.h"

#define SHARE_WORTH_NAMING 0.005

enum { FETCHED_ORIGIN, FETCHED_DISK, FETCHED_KINDS };

static bool read_device_bytes(struct served_counters *out)
{
    out->device_bytes = (double)proc_number("/proc/self/io", "read_bytes:");
    return out->device_bytes >= 0;
}

static bool ask_metrics(int folder, struct served_counters *out)
{
    uint8_t memory[64];
    struct writer fields = writer_over(memory, sizeof memory);
    const json_t *series;
    struct error ignored; /* the answer is then "unknown" */
    json_t *answer;
    size_t i;

    put_string(&fields, "{\"ask\": \"metrics\"}");
    put_string(&fields, "");
    if (control_call(folder, "", CONTROL_INQUIRE, &fields, &answer, &ignored) < 0)
        return false;
    json_array_foreach(json_object_get(answer, "series"), i, series) {
        const char *name = result_string(series, "name");
        const json_t *labels = json_object_get(series, "labels");

        if (strcmp(name, "warmfs_fuse_bytes_total") == 0 &&
            strcmp(result_string(labels, "op"), "read") == 0)
            out->fuse_bytes = result_number(series, "value");
        for (int tier = FROM_RAM; tier < PROVENANCES; tier++)
            if (strcmp(name, "warmfs_tier_bytes_total") == 0 &&
                strcmp(result_string(labels, "tier"), provenance_names[tier]) == 0)
                out->tier_bytes[tier] = result_number(series, "value");
    }
    json_decref(answer);
    return true;
}

/* What the mount fetches itself, for want of a worker, goes under the name "". */
static bool ask_workers(int folder, struct served_counters *out)
{
    const json_t *worker;
    struct error ignored;
    json_t *answer;
    size_t i;

    if (control_ask(proc_fd_path(folder).text, CONTROL_COUNTERS, &answer, &ignored) < 0)
        return false;
    out->fetched = json_pack(
        "{s:[f, f]}", "", result_number(json_object_get(answer, "fallback"), "origin_bytes"), 0.0);
    json_array_foreach(json_object_get(answer, "workers"), i, worker)
        if (*result_string(worker, "id"))
            json_object_set_new(out->fetched, result_string(worker, "id"),
                                json_pack("[f, f]", result_number(worker, "origin_bytes"),
                                          result_number(worker, "disk_read_bytes")));
    json_decref(answer);
    return true;
}

static void take_counters(const struct served *served, struct served_counters *out)
{
    json_decref(out->fetched);
    *out = (struct served_counters){0};
    out->is_known = served->backing == BACKING_WARMFS
                        ? ask_workers(served->folder, out) && ask_metrics(served->folder, out)
                        : read_device_bytes(out);
}

static enum backing find_backing(int folder)
{
    struct statfs filesystem;

    if (fstatfs(folder, &filesystem) < 0)
        return BACKING_OTHER;
    switch ((uint32_t)filesystem.f_type) {
    case TMPFS_MAGIC:
    case RAMFS_MAGIC:
        return BACKING_MEMORY;
    case EXT4_SUPER_MAGIC:
    case XFS_SUPER_MAGIC:
        return BACKING_DEVICE;
    case FUSE_SUPER_MAGIC:
        return ask_metrics(folder, &(struct served_counters){0}) ? BACKING_WARMFS : BACKING_OTHER;
    default:
        return BACKING_OTHER;
    }
}

void served_init(struct served *served, const struct fileset *set)
{
    *served = (struct served){
        set->tree.folder, set->tree.spans_devices ? BACKING_OTHER : find_backing(set->tree.folder)};
}

void served_free(struct served *served)
{
    json_decref(served->before.fetched);
    *served = (struct served){0};
}

void served_begin(struct served *served)
{
    take_counters(served, &served->before);
}

static double amount(const json_t *fetched, const char *worker, size_t kind)
{
    return json_number_value(json_array_get(json_object_get(fetched, worker), kind));
}

/*
 * Nodes that share a worker all see its one count, but not at one instant. So its growth is from
 * the lowest first reading to the highest last one, and each node takes a part, by what it has
 * read. A worker that was down at either end tells nothing.
 */
static double own_part(json_t *offer, const json_t *offers, size_t kind)
{
    const char *worker;
    json_t *amounts;
    double sum = 0;

    json_object_foreach(json_object_get(offer, "before"), worker, amounts) {
        double first = amount(json_object_get(offer, "before"), worker, kind);
        double last = amount(json_object_get(offer, "after"), worker, kind);
        double all_bytes = 0;

        for (size_t i = 0; *worker && i < json_array_size(offers); i++) {
            const json_t *theirs = json_array_get(offers, i);

            if (!json_object_get(json_object_get(theirs, "before"), worker))
                continue;
            first = fmin(first, amount(json_object_get(theirs, "before"), worker, kind));
            last = fmax(last, amount(json_object_get(theirs, "after"), worker, kind));
            all_bytes += result_number(theirs, "bytes");
        }
        double share = all_bytes > 0 ? result_number(offer, "bytes") / all_bytes : 1;
        sum += fmax(last - first, 0) * share;
    }
    return sum;
}

/* Gives `source` up to `bytes` of what is `left`. */
static void credit(json_t *sources, const char *source, double bytes, double *left)
{
    bytes = round(fmin(bytes, *left));
    if (bytes > 0) {
        json_object_set_new(sources, source, result_count((uint64_t)bytes));
        *left -= bytes;
    }
}

/* What was prefetched in time is "ram" to the mount, so the workers' own fetches count too. */
static void credit_tiers(json_t *sources, const struct served_counters *before,
                         const struct served_counters *after, const double *fetched, double *left)
{
    double met[PROVENANCES];

    for (int tier = 0; tier < PROVENANCES; tier++)
        met[tier] = after->tier_bytes[tier] - before->tier_bytes[tier];
    met[FROM_ORIGIN] = fmax(met[FROM_ORIGIN], fetched[FETCHED_ORIGIN]);
    met[FROM_DISK] = fmax(met[FROM_DISK], fetched[FETCHED_DISK]);
    met[FROM_RAM] = INFINITY;
    credit(sources, "page_cache", *left - (after->fuse_bytes - before->fuse_bytes), left);
    for (int tier = FROM_ORIGIN; tier >= FROM_RAM; tier--)
        credit(sources, provenance_names[tier], met[tier], left);
}

void served_end(struct served *served, struct trial *trial, json_t *phase)
{
    const struct served_counters *before = &served->before;
    struct served_counters after = {0};
    double left = result_number(phase, "bytes");
    json_t *sources = json_object();
    json_t *offers = NULL;
    struct error ignored; /* then this node's own view must do */

    take_counters(served, &after);
    json_t *offer = json_pack("{s:f, s:O*, s:O*}", "bytes", left, "before", before->fetched,
                              "after", after.fetched);
    (void)trial_meet(trial, json_deep_copy(offer), &offers, &ignored);
    bool is_known = before->is_known && after.is_known && after.fuse_bytes >= before->fuse_bytes;
    if (served->backing == BACKING_MEMORY) {
        credit(sources, "page_cache", left, &left);
    } else if (is_known && served->backing == BACKING_WARMFS) {
        const double fetched[] = {own_part(offer, offers, FETCHED_ORIGIN),
                                  own_part(offer, offers, FETCHED_DISK)};

        credit_tiers(sources, before, &after, fetched, &left);
        json_object_set_new(phase, "origin_bytes",
                            result_count((uint64_t)round(fetched[FETCHED_ORIGIN])));
    } else if (is_known) {
        credit(sources, "device", after.device_bytes - before->device_bytes, &left);
        credit(sources, "page_cache", served->backing == BACKING_DEVICE ? left : 0, &left);
    }
    credit(sources, "unknown", left, &left);
    json_object_set_new(phase, "served", sources);
    json_decref(offers);
    json_decref(offer);
    json_decref(after.fetched);
}

void served_derive(json_t *phase)
{
    static const struct {
        const char *key, *words;
    } names[] = {
        {"page_cache", "page cache"}, {"ram", "RAM"},       {"disk", "disk"},      {"peer", "peer"},
        {"origin", "origin"},         {"device", "device"}, {"unknown", "unknown"}};
    const json_t *sources = json_object_get(phase, "served");
    double bytes = result_number(phase, "bytes");
    char text[160];
    size_t length = 0;

    for (size_t i = 0; bytes > 0 && i < ARRAY_SIZE(names); i++) {
        double share = fmin(result_number(sources, names[i].key) / bytes, 1);

        if (share >= SHARE_WORTH_NAMING)
            length += (size_t)snprintf(text + length, sizeof text - length, "%s%s %.0f%%",
                                       length > 0 ? ", " : "", names[i].words, 100 * share);
    }
    json_object_set_new(phase, "served_by", length > 0 ? json_string(text) : json_null());
    bool is_known =
        bytes > 0 && json_object_get(phase, "origin_bytes") && !json_object_get(sources, "unknown");
    json_object_set_new(phase, "hit_rate",
                        is_known ? json_real(1 - result_number(sources, "origin") / bytes)
                                 : json_null());
}
