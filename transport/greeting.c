#include "transport/greeting.h"

#include <stdlib.h>

#include "base/clock.h"

#define GREETING_TIMEOUT_MS 4000
#define RDMA_GREETINGS_MAX 16

/*
 * Setting up a queue pair is slow at both ends. Hundreds at once would all pass their deadlines,
 * again and again, so each loop takes them a few at a time. A loop is a thread.
 */
static _Thread_local struct {
    unsigned admitted;
    TAILQ_HEAD(, greeting) waiting;
} queue;

static int refuse_frame(struct link *link, const struct frame *frame, size_t payload_size,
                        struct error *err)
{
    return error_set(err, -EPROTO, "it spoke out of turn");
}

static void leave_down(struct link *link)
{
}

static int on_frame(struct link *link, const struct frame *frame, size_t payload_size,
                    struct error *err)
{
    struct greeting *greeting = link->owner;
    struct frame proof;

    if (greeting->welcomed)
        return refuse_frame(link, frame, payload_size, err);
    if (greeting->handshake.expected == FRAME_CHALLENGE) {
        int rc = handshake_prove(&greeting->handshake, frame, &proof, err);
        if (rc == 0)
            link_send(link, &proof, NULL);
        return rc;
    }
    int rc = handshake_finish(&greeting->handshake, frame, err);
    if (rc == 0)
        rc = link_admit(link, err);
    if (rc < 0)
        return rc;
    link->credits = MIN(link->credits, frame->welcome.credits);
    greeting->offer = frame->welcome.offer;
    greeting->welcomed = true;
    event_active(greeting->timer, 0, 0);
    return 0;
}

static void on_down(struct link *link)
{
    const struct greeting *greeting = link->owner;

    event_active(greeting->timer, 0, 0);
}

static int64_t timeout_ms(const struct greeting *greeting)
{
    return MAX(GREETING_TIMEOUT_MS, greeting->request.patience_ms);
}

static int connect_now(struct greeting *greeting, struct error *err)
{
    static const struct link_events events = {.frame = on_frame, .down = on_down};
    struct timeval timeout = timeval_from_ms(timeout_ms(greeting));
    struct frame hello;

    if (handshake_hello(&greeting->handshake, &hello, err) < 0 ||
        transport_ops_of(greeting->kind)->connect(&greeting->request, &greeting->link, err) < 0)
        return err->code;
    greeting->link->events = &events;
    greeting->link->owner = greeting;
    link_send(greeting->link, &hello, NULL);
    event_add(greeting->timer, &timeout);
    return 0;
}

static void admit_waiting(void)
{
    for (struct greeting *first;
         queue.admitted < RDMA_GREETINGS_MAX && (first = TAILQ_FIRST(&queue.waiting));) {
        TAILQ_REMOVE(&queue.waiting, first, in_queue);
        first->stage = GREETING_ADMITTED;
        queue.admitted++;
        if (connect_now(first, &first->error) < 0)
            event_active(first->timer, 0, 0);
    }
}

static void conclude(evutil_socket_t none, short what, void *arg)
{
    static const struct link_events waiting = {.frame = refuse_frame, .down = leave_down};
    struct greeting *greeting = arg;
    struct link *link = greeting->link;

    event_del(greeting->timer);
    greeting->link = NULL;
    if (greeting->welcomed && link_is_up(link)) {
        link->events = &waiting;
        greeting->done(greeting, link);
        return;
    }
    if (link && link->error.code < 0)
        greeting->error = link->error;
    else if (link)
        error_set(&greeting->error, -ETIMEDOUT, "no answer in %g s",
                  (double)timeout_ms(greeting) / 1000);
    link_free(link);
    greeting->done(greeting, NULL);
}

struct greeting *greeting_start(enum transport_kind kind, const struct connect_request *request,
                                const struct keyring *keys,
                                void (*done)(struct greeting *greeting, struct link *link),
                                struct error *err)
{
    struct greeting *greeting = calloc(1, sizeof *greeting);

    if (greeting)
        greeting->timer = evtimer_new(loop_base(request->loop), conclude, greeting);
    if (!greeting || !greeting->timer) {
        free(greeting);
        error_no_memory(err);
        return NULL;
    }
    greeting->kind = kind;
    greeting->done = done;
    greeting->request = *request;
    handshake_init(&greeting->handshake, keys, kind, false);
    if (kind == TRANSPORT_RDMA) {
        greeting->address = *request->address;
        greeting->request.address = &greeting->address;
        greeting->stage = GREETING_QUEUED;
        if (TAILQ_EMPTY(&queue.waiting))
            TAILQ_INIT(&queue.waiting);
        TAILQ_INSERT_TAIL(&queue.waiting, greeting, in_queue);
        admit_waiting();
    } else if (connect_now(greeting, err) < 0) {
        greeting_free(greeting);
        return NULL;
    }
    return greeting;
}

void greeting_free(struct greeting *greeting)
{
    if (greeting->stage == GREETING_QUEUED)
        TAILQ_REMOVE(&queue.waiting, greeting, in_queue);
    queue.admitted -= greeting->stage == GREETING_ADMITTED;
    link_free(greeting->link);
    event_free(greeting->timer);
    free(greeting);
    admit_waiting();
}
