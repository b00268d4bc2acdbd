/*
 * A run begins with AGENT_OPEN. It is over once its deputy has ended and the coordinator has been
 * told so, or has left. It is kept until the next one, to answer calls that come again.
 * The agent's loop owns everything.
 */
#include "bench/nodes/agent.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "bench/nodes/child.h"
#include "bench/nodes/protocol.h"

#define TICK_MS 20
#define DRAIN_MS 10000
#define CLEAN_UP_MS INT64_C(600000) /* for an abandoned run, which is then killed */

struct run {
    struct child *child; /* NULL before the first run */
    uint64_t token;
    uint32_t node;
    uint64_t sent, fetched; /* the offsets of the deputy's input's end, and its output's start */
    int64_t patience_ms, called_ms;
    bool is_abandoned, is_over;
    struct call *fetch; /* that waits for output */
    int64_t fetch_ms;
};

struct agent {
    struct service service;
    char *const *deputy;
    struct loop *loop;
    struct event *ticker; /* pending until the run is over */
    struct run run;
    bool is_draining;
    struct latch drained;
};

struct request {
    struct task task;
    struct agent *agent;
    struct call *call;
};

struct reply {
    struct lease lease;
    uint8_t bytes[FETCH_BYTES];
};

static bool is_busy(const struct agent *agent)
{
    return agent->run.child && !agent->run.is_over;
}

static void end_run(struct agent *agent)
{
    if (!agent->run.is_over)
        log_info("run %016" PRIx64 " has ended", agent->run.token);
    agent->run.is_over = true;
    event_del(agent->ticker);
    if (agent->is_draining)
        latch_open(&agent->drained);
}

static void release_reply(struct lease *lease)
{
    free(CONTAINER_OF(lease, struct reply, lease));
}

/* With what there is, which may be nothing. */
static void answer_fetch(struct agent *agent)
{
    struct run *run = &agent->run;
    struct call *call = run->fetch;
    struct reply *reply = malloc(sizeof *reply);

    run->fetch = NULL;
    if (!reply) {
        error_no_memory(&call->error);
        call_fail(call);
        return;
    }
    reply->lease = (struct lease){release_reply};
    ssize_t size = evbuffer_copyout(child_output(run->child), reply->bytes + 1, FETCH_BYTES - 1);
    const char *end = size > 0 ? NULL : child_end(run->child);
    reply->bytes[0] = end != NULL;
    if (end) {
        size = snprintf((char *)reply->bytes + 1, FETCH_BYTES - 1, "%s", end);
        end_run(agent);
    }
    call_reply(call, reply->bytes, 1 + (size_t)MAX(size, 0), &reply->lease);
}

static void relay(void *arg)
{
    struct agent *agent = arg;
    struct run *run = &agent->run;
    struct evbuffer *output = child_output(run->child);

    if (run->is_abandoned)
        evbuffer_drain(output, evbuffer_get_length(output));
    if (run->fetch && (evbuffer_get_length(output) > 0 || child_end(run->child) ||
                       clock_now_ms() - run->fetch_ms >= BEAT_MS))
        answer_fetch(agent);
}

/* Nobody will fetch what it has yet to say. */
static void abandon(struct run *run)
{
    run->is_abandoned = true;
    child_stop(run->child);
}

static void on_tick(evutil_socket_t none, short what, void *arg)
{
    struct agent *agent = arg;
    struct run *run = &agent->run;
    int64_t overdue_ms = clock_now_ms() - run->called_ms - run->patience_ms;

    if (overdue_ms > 0 && !run->is_abandoned) {
        log_warn("the coordinator has fallen silent, so its run is being ended");
        abandon(run);
    }
    if (overdue_ms > CLEAN_UP_MS)
        child_kill(run->child);
    relay(agent);
    if (run->is_abandoned && child_end(run->child))
        end_run(agent);
}

static int open_run(struct agent *agent, uint64_t token, struct reader *body, struct error *err)
{
    const struct timeval tick = timeval_from_ms(TICK_MS);
    struct run *run = &agent->run;
    uint32_t node = get_u32(body);
    uint64_t patience_ms = get_u64(body);
    struct child *child = NULL;

    if (body->failed)
        return error_set(err, -EINVAL, "the call is malformed");
    if (run->child && run->token == token)
        return run->node == node ? 0 : error_set(err, -EINVAL, "--nodes has its agent twice");
    if (agent->is_draining)
        return error_set(err, -EBUSY, "its agent is shutting down");
    if (is_busy(agent))
        return error_set(err, -EBUSY, "its agent is %s, in process %d",
                         run->is_abandoned ? "still ending an earlier run"
                                           : "busy with another run",
                         child_pid(run->child));
    if (child_start(agent->loop, agent->deputy, relay, agent, &child, err) < 0)
        return err->code;
    child_free(run->child);
    *run = (struct run){child, token, node, .patience_ms = (int64_t)MIN(patience_ms, FOREVER_MS),
                        .called_ms = clock_now_ms()};
    event_add(agent->ticker, &tick);
    log_info("run %016" PRIx64 " has begun, in process %d", token, child_pid(child));
    return 0;
}

