/* Opening and closing take time, so they have a loop of their own, which owns the testbeds. */
#include "transport/testbeds.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/loop.h"
#include "transport/pattern.h"
#include "transport/reply.h"
#include "transport/server.h"

struct testbed {
    struct service service;
    struct testbed_ticket ticket;
    struct testbed_terms terms;
    struct region arena;
    struct server *server; /* NULL while this place is free */
    struct event *expiry;
    struct testbed_usage usage; /* the server's loop keeps it */
    _Atomic bool was_called;
};

struct testbeds {
    struct service service;
    struct transport_config transport;
    pthread_mutex_t lock; /* over the start of the loop */
    struct loop *loop;
    uint64_t latest_run;
    struct testbed all[TESTBEDS_MAX];
};

struct errand {
    struct task task;
    struct testbeds *testbeds;
    struct call *call;
};

static void refuse(struct call *call, int code, const char *why)
{
    error_set(&call->error, code, "%s", why);
    call_fail(call);
}

static void answer_with(struct call *call, const struct testbed *testbed,
                        void (*put)(struct writer *writer, const struct testbed *testbed))
{
    struct heap_reply *reply = heap_reply_create(TESTBED_MESSAGE_BYTES_MAX);

    if (!reply) {
        reply_no_memory(call);
        return;
    }
    struct writer writer = writer_over(reply->data, TESTBED_MESSAGE_BYTES_MAX);
    put(&writer, testbed);
    call_reply(call, reply->data, writer.size, &reply->lease);
}

static void put_port(struct writer *writer, const struct testbed *testbed)
{
    put_u16(writer, server_port(testbed->server));
}

static void put_usage(struct writer *writer, const struct testbed *testbed)
{
    testbed_usage_put(writer, &testbed->usage);
}

/* On the testbed's own loop. A sample lies in the arena, so it leaves as a cached block does. */
static void serve(struct service *service, struct call *call)
{
    struct testbed *testbed = CONTAINER_OF(service, struct testbed, service);
    struct reader body = reader_over(call->body, call->body_size);
    uint64_t offset = get_u32(&body);

    atomic_store_explicit(&testbed->was_called, true, memory_order_relaxed);
    if (call->op == OP_USAGE) {
        testbed->usage.cpu_ns = (uint64_t)clock_thread_cpu_ns();
        answer_with(call, testbed, put_usage);
    } else if (call->op != OP_SAMPLE) {
        refuse(call, -ENOSYS, "this is a testbed of fsbench net, and not a worker");
    } else if (body.failed || offset + call->reply_limit > TESTBED_BYTES) {
        reply_malformed(call, "SAMPLE");
    } else {
        testbed->usage.bytes += call->reply_limit;
        call_reply(call, testbed->arena.base + offset, call->reply_limit, NULL);
    }
}

static void close_testbed(struct testbed *testbed)
{
    server_stop(testbed->server);
    region_destroy(&testbed->arena);
    if (testbed->expiry)
        event_free(testbed->expiry);
    *testbed = (struct testbed){0};
}

static void on_expiry(evutil_socket_t none, short what, void *arg)
{
    struct testbed *testbed = arg;

    if (!atomic_exchange(&testbed->was_called, false)) {
        log_info("closed the testbed at %s, which was abandoned", server_address(testbed->server));
        close_testbed(testbed);
    }
}

static int open_testbed(struct testbeds *testbeds, struct testbed *testbed,
                        struct testbed_ticket ticket, const struct testbed_terms *terms,
                        struct error *err)
{
    const struct transport_config *own = &testbeds->transport;
    const struct server_config config = {
        .transport = {own->address, terms->kind, own->keys, &testbed->terms.rdma},
        .service = &testbed->service,
        .arena = &testbed->arena,
        .is_testbed = true,
        .testbed_port = terms->port};
    struct timeval idle = timeval_from_ms(TESTBED_IDLE_MS);

    if (own->kind != TRANSPORT_AUTO && own->kind != terms->kind)
        return error_set(err, -ENOSYS, "its --transport leaves %s out",
                         transport_names[terms->kind]);
    *testbed = (struct testbed){{serve}, ticket, *terms};
    testbed->terms.rdma.nics = rdma_settings_or_defaults(own->rdma)->nics;
    testbed->terms.rdma.experiment.evidence = &testbed->usage.evidence;
    testbed->expiry = event_new(loop_base(testbeds->loop), -1, EV_PERSIST, on_expiry, testbed);
    int rc = testbed->expiry && event_add(testbed->expiry, &idle) == 0
                 ? region_create(&testbed->arena, "warmfs-testbed", TESTBED_BYTES, true, err)
                 : error_no_memory(err);
    if (rc == 0) {
        pattern_write(testbed_seed(ticket), testbed->arena.base, TESTBED_BYTES);
        rc = server_start(&config, &testbed->server, err);
    }
    if (rc == -EADDRINUSE && terms->port)
        error_set(err, rc,
                  "port %u is in use; give --port another, or wait for the run that has it",
                  terms->port);
    if (rc < 0)
        close_testbed(testbed);
    return rc;
}

