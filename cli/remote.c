#include "cli/remote.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "cli/anchor.h"
#include "cli/command.h"
#include "cli/daemon.h"
#include "cli/state.h"
#include "fs/control.h"
#include "fs/inquiry.h"
#include "transport/await.h"
#include "transport/channel.h"

#define PART_BYTES CALL_REPLY_MAX
#define ANSWER_BYTES_MAX (64 * MIB)
#define PATIENCE_MS 5000
#define CUT_OFF_TRIES 50
#define CUT_OFF_PAUSE_MS 20

const struct option_spec remote_options[] = {
    {"key-file", OPTION_TEXT, offsetof(struct remote_settings, key_file), "FILE", NULL,
     "a key that the target accepts now (default for a worker: this user's own)",
     .is_for_access = true},
    {"no-auth", OPTION_SWITCH, offsetof(struct remote_settings, no_auth), NULL, NULL,
     "for a worker that uses no key", .is_for_access = true},
    {0},
};

struct remote {
    const char *name;
    struct keyring *keys; /* or NULL */

    /* Of a mount, one of these. */
    int fd;
    struct anchor *anchor;

    /* Of a worker. */
    struct pool *pool;
    struct loop *loop;
    struct channel *channel;
};

static int open_worker(struct remote *remote, const struct remote_settings *settings,
                       struct error *err)
{
    int rc = settings->no_auth ? 0 : state_find_keys(settings->key_file, &remote->keys, err);

    if (rc == 0)
        rc = pool_create(POOL_BYTES_MIN, &remote->pool, err);
    if (rc == 0)
        rc = loop_start("warmfs-channel", &remote->loop, err);
    if (rc < 0)
        return rc;
    /* TCP if the worker serves it, since RDMA may be what is at fault. */
    struct channel_config config = {.transport = {remote->name, TRANSPORT_TCP, remote->keys},
                                    .loop = remote->loop,
                                    .pool = remote->pool,
                                    .patience_ms = PATIENCE_MS};
    rc = channel_open(&config, &remote->channel, err);
    config.transport.kind = TRANSPORT_AUTO;
    return rc == -ENOTCONN ? channel_open(&config, &remote->channel, err) : rc;
}

static int open_mount(struct remote *remote, const struct remote_settings *settings, bool lightly,
                      struct error *err)
{
    if (settings->key_file && keyring_load(settings->key_file, &remote->keys, err) < 0)
        return err->code;
    if (lightly && !(remote->anchor = malloc(sizeof *remote->anchor)))
        return error_no_memory(err);
    int rc = lightly ? anchor_find(remote->name, remote->anchor)
                     : (remote->fd = control_open(remote->name));
    return rc < 0 ? control_explain(remote->name, rc, err) : 0;
}

bool remote_names_worker(const char *name)
{
    struct stat status;

    return !strchr(name, '/') && strchr(name, ':') && stat(name, &status) < 0;
}

static int open_remote(const char *name, const struct remote_settings *settings, bool lightly,
                       struct remote **out, struct error *err)
{
    bool is_worker = remote_names_worker(name);
    struct remote *remote = malloc(sizeof *remote);

    if (!remote)
        return error_no_memory(err);
    *remote = (struct remote){name, .fd = -1};
    int rc =
        is_worker ? open_worker(remote, settings, err) : open_mount(remote, settings, lightly, err);
    if (rc < 0)
        remote_close(remote);
    else
        *out = remote;
    return rc;
}

int remote_open(const char *name, const struct remote_settings *settings, struct remote **out,
                struct error *err)
{
    return open_remote(name, settings, false, out, err);
}

int remote_open_lightly(const char *name, const struct remote_settings *settings,
                        struct remote **out, struct error *err)
{
    return open_remote(name, settings, true, out, err);
}

int remote_borrow(const char *name, struct channel *channel, struct remote **out, struct error *err)
{
    *out = malloc(sizeof **out);
    if (!*out)
        return error_no_memory(err);
    **out = (struct remote){name, .fd = -1, .channel = channel};
    return 0;
}

void remote_close(struct remote *remote)
{
    if (!remote)
        return;
    if (remote->fd >= 0)
        close(remote->fd);
    if (remote->channel && remote->loop) { /* or else it is borrowed */
        channel_stop(remote->channel);
        channel_free(remote->channel);
    }
    loop_stop(remote->loop);
    pool_destroy(remote->pool);
    keyring_free(remote->keys);
    free(remote->anchor);
    free(remote);
}

bool remote_is_worker(const struct remote *remote)
{
    return remote->channel;
}

/* On success the lease needs releasing. */
static int call_worker(struct remote *remote, struct call *call, struct error *err)
{
    call->class = CALL_SLOW;
    if (service_await(channel_service(remote->channel), call, err) < 0)
        return error_wrap(err, "worker %s", remote->name);
    return 0;
}

/* Returns 1 if there may be more. */
static int fetch_part(struct remote *remote, const char *question, uint64_t *ticket,
                      struct writer *text, struct error *err)
{
    uint8_t memory[CALL_BODY_MAX];
    struct writer body = writer_over(memory, sizeof memory);

