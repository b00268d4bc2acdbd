#include "client/piece.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/failures.h"
#include "base/log.h"
#include "cache/checksum.h"
#include "client/placement.h"

#define MISMATCHES_MAX 4 /* then the worker has failed */

struct copy {
    struct lease lease;
    uint8_t bytes[];
};

static void set_mode(struct piece *piece, enum read_mode mode)
{
    struct call *call = &piece->trip.call;

    piece->mode = mode;
    read_set(piece->body, call->body_size, piece->trip.choice.is_replica, piece->check, mode);
    call->class = mode == READ_AWAIT ? piece->waiting_class : CALL_PROMPT;
    call->reply_limit = mode == READ_AWAIT ? 0 : piece->length;
}

static void aim(struct trip *trip)
{
    struct piece *piece = CONTAINER_OF(trip, struct piece, trip);

    piece->mismatches = 0;
    set_mode(piece, READ_IF_CACHED);
}

static bool is_miss(const struct piece *piece)
{
    return piece->trip.call.size == 0 &&
           (piece->mode == READ_IF_CACHED || piece->mode == READ_AWAIT);
}

static void free_copy(struct lease *lease)
{
    free(CONTAINER_OF(lease, struct copy, lease));
}

/* What lies in an arena could still change between its check and its use. */
static int take_out_of_arena(struct piece *piece)
{
    struct call *call = &piece->trip.call;

    if (call->size == 0 || (!peer_is_embedded(piece->trip.choice.peer) && !call->lease->arena))
        return 0;
    struct copy *copy = malloc(sizeof *copy + call->size);
    if (!copy)
        return error_no_memory(&call->error);
    copy->lease = (struct lease){free_copy};
    call->data = memcpy(copy->bytes, call->data, call->size);
    lease_release(call->lease);
    call->lease = &copy->lease;
    return 0;
}

static void note_mismatch(struct piece *piece, const struct range *range, struct error *cause)
{
    struct peer *peer = piece->trip.choice.peer;
    char url[FILE_URL_MAX];

    error_set(cause, -EIO, "%" PRIu64 " bytes at %" PRIu64 " did not match their checksum (%s)",
              range->length, range->offset, peer_route(peer).transport);
    struct error blamed = *cause;
    peer_blame(peer, &blamed);
    file_url(url, range->file.store, range->file.path);
    log_warn("%s: %s", url, blamed.text);
    failures_note(
        &(struct failure){.op = "verify", .path = url, .code = -EIO, .cause = blamed.text});
    tally(&peer_traffic(peer)->mismatches, 1);
}

/* Returns whether to ask again. If not, the call has the right bytes or an error. */
static bool verify(struct piece *piece)
{
    struct call *call = &piece->trip.call;
    struct reader body = reader_over(call->body, call->body_size);
    struct range range;
    struct error cause;

    if (take_out_of_arena(piece) < 0)
        return false;
    (void)range_get(&body, &range);
    const struct block_id id = block_id_at(file_key_of(&range.file), range.offset);
    if (call->size == piece->length &&
        call->checksum == checksum_of_range(&id, (uint32_t)(range.offset % BLOCK_BYTES), call->data,
                                            (uint32_t)call->size))
        return false;
    note_mismatch(piece, &range, &cause);
    if (++piece->mismatches == MISMATCHES_MAX) {
        call->error = cause;
        return false;
    }
    piece->check = CHECK_AGAIN;
    set_mode(piece, READ_IF_CACHED);
    return true;
}

static bool go_on(struct trip *trip)
{
    struct piece *piece = CONTAINER_OF(trip, struct piece, trip);

    if (!is_miss(piece))
        return piece->check != CHECK_NONE && verify(piece);
    if (piece->only_if_cached)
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
                                .goes_on = go_on,
                                .done = on_answer},
                       .body = body,
                       .length = range->length,
                       .waiting_class = CALL_SLOW,
                       .check = cluster_config(cluster)->verifies ? CHECK_SUM : CHECK_NONE};
}
