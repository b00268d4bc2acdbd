/*
 * A request holds its credit from its call until its answer is queued, or, if the answer lies in a
 * shared arena, until the mount releases it. It holds its lease until the link has sent the bytes,
 * or until that release. A closed session lasts until its last request has gone.
 */
#include "transport/session.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/failures.h"
#include "base/log.h"
#include "transport/handshake.h"

#define SESSIONS_MAX 16384U
#define HANDSHAKE_MS 10000
#define SILENCE_MS 60000 /* even an idle mount pings every 15 s */

enum session_state { SESSION_GREETING, SESSION_REFUSED, SESSION_SERVING };

struct request {
    struct call call;
    struct session *session;
    uint32_t id;
    int64_t arrived_ns;
    int64_t backlog_ns; /* how long it was held back */
    bool lent;          /* answered, and waiting for its release */
    STAILQ_ENTRY(request) backlog_link;
    struct task answered;
    struct payload payload;
    uint8_t body[];
};

struct session {
    LIST_ENTRY(session) siblings;
    struct sessions *sessions;
    struct link *link; /* NULL once closed */
    struct address_text peer;
    enum session_state state;
    struct handshake handshake;
    struct event *timer;
    uint64_t arrivals_seen;
    unsigned holds; /* one for each request past the backlog, and one while it is open */
    _Atomic uint64_t leased_bytes;
    STAILQ_HEAD(, request) backlog; /* calls that wait for that to fall; no more than the credits */
    uint32_t credits;
    struct request *by_id[];
};

static void let_go(struct session *session)
{
    struct sessions *sessions = session->sessions;

    if (--session->holds > 0)
        return;
    free(session);
    if (--sessions->count == 0 && sessions->closing)
        latch_open(&sessions->all_gone);
}

static size_t leased_by(const struct request *request)
{
    return request->call.lease ? request->call.lease->leased_bytes : 0;
}

/* Answers always come by way of the loop, so this does not nest. */
static void serve_backlog(struct session *session, const struct request *newcomer)
{
    struct sessions *sessions = session->sessions;

    while (!STAILQ_EMPTY(&session->backlog) && session->leased_bytes < sessions->leased_bytes_max) {
        struct request *request = STAILQ_FIRST(&session->backlog);
        STAILQ_REMOVE_HEAD(&session->backlog, backlog_link);
        if (request != newcomer)
            request->backlog_ns = clock_now_ns() - request->arrived_ns;
        session->holds++;
        service_submit(sessions->service, &request->call);
    }
}

static void retire(struct request *request)
{
    struct session *session = request->session;

    session->leased_bytes -= leased_by(request);
    lease_release(request->call.lease);
    free(request);
    serve_backlog(session, NULL);
    let_go(session);
}

static void on_sent(struct payload *payload)
{
    retire(CONTAINER_OF(payload, struct request, payload));
}

static bool may_lend(const struct link *link, const struct call *call)
{
    return link->arena && region_contains(link->arena, call->data, call->size) &&
           (!call->lease || !call->lease->lend || call->lease->lend(call->lease));
}

static void lend(struct request *request, struct link *link)
{
    const struct call *call = &request->call;
    struct frame frame = {.type = FRAME_SHARED,
                          .id = request->id,
                          .account = call->account,
                          .checksum = call->checksum};

    frame.shared.offset = (uint64_t)((const char *)call->data - (const char *)link->arena->base);
    frame.shared.size = (uint32_t)call->size;
    request->lent = true;
    link_send(link, &frame, NULL);
}

static void close_account(struct request *request)
{
    struct session *session = request->session;
    struct call *call = &request->call;

    call->account.ns[PART_QUEUE] += request->backlog_ns;
    account_close(&call->account, clock_now_ns() - request->arrived_ns);
    served_note(&session->sessions->served, call, session->peer.text);
}

