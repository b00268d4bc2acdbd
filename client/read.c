/*
 * Turns a read into a call for each block that it touches, which is one or two, and answers
 * straight from the leased memory. A read never holds one lease while it waits for another, which
 * could deadlock a small cache or pool: the piece that comes first is copied aside and released.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "client/internal.h"
#include "client/neighbours.h"

#define LOADS_IN_FLIGHT_MAX 256U

_Static_assert(CLIENT_READ_BYTES_MAX <= BLOCK_BYTES, "a read touches two blocks at most");

struct piece {
    struct call call;
    struct read *read;
    size_t length;
    uint8_t *mode; /* an enum read_mode: the last byte of the call's body */
    void *copy;
};

struct read {
    struct client *client;
    uint64_t ino;
    uint64_t directory; /* if the file is small and its neighbours matter, and else 0 */
    uint64_t file_size;
    uint64_t offset;
    client_read_done *done;
    void *arg;
    _Atomic int unanswered;
    int piece_count;
    struct piece pieces[]; /* and after them, their calls' bodies */
};

struct load {
    struct call call;
    struct client *client;
    uint8_t body[];
};

static void finish(struct read *read)
{
    struct read_result result = {.ino = read->ino, .piece_count = read->piece_count};

    for (int i = 0; i < read->piece_count; i++) {
        struct call *call = &read->pieces[i].call;
        if (call->error.code < 0) {
            peer_blame(read->client->peer, &call->error);
            result.error = &call->error;
        }
        result.pieces[i] = (struct iovec){(void *)call->data, call->size};
        result.size += call->size;
    }
    if (read->directory != 0 && !result.error)
        neighbours_note_read(read->client->neighbours,
                             &(struct small_file){read->ino, read->directory, read->file_size},
                             result.size, read->offset + result.size == read->file_size);
    read->done(read->arg, &result);
    for (int i = 0; i < read->piece_count; i++) {
        lease_release(read->pieces[i].call.lease);
        free(read->pieces[i].copy);
    }
    free(read);
}

static void set_aside(struct piece *piece)
{
    struct call *call = &piece->call;

    if (call->error.code == 0) {
        piece->copy = malloc(call->size);
        if (piece->copy)
            call->data = memcpy(piece->copy, call->data, call->size);
        else
            error_no_memory(&call->error);
    }
    lease_release(call->lease);
    call->lease = NULL;
}

static void send_piece(struct piece *piece, enum read_mode mode)
{
    *piece->mode = (uint8_t)mode;
    piece->call.class = mode == READ_AWAIT ? CALL_SLOW : CALL_PROMPT;
    piece->call.reply_limit = mode == READ_AWAIT ? 0 : piece->length;
    peer_submit(piece->read->client->peer, &piece->call);
}

static void go_on_after_miss(struct piece *piece)
{
    const struct read *read = piece->read;
    struct client *client = read->client;

    if (*piece->mode == READ_AWAIT) {
        send_piece(piece, READ_AWAITED);
        return;
    }
    if (read->directory != 0 && read->offset == 0)
        neighbours_note_miss(client->neighbours, read->directory);
    send_piece(piece, peer_is_embedded(client->peer) ? READ_PLAIN : READ_AWAIT);
}

static void piece_answered(struct call *call)
{
    struct piece *piece = CONTAINER_OF(call, struct piece, call);
    struct read *read = piece->read;

    if (call->error.code == 0 && call->size == 0 &&
        (*piece->mode == READ_IF_CACHED || *piece->mode == READ_AWAIT)) {
        lease_release(call->lease);
        go_on_after_miss(piece);
        return;
    }
    /* Passed on, a short reply would read as the end of the file. */
    if (call->error.code == 0 && call->size != piece->length)
        error_set(&call->error, -EIO, "it sent %zu bytes for %zu", call->size, piece->length);
    if (read->unanswered > 1)
        set_aside(piece);
    if (--read->unanswered == 0)
        finish(read);
}

