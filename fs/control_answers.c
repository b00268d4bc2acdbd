/* The daemon's side of control questions. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "client/reports.h"
#include "fs/control.h"
#include "fs/internal.h"
#include "fs/usage_answer.h"
#include "ufs/source_flags.h"

#define WORKERS_ASKED_AT_ONCE 48 /* about as many as an answer can hold */
#define LAST_KEYS_BYTES 128
#define KEPT_LIST_BYTES (CONTROL_ANSWER_BYTES / 3)

struct usage_errand {
    struct task task;
    struct usage_request wanted;
};

void fs_reply(fuse_req_t request, json_t *answer)
{
    char text[CONTROL_ANSWER_BYTES];
    size_t size = answer ? json_dumpb(answer, text, sizeof text, JSON_COMPACT) : 0;

    json_decref(answer);
    if (size == 0 || size >= sizeof text) {
        respond_code(request, size == 0 ? -ENOMEM : -EOVERFLOW);
        return;
    }
    text[size] = '\0';
    fuse_reply_ioctl(request, 0, text, size + 1);
}

void fs_reply_error(fuse_req_t request, const struct error *err)
{
    fs_reply(request, json_pack("{s:o}", "error", control_text(err->text)));
}

static json_t *array_of(const struct strings *strings)
{
    json_t *array = json_array();

    for (size_t i = 0; strings && i < strings->count; i++)
        json_array_append_new(array, control_text(strings->items[i]));
    return array;
}

/* Adds to the arrays `told` and `withheld`. */
static void tell_source_flags(const struct source *source, bool tells_secrets, json_t *told,
                              json_t *withheld)
{
    const char *endpoint = source_endpoint(source);

    for (size_t i = 0; i < source->flags.count; i++) {
        const char *flag = source->flags.items[i];

        if (!source_flag_applies(flag, source))
            continue;
        if (tells_secrets || !source_flag_is_secret(flag))
            json_array_append_new(told, control_text(flag));
        else
            json_array_append_new(withheld, control_text(source_flag_shown(flag).text));
    }
    /* The endpoint may have come from the daemon's environment, which the asker does not share. */
    if (endpoint && !source->settings.endpoint)
        json_array_append_new(told, json_sprintf("--endpoint=%s", endpoint));
}

static void describe(struct fs *fs, fuse_req_t request, fuse_ino_t ino)
{
    char url[SOURCE_URL_MAX];
    struct node_copy found;
    struct error err;

    if (namespace_get(client_names(fs->client), ino, &found, &err) < 0) {
        fs_reply_error(request, &err);
        return;
    }
    const struct source *source = client_source(fs->client, &found.node);
    json_t *told = json_array();
    json_t *withheld = json_array();
    if (source) {
        source_format_url(url, source->store, found.node.path);
        tell_source_flags(source, fs_is_owner(request), told, withheld);
    }
    const union address *own = cluster_config(client_cluster(fs->client))->advertised;
    fs_reply(request, json_pack("{s:s*, s:o, s:o, s:o, s:o, s:o, s:I, s:i, s:s}",   //
                                "worker", own ? address_format(own).text : NULL,    //
                                "source", source ? control_text(url) : json_null(), //
                                "source_flags", told, "withheld_flags", withheld,   //
                                "mount_flags", array_of(fs->config.mount_flags),    //
                                "state_dir", control_text(fs->config.state_dir),    //
                                "generation", (json_int_t)estate_generation(fs->config.estate),
                                "pid", getpid(), "version", WARMFS_VERSION));
}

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

/* `first` comes in place of an inode. */
static void count(struct fs *fs, fuse_req_t request, fuse_ino_t first)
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
        json_object_set_new(answer, "writes",
                            describe_writes(changes_desk(fs->changes), fs_is_owner(request)));
    if (add_workers(client_cluster(fs->client), first, answer, &err) == 0) {
        fs_reply(request, answer);
    } else {
        json_decref(answer);
        fs_reply_error(request, &err);
    }
}

static bool is_unwanted(void *request)
{
    const struct fs *fs = fuse_req_userdata(request);

    return fs->stopping || fuse_req_interrupted(request);
}

void fs_reply_at_length(fuse_req_t request, json_t *answer)
{
    char *text = answer ? json_dumps(answer, JSON_COMPACT) : NULL;
    size_t size = text ? strlen(text) : 0;

    if (size < CONTROL_ANSWER_BYTES) {
        free(text);
        fs_reply(request, answer);
        return;
    }
    json_decref(answer);
    uint64_t ticket = shelf_put(&fs_of(request)->shelf, fuse_req_ctx(request)->uid, text);
    fs_reply(request, ticket ? json_pack("{s:I, s:I}", "ticket", (json_int_t)ticket, "length",
                                         (json_int_t)size)
                             : NULL);
}

static void give_part(struct fs *fs, fuse_req_t request, uint64_t ticket)
{
    char text[CONTROL_ANSWER_BYTES];
    size_t size = shelf_take(&fs->shelf, ticket, text, sizeof text - 1);

    text[size] = '\0';
    fuse_reply_ioctl(request, 0, text, size + 1);
}

