/*
 * Turns a read into a piece for each block, or each pulled chunk, that it touches, which is one or
 * two, and answers straight from the leased memory. A read never holds one lease while it waits for
 * another, which could deadlock a small cache or pool: the piece that comes first is copied aside
 * and released.
 */
#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "client/internal.h"
#include "client/neighbours.h"
#include "client/piece.h"
#include "client/pull.h"
#include "client/scatter.h"

#define LOADS_IN_FLIGHT_MAX 256U

_Static_assert(BLOCK_BYTES % PULL_CHUNK_BYTES == 0,
               "a read, which is no larger, has two pieces at most");

struct part {
    struct piece piece;
    struct pull_taker taker;
    struct read *read;
    void *copy;
    struct peer *server; /* NULL if there was none; held if the part is set aside */
    bool is_set_aside;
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
    int part_count;
    void *destination;   /* of its one part, or NULL */
    struct part parts[]; /* and after them, their calls' bodies */
};

struct load {
    struct scatter scatter;
    struct client *client;
};

/* A read counts once, for the farthest tier that it took. */
static void credit_source(const struct read *read, struct read_result *result)
{
    struct tier_counts *counts =
        &cluster_traffic(read->client->cluster)->shards[metrics_shard()].tiers;
    const struct part *slowest = read->parts;

    for (const struct part *part = read->parts; part < read->parts + read->part_count; part++) {
        const struct trip *trip = &part->piece.trip;

        if (result->error ? result->error == &trip->call.error
                          : trip->account.from > slowest->piece.trip.account.from)
            slowest = part;
        if (!result->error)
            tally(&counts->bytes[trip->account.from], trip->call.size);
    }
    enum provenance from = slowest->piece.trip.account.from;
    if (!result->error)
        tally(&counts->hits[from], 1);
    if (slowest->server) {
        result->server = peer_member(slowest->server)->name;
        result->tier = provenance_names[from];
    }
}

static void finish(struct read *read)
{
    struct read_result result = {.ino = read->ino, .piece_count = read->part_count};

    for (int i = 0; i < read->part_count; i++) {
        const struct call *call = &read->parts[i].piece.trip.call;
        if (call->error.code < 0)
            result.error = &call->error;
        result.pieces[i] = (struct iovec){(void *)call->data, call->size};
        result.size += call->size;
    }
    credit_source(read, &result);
    if (read->directory != 0 && !result.error)
        neighbours_note_read(read->client->neighbours,
                             &(struct small_file){read->ino, read->directory, read->file_size},
                             result.size, read->offset + result.size == read->file_size);
    const void *bytes = read->parts[0].piece.trip.call.data;
    result.is_direct = read->destination && bytes == read->destination;
    if (read->destination && !result.error && !result.is_direct)
        memcpy(read->destination, bytes, result.size);
    read->done(read->arg, &result);
    for (int i = 0; i < read->part_count; i++) {
        trip_end(&read->parts[i].piece.trip);
        if (read->parts[i].is_set_aside)
            peer_let_go(read->parts[i].server);
        free(read->parts[i].copy);
    }
    free(read);
}

static void set_aside(struct part *part)
{
    struct call *call = &part->piece.trip.call;

    if (call->error.code == 0) {
        part->copy = malloc(call->size);
        if (part->copy)
            call->data = memcpy(part->copy, call->data, call->size);
        else
            error_no_memory(&call->error);
    }
    part->is_set_aside = true;
    if (part->server)
        peer_hold(part->server);
    trip_end(&part->piece.trip);
}

static void piece_missed(struct piece *piece)
{
    const struct read *read = CONTAINER_OF(piece, struct part, piece)->read;

    if (read->directory != 0 && read->offset == 0)
        neighbours_note_miss(read->client->neighbours, read->directory);
}

static void end_part(struct part *part, struct peer *server)
{
    struct read *read = part->read;

    part->server = server;
    if (read->unanswered > 1)
        set_aside(part);
    if (--read->unanswered == 0)
        finish(read);
}

static void piece_done(struct piece *piece)
{
    end_part(CONTAINER_OF(piece, struct part, piece), piece->trip.choice.peer);
}

static void take_pulled(struct pull_taker *taker, const void *data, struct lease *lease)
{
    struct piece *piece = &CONTAINER_OF(taker, struct part, taker)->piece;

    if (!data) {
        trip_start(&piece->trip);
        return;
    }
    piece->trip.call.data = data;
    piece->trip.call.size = piece->length;
    piece->trip.call.lease = lease;
    piece->trip.account.from = FROM_RAM; /* nothing else is pulled */
    end_part(CONTAINER_OF(piece, struct part, piece), taker->peer);
}

