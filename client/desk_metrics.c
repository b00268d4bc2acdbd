/* What the desk tells of itself: its metrics, and the failures that no program may be told of. */
#include "base/failures.h"
#include "base/log.h"
#include "client/desk_state.h"
#include "client/tree_path.h"

void desk_report_failure(const struct desk *desk, const struct node *node, bool is_renaming,
                         const struct error *err)
{
    char path[TREE_PATH_BYTES];

    log_error("%s", err->text);
    tree_path(desk->client, node, "", path);
    failures_note(&(struct failure){.op = "publish",
                                    .path = path,
                                    .ino = node->ino,
                                    .code = err->code,
                                    .cause = err->text,
                                    .names_others = is_renaming});
}

static void recount(struct task *task)
{
    struct desk *desk = CONTAINER_OF(task, struct desk, recount);

    staging_recount_kept(desk->staging);
    desk->is_recounting = false;
}

/* A collector must not wait for the disk, so a kept file's removal shows one collection late. */
static void collect(struct collector *collector, struct sheet *sheet)
{
    static const struct metric being_written = {"warmfs_files_being_written", METRIC_GAUGE,
                                                "Files that are open for writing."};
    static const struct metric publishes = {"warmfs_publishes_total", METRIC_COUNTER,
                                            "Attempts to put a written file in the store."};
    static const struct metric used = {"warmfs_staging_used_bytes", METRIC_GAUGE,
                                       "The length of the files in staging, kept ones included."};
    static const struct metric limit = {"warmfs_staging_limit_bytes", METRIC_GAUGE,
                                        "The most that staging may hold."};
    static const struct metric kept = {"warmfs_kept_files", METRIC_GAUGE,
                                       "Files in staging that never reached the store."};
    struct desk *desk = CONTAINER_OF(collector, struct desk, collector);
    const struct desk_counters counters = desk_counters(desk);
    const struct staging_usage usage = staging_known_usage(desk->staging);

    sheet_put_count(sheet, &being_written, NULL, counters.open_files);
    sheet_put_count(sheet, &publishes, LABELS("result", "done"), counters.published_files);
    sheet_put_count(sheet, &publishes, LABELS("result", "failed"), counters.failed_publishes);
    sheet_put_count(sheet, &used, NULL, usage.used_bytes);
    sheet_put_count(sheet, &limit, NULL, usage.limit_bytes);
    sheet_put_count(sheet, &kept, NULL, usage.kept_files);
    if (usage.kept_files > 0 && !atomic_exchange(&desk->is_recounting, true))
        crew_post(desk->sweeper, &desk->recount);
}

void desk_register_metrics(struct desk *desk)
{
    desk->recount.run = recount;
    metrics_register(&desk->collector, collect);
}
