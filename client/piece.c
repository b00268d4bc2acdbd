#include "client/piece.h"

#include "client/placement.h"

static void set_mode(struct piece *piece, enum read_mode mode)
{
    struct call *call = &piece->trip.call;

    piece->mode = mode;
    read_set(piece->body, call->body_size, piece->trip.choice.is_replica, mode);
    call->class = mode == READ_AWAIT ? piece->waiting_class : CALL_PROMPT;
    call->reply_limit = mode == READ_AWAIT ? 0 : piece->length;
}

static void aim(struct trip *trip)
{
    set_mode(CONTAINER_OF(trip, struct piece, trip), READ_IF_CACHED);
}

static bool is_miss(const struct piece *piece)
{
    return piece->trip.call.size == 0 &&
           (piece->mode == READ_IF_CACHED || piece->mode == READ_AWAIT);
}

static bool go_on_after_miss(struct trip *trip)
{
    struct piece *piece = CONTAINER_OF(trip, struct piece, trip);

    if (!is_miss(piece) || piece->only_if_cached)
        return false;
    if (piece->mode == READ_AWAIT) {
        set_mode(piece, READ_AWAITED);
    } else {
        if (piece->missed)
            piece->missed(piece);
        set_mode(piece, peer_is_embedded(piece->trip.choice.peer) ? READ_PLAIN : READ_AWAIT);
    }
    return true;
}

static void on_answer(struct trip *trip)
{
    struct piece *piece = CONTAINER_OF(trip, struct piece, trip);
    struct call *call = &trip->call;

    /* Passed on, a short reply would read as the end of the file. */
    if (call->error.code == 0 && !is_miss(piece) && call->size != piece->length) {
        error_set(&call->error, -EIO, "it sent %zu bytes for %zu", call->size, piece->length);
        peer_blame(trip->choice.peer, &call->error);
    }
    piece->done(piece);
}

void piece_init(struct piece *piece, struct cluster *cluster, struct file_key key,
                const struct range *range, uint8_t *body)
{
    const struct block_id block = block_id_at(key, range->offset);
    struct writer writer = writer_over(body, piece_body_bytes(&range->file));

    range_put(&writer, range);
    *piece =
        (struct piece){.trip = {.call = {.op = OP_READ, .body = body, .body_size = writer.capacity},
                                .cluster = cluster,
                                .key = placement_block_key(&block),
                                .aim = aim,
                                .goes_on = go_on_after_miss,
                                .done = on_answer},
                       .body = body,
                       .length = range->length,
                       .waiting_class = CALL_SLOW};
}
