/* CONTROL_COUNTERS: what the mount has served and written, and the reports of its workers. */
#include <inttypes.h>
#include <stdlib.h>

#include "client/reports.h"
#include "fs/control_answers.h"
#include "fs/internal.h"

#define WORKERS_ASKED_AT_ONCE 48 /* about as many as an answer can hold */
#define LAST_KEYS_BYTES 128
#define KEPT_LIST_BYTES (CONTROL_ANSWER_BYTES / 3)

static json_t *describe_worker(const struct worker_report *report)
{
    const struct peer_route *route = &report->route;
    const struct info *info = &report->info;
    bool up = route->trouble.code == 0;
    json_t *worker = json_pack("{s:o, s:s, s:o, s:b, s:o}",                     //
                               "address", control_text(report->address),        //
                               "transport", route->transport,                   //
                               "transport_reason", control_text(route->reason), //
                               "up", up,                                        //
                               "version", up ? control_text(info->version) : json_null());

    if (up)
        json_object_set_new(worker, "id", json_sprintf("%016" PRIx64, report->id));
    else
        json_object_update_new(worker,
                               json_pack("{s:o, s:b}", "error", control_text(route->trouble.text),
                                         "timed_out", route->trouble.code == -ETIMEDOUT));
    for (size_t i = 0; up && i < info->count; i++)
        if (!json_object_get(worker, info->counters[i].name))
            control_set_count(worker, info->counters[i].name, info->counters[i].value);
    return worker;
}

/* As many from the `first` as fit. */
static int add_workers(struct cluster *cluster, uint64_t first, json_t *answer, struct error *err)
{
    struct worker_report *reports = calloc(WORKERS_ASKED_AT_ONCE, sizeof *reports);
    int count = reports ? reports_gather(cluster, first, reports, WORKERS_ASKED_AT_ONCE, err)
                        : error_no_memory(err);
    json_t *workers = json_array();
    size_t bytes = json_dumpb(answer, NULL, 0, JSON_COMPACT) + LAST_KEYS_BYTES;

    for (int i = 0; i < count; i++) {
        json_t *worker = describe_worker(&reports[i]);

        bytes += json_dumpb(worker, NULL, 0, JSON_COMPACT) + 1;
        if (i == 0 || bytes < CONTROL_ANSWER_BYTES)
            json_array_append(workers, worker);
        json_decref(worker);
    }
    size_t next = first + json_array_size(workers);
    if (next > first && next < cluster_census(cluster).members)
        control_set_count(answer, "next", next);
    json_object_set_new(answer, "workers", workers);
    free(reports);
    return MIN(count, 0);
}

struct kept_list {
    json_t *files;
    size_t json_bytes;
    uint64_t left_out;
};

static void list_kept(void *arg, const struct kept_file *kept)
{
    struct kept_list *list = arg;
    json_t *file = json_pack("{s:o, s:o}", "file", control_text(kept->file), "destination",
                             control_text(kept->destination));

    control_set_count(file, "bytes", kept->bytes);
    list->json_bytes += json_dumpb(file, NULL, 0, JSON_COMPACT);
    if (list->json_bytes < KEPT_LIST_BYTES)
        json_array_append(list->files, file);
    else
        list->left_out++;
    json_decref(file);
}

/* Kept files may be anybody's, so only the mount's owner is told their names. */
static json_t *describe_writes(struct desk *desk, bool names_files)
{
    struct staging *staging = desk_staging(desk);
    const struct staging_usage usage = staging_usage(staging);
    const struct desk_counters counters = desk_counters(desk);
    struct kept_list kept = {json_array(), names_files ? 0 : KEPT_LIST_BYTES};
    json_t *writes = json_pack("{s:o}", "staging_dir", control_text(staging_folder(staging)));

    staging_visit_kept(staging, list_kept, &kept);
    control_set_count(writes, "staging_bytes", usage.limit_bytes);
    control_set_count(writes, "staged_bytes", usage.used_bytes);
    control_set_count(writes, "open_files", counters.open_files);
    control_set_count(writes, "published_files", counters.published_files);
    control_set_count(writes, "published_bytes", counters.published_bytes);
    control_set_count(writes, "failed_publishes", counters.failed_publishes);
    json_object_set_new(writes, "kept", kept.files);
    control_set_count(writes, "kept_left_out", kept.left_out);
    return writes;
}

void control_answer_counters(struct fs *fs, fuse_req_t request, fuse_ino_t first)
{
    const struct fallback_counters spent = client_fallback_counters(fs->client);
    const struct watch_counts reads = watch_counts(fs->watch, WATCHED_read);
    json_t *fuse = json_object();
    json_t *fallback = json_object();
    struct error err;

    control_set_count(fuse, "reads", reads.arrivals);
    control_set_count(fuse, "read_bytes", reads.bytes);
    control_set_count(fuse, "read_errors", reads.errors);
    control_set_count(fuse, "lookups", watch_counts(fs->watch, WATCHED_lookup).arrivals);
    control_set_count(fuse, "getattrs", watch_counts(fs->watch, WATCHED_getattr).arrivals);
    control_set_count(fuse, "readdirs", watch_counts(fs->watch, WATCHED_readdir).arrivals);
    control_set_count(fallback, "reads", spent.reads);
    control_set_count(fallback, "read_bytes", spent.read_bytes);
    control_set_count(fallback, "origin_bytes", spent.origin_bytes);
    control_set_count(fallback, "queries", spent.queries);
    json_t *answer = json_pack("{s:o, s:o}", "fuse", fuse, "fallback", fallback);
    if (fs->changes && first == 0)
        json_object_set_new(
            answer, "writes",
            describe_writes(changes_desk(fs->changes), control_is_from_owner(request)));
    if (add_workers(client_cluster(fs->client), first, answer, &err) == 0) {
        control_reply(request, answer);
    } else {
        json_decref(answer);
        control_reply_error(request, &err);
    }
}
