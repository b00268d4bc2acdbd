/* The daemon's side of control questions. */
#include <errno.h>
#include <unistd.h>

#include "base/clock.h"
#include "fs/control.h"
#include "fs/internal.h"
#include "ufs/source_flags.h"

#define INFO_TIMEOUT_MS 2000 /* after which the worker is shown as down */

/* Takes `answer`. */
static void reply(fuse_req_t request, json_t *answer)
{
    char text[CONTROL_ANSWER_BYTES];
    size_t size = answer ? json_dumpb(answer, text, sizeof text, JSON_COMPACT) : 0;

    json_decref(answer);
    if (size == 0 || size >= sizeof text) {
        fuse_reply_err(request, size == 0 ? ENOMEM : EOVERFLOW);
        return;
    }
    text[size] = '\0';
    fuse_reply_ioctl(request, 0, text, size + 1);
}

static void reply_error(fuse_req_t request, const struct error *err)
{
    reply(request, json_pack("{s:o}", "error", control_text(err->text)));
}

static json_t *array_of(const struct strings *strings)
{
    json_t *array = json_array();

    for (size_t i = 0; strings && i < strings->count; i++)
        json_array_append_new(array, control_text(strings->items[i]));
    return array;
}

/* Adds to the arrays `told` and `withheld`. */
static void tell_source_flags(const struct source *source, uid_t asker, json_t *told,
                              json_t *withheld)
{
    bool is_trusted = asker == 0 || asker == geteuid();
    const char *endpoint = source_endpoint(source);

    for (size_t i = 0; i < source->flags.count; i++) {
        const char *flag = source->flags.items[i];

        if (!source_flag_applies(flag, source))
            continue;
        if (is_trusted || !source_flag_is_secret(flag))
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
        reply_error(request, &err);
        return;
    }
    const struct source *source = client_source(fs->client, &found.node);
    json_t *told = json_array();
    json_t *withheld = json_array();
    if (source) {
        source_format_url(url, source->store, found.node.path);
        tell_source_flags(source, fuse_req_ctx(request)->uid, told, withheld);
    }
    reply(request, json_pack("{s:o, s:o, s:o, s:o, s:o, s:i, s:s}",              //
                             "source", source ? control_text(url) : json_null(), //
                             "source_flags", told, "withheld_flags", withheld,   //
                             "mount_flags", array_of(fs->config.mount_flags),    //
                             "state_dir", control_text(fs->config.state_dir),    //
                             "pid", getpid(), "version", WARMFS_VERSION));
}

static void set_count(json_t *object, const char *name, uint64_t value)
{
    json_object_set_new(object, name, json_integer((json_int_t)value));
}

static json_t *describe_worker(struct peer *peer)
{
    struct info info;
    struct error err;

    bool up = peer_info(peer, INFO_TIMEOUT_MS, &info, &err) == 0;
    struct peer_route route = peer_route(peer);
    json_t *worker = json_pack("{s:o, s:s, s:o, s:b, s:o}",                    //
                               "address", control_text(route.address),         //
                               "transport", route.transport,                   //
                               "transport_reason", control_text(route.reason), //
                               "up", up,                                       //
                               "version", up ? control_text(info.version) : json_null());
    if (!up)
        json_object_set_new(worker, "error", control_text(err.text));
    for (size_t i = 0; up && i < info.count; i++)
        if (!json_object_get(worker, info.counters[i].name))
            set_count(worker, info.counters[i].name, info.counters[i].value);
    return worker;
}

static void count(struct fs *fs, fuse_req_t request, fuse_ino_t ino)
{
    json_t *fuse = json_object();

    set_count(fuse, "reads", fs->counters.reads);
    set_count(fuse, "read_bytes", fs->counters.read_bytes);
    set_count(fuse, "read_errors", fs->counters.read_errors);
    set_count(fuse, "lookups", fs->counters.lookups);
    set_count(fuse, "getattrs", fs->counters.getattrs);
    set_count(fuse, "readdirs", fs->counters.readdirs);
    reply(request, json_pack("{s:o, s:[o]}", "fuse", fuse, "workers",
                             describe_worker(client_peer(fs->client))));
}

static bool is_unwanted(void *request)
{
    const struct fs *fs = fuse_req_userdata(request);

    return fs->stopping || fuse_req_interrupted(request);
}

static void add_up(struct fs *fs, fuse_req_t request, fuse_ino_t ino)
{
    struct usage usage;
    struct error err;

    if (client_usage(fs->client, ino, is_unwanted, request, &usage, &err) < 0) {
        reply_error(request, &err);
        return;
    }
    json_t *answer = json_object();
    set_count(answer, "files", usage.files);
    set_count(answer, "bytes", usage.bytes);
    set_count(answer, "cached_bytes", usage.cached_bytes);
    reply(request, answer);
}

/* As in retire_version(), that is enough for the next open to find the new one. */
static void drop_attributes(void *request, uint64_t ino)
{
    const struct fs *fs = fuse_req_userdata(request);

    fuse_lowlevel_notify_inval_inode(gateway_session(fs->gateway), ino, -1, 0);
}

/* Absences are waited out: telling the kernel of one needs a lock that a blocked reader may hold.
 */
static void refresh(struct fs *fs, fuse_req_t request, fuse_ino_t ino)
{
    const struct refresh_request wanted = {ino, is_unwanted, drop_attributes, request};
    int64_t absent_until_ms = fs->absent_until_ms + CONTROL_KERNEL_TICK_MS;
    struct error err;

    if (client_refresh(fs->client, &wanted, &err) < 0) {
        reply_error(request, &err);
        return;
    }
    clock_sleep_ms(MAX(absent_until_ms - clock_now_ms(), 0));
    reply(request, json_object());
}

void fs_ioctl(fuse_req_t request, fuse_ino_t ino, unsigned command, void *arg,
              struct fuse_file_info *file, unsigned flags, const void *input, size_t input_size,
              size_t output_size)
{
    struct fs *fs = fuse_req_userdata(request);

    switch (command) {
    case CONTROL_IOCTL(CONTROL_DESCRIBE):
        describe(fs, request, ino);
        break;
    case CONTROL_IOCTL(CONTROL_COUNTERS):
        fs_hand_over(fs->chores, request, ino, count);
        break;
    case CONTROL_IOCTL(CONTROL_USAGE):
        fs_hand_over(fs->walkers, request, ino, add_up);
        break;
    case CONTROL_IOCTL(CONTROL_REFRESH):
        fs_hand_over(fs->walkers, request, ino, refresh);
        break;
    default:
        fuse_reply_err(request, ENOTTY);
    }
}
