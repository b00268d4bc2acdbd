/*
 * Two calls are under way at most. One fetches, again and again. The other opens the run, and then
 * carries whatever is to be sent, and last the leave-taking.
 */
#include "bench/nodes/tether.h"

#include <stdlib.h>
#include <string.h>

#include "bench/nodes/protocol.h"

struct errand {
    struct call call;
    struct task answered;
    struct tether *tether;
    bool is_out;
    uint8_t body[CALL_BODY_MAX];
};

struct tether {
    struct tether_config config;
    struct channel *channel;
    struct service *agent; /* NULL until it has been reached */
    struct errand sender, fetcher;
    struct evbuffer *outgoing, *incoming;
    uint64_t sent, fetched;
    bool is_open, owes_leave, is_dropped;
};

static void end(struct tether *tether, bool is_lost, const char *why)
{
    if (tether->is_dropped)
        return;
    tether->is_dropped = true;
    tether->config.ended(tether->config.owner, is_lost, why);
}

static void on_done(struct call *call)
{
    struct errand *errand = CONTAINER_OF(call, struct errand, call);

    loop_post(errand->tether->config.channel.loop, &errand->answered);
}

static struct writer begin_body(struct errand *errand)
{
    struct writer body = writer_over(errand->body, sizeof errand->body);

    put_u16(&body, AGENT_PROTOCOL);
    put_u64(&body, errand->tether->config.token);
    return body;
}

static void dispatch(struct errand *errand, enum agent_op op, const struct writer *body)
{
    errand->is_out = true;
    errand->call = (struct call){.op = op,
                                 .body = errand->body,
                                 .body_size = body->size,
                                 .reply_limit = op == AGENT_FETCH ? FETCH_BYTES : 0,
                                 .done = on_done};
    service_submit(errand->tether->agent, &errand->call);
}

static void send_next(struct tether *tether)
{
    if (!tether->is_open || tether->sender.is_out)
        return;
    struct writer body = begin_body(&tether->sender);
    if (tether->owes_leave) {
        tether->owes_leave = false;
        dispatch(&tether->sender, AGENT_LEAVE, &body);
    } else if (!tether->is_dropped && evbuffer_get_length(tether->outgoing) > 0) {
        put_u64(&body, tether->sent);
        int size =
            evbuffer_remove(tether->outgoing, body.data + body.size, body.capacity - body.size);
        body.size += (size_t)size;
        tether->sent += (size_t)size;
        dispatch(&tether->sender, AGENT_SEND, &body);
    }
}

static void fetch_next(struct tether *tether)
{
    if (tether->is_dropped || tether->fetcher.is_out)
        return;
    struct writer body = begin_body(&tether->fetcher);
    put_u64(&body, tether->fetched);
    dispatch(&tether->fetcher, AGENT_FETCH, &body);
}

static void end_by(struct tether *tether, const struct error *cause)
{
    end(tether, tether->is_open || cause->code == -ENOTCONN,
        cause->code == -ENOSYS ? "it is a warmfs worker, and not an fsbench agent" : cause->text);
}

static void on_sent(struct task *task)
{
    struct errand *errand = CONTAINER_OF(task, struct errand, answered);
    struct tether *tether = errand->tether;

    errand->is_out = false;
    lease_release(errand->call.lease);
    if (errand->call.error.code < 0) {
        end_by(tether, &errand->call.error);
        return;
    }
    tether->is_open = true;
    send_next(tether);
    fetch_next(tether);
}

static int take_reply(struct tether *tether, struct reader reply, struct error *err)
{
    char why[ERROR_TEXT_MAX] = "";
    json_t *message;
    int rc = 0;

    if (get_u8(&reply)) {
        get_bytes(&reply, why, MIN(reply.left, sizeof why - 1));
        end(tether, false, why);
        return 0;
    }
    if (reply.left > 0 && evbuffer_add(tether->incoming, reply.next, reply.left) < 0)
        return error_no_memory(err);
    tether->fetched += reply.left;
    while (!tether->is_dropped && (rc = message_take(tether->incoming, &message, err)) > 0)
        tether->config.heard(tether->config.owner, message);
    return rc;
}