static int send_on(struct run *run, struct reader *body, struct error *err)
{
    uint64_t offset = get_u64(body);

    if (body->failed || offset > run->sent)
        return error_set(err, -EINVAL, "the call is out of order");
    size_t known = MIN(run->sent - offset, body->left);
    if (child_send(run->child, body->next + known, body->left - known, err) < 0)
        return err->code;
    run->sent += body->left - known;
    return 0;
}

/* An offset says that all before it has arrived. */
static int hold_fetch(struct agent *agent, struct call *call, struct reader *body)
{
    struct run *run = &agent->run;
    struct evbuffer *output = child_output(run->child);
    uint64_t offset = get_u64(body);

    if (body->failed || offset < run->fetched ||
        offset - run->fetched > evbuffer_get_length(output))
        return error_set(&call->error, -EINVAL, "the call is out of order");
    if (run->fetch) /* from a connection that has broken */
        answer_fetch(agent);
    evbuffer_drain(output, offset - run->fetched);
    run->fetched = offset;
    run->fetch = call;
    run->fetch_ms = clock_now_ms();
    relay(agent);
    return 1;
}

/* Returns 1 if it has taken the call, and 0 if an empty reply is due. */
static int serve(struct agent *agent, struct call *call)
{
    struct reader body = reader_over(call->body, call->body_size);
    struct error *err = &call->error;
    struct run *run = &agent->run;
    uint16_t protocol = get_u16(&body);
    uint64_t token = get_u64(&body);

    if (call->op < AGENT_OPEN || call->op > AGENT_LEAVE)
        return error_set(err, -ENOSYS, "it is an fsbench agent, and not a warmfs worker");
    if (protocol != AGENT_PROTOCOL)
        return error_set(err, -EINVAL,
                         "its agent speaks protocol %d and this fsbench %u; upgrade the older one",
                         AGENT_PROTOCOL, protocol);
    if (call->op == AGENT_OPEN)
        return open_run(agent, token, &body, err);
    if (!run->child || run->token != token)
        return error_set(err, -ESTALE, "its agent has been restarted");
    if (run->is_abandoned && call->op != AGENT_LEAVE)
        return error_set(err, -ESTALE, "its agent heard nothing for too long, and ended the run");
    run->called_ms = clock_now_ms();
    if (call->op == AGENT_SEND)
        return send_on(run, &body, err);
    if (call->op == AGENT_FETCH)
        return hold_fetch(agent, call, &body);
    abandon(run);
    return 0;
}

static void on_request(struct task *task)
{
    struct request *request = CONTAINER_OF(task, struct request, task);
    struct call *call = request->call;

    int rc = serve(request->agent, call);
    free(request);
    if (rc < 0)
        call_fail(call);
    else if (rc == 0)
        call_reply(call, NULL, 0, NULL);
}

static void submit(struct service *service, struct call *call)
{
    struct agent *agent = CONTAINER_OF(service, struct agent, service);
    struct request *request = malloc(sizeof *request);

    if (!request) {
        error_no_memory(&call->error);
        call_fail(call);
        return;
    }
    *request = (struct request){{on_request}, agent, call};
    loop_post(agent->loop, &request->task);
}

int agent_start(char *const *deputy, struct agent **out, struct error *err)
{
    struct agent *agent = malloc(sizeof *agent);

    if (!agent)
        return error_no_memory(err);
    *agent = (struct agent){{submit}, deputy, .drained = LATCH_INIT};
    int rc = loop_start("fsbench-agent", &agent->loop, err);
    if (rc < 0) {
        free(agent);
        return rc;
    }
    agent->ticker = event_new(loop_base(agent->loop), -1, EV_PERSIST, on_tick, agent);
    if (!agent->ticker) {
        agent_free(agent);
        return error_no_memory(err);
    }
    *out = agent;
    return 0;
}

struct service *agent_service(struct agent *agent)
{
    return &agent->service;
}

static void begin_draining(void *arg)
{
    struct agent *agent = arg;

    agent->is_draining = true;
    if (is_busy(agent))
        child_stop(agent->run.child);
    else
        latch_open(&agent->drained);
}

void agent_drain(struct agent *agent)
{
    loop_call(agent->loop, begin_draining, agent);
    if (!latch_wait_ms(&agent->drained, DRAIN_MS))
        log_warn("the run has not ended yet, and is left to clean up by itself");
}

static void wind_up(void *arg)
{
    struct agent *agent = arg;

    if (agent->ticker)
        event_free(agent->ticker);
    child_free(agent->run.child);
}

void agent_free(struct agent *agent)
{
    if (!agent)
        return;
    loop_call(agent->loop, wind_up, agent);
    loop_stop(agent->loop);
    free(agent);
}