static void answer(struct task *task)
{
    struct request *request = CONTAINER_OF(task, struct request, answered);
    struct link *link = request->session->link;
    struct call *call = &request->call;
    struct frame frame = {.type = FRAME_REPLY, .id = request->id};

    if (call->error.code == 0 && call->size > call->reply_limit)
        error_set(&call->error, -EIO, "the reply is larger than the call allows");
    close_account(request);
    frame.account = call->account;
    frame.checksum = call->checksum;
    bool has_bytes = link && call->error.code == 0 && call->size > 0;
    if (has_bytes && may_lend(link, call)) {
        lend(request, link);
        return;
    }

    request->session->by_id[request->id] = NULL;
    if (has_bytes) {
        request->payload.data = call->data;
        request->payload.size = call->size;
        link_send(link, &frame, &request->payload);
        return;
    }
    if (call->error.code < 0) {
        frame.type = FRAME_FAILURE;
        frame.failure.code = call->error.code;
        frame.failure.text = call->error.text;
    }
    if (link && call->error.code == -ECANCELED) /* so that the mount asks this worker's successor */
        link_fail(link, &call->error);
    else if (link)
        link_send(link, &frame, NULL);
    retire(request);
}

static void on_call_done(struct call *call)
{
    struct request *request = CONTAINER_OF(call, struct request, call);

    request->session->leased_bytes += leased_by(request);
    loop_post(request->session->sessions->loop, &request->answered);
}

static int take_call(struct session *session, const struct frame *frame, struct error *err)
{
    if (frame->id >= session->credits || session->by_id[frame->id])
        return error_set(err, -EPROTO, "it made a call without a credit");
    if (!link_may_reply_to(session->link, frame->call.target, frame->call.reply_limit)) {
        const struct frame failure = {
            .type = FRAME_FAILURE,
            .id = frame->id,
            .failure = {-EINVAL, "the call names memory outside the mount's own buffers"}};
        link_send(session->link, &failure, NULL);
        return 0;
    }
    struct request *request = malloc(sizeof *request + frame->call.body_size);
    if (!request)
        return error_no_memory(err);
    *request = (struct request){
        .call = {.op = frame->call.op,
                 .class = frame->call.background ? CALL_BACKGROUND : CALL_PROMPT,
                 .body = request->body,
                 .body_size = frame->call.body_size,
                 .reply_limit = frame->call.reply_limit,
                 .done = on_call_done},
        .session = session,
        .id = frame->id,
        .arrived_ns = clock_now_ns(),
        .answered.run = answer,
        .payload = {.target = frame->call.target, .sent = on_sent},
    };
    memcpy(request->body, frame->call.body, frame->call.body_size);
    session->by_id[frame->id] = request;
    STAILQ_INSERT_TAIL(&session->backlog, request, backlog_link);
    serve_backlog(session, request);
    return 0;
}

static int take_release(struct session *session, uint32_t id, struct error *err)
{
    struct request *request = id < session->credits ? session->by_id[id] : NULL;

    if (!request || !request->lent)
        return error_set(err, -EPROTO, "it released what it does not hold");
    session->by_id[id] = NULL;
    retire(request);
    return 0;
}

static void wake_in(struct session *session, int64_t delay_ms)
{
    struct timeval delay = timeval_from_ms(delay_ms);

    event_add(session->timer, &delay);
}

static int admit(struct session *session, const struct frame *proof, struct frame *welcome,
                 struct error *err)
{
    welcome->welcome.credits = session->credits;
    welcome->welcome.offer = session->sessions->offer;
    int rc = handshake_welcome(&session->handshake, proof, welcome, err);
    if (rc == 0)
        rc = link_admit(session->link, err);
    if (rc == 0) {
        session->state = SESSION_SERVING;
        session->sessions->served.connections[session->link->kind]++;
        wake_in(session, SILENCE_MS);
    }
    return rc;
}

/* Without the port, which differs at every attempt. */
static void note_failure(const char *op, const struct link *link, const struct error *cause)
{
    struct address_text host = link->peer;
    char *port = strrchr(host.text, ':');

    if (port)
        *port = '\0';
    failures_note(
        &(struct failure){.op = op, .path = host.text, .code = cause->code, .cause = cause->text});
}

