#include "cli/doctor_worker.h"

#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/remote.h"
#include "transport/await.h"
#include "transport/pattern.h"

#define TRANSFER_CALLS 16
#define COUNTERS_LAG_MS 20 /* the kernel keeps a port's hw_counters for their `lifespan` of 10 */
#define SILENT_CURE \
    "see that it runs and is not stopped or swapping, and that no firewall blocks its port"

/* On success the lease needs releasing. */
static int send_call(struct service *service, struct call *call, const struct writer *body,
                     struct error *err)
{
    if (body->failed)
        return error_no_memory(err);
    call->body = body->data;
    call->body_size = body->size;
    return service_await(service, call, err);
}

int visit_transfer(struct service *service, uint64_t *bytes, struct error *err)
{
    *bytes = 0;
    for (size_t i = 0; i < TRANSFER_CALLS; i++) {
        /* Each has a seed of its own, so that what an earlier one left in a buffer cannot pass. */
        uint64_t seed = (uint64_t)clock_now_ns() + i;
        struct call call = {OP_PATTERN, .reply_limit = PATTERN_BYTES_MAX - i};
        uint8_t memory[PATTERN_BODY_BYTES];
        struct writer body = writer_over(memory, sizeof memory);

        pattern_call_put(&body, seed);
        if (send_call(service, &call, &body, err) < 0)
            return err->code;
        size_t right = pattern_check(&call, seed);
        lease_release(call.lease);
        *bytes += right;
        if (right < call.reply_limit)
            return error_set(err, -EBADMSG, "byte %ju came wrong, or not at all",
                             (uintmax_t)*bytes);
    }
    return 0;
}

/* Returns whether it went by RDMA. */
static bool check_transfer(const struct rounds *rounds, struct channel *channel, struct check check)
{
    int64_t began_ms = clock_now_ms();
    struct error err;
    uint64_t bytes;

    struct channel_state state = channel_state(channel);
    int rc = visit_transfer(channel_service(channel), &bytes, &err);
    /* RDMA may come up or go down meanwhile, and is credited only if it was there throughout. */
    if (state.kind != TRANSPORT_TCP)
        state = channel_state(channel);
    struct phrase done = phrase("%s came right over %s in %jd ms", units_size(bytes).text,
                                transport_names[state.kind], (intmax_t)(clock_now_ms() - began_ms));
    if (rc == -ENOSYS)
        check_unknown(check, "upgrade the worker", "%s", err.text);
    else if (rc == -EBADMSG)
        check_fail(check, "take it out of use; test the memory and the NICs at both ends",
                   "over %s, %s", transport_names[state.kind], err.text);
    else if (rc < 0)
        check_fail(check, "if small packets pass and large ones do not, match the MTUs on the way",
                   "over %s: %s", transport_names[state.kind], err.text);
    else if (state.kind == TRANSPORT_TCP && rounds->has_rdma)
        check_warn(check, "mend what rules RDMA out, and run warmfs doctor on the worker's host",
                   "%s, though this machine has RDMA (%s)", done.text, state.reason);
    else
        check_pass(check, "%s", done.text);
    return state.kind == TRANSPORT_RDMA;
}

/* RESOLVE looks only at the worker's settings, so it lists nothing and fills no cache. */
static void check_sources(const struct sources *sources, struct service *service,
                          struct check check)
{
    for (size_t i = 0; i < sources->count; i++) {
        const struct source *source = &sources->items[i];
        struct call call = {OP_RESOLVE, .reply_limit = OFFER_BYTES_MAX};
        struct writer body = {0};
        struct error err;

        place_put(&body, &(struct place){source->store, source->prefix});
        int rc = send_call(service, &call, &body, &err);
        writer_free(&body);
        lease_release(call.lease);
        if (rc == -ENOTCONN)
            check_unknown(check, SILENT_CURE, "%s", err.text);
        else if (rc < 0)
            check_fail(check, "give the worker that source, or one above it", "%s", err.text);
        if (rc < 0)
            return;
    }
    if (sources->count > 0)
        check_pass(check, "it serves %s", sources->count > 1 ? "every source" : "the source");
}

/* NULL on failure. */
static json_t *ask_for_metrics(const char *name, struct channel *channel, struct error *err)
{
    struct remote *remote;
    json_t *answer = NULL;

    if (remote_borrow(name, channel, &remote, err) < 0)
        return NULL;
    int rc = remote_inquire(remote, json_pack("{ss}", "ask", "metrics"), &answer, err);
    remote_close(remote);
    return rc == 0 ? answer : NULL;
}

static void examine_over(struct visit *visit, struct channel *channel)
{
    const struct rounds *rounds = visit->rounds;
    struct exam *exam = &visit->exam;
    const char *name = visit->member.name;
    struct error err;

    check_sources(rounds->sources, channel_service(channel), exam_begin(exam, "worker-source"));
    exam_begin(exam, "worker-rdma");
    json_t *before = ask_for_metrics(name, channel, &err);
    bool by_rdma = check_transfer(rounds, channel, exam_begin(exam, "transfer"));
    struct check check = exam_begin(exam, "worker-rdma");
    if (by_rdma)
        clock_sleep_ms(COUNTERS_LAG_MS);
    json_t *after = before ? ask_for_metrics(name, channel, &err) : NULL;
    if (after) {
        visit_note_traits(visit, after);
        visit_judge_rdma(before, after, by_rdma, check);
    } else {
        check_unknown(check, "run warmfs doctor on the worker's host", "%s", err.text);
    }
    json_decref(before);
    json_decref(after);
}

static const char *cure_for(const struct settings *settings, int code)
{
    if (code == -EACCES)
        return "give the --key-file that the worker has, or --no-auth at both ends";
    if (code == -ENOTCONN && settings->transport != TRANSPORT_AUTO)
        return "see that it runs and offers that transport, or give --transport auto";
    return SILENT_CURE;
}

static void examine(struct exam *exam)
{
    struct visit *visit = CONTAINER_OF(exam, struct visit, exam);
    const struct rounds *rounds = visit->rounds;
    const struct settings *settings = rounds->settings;
    const struct channel_config config = {
        .transport = {visit->member.name, settings->transport, rounds->keys, &settings->rdma},
        .loop = rounds->loop,
        .pool = rounds->pool,
        .silence_ms = settings->worker_timeout_ms,
        .patience_ms = 1};
    struct check check = exam_begin(exam, "worker");
    struct channel *channel;
    struct error err;

    if (channel_open(&config, &channel, &err) < 0) {
        const struct phrase lead = phrase("worker %s: ", visit->member.name);

        check_fail(check, cure_for(settings, err.code), "%s",
                   err.text + (text_starts_with(err.text, lead.text) ? strlen(lead.text) : 0));
        return;
    }
    check_pass(check, "it answers, %s", rounds->keys ? "and has the key" : "and asks for no key");
    examine_over(visit, channel);
    channel_stop(channel);
    channel_free(channel);
}

void visit_begin(struct visit *visit, const struct rounds *rounds, struct examiner *examiner)
{
    visit->rounds = rounds;
    visit->exam = (struct exam){examine, visit->member.name, SILENT_CURE, GRADE_FAIL, "worker"};
    examiner_add(examiner, &visit->exam);
}
