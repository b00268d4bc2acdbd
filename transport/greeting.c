#include "transport/greeting.h"

#include <stdlib.h>

#include "base/clock.h"

#define GREETING_TIMEOUT_MS 4000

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
    if (link->error.code < 0)
        greeting->error = link->error;
    else
        error_set(&greeting->error, -ETIMEDOUT, "no answer in %d s", GREETING_TIMEOUT_MS / 1000);
    link_free(link);
    greeting->done(greeting, NULL);
}

struct greeting *greeting_start(enum transport_kind kind, const struct connect_request *request,
                                const struct keyring *keys,
                                void (*done)(struct greeting *greeting, struct link *link),
                                struct error *err)
{
    static const struct link_events events = {.frame = on_frame, .down = on_down};
    struct timeval timeout = timeval_from_ms(GREETING_TIMEOUT_MS);
    struct greeting *greeting = calloc(1, sizeof *greeting);
    struct frame hello;

    if (!greeting) {
        error_no_memory(err);
        return NULL;
    }
    greeting->kind = kind;
    greeting->done = done;
    greeting->timer = evtimer_new(loop_base(request->loop), conclude, greeting);
    handshake_init(&greeting->handshake, keys, kind, false);
    int rc =
        greeting->timer ? handshake_hello(&greeting->handshake, &hello, err) : error_no_memory(err);
    if (rc == 0)
        rc = transport_ops_of(kind)->connect(request, &greeting->link, err);
    if (rc < 0) {
        greeting_free(greeting);
        return NULL;
    }
    greeting->link->events = &events;
    greeting->link->owner = greeting;
    link_send(greeting->link, &hello, NULL);
    event_add(greeting->timer, &timeout);
    return greeting;
}

void greeting_free(struct greeting *greeting)
{
    link_free(greeting->link);
    if (greeting->timer)
        event_free(greeting->timer);
    free(greeting);
}
