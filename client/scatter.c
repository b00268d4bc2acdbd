#include "client/scatter.h"

#include <stdlib.h>

struct parcel {
    struct call call;
    struct scatter *scatter;
    struct peer *peer;
    SLIST_ENTRY(parcel) link;
    uint8_t body[CALL_BODY_MAX];
};

static void count_down(struct scatter *scatter)
{
    if (--scatter->unanswered >= 0)
        return;
    if (scatter->done)
        scatter->done(scatter);
    else
        latch_open(scatter->finished);
}

static void on_answer(struct call *call)
{
    struct parcel *parcel = CONTAINER_OF(call, struct parcel, call);
    struct scatter *scatter = parcel->scatter;

    if (scatter->answered)
        scatter->answered(scatter, parcel->peer, call);
    lease_release(call->lease);
    peer_let_go(parcel->peer);
    free(parcel);
    count_down(scatter);
}

static void send_parcel(struct scatter *scatter, struct parcel *parcel)
{
    SLIST_REMOVE(&scatter->open, parcel, parcel, link);
    scatter->unanswered++;
    peer_submit(parcel->peer, &parcel->call);
}

static struct parcel *parcel_with_room(struct scatter *scatter, struct peer *peer, size_t size)
{
    struct parcel *parcel;

    SLIST_FOREACH(parcel, &scatter->open, link)
        if (parcel->peer == peer)
            break;
    if (parcel && parcel->call.body_size + size <= sizeof parcel->body)
        return parcel;
    if (parcel)
        send_parcel(scatter, parcel);
    parcel = malloc(sizeof *parcel);
    if (!parcel)
        return NULL;
    parcel->call = (struct call){.op = (uint16_t)scatter->op,
                                 .class = scatter->class,
                                 .body = parcel->body,
                                 .reply_limit = scatter->reply_limit,
                                 .done = on_answer};
    parcel->scatter = scatter;
    parcel->peer = peer_hold(peer);
    SLIST_INSERT_HEAD(&scatter->open, parcel, link);
    return parcel;
}

void scatter_add(struct scatter *scatter, struct peer *peer, const struct writer *item)
{
    struct parcel *parcel =
        peer && !item->failed ? parcel_with_room(scatter, peer, item->size) : NULL;

    if (parcel && item->size > 0) {
        memcpy(parcel->body + parcel->call.body_size, item->data, item->size);
        parcel->call.body_size += item->size;
    }
    scatter->fell_short |= !parcel;
    peer_let_go(peer);
}

void scatter_add_range(struct scatter *scatter, struct cluster *cluster, struct file_key key,
                       unsigned replicas, const struct range *range)
{
    uint64_t end = range->offset + range->length;

    for (struct range run = *range; run.offset < end; run.offset += run.length) {
        uint8_t memory[CALL_BODY_MAX];
        struct writer item = writer_over(memory, sizeof memory);

        run.length = end - run.offset;
        struct choice choice = cluster_choose_run(cluster, key, replicas, run.offset, &run.length);
        run.is_replica = choice.is_replica;
        range_put(&item, &run);
        scatter_add(scatter, choice.peer, &item);
    }
}

void scatter_end(struct scatter *scatter)
{
    while (!SLIST_EMPTY(&scatter->open))
        send_parcel(scatter, SLIST_FIRST(&scatter->open));
    count_down(scatter);
}

void scatter_wait(struct scatter *scatter)
{
    struct latch finished = LATCH_INIT;

    scatter->finished = &finished;
    scatter_end(scatter);
    latch_wait(&finished);
    scatter->finished = NULL;
}