static void add_up(struct task *task)
{
    struct usage_errand *errand = CONTAINER_OF(task, struct usage_errand, task);
    fuse_req_t request = errand->wanted.arg;
    struct fs *fs = fuse_req_userdata(request);
    struct usage_report report;
    struct error err;

    if (usage_gather(fs->client, &errand->wanted, &report, &err) < 0)
        fs_reply_error(request, &err);
    else
        fs_reply_at_length(request, usage_answer(&report));
    usage_report_free(&report);
    free(errand);
}

static void start_adding_up(struct fs *fs, fuse_req_t request, fuse_ino_t ino, uint64_t items_max)
{
    struct usage_errand *errand = malloc(sizeof *errand);

    if (!errand) {
        respond_no_memory(request);
        return;
    }
    *errand = (struct usage_errand){
        {add_up}, {ino, MIN(items_max, CONTROL_USAGE_ITEMS_MAX), is_unwanted, request}};
    crew_post(fs->walkers, &errand->task);
}

static void drop_attributes(void *request, uint64_t ino)
{
    fs_drop_attributes(fuse_req_userdata(request), ino);
}

static void refresh(struct fs *fs, fuse_req_t request, fuse_ino_t ino)
{
    const struct refresh_request wanted = {ino, is_unwanted, drop_attributes, request};
    int64_t absent_until_ms = fs->absent_until_ms;
    struct error err;

    if (client_refresh(fs->client, &wanted, &err) < 0) {
        fs_reply_error(request, &err);
        return;
    }
    fs_wait_out_absences(absent_until_ms);
    fs_reply(request, json_object());
}

static void reload(struct fs *fs, fuse_req_t request, fuse_ino_t ino)
{
    struct error err;

    if (fs->config.reload(fs->config.owner, &err) < 0)
        fs_reply_error(request, &err);
    else
        fs_reply(request, json_object());
}

static void invite(struct fs *fs, fuse_req_t request)
{
    struct shim_invitation invitation;

    if (shims_invite(fs->shims, fuse_req_ctx(request)->uid, &invitation))
        fuse_reply_ioctl(request, 0, &invitation, sizeof invitation);
    else
        respond_code(request, -ENOTTY);
}

static void refuse(fuse_req_t request, const char *action)
{
    struct error err;

    control_refuse(action, &err);
    fs_reply_error(request, &err);
}

static void dispatch(fuse_req_t request, fuse_ino_t ino, unsigned command, bool is_trusted,
                     struct reader asked)
{
    struct fs *fs = fuse_req_userdata(request);

    switch (command) {
    case CONTROL_IOCTL(CONTROL_DESCRIBE):
        describe(fs, request, ino);
        break;
    case CONTROL_IOCTL(CONTROL_COUNTERS):
        fs_hand_over(fs->chores, request, get_u64(&asked), count);
        break;
    case CONTROL_IOCTL(CONTROL_USAGE):
        start_adding_up(fs, request, ino, get_u64(&asked));
        break;
    case CONTROL_IOCTL(CONTROL_PART):
        give_part(fs, request, get_u64(&asked));
        break;
    case CONTROL_IOCTL(CONTROL_REFRESH):
        if (is_trusted)
            fs_hand_over(fs->walkers, request, ino, refresh);
        else
            refuse(request, "refresh");
        break;
    case CONTROL_IOCTL(CONTROL_RELOAD):
        if (is_trusted)
            fs_hand_over(fs->walkers, request, ino, reload);
        else
            refuse(request, "reload");
        break;
    case CONTROL_IOCTL(CONTROL_INQUIRE):
        fs_inquire(request, ino, is_trusted, &asked);
        break;
    case CONTROL_IOCTL(CONTROL_SHIM):
        fs_reply(request, shims_explain(fs->shims, fuse_req_ctx(request)->uid));
        break;
    case SHIM_IOCTL:
        invite(fs, request);
        break;
    case CONTROL_IOCTL(CONTROL_CHALLENGE):
        fs_challenge(request, ino);
        break;
    case CONTROL_IOCTL(CONTROL_JOB_OPEN):
    case CONTROL_IOCTL(CONTROL_JOB_ADD):
    case CONTROL_IOCTL(CONTROL_JOB_STEP):
    case CONTROL_IOCTL(CONTROL_JOB_FAILURE):
        jobs_answer(fs->jobs, request, ino, command, is_trusted, &asked);
        break;
    default:
        respond_code(request, -ENOTTY);
    }
}

void fs_ioctl(fuse_req_t request, fuse_ino_t ino, unsigned command, void *arg,
              struct fuse_file_info *file, unsigned flags, const void *input, size_t input_size,
              size_t output_size)
{
    struct reader asked = reader_over(input, input_size);
    struct error err;

    if (command != CONTROL_IOCTL(CONTROL_SIGNED)) {
        dispatch(request, ino, command, fs_is_owner(request), asked);
        return;
    }
    int question = fs_check_signature(request, ino, &asked, &err);
    if (question < 0)
        fs_reply_error(request, &err);
    else
        dispatch(request, ino, CONTROL_IOCTL(question), true, asked);
}
