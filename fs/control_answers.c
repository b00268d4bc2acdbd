/* Sends each control question to its answer, and gives those that have no file of their own. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "fs/control_answers.h"
#include "fs/internal.h"
#include "fs/usage_answer.h"
#include "ufs/source_flags.h"

struct usage_errand {
    struct task task;
    struct usage_request wanted;
};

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
        control_reply_error(request, &err);
        return;
    }
    const struct source *source = client_source(fs->client, &found.node);
    json_t *told = json_array();
    json_t *withheld = json_array();
    if (source) {
        source_format_url(url, source->store, found.node.path);
        tell_source_flags(source, control_is_from_owner(request), told, withheld);
    }
    const union address *own = cluster_config(client_cluster(fs->client))->advertised;
    control_reply(request, json_pack("{s:s*, s:o, s:o, s:o, s:o, s:o, s:I, s:i, s:s}",   //
                                     "worker", own ? address_format(own).text : NULL,    //
                                     "source", source ? control_text(url) : json_null(), //
                                     "source_flags", told, "withheld_flags", withheld,   //
                                     "mount_flags", array_of(fs->config.mount_flags),    //
                                     "state_dir", control_text(fs->config.state_dir),    //
                                     "generation", (json_int_t)estate_generation(fs->config.estate),
                                     "pid", getpid(), "version", WARMFS_VERSION));
}

static bool is_unwanted(void *request)
{
    const struct fs *fs = fs_of(request);

    return fs->stopping || fuse_req_interrupted(request);
}

static void add_up(struct task *task)
{
    struct usage_errand *errand = CONTAINER_OF(task, struct usage_errand, task);
    fuse_req_t request = errand->wanted.arg;
    struct fs *fs = fs_of(request);
    struct usage_report report;
    struct error err;

    if (usage_gather(fs->client, &errand->wanted, &report, &err) < 0)
        control_reply_error(request, &err);
    else
        control_reply_at_length(request, usage_answer(&report));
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
    fs_drop_attributes(fs_of(request), ino);
}

static void refresh(struct fs *fs, fuse_req_t request, fuse_ino_t ino)
{
    const struct refresh_request wanted = {ino, is_unwanted, drop_attributes, request};
    int64_t absent_until_ms = fs->absent_until_ms;
    struct error err;

    if (client_refresh(fs->client, &wanted, &err) < 0) {
        control_reply_error(request, &err);
        return;
    }
    fs_wait_out_absences(absent_until_ms);
    control_reply(request, json_object());
}

static void reload(struct fs *fs, fuse_req_t request, fuse_ino_t ino)
{
    struct error err;

    if (fs->config.reload(fs->config.owner, &err) < 0)
        control_reply_error(request, &err);
    else
        control_reply(request, json_object());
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
    control_reply_error(request, &err);
}

static void dispatch(fuse_req_t request, fuse_ino_t ino, unsigned command, bool is_trusted,
                     struct reader asked)
{
    struct fs *fs = fs_of(request);

    switch (command) {
    case CONTROL_IOCTL(CONTROL_DESCRIBE):
        describe(fs, request, ino);
        break;
    case CONTROL_IOCTL(CONTROL_COUNTERS):
        fs_hand_over(fs->chores, request, get_u64(&asked), control_answer_counters);
        break;
    case CONTROL_IOCTL(CONTROL_USAGE):
        start_adding_up(fs, request, ino, get_u64(&asked));
        break;
    case CONTROL_IOCTL(CONTROL_PART):
        control_reply_part(request, get_u64(&asked));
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
        control_answer_inquiry(request, ino, is_trusted, &asked);
        break;
    case CONTROL_IOCTL(CONTROL_SHIM):
        control_reply(request, shims_explain(fs->shims, fuse_req_ctx(request)->uid));
        break;
    case SHIM_IOCTL:
        invite(fs, request);
        break;
    case CONTROL_IOCTL(CONTROL_CHALLENGE):
        control_answer_challenge(request, ino);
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

void control_on_ioctl(fuse_req_t request, fuse_ino_t ino, unsigned command, void *arg,
                      struct fuse_file_info *file, unsigned flags, const void *input,
                      size_t input_size, size_t output_size)
{
    struct reader asked = reader_over(input, input_size);
    struct error err;

    if (command != CONTROL_IOCTL(CONTROL_SIGNED)) {
        dispatch(request, ino, command, control_is_from_owner(request), asked);
        return;
    }
    int question = control_check_signature(request, ino, &asked, &err);
    if (question < 0)
        control_reply_error(request, &err);
    else
        dispatch(request, ino, CONTROL_IOCTL(question), true, asked);
}