/* The run's, or else a free place, or else NULL. */
static struct testbed *find(struct testbeds *testbeds, uint64_t run)
{
    struct testbed *vacant = NULL;

    for (struct testbed *one = testbeds->all; one < testbeds->all + TESTBEDS_MAX; one++) {
        if (!one->server)
            vacant = one;
        else if (one->ticket.run == run)
            return one;
    }
    return vacant;
}

/* A run's next testbed takes the place of its last, and with it perhaps its port. */
static void take_open(struct testbeds *testbeds, struct call *call, struct testbed_ticket ticket,
                      const struct testbed_terms *terms)
{
    struct testbed *testbed = find(testbeds, ticket.run);

    if (!testbed) {
        refuse(call, -EBUSY, "too many runs of fsbench net are measuring it already");
        return;
    }
    if (testbeds->latest_run != ticket.run)
        log_info("fsbench net is measuring this process's network");
    testbeds->latest_run = ticket.run;
    if (testbed->ticket.serial != ticket.serial)
        close_testbed(testbed);
    if (!testbed->server && open_testbed(testbeds, testbed, ticket, terms, &call->error) < 0) {
        call_fail(call);
        return;
    }
    testbed->was_called = true;
    answer_with(call, testbed, put_port);
}

static void attend(struct task *task)
{
    struct errand errand = *CONTAINER_OF(task, struct errand, task);
    struct reader body = reader_over(errand.call->body, errand.call->body_size);
    bool is_open = errand.call->op == OP_TESTBED_OPEN;
    struct testbed_ticket ticket;
    struct testbed_terms terms;

    free(CONTAINER_OF(task, struct errand, task));
    if (!testbed_ticket_get(&body, &ticket) || (is_open && !testbed_terms_get(&body, &terms))) {
        reply_malformed(errand.call, "TESTBED");
    } else if (is_open) {
        take_open(errand.testbeds, errand.call, ticket, &terms);
    } else {
        struct testbed *testbed = find(errand.testbeds, ticket.run);
        if (testbed && testbed->ticket.serial == ticket.serial)
            close_testbed(testbed);
        call_reply(errand.call, NULL, 0, NULL);
    }
}

static void submit(struct service *service, struct call *call)
{
    struct testbeds *testbeds = CONTAINER_OF(service, struct testbeds, service);

    if (call->op != OP_TESTBED_OPEN && call->op != OP_TESTBED_CLOSE) {
        refuse(call, -ENOSYS, "this is a node of fsbench net, and not a worker");
        return;
    }
    pthread_mutex_lock(&testbeds->lock);
    int rc = testbeds->loop ? 0 : loop_start("warmfs-testbeds", &testbeds->loop, &call->error);
    pthread_mutex_unlock(&testbeds->lock);
    struct errand *errand = rc == 0 ? malloc(sizeof *errand) : NULL;
    if (errand) {
        *errand = (struct errand){{attend}, testbeds, call};
        loop_post(testbeds->loop, &errand->task);
        return;
    }
    if (rc == 0)
        error_no_memory(&call->error);
    call_fail(call);
}

int testbeds_create(const struct transport_config *transport, struct testbeds **out,
                    struct error *err)
{
    *out = malloc(sizeof **out);
    if (!*out)
        return error_no_memory(err);
    **out = (struct testbeds){{submit}, *transport, PTHREAD_MUTEX_INITIALIZER};
    return 0;
}

static void close_all(void *arg)
{
    struct testbeds *testbeds = arg;

    for (size_t i = 0; i < TESTBEDS_MAX; i++)
        close_testbed(&testbeds->all[i]);
}

void testbeds_free(struct testbeds *testbeds)
{
    if (testbeds && testbeds->loop) {
        loop_call(testbeds->loop, close_all, testbeds);
        loop_stop(testbeds->loop);
    }
    free(testbeds);
}

struct service *testbeds_service(struct testbeds *testbeds)
{
    return &testbeds->service;
}