static void heed_room(struct scatter *scatter, struct peer *peer, const struct call *call)
{
    struct reader reply = reader_over(call->data, call->size);
    uint64_t ahead_bytes = get_u64(&reply);

    if (!reply.failed)
        readahead_limit(CONTAINER_OF(scatter, struct load, scatter)->client->readahead,
                        ahead_bytes);
}

static void load_answered(struct scatter *scatter)
{
    struct load *load = CONTAINER_OF(scatter, struct load, scatter);

    load->client->loads_in_flight--;
    free(load);
}

/* Advice only: if it is dropped or fails, the reads fetch what they need. */
static void load_ahead(struct client *client, const struct node *file, const struct range *read)
{
    struct stretch ahead =
        readahead_advise(client->readahead, file->ino, read->file.size,
                         (struct stretch){read->offset, read->length}, clock_now_ms());

    if (ahead.length == 0 || client->loads_in_flight >= LOADS_IN_FLIGHT_MAX)
        return;
    struct load *load = malloc(sizeof *load);
    if (!load)
        return;
    client->loads_in_flight++;
    *load = (struct load){
        {OP_LOAD, CALL_BACKGROUND, PREFETCH_REPLY_BYTES_MAX, heed_room, load_answered}, client};
    scatter_add_range(&load->scatter, client->cluster, file->key, client_replicas(client, file),
                      &(struct range){read->file, ahead.offset, ahead.length});
    scatter_end(&load->scatter);
}

/* What is pulled lies in the pool, so it would have to be copied into a berth. */
static bool may_pull(const struct client *client, struct destination destination)
{
    return client->pull && !destination.berth;
}

static int start_pieces(struct client *client, const struct node *file, const struct range *whole,
                        struct destination destination, client_read_done *done, void *arg)
{
    bool is_pulled = may_pull(client, destination) &&
                     (pull_has(client->pull, file->key, whole->offset) ||
                      pull_has(client->pull, file->key, whole->offset + whole->length - 1));
    uint64_t unit = is_pulled ? PULL_CHUNK_BYTES : BLOCK_BYTES;
    uint64_t first_length = MIN(whole->length, unit - whole->offset % unit);
    const struct range ranges[] = {
        {whole->file, whole->offset, first_length},
        {whole->file, whole->offset + first_length, whole->length - first_length},
    };
    int count = first_length < whole->length ? 2 : 1;
    size_t body_size = piece_body_bytes(&whole->file);
    struct read *read = malloc(sizeof *read + (size_t)count * (sizeof(struct part) + body_size));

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
                          count,
                          destination.data};
    assert(count == 1 || !destination.data);
    struct part *parts = read->parts;
    for (int i = 0; i < count; i++) {
        struct piece *piece = &parts[i].piece;

        piece_init(piece, client->cluster, file->key, &ranges[i],
                   (uint8_t *)(parts + count) + (size_t)i * body_size);
        piece->trip.call.destination = destination;
        piece->missed = piece_missed;
        piece->done = piece_done;
        piece->trip.replicas = client_replicas(client, file);
        parts[i].taker =
            (struct pull_taker){file->key, {ranges[i].offset, ranges[i].length}, take_pulled};
        parts[i].read = read;
        parts[i].copy = NULL;
        parts[i].is_set_aside = false;
    }
    for (int i = 0; i < count; i++) { /* the last one may free the read */
        if (is_pulled)
            pull_take(client->pull, &parts[i].taker);
        else
            trip_start(&parts[i].piece.trip);
    }
    return 0;
}

void client_read_into(struct client *client, const struct node *file, struct stretch wanted,
                      struct destination destination, client_read_done *done, void *arg)
{
    static const struct error too_large = {-EINVAL, "a read may be of 1 MiB at most"};
    static const struct error no_memory = {-ENOMEM, "out of memory"};
    const uint64_t size = file->entry.size;
    const struct range range = {client_file_ref(client, file), wanted.offset,
                                wanted.offset < size ? MIN(wanted.length, size - wanted.offset)
                                                     : 0};

    if (wanted.length > CLIENT_READ_BYTES_MAX) {
        done(arg, &(struct read_result){.ino = file->ino, .error = &too_large});
    } else if (range.length == 0) {
        done(arg, &(struct read_result){.ino = file->ino});
    } else if (start_pieces(client, file, &range, destination, done, arg) < 0) {
        done(arg, &(struct read_result){.ino = file->ino, .error = &no_memory});
    } else if (client->readahead && size > BLOCK_BYTES) {
        if (may_pull(client, destination))
            pull_ahead(client->pull, file, &range, client_replicas(client, file));
        load_ahead(client, file, &range);
    }
}

void client_read(struct client *client, const struct node *file, uint64_t offset, size_t size,
                 client_read_done *done, void *arg)
{
    client_read_into(client, file, (struct stretch){offset, size}, (struct destination){0}, done,
                     arg);
}
