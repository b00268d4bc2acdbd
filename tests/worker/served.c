/* What a real worker behind a server tells of its calls: its trace, and its failures. */
#include <errno.h>
#include <string.h>

#include "base/failures.h"
#include "base/trace.h"
#include "tests/support/metric.h"
#include "tests/support/support.h"
#include "transport/channel.h"
#include "transport/server.h"
#include "worker/worker.h"

#define FILE_BYTES 3000

static struct {
    const char *path;
    struct sources sources;
    struct worker *worker;
    struct server *server;
    struct loop *loop;
    struct pool *pool;
    struct channel *channel;
    struct latch answered;
    struct writer reply;
    char version[VERSION_LENGTH_MAX + 1];
    char told[4096];
} rig;

static void start(void)
{
    const char *folder = temp_folder();
    struct error err;

    rig.path = path_in(folder, "file");
    write_pattern(rig.path, 1, FILE_BYTES);
    assert_ok(sources_add(&rig.sources, NULL, folder, NULL, &err), err);
    assert_ok(worker_start(&(struct worker_config){&rig.sources, 16 * MIB}, &rig.worker, &err),
              err);

    const struct server_config server = {
        {"127.0.0.1:0", TRANSPORT_TCP}, worker_service(rig.worker), worker_arena(rig.worker)};
    assert_ok(server_start(&server, &rig.server, &err), err);
    assert_ok(loop_start("channel", &rig.loop, &err), err);
    assert_ok(pool_create(POOL_BYTES_MIN, &rig.pool, &err), err);

    const struct channel_config channel = {{server_address(rig.server), TRANSPORT_TCP},
                                           rig.loop,
                                           rig.pool,
                                           .silence_ms = WAIT_LIMIT_MS};
    assert_ok(channel_open(&channel, &rig.channel, &err), err);
}

static void stop(void)
{
    channel_stop(rig.channel);
    channel_free(rig.channel);
    loop_stop(rig.loop);
    pool_destroy(rig.pool);
    worker_stop(rig.worker);
    server_stop(rig.server);
    worker_free(rig.worker);
    sources_free(&rig.sources);
    writer_free(&rig.reply);
}

TestSuite(served, .init = start, .fini = stop);

static void on_done(struct call *call)
{
    latch_open(&rig.answered);
}

/* Frees `body`. */
static int send_call(enum op op, struct writer *body)
{
    struct call call = {op, CALL_PROMPT, body->data, body->size, INFO_BYTES_MAX, on_done};

    rig.answered = LATCH_INIT;
    service_submit(channel_service(rig.channel), &call);
    cr_assert(latch_wait_ms(&rig.answered, WAIT_LIMIT_MS));
    writer_free(body);
    writer_free(&rig.reply);
    put_bytes(&rig.reply, call.data, call.size);
    lease_release(call.lease);
    return call.error.code;
}

static int ask_about(const char *path)
{
    struct query query = {.store = "file://", .path = path + 1, .cursor = ""};
    struct writer body = {0};
    struct entry entry;

    query_put(&body, &query);
    int rc = send_call(OP_STAT, &body);
    if (rc < 0)
        return rc;
    struct reader answer = reader_over(rig.reply.data, rig.reply.size);
    cr_assert(answer_get(&answer, &query));
    struct reader entries = reader_over(query.entries.data, query.entries.size);
    cr_assert(entry_get(&entries, &entry));
    (void)snprintf(rig.version, sizeof rig.version, "%s", entry.version);
    query_clear(&query);
    return 0;
}

static int send_range(enum op op, enum read_mode mode)
{
    struct writer body = {0};

    range_put(&body, &(struct range){{"file://", rig.path + 1, rig.version, FILE_BYTES}, 5, 10});
    if (op == OP_READ)
        put_u8(&body, (uint8_t)mode);
    return send_call(op, &body);
}

static void tell_event(void *arg, const struct trace_event *event)
{
    size_t length = strlen(rig.told);

    cr_assert_str_eq(event->path, rig.path);
    cr_assert_not_null(strstr(event->process, "127.0.0.1:"));
    cr_assert_gt(event->duration_ns, 0);
    (void)snprintf(rig.told + length, sizeof rig.told - length, "%s %ju+%ju/%ju %s;", event->op,
                   (uintmax_t)event->offset, (uintmax_t)event->size, (uintmax_t)event->file_size,
                   event->tier);
}

Test(served, a_miss_is_traced_once_and_onlookers_never)
{
    struct trace_progress progress;
    uint64_t listener;
    struct error err;

    assert_ok(trace_join(&listener, &err), err);
    cr_assert_eq(ask_about(rig.path), 0);
    cr_assert_eq(send_call(OP_INFO, &(struct writer){0}), 0);
    cr_assert_eq(send_call(OP_IDENTIFY, &(struct writer){0}), 0);
    cr_assert_eq(send_range(OP_READ, READ_IF_CACHED), 0);
    cr_assert_eq(send_range(OP_READ, READ_AWAIT), 0);
    cr_assert_eq(send_range(OP_READ, READ_AWAITED), 0);
    cr_assert_eq(send_range(OP_READ, READ_IF_CACHED), 0);
    assert_ok(trace_read(listener, tell_event, NULL, &progress, &err), err);
    trace_leave(listener);
    cr_assert_str_eq(rig.told, "stat 0+0/0 ;read 5+10/3000 origin;read 5+10/3000 ram;");
}

static void tell_failure(void *arg, const struct failure *failure)
{
    size_t length = strlen(rig.told);

    cr_assert_str_eq(failure->path, rig.path);
    cr_assert_eq(failure->code, -ESTALE);
    cr_assert_not_null(strstr(failure->cause, "it has changed"));
    (void)snprintf(rig.told + length, sizeof rig.told - length, "%s %ju;", failure->op,
                   (uintmax_t)failure->count);
}

static const char *failures(void)
{
    *rig.told = '\0';
    failures_visit(tell_failure, NULL);
    return rig.told;
}

Test(served, a_failed_fill_is_recorded_once_whether_or_not_a_reader_waits)
{
    cr_assert_eq(ask_about(path_in(rig.path, "absent")), -ENOENT);
    cr_assert_eq(ask_about(rig.path), 0);
    write_pattern(rig.path, 2, FILE_BYTES + 1);
    cr_assert_eq(send_range(OP_READ, READ_AWAIT), -ESTALE);
    cr_assert_str_eq(failures(), "read 1;");
    cr_assert_eq(send_range(OP_PREFETCH, READ_PLAIN), 0);
    cr_assert_str_eq(failures(), "read 1;prefetch 1;");
    cr_assert_eq(metric_total("worker_errors_total", NULL), 1);
    cr_assert_eq(metric_total("origin_errors_total", "stale"), 2);
}