    put_u64(&body, *ticket);
    put_string(&body, *ticket == 0 ? question : "");
    struct call call = {
        .op = OP_INQUIRE, .body = memory, .body_size = body.size, .reply_limit = PART_BYTES};
    if (call_worker(remote, &call, err) < 0)
        return err->code;

    struct reader reply = reader_over(call.data, call.size);
    *ticket = get_u64(&reply);
    if (!reply.failed)
        put_bytes(text, reply.next, reply.left);
    lease_release(call.lease);
    return call.size == PART_BYTES && text->size < ANSWER_BYTES_MAX;
}

static int inquire_of_worker(struct remote *remote, const char *question, json_t **answer,
                             struct error *err)
{
    struct writer text = {0};
    uint64_t ticket = 0;
    int rc;

    do
        rc = fetch_part(remote, question, &ticket, &text, err);
    while (rc > 0);
    if (rc == 0) {
        *answer = json_loadb((const char *)text.data, text.size, 0, NULL);
        if (!*answer)
            rc = error_set(err, -EAGAIN, "worker %s: the answer was cut short; ask again",
                           remote->name);
    }
    writer_free(&text);
    return rc;
}

static int call_anchor(struct remote *remote, enum control_question question,
                       const struct writer *fields, json_t **answer, struct error *err)
{
    int fd = control_open(remote->anchor->path);
    int rc = control_call_with_key(fd, remote->name, remote->keys, question, fields, answer, err);

    if (fd >= 0)
        close(fd);
    return rc;
}

/* A daemon that ends cuts its askers off before it unmounts, so for a moment it looks dead. */
static int call_mount(struct remote *remote, enum control_question question,
                      const struct writer *fields, json_t **answer, struct error *err)
{
    if (!remote->anchor)
        return control_call_with_key(remote->fd, remote->name, remote->keys, question, fields,
                                     answer, err);
    for (int tries = 1;; tries++) {
        int rc = call_anchor(remote, question, fields, answer, err);

        if ((rc != -ECONNABORTED && rc != -ENOTCONN) || tries == CUT_OFF_TRIES)
            return rc;
        clock_sleep_ms(CUT_OFF_PAUSE_MS);
    }
}

static int inquire_of_mount(struct remote *remote, const char *question, json_t **answer,
                            struct error *err)
{
    uint8_t memory[INQUIRY_QUESTION_BYTES_MAX + PATH_MAX + 8];
    struct writer fields = writer_over(memory, sizeof memory);

    put_string(&fields, question);
    put_string(&fields, remote->anchor ? remote->anchor->below : "");
    return call_mount(remote, CONTROL_INQUIRE, &fields, answer, err);
}

int remote_inquire(struct remote *remote, json_t *question, json_t **answer, struct error *err)
{
    char *text = question ? json_dumps(question, JSON_COMPACT) : NULL;
    int rc;

    json_decref(question);
    if (!text)
        rc = error_no_memory(err);
    else if (strlen(text) > INQUIRY_QUESTION_BYTES_MAX)
        rc = error_set(err, -E2BIG, "a question may take %d bytes", INQUIRY_QUESTION_BYTES_MAX);
    else if (remote->channel)
        rc = inquire_of_worker(remote, text, answer, err);
    else
        rc = inquire_of_mount(remote, text, answer, err);
    free(text);
    return rc;
}

int remote_reload(struct remote *remote, struct error *err)
{
    struct call call = {OP_RELOAD};
    json_t *answer = NULL;

    int rc = remote->channel
                 ? call_worker(remote, &call, err)
                 : call_mount(remote, CONTROL_RELOAD, &(struct writer){0}, &answer, err);
    lease_release(call.lease);
    json_decref(answer);
    return rc;
}

int remote_parse(const struct command *command, const struct option_group *groups,
                 char *const *args, struct strings *operands,
                 const struct remote_settings *settings)
{
    int status = command_parse(command, groups, args, operands);

    if (status == COMMAND_CONTINUE && settings->no_auth && settings->key_file)
        return misused("give --key-file or --no-auth, not both");
    return status;
}

int remote_run_for_each(const struct command *command, char *const *args,
                        int (*act)(const char *target, const struct remote_settings *settings,
                                   struct error *err))
{
    struct remote_settings settings = {0};
    const struct option_group groups[] = {{"Options", remote_options, &settings}, {0}};
    struct strings targets = {0};
    struct error err;

    int status = remote_parse(command, groups, args, &targets, &settings);
    if (status == COMMAND_CONTINUE && targets.count == 0)
        status = misused("give a mount point, or a worker's HOST:PORT");
    if (status == COMMAND_CONTINUE) {
        status = EXIT_DONE;
        daemon_prepare();
        for (size_t i = 0; i < targets.count; i++)
            if (act(targets.items[i], &settings, &err) < 0)
                status = fail(&err);
    }
    strings_free(&targets);
    return status;
}
