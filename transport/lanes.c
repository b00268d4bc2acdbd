#include "transport/lanes.h"

#include <assert.h>
#include <limits.h>

/* While the worker answers on another lane, silence is the path's fault and needs less proof. */
#define LANE_OUTSHONE_TICKS 3U

static void close_lane(struct lane *lane, struct ticket_queue *unanswered)
{
    connection_close(lane->connection, unanswered);
    lane->connection = NULL;
    lane->lanes->rdma_count -= lane->kind == TRANSPORT_RDMA;
}

static void lose(struct lane *lane, const struct error *cause, bool was_silent)
{
    struct lane_loss loss = {.kind = lane->kind,
                             .rail = lane->rail,
                             .had_served = connection_has_served(lane->connection),
                             .was_silent = was_silent,
                             .cause = *cause};

    TAILQ_INIT(&loss.unanswered);
    close_lane(lane, &loss.unanswered);
    lane->lanes->lost(lane->lanes, &loss);
}

static void on_lost(void *lane, const struct error *cause)
{
    lose(lane, cause, cause->code == -ETIMEDOUT);
}

int lanes_add(struct lanes *lanes, struct link *link, int rail, struct error *err)
{
    bool is_rdma = link->kind == TRANSPORT_RDMA;
    struct lane *lane = &lanes->all[is_rdma ? 1 : 0];

    assert(!is_rdma || lanes->rdma_count < RDMA_QUEUE_PAIRS_MAX);
    while (is_rdma && lane->connection)
        lane++;
    if (lane->connection) {
        link_free(link);
        return 0;
    }
    const struct connection_config config = {.loop = lanes->loop,
                                             .pool = lanes->pool,
                                             .waiter = lanes->waiter,
                                             .lost = on_lost,
                                             .owner = lane};
    *lane = (struct lane){.lanes = lanes, .kind = link->kind, .rail = rail};
    int rc = connection_open(&config, link, &lane->connection, err);
    lanes->rdma_count += rc == 0 && is_rdma;
    return rc;
}

/* Going by load keeps calls off a NIC that is slow or has just died. Equals take turns. */
bool lanes_send(struct lanes *lanes, struct ticket_queue *queue)
{
    if (lanes->rdma_count == 0)
        return connection_send(lanes->all[0].connection, queue);

    for (uint32_t full = 0;;) {
        unsigned best = 0;
        uint64_t least = UINT64_MAX;
        for (unsigned i = 0; i < RDMA_QUEUE_PAIRS_MAX; i++) {
            unsigned at = 1 + (lanes->turn + i) % RDMA_QUEUE_PAIRS_MAX;
            const struct connection *connection = lanes->all[at].connection;
            if (connection && !(full & 1U << at) && connection_load(connection) < least) {
                best = at;
                least = connection_load(connection);
            }
        }
        if (best == 0)
            return false;
        if (connection_send(lanes->all[best].connection, queue)) {
            lanes->turn = best;
            return true;
        }
        full |= 1U << best;
    }
}

uint32_t lanes_share(const struct lanes *lanes, enum call_class class)
{
    uint32_t least = UINT32_MAX;

    for (size_t i = lanes->rdma_count > 0 ? 1 : 0; i < ARRAY_SIZE(lanes->all); i++)
        if (lanes->all[i].connection)
            least = MIN(least, connection_share(lanes->all[i].connection, class));
    return least;
}

void lanes_tick(struct lanes *lanes, int64_t tick_ms)
{
    unsigned quiet[ARRAY_SIZE(lanes->all)] = {0};
    unsigned least = UINT_MAX;
    struct error cause;

    for (size_t i = 0; i < ARRAY_SIZE(lanes->all); i++) {
        if (lanes->all[i].connection) {
            quiet[i] = connection_tick(lanes->all[i].connection);
            least = MIN(least, quiet[i]);
        }
    }
    unsigned limit = least == 0 ? LANE_OUTSHONE_TICKS : LANE_SILENT_TICKS;
    for (size_t i = 0; i < ARRAY_SIZE(lanes->all); i++) {
        if (quiet[i] >= limit) {
            error_set(&cause, -ETIMEDOUT, "no answer for %.1f s",
                      (double)(tick_ms * quiet[i]) / 1000);
            lose(&lanes->all[i], &cause, true);
        }
    }
}

void lanes_close(struct lanes *lanes, struct ticket_queue *unanswered)
{
    for (size_t i = 0; i < ARRAY_SIZE(lanes->all); i++)
        if (lanes->all[i].connection)
            close_lane(&lanes->all[i], unanswered);
}

bool lanes_are_idle(const struct lanes *lanes)
{
    for (size_t i = 0; i < ARRAY_SIZE(lanes->all); i++)
        if (lanes->all[i].connection && !connection_is_idle(lanes->all[i].connection))
            return false;
    return true;
}