static void greet(struct session *session, const struct frame *frame)
{
    struct frame reply = {0};
    struct error fault;

    int rc = session->handshake.expected == FRAME_HELLO
                 ? handshake_challenge(&session->handshake, frame, &reply, &fault)
                 : admit(session, frame, &reply, &fault);
    if (rc < 0) { /* the link stays until the mount has read why, or the timer ends it */
        log_warn("refused %s: %s", session->link->peer.text, fault.text);
        note_failure("handshake", session->link, &fault);
        session->state = SESSION_REFUSED;
        reply = (struct frame){.type = FRAME_REFUSAL, .failure = {fault.code, fault.text}};
    }
    link_send(session->link, &reply, NULL);
}

static int on_frame(struct link *link, const struct frame *frame, size_t payload_size,
                    struct error *err)
{
    struct session *session = link->owner;

    if (session->state == SESSION_GREETING) {
        greet(session, frame);
        return 0;
    }
    if (session->state == SESSION_REFUSED)
        return error_set(err, -EPROTO, "it went on after a refusal");
    switch (frame->type) {
    case FRAME_CALL:
        return take_call(session, frame, err);
    case FRAME_RELEASE:
        return take_release(session, frame->id, err);
    case FRAME_PING:
        link_send(link, &(struct frame){.type = FRAME_PONG}, NULL);
        return 0;
    default:
        return error_set(err, -EPROTO, "it sent a frame of type %d out of turn", frame->type);
    }
}

static void close_session(struct session *session)
{
    LIST_REMOVE(session, siblings);
    event_free(session->timer);
    if (session->state == SESSION_SERVING)
        session->sessions->served.connections[session->link->kind]--;
    for (struct request *request; (request = STAILQ_FIRST(&session->backlog));) {
        STAILQ_REMOVE_HEAD(&session->backlog, backlog_link);
        session->by_id[request->id] = NULL;
        free(request);
    }
    link_free(session->link);
    session->link = NULL;
    for (uint32_t id = 0; id < session->credits; id++)
        if (session->by_id[id] && session->by_id[id]->lent)
            retire(session->by_id[id]);
    let_go(session);
}

static void on_down(struct link *link)
{
    if (link->error.code == -ECONNRESET || link->error.code == -ECANCELED) {
        log_debug("%s left: %s", link->peer.text, link->error.text);
    } else {
        log_warn("dropped %s: %s", link->peer.text, link->error.text);
        note_failure("link", link, &link->error);
    }
    close_session(link->owner);
}

static void on_timer(evutil_socket_t none, short what, void *arg)
{
    struct session *session = arg;
    struct error fault;

    if (session->state == SESSION_SERVING && session->link->arrivals != session->arrivals_seen) {
        session->arrivals_seen = session->link->arrivals;
        wake_in(session, SILENCE_MS);
        return;
    }
    error_set(&fault, -ETIMEDOUT, "%s",
              session->state == SESSION_SERVING ? "it has gone silent" : "no handshake in time");
    link_fail(session->link, &fault);
}

void sessions_accept(struct sessions *sessions, struct link *link)
{
    static const struct link_events events = {.frame = on_frame, .down = on_down};
    uint32_t credits = sessions->offer.kinds & 1U << link->kind ? link->credits : 0;
    struct session *session = NULL;

    if (!sessions->closing && sessions->count < SESSIONS_MAX)
        session = calloc(1, sizeof *session + credits * sizeof(struct request *));
    if (session)
        session->timer = evtimer_new(loop_base(sessions->loop), on_timer, session);
    if (!session || !session->timer) {
        if (!sessions->closing)
            log_warn("no room for %s beside %u connections", link->peer.text, sessions->count);
        free(session);
        link_free(link);
        return;
    }
    session->sessions = sessions;
    session->link = link;
    session->peer = link->peer;
    session->holds = 1;
    STAILQ_INIT(&session->backlog);
    session->credits = credits;
    handshake_init(&session->handshake, sessions->keys, link->kind, true);
    link->events = &events;
    link->owner = session;
    link->explains = true;
    LIST_INSERT_HEAD(&sessions->open, session, siblings);
    sessions->count++;
    wake_in(session, HANDSHAKE_MS);
}

void sessions_close(struct sessions *sessions)
{
    for (struct session *session = LIST_FIRST(&sessions->open), *next; session; session = next) {
        next = LIST_NEXT(session, siblings);
        close_session(session);
    }
    sessions->closing = true;
    if (sessions->count == 0)
        latch_open(&sessions->all_gone);
}