static void on_fetched(struct task *task)
{
    struct errand *errand = CONTAINER_OF(task, struct errand, answered);
    struct tether *tether = errand->tether;
    struct call *call = &errand->call;

    errand->is_out = false;
    if (call->error.code < 0 ||
        take_reply(tether, reader_over(call->data, call->size), &call->error) < 0)
        end_by(tether, &call->error);
    lease_release(call->lease);
    fetch_next(tether);
}

/* A connection that breaks may come back, but an agent that is not there is not waited for. */
static void on_change(void *owner, struct channel *channel)
{
    const struct channel_state state = channel_state(channel);
    struct tether *tether = owner;
    struct error cause = state.trouble;

    if (state.up && !tether->agent && !tether->is_dropped) {
        struct writer body = begin_body(&tether->sender);

        tether->agent = channel_service(channel);
        put_u32(&body, tether->config.node);
        put_u64(&body, (uint64_t)tether->config.channel.patience_ms);
        dispatch(&tether->sender, AGENT_OPEN, &body);
    } else if (cause.code == -EACCES) {
        end(tether, tether->is_open, "wrong key; give fsbench and the agent the same --key-file");
    } else if (cause.code < 0 && (!tether->agent || cause.code == -ECONNREFUSED)) {
        /* The channel's own advice, before the last colon, is about workers. */
        const char *colon = strrchr(state.trouble.text, ':');

        error_set(&cause, -ENOTCONN, "%s: %s",
                  tether->agent ? "its agent has gone" : "cannot reach its agent",
                  colon && colon[1] == ' ' ? colon + 2 : state.trouble.text);
        end(tether, true, cause.text);
    }
}

int tether_start(const struct tether_config *config, const struct addresses *addresses,
                 const json_t *order, struct tether **out, struct error *err)
{
    struct tether *tether = calloc(1, sizeof *tether);

    if (!tether)
        return error_no_memory(err);
    tether->config = *config;
    tether->config.channel.changed = on_change;
    tether->config.channel.owner = tether;
    tether->sender.tether = tether->fetcher.tether = tether;
    tether->sender.answered.run = on_sent;
    tether->fetcher.answered.run = on_fetched;
    tether->outgoing = evbuffer_new();
    tether->incoming = evbuffer_new();
    int rc = tether->outgoing && tether->incoming ? message_put(tether->outgoing, order, err)
                                                  : error_no_memory(err);
    *out = tether; /* before any callback */
    if (rc == 0)
        rc = channel_start(&tether->config.channel, addresses, &tether->channel, err);
    if (rc < 0) {
        tether_free(tether);
        *out = NULL;
    }
    return rc;
}

static void fall_silent(void *arg)
{
    struct tether *tether = arg;

    tether->is_dropped = true;
    tether->owes_leave = false;
}

void tether_free(struct tether *tether)
{
    if (!tether)
        return;
    if (tether->channel) {
        loop_call(tether->config.channel.loop, fall_silent, tether);
        channel_stop(tether->channel);
        /* Behind the last answers, which release their leases. */
        loop_call(tether->config.channel.loop, fall_silent, tether);
        channel_free(tether->channel);
    }
    if (tether->outgoing)
        evbuffer_free(tether->outgoing);
    if (tether->incoming)
        evbuffer_free(tether->incoming);
    free(tether);
}

int tether_send(struct tether *tether, const json_t *message, struct error *err)
{
    if (evbuffer_get_length(tether->outgoing) > MESSAGE_BYTES_MAX)
        return error_set(err, -ENOBUFS, "its agent does not listen");
    int rc = message_put(tether->outgoing, message, err);
    send_next(tether);
    return rc;
}

void tether_drop(struct tether *tether)
{
    tether->is_dropped = tether->owes_leave = true;
    send_next(tether);
}
