#include "client/replica.h"

#include <stdlib.h>

#include "client/piece.h"
#include "client/placement.h"

/* Copies a block, a piece at a time. */
struct copying {
    struct piece piece;
    struct cluster *cluster;
    struct ufs_read *read;
    struct file_key key;
    uint64_t copied;
    uint8_t body[];
};

static void ask_for_next(struct copying *copying);

static void take_piece(struct piece *piece)
{
    struct copying *copying = CONTAINER_OF(piece, struct copying, piece);
    const struct call *call = &piece->trip.call;
    struct ufs_read *read = copying->read;

    read->error = call->error;
    if (read->error.code == 0) {
        copying->copied += piece->length;
        read->progress(read, call->data, piece->length);
    }
    trip_end(&piece->trip);
    if (read->error.code == 0 && copying->copied < read->length) {
        ask_for_next(copying);
        return;
    }
    free(copying);
    read->done(read);
}

static void ask_for_next(struct copying *copying)
{
    const struct ufs_read *read = copying->read;
    const struct range range = {read->file, read->offset + copying->copied,
                                MIN(read->length - copying->copied, CALL_REPLY_MAX)};
    const struct identity own = worker_identity(cluster_config(copying->cluster)->own);
    struct trip *trip = &copying->piece.trip;

    piece_init(&copying->piece, copying->cluster, copying->key, &range, copying->body);
    copying->piece.done = take_piece;
    copying->piece.check = CHECK_SUM; /* a wrong byte would get a checksum of its own here */
    copying->piece.waiting_class = CALL_RELAYED;
    trip->is_hasty = true;
    trip->before = placement_score(trip->key, &(struct contender){own.id, own.capacity_bytes});
    trip_start(trip);
}

static void fetch(struct relay *relay, struct ufs_read *read)
{
    struct copying *copying = malloc(sizeof *copying + piece_body_bytes(&read->file));

    if (!copying) {
        error_no_memory(&read->error);
        read->done(read);
        return;
    }
    copying->cluster = CONTAINER_OF(relay, struct replica_relay, relay)->cluster;
    copying->read = read;
    copying->key = file_key_of(&read->file);
    copying->copied = 0;
    ask_for_next(copying);
}

void replica_relay_start(struct replica_relay *relay, struct cluster *cluster)
{
    *relay = (struct replica_relay){{fetch}, cluster};
    worker_set_relay(cluster_config(cluster)->own, &relay->relay);
}
