#include "client/reports.h"

#include <stdlib.h>

#include "client/scatter.h"

struct gathering {
    struct scatter scatter;
    struct peer **peers;
    struct worker_report *reports; /* in the same order */
};

struct sum {
    struct scatter scatter;
    const char *counter;
    _Atomic uint64_t total;
};

static int decode(const struct call *call, struct info *info, struct error *err)
{
    struct reader reply = reader_over(call->data, call->size);

    *err = call->error;
    if (err->code == 0 && !info_get(&reply, info))
        error_set(err, -EIO, "its reply is malformed");
    return err->code;
}

static void take_report(struct scatter *scatter, struct peer *peer, const struct call *call)
{
    struct gathering *gathering = CONTAINER_OF(scatter, struct gathering, scatter);
    size_t index = 0;

    while (gathering->peers[index] != peer)
        index++;
    decode(call, &gathering->reports[index].info, &gathering->reports[index].route.trouble);
}

int reports_gather(struct cluster *cluster, size_t first, struct worker_report *out, size_t room,
                   struct error *err)
{
    struct gathering gathering = {{OP_INFO, CALL_PROMPT, INFO_BYTES_MAX, take_report},
                                  calloc(room, sizeof(struct peer *)),
                                  out};

    if (!gathering.peers)
        return error_no_memory(err);
    size_t count = cluster_peers(cluster, first, gathering.peers, room);
    for (size_t i = 0; i < count; i++) {
        struct peer *peer = gathering.peers[i];

        (void)snprintf(out[i].address, sizeof out[i].address, "%s", peer_member(peer)->name);
        out[i].route = peer_route(peer);
        out[i].id = peer_status(peer).identity.id;
        if (out[i].route.trouble.code == 0)
            scatter_add(&gathering.scatter, peer_hold(peer), &(struct writer){0});
    }
    scatter_wait(&gathering.scatter);
    for (size_t i = 0; i < count; i++)
        peer_let_go(gathering.peers[i]);
    free(gathering.peers);
    return gathering.scatter.fell_short ? error_no_memory(err) : (int)count;
}

static void add_counter(struct scatter *scatter, struct peer *peer, const struct call *call)
{
    struct sum *sum = CONTAINER_OF(scatter, struct sum, scatter);
    struct error ignored; /* it adds nothing */
    struct info info;

    if (decode(call, &info, &ignored) == 0)
        sum->total += info_value(&info, sum->counter);
}

uint64_t reports_add_up(struct cluster *cluster, const char *counter)
{
    struct sum sum = {{OP_INFO, CALL_PROMPT, INFO_BYTES_MAX, add_counter}, counter};
    struct peer *peer;

    for (size_t i = 0; (peer = cluster_worker(cluster, i)); i++)
        scatter_add(&sum.scatter, peer, &(struct writer){0});
    scatter_wait(&sum.scatter);
    return sum.total;
}
