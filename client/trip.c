#include "client/trip.h"

#include "base/log.h"

/* A call that is there whenever a worker is lost may be the cause. */
#define LOSSES_MAX 16

struct awaited {
    struct trip trip;
    struct latch answered;
};

static void fail(struct trip *trip)
{
    trip->call.data = NULL;
    trip->call.size = 0;
    trip->call.lease = NULL;
    trip->done(trip);
}

static void give_up(struct trip *trip, int code)
{
    if (code == -ECANCELED)
        error_set(&trip->call.error, code, "shutting down");
    else
        cluster_explain(trip->cluster, code, &trip->call.error);
    fail(trip);
}

/* The call's error is still the refusal of the last one. */
static bool is_served_by_none(struct trip *trip)
{
    return trip->after > 0 && (trip->is_hasty || cluster_census(trip->cluster).down == 0);
}

static void begin_request(struct trip *trip)
{
    if (trip->aim)
        trip->aim(trip);
    trip->account = (struct account){0};
    if (op_is_awaited(trip->call.op))
        traffic_begin(peer_traffic(trip->choice.peer));
    peer_submit(trip->choice.peer, &trip->call);
}

/* Workers may serve different sources, so -ENXIO is no fault. */
static void end_request(struct trip *trip)
{
    const struct call *call = &trip->call;

    if (op_is_awaited(call->op))
        traffic_end(cluster_traffic(trip->cluster), peer_traffic(trip->choice.peer),
                    (struct request_outcome){&trip->account, call->op == OP_READ ? call->size : 0,
                                             call_has_failed(call) && call->error.code != -ENXIO});
}

static void set_out(struct trip *trip)
{
    struct cluster *cluster = trip->cluster;

    if (cluster_is_stopped(cluster)) {
        give_up(trip, -ECANCELED);
        return;
    }
    trip->waiter.seen = cluster_generation(cluster);
    trip->choice = cluster_choose(cluster, trip->key, trip->replicas, trip->after);
    if (trip->choice.peer && trip->before > 0 && trip->choice.score >= trip->before)
        trip_end(trip);
    if (!trip->choice.peer && is_served_by_none(trip)) {
        trip->call.error.code = trip->has_asked_another ? -EIO : -EACCES;
        fail(trip);
        return;
    }
    if (!trip->choice.peer && !trip->has_tried_last_resort && trip->before == 0) {
        trip->has_tried_last_resort = true;
        trip->choice.peer = trip->is_hasty ? cluster_own(cluster) : cluster_last_resort(cluster);
    }
    if (trip->choice.peer)
        begin_request(trip);
    else if (trip->is_hasty)
        give_up(trip, -ENOTCONN);
    else
        cluster_wait(cluster, &trip->waiter);
}

static void on_wake(struct cluster_waiter *waiter, int code)
{
    struct trip *trip = CONTAINER_OF(waiter, struct trip, waiter);

    trip->after = 0;
    trip->has_tried_last_resort = false;
    if (code < 0)
        give_up(trip, code);
    else
        set_out(trip);
}

/* A worker may be alone in not reaching the origin, so a read gets one more opinion. */
static bool may_ask_another(struct trip *trip)
{
    if (trip->call.op != OP_READ || trip->is_hasty || trip->choice.score == 0 ||
        trip->has_asked_another)
        return false;
    trip->has_asked_another = true;

    struct peer *next = cluster_choose(trip->cluster, trip->key, 1, trip->choice.score).peer;
    peer_let_go(next);
    return next;
}

static void on_answer(struct call *call)
{
    struct trip *trip = CONTAINER_OF(call, struct trip, call);
    int code = call->error.code;
    bool is_lost = code == -ENOTCONN || code == -ECANCELED;
    bool is_last_resort = trip->choice.score == 0;

    account_add(&trip->account, &call->account);
    if (code == 0 && trip->goes_on && trip->goes_on(trip)) {
        lease_release(call->lease);
        peer_submit(trip->choice.peer, call);
        return;
    }
    code = call->error.code;
    end_request(trip);
    if (code < 0)
        peer_blame(trip->choice.peer, &call->error);
    bool is_passed_over = code == -ENXIO || (code == -EIO && may_ask_another(trip));
    if (is_lost ? !is_last_resort && ++trip->losses > LOSSES_MAX : !is_passed_over) {
        trip->done(trip);
        return;
    }
    log_debug("failing over: %s", call->error.text);
    if (is_lost && !is_last_resort)
        trip->waiter.end_ms = 0; /* whatever it has waited, that was for this worker */
    if (is_passed_over && trip->choice.is_replica)
        trip->replicas = 1;
    else
        trip->after = is_passed_over ? trip->choice.score : 0;
    trip_end(trip);
    set_out(trip);
}

void trip_start(struct trip *trip)
{
    trip->call.done = on_answer;
    trip->waiter.wake = on_wake;
    set_out(trip);
}

void trip_end(struct trip *trip)
{
    lease_release(trip->call.lease);
    trip->call.lease = NULL;
    peer_let_go(trip->choice.peer);
    trip->choice = (struct choice){0};
}

static void end_wait(struct trip *trip)
{
    latch_open(&CONTAINER_OF(trip, struct awaited, trip)->answered);
}

int trip_make(struct cluster *cluster, uint64_t key, enum op op, const struct writer *body,
              size_t reply_limit, struct writer *reply, struct error *err)
{
    struct awaited awaited = {{.call = {.op = (uint16_t)op,
                                        .body = body->data,
                                        .body_size = body->size,
                                        .reply_limit = reply_limit},
                               .cluster = cluster,
                               .key = key,
                               .is_hasty = true,
                               .done = end_wait},
                              LATCH_INIT};

    if (body->failed)
        return error_no_memory(err);
    trip_start(&awaited.trip);
    latch_wait(&awaited.answered);
    *err = awaited.trip.call.error;
    put_bytes(reply, awaited.trip.call.data, awaited.trip.call.size);
    trip_end(&awaited.trip);
    return reply->failed ? error_no_memory(err) : err->code;
}
