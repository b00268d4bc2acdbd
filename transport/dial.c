#include "transport/dial.h"

#include <errno.h>
#include <string.h>

#include "base/clock.h"

#define STEP_TIMEOUT_MS 4000

/* Best first. */
static const enum transport_kind preference[] = {TRANSPORT_SHM, TRANSPORT_RDMA, TRANSPORT_TCP};

/* Links are handed over and freed only from the timer, never from within one of their frames. */
static void step_soon(struct dial *dial)
{
    event_active(dial->timer, 0, 0);
}

static int on_frame(struct link *link, const struct frame *frame, size_t payload_size,
                    struct error *err)
{
    struct dial *dial = link->owner;
    struct frame proof;

    if (link != dial->candidate || dial->welcomed)
        return error_set(err, -EPROTO, "it spoke out of turn");
    if (dial->handshake.expected == FRAME_CHALLENGE) {
        int rc = handshake_prove(&dial->handshake, frame, &proof, err);
        if (rc == 0)
            link_send(link, &proof, NULL);
        return rc;
    }
    int rc = handshake_finish(&dial->handshake, frame, err);
    if (rc == 0)
        rc = link_admit(link, err);
    if (rc < 0)
        return rc;
    link->credits = MIN(link->credits, frame->welcome.credits);
    dial->offer = frame->welcome.offer;
    dial->welcomed = true;
    step_soon(dial);
    return 0;
}

static void on_down(struct link *link)
{
    struct dial *dial = link->owner;

    if (link == dial->candidate)
        step_soon(dial);
}

static int try_link(struct dial *dial, enum transport_kind kind)
{
    static const struct link_events events = {.frame = on_frame, .down = on_down};
    const struct connect_request request = {.loop = dial->loop,
                                            .pool = dial->pool,
                                            .address = &dial->addresses.items[dial->address],
                                            .offer = dial->greeted ? &dial->offer : NULL};
    struct timeval timeout = timeval_from_ms(STEP_TIMEOUT_MS);
    struct frame hello;

    handshake_init(&dial->handshake, dial->keys, kind, false);
    int rc = handshake_hello(&dial->handshake, &hello, &dial->error);
    if (rc == 0)
        rc = transport_ops_of(kind)->connect(&request, &dial->candidate, &dial->error);
    if (rc < 0)
        return rc;
    dial->welcomed = false;
    dial->candidate->events = &events;
    dial->candidate->owner = dial;
    link_send(dial->candidate, &hello, NULL);
    event_add(dial->timer, &timeout);
    return 0;
}

static void finish(struct dial *dial, struct link *link)
{
    if (link != dial->greeted)
        link_free(dial->greeted);
    dial->greeted = NULL;
    if (dial->wanted != TRANSPORT_AUTO)
        (void)snprintf(dial->reason, sizeof dial->reason, "asked for");
    else if (!*dial->reason)
        (void)snprintf(dial->reason, sizeof dial->reason, "the worker is on this host");
    dial->done(dial, link);
}

static void rule_out(struct dial *dial, enum transport_kind kind)
{
    size_t used = strlen(dial->reason);

    (void)snprintf(dial->reason + used, sizeof dial->reason - used, "%sno %s: %.300s",
                   used > 0 ? "; " : "", transport_names[kind], dial->error.text);
}

static int check_offered(struct dial *dial, enum transport_kind kind)
{
    if (dial->offer.kinds & 1U << kind)
        return 0;
    if (kind == TRANSPORT_RDMA && *dial->offer.rdma_absence)
        return error_set(&dial->error, -ENOTSUP, "the worker says: %s", dial->offer.rdma_absence);
    return error_set(&dial->error, -ENOTSUP, "the worker's --transport leaves it out");
}

static void try_next_transport(struct dial *dial)
{
    while (dial->tried < ARRAY_SIZE(preference)) {
        enum transport_kind kind = preference[dial->tried++];
        if (dial->wanted != TRANSPORT_AUTO && dial->wanted != kind)
            continue;
        int rc = check_offered(dial, kind);
        if (rc == 0 && kind == TRANSPORT_TCP) {
            if (link_is_up(dial->greeted)) {
                finish(dial, dial->greeted);
                return;
            }
            dial->error = dial->greeted->error;
        } else if (rc == 0 && try_link(dial, kind) == 0) {
            return;
        }
        rule_out(dial, kind);
    }
    error_set(&dial->error, -ENOTCONN, "%s; %s", dial->reason,
              dial->wanted == TRANSPORT_AUTO ? "give the worker --transport auto"
                                             : "mend that, or use --transport auto");
    finish(dial, NULL);
}

static void try_next_address(struct dial *dial)
{
    for (; dial->address < dial->addresses.count; dial->address++)
        if (try_link(dial, TRANSPORT_TCP) == 0)
            return;
    error_wrap(&dial->error, "cannot reach it; check the address, and that the worker runs");
    finish(dial, NULL);
}

static void after_failure(struct dial *dial, struct link *link)
{
    enum transport_kind kind = link->kind;

    if (link->error.code < 0)
        dial->error = link->error;
    else
        error_set(&dial->error, -ETIMEDOUT, "no answer in %d s", STEP_TIMEOUT_MS / 1000);
    link_free(link);
    if (dial->greeted) {
        rule_out(dial, kind);
        try_next_transport(dial);
    } else if (dial->error.code == -EACCES || dial->error.code == -ENOSYS) {
        finish(dial, NULL); /* it was reached, and said no */
    } else {
        dial->address++;
        try_next_address(dial);
    }
}

static void step(evutil_socket_t none, short what, void *arg)
{
    struct dial *dial = arg;
    struct link *link = dial->candidate;

    event_del(dial->timer);
    dial->candidate = NULL;
    if (!link) {
        try_next_address(dial);
    } else if (!dial->welcomed || !link_is_up(link)) {
        after_failure(dial, link);
    } else if (dial->greeted) {
        finish(dial, link);
    } else {
        dial->greeted = link;
        try_next_transport(dial);
    }
}

int dial_init(struct dial *dial, struct error *err)
{
    dial->timer = evtimer_new(loop_base(dial->loop), step, dial);
    return dial->timer ? 0 : error_no_memory(err);
}

void dial_start(struct dial *dial)
{
    dial->address = 0;
    dial->tried = 0;
    dial->reason[0] = '\0';
    step_soon(dial);
}

void dial_destroy(struct dial *dial)
{
    link_free(dial->candidate);
    link_free(dial->greeted);
    if (dial->timer)
        event_free(dial->timer);
}