static struct call make_call(enum op op, const struct range *range, uint8_t *body,
                             void (*done)(struct call *))
{
    struct writer writer = writer_over(body, range_bytes(&range->file));

    range_put(&writer, range);
    return (struct call){.op = (uint16_t)op, .body = body, .body_size = writer.size, .done = done};
}

static void load_answered(struct call *call)
{
    struct load *load = CONTAINER_OF(call, struct load, call);

    lease_release(call->lease);
    load->client->loads_in_flight--;
    free(load);
}

/* Advice only: if it is dropped or fails, the reads fetch what they need. */
static void load_ahead(struct client *client, uint64_t ino, const struct range *read)
{
    struct stretch ahead =
        readahead_advise(client->readahead, ino, read->file.size,
                         (struct stretch){read->offset, read->length}, clock_now_ms());

    if (ahead.length == 0 || client->loads_in_flight >= LOADS_IN_FLIGHT_MAX)
        return;
    struct load *load = malloc(sizeof *load + range_bytes(&read->file));
    if (!load)
        return;
    client->loads_in_flight++;
    load->client = client;
    load->call = make_call(OP_LOAD, &(struct range){read->file, ahead.offset, ahead.length},
                           load->body, load_answered);
    load->call.class = CALL_BACKGROUND;
    peer_submit(client->peer, &load->call);
}

static int start_pieces(struct client *client, const struct node *file, const struct range *whole,
                        client_read_done *done, void *arg)
{
    uint64_t first_length = MIN(whole->length, BLOCK_BYTES - whole->offset % BLOCK_BYTES);
    const struct range ranges[] = {
        {whole->file, whole->offset, first_length},
        {whole->file, whole->offset + first_length, whole->length - first_length},
    };
    int count = first_length < whole->length ? 2 : 1;
    size_t body_size = range_bytes(&whole->file) + 1;
    struct read *read = malloc(sizeof *read + (size_t)count * (sizeof(struct piece) + body_size));

    if (!read)
        return -ENOMEM;
    bool has_neighbours = client->neighbours && whole->file.size <= BLOCK_BYTES;
    *read = (struct read){client,
                          file->ino,
                          has_neighbours ? file->parent : 0,
                          whole->file.size,
                          whole->offset,
                          done,
                          arg,
                          count,
                          count};
    struct piece *pieces = read->pieces;
    for (int i = 0; i < count; i++) {
        uint8_t *body = (uint8_t *)(pieces + count) + (size_t)i * body_size;
        pieces[i] = (struct piece){make_call(OP_READ, &ranges[i], body, piece_answered), read};
        pieces[i].length = ranges[i].length;
        pieces[i].mode = body + pieces[i].call.body_size++;
    }
    for (int i = 0; i < count; i++) /* the last one may free the read */
        send_piece(&pieces[i], READ_IF_CACHED);
    return 0;
}

void client_read(struct client *client, const struct node *file, uint64_t offset, size_t size,
                 client_read_done *done, void *arg)
{
    static const struct error too_large = {-EINVAL, "a read may be of 1 MiB at most"};
    static const struct error no_memory = {-ENOMEM, "out of memory"};
    const struct entry *entry = &file->entry;
    const struct range range = {.file = client_file_ref(client, file),
                                .offset = offset,
                                .length =
                                    offset < entry->size ? MIN(size, entry->size - offset) : 0};

    if (size > CLIENT_READ_BYTES_MAX)
        done(arg, &(struct read_result){.ino = file->ino, .error = &too_large});
    else if (range.length == 0)
        done(arg, &(struct read_result){.ino = file->ino});
    else if (start_pieces(client, file, &range, done, arg) < 0)
        done(arg, &(struct read_result){.ino = file->ino, .error = &no_memory});
    else if (client->readahead && entry->size > BLOCK_BYTES)
        load_ahead(client, file->ino, &range);
}
