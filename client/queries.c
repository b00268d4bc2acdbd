/* Takes the catalog's queries to the worker that has their directory, so that it is listed once. */
#include <limits.h>
#include <stdlib.h>

#include "client/internal.h"
#include "client/placement.h"
#include "client/trip.h"

#define PAGE_BYTES (256 * KIB)

struct asking {
    struct trip trip;
    struct query *query;
    struct writer body;
};

uint64_t client_query_key(const struct query *query)
{
    const char *name = path_name(query->path);
    size_t length =
        query->kind == QUERY_LIST ? strlen(query->path) : (size_t)MAX(name - query->path - 1, 0);

    return placement_directory_key(query->store, query->path, length);
}

unsigned client_spare_listings(struct client *client)
{
    return (unsigned)MIN(cluster_buffer_bytes(client->cluster) / 4 / PAGE_BYTES, UINT_MAX);
}

static void on_answer(struct trip *trip)
{
    struct asking *asking = CONTAINER_OF(trip, struct asking, trip);
    struct reader reply = reader_over(trip->call.data, trip->call.size);
    struct query *query = asking->query;

    if (trip->call.error.code < 0)
        query->error = trip->call.error;
    else if (!answer_get(&reply, query))
        peer_malformed(trip->choice.peer, &query->error);
    query->done(query); /* first, so that a cluster that has drained has no more to tell */
    trip_end(trip);
    writer_free(&asking->body);
    free(asking);
}

void client_query(void *cluster, struct query *query)
{
    struct asking *asking = calloc(1, sizeof *asking);

    if (asking)
        query_put(&asking->body, query);
    if (!asking || asking->body.failed) {
        if (asking)
            writer_free(&asking->body);
        free(asking);
        error_no_memory(&query->error);
        query->done(query);
        return;
    }
    /* A mount's only worker passes on the under-store's pages, whatever their size. */
    size_t page_bytes = cluster_config(cluster)->has_members ? PAGE_BYTES : SIZE_MAX;
    bool is_stat = query->kind == QUERY_STAT;
    asking->query = query;
    asking->trip = (struct trip){.call = {.op = is_stat ? OP_STAT : OP_LIST,
                                          .class = CALL_SLOW,
                                          .body = asking->body.data,
                                          .body_size = asking->body.size,
                                          .reply_limit = is_stat ? ANSWER_BYTES_MIN : page_bytes},
                                 .cluster = cluster,
                                 .key = client_query_key(query),
                                 .done = on_answer};
    trip_start(&asking->trip);
}
