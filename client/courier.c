#include "client/courier.h"

#include <stdlib.h>

#include "client/scatter.h"

#define CALLS_PER_WORKER 48U
#define CALLS_IN_ALL 1024U
#define SHARE_OF_BUFFERS 16

/* Of one worker. It is enough to keep its fetches going, and ends soon after the job does. */
#define FETCH_WINDOW_BYTES (48 * BLOCK_BYTES)
#define FETCH_WINDOW_ITEMS 576U

struct consignment {
    struct call call;
    struct courier *courier;
    struct depot *depot;
    struct letter letter;
    struct writer body;
    struct writer reply; /* a copy, so that a job that pauses holds no buffer */
    uint64_t bytes;
    size_t count;
    struct docket dockets[ORDER_ITEMS_MAX];
    uint8_t memory[CALL_BODY_MAX];
};

struct inquiry {
    struct scatter scatter;
    struct courier *courier;

    pthread_mutex_t lock; /* over this, and the courier's `is_outdated` */
    struct error error;
};

void courier_init(struct courier *courier, struct cluster *cluster)
{
    *courier = (struct courier){.cluster = cluster};
    courier->calls_max = (unsigned)clamp(
        cluster_buffer_bytes(cluster) / SHARE_OF_BUFFERS / ORDER_REPLY_BYTES, 1, CALLS_IN_ALL);
    inbox_init(&courier->answered);
}

void courier_clear(struct courier *courier)
{
    for (size_t i = 0; i < courier->count; i++)
        peer_let_go(courier->depots[i].peer);
    free(courier->depots);
    free(courier->contenders);
    courier->depots = NULL;
    courier->contenders = NULL;
    courier->count = 0;
}

static bool is_loss(int code)
{
    return code == -ENOTCONN || code == -ECANCELED;
}

static void take_room(struct scatter *scatter, struct peer *peer, const struct call *call)
{
    struct inquiry *inquiry = CONTAINER_OF(scatter, struct inquiry, scatter);
    struct courier *courier = inquiry->courier;
    struct reader reply = reader_over(call->data, call->size);
    struct depot *depot = courier->depots;

    while (depot->peer != peer)
        depot++;
    pthread_mutex_lock(&inquiry->lock);
    if (is_loss(call->error.code)) {
        courier->is_outdated = true;
    } else if (call->error.code < 0) {
        inquiry->error = call->error;
        peer_blame(peer, &inquiry->error);
    } else if (!room_get(&reply, &depot->room)) {
        peer_malformed(peer, &inquiry->error);
    }
    pthread_mutex_unlock(&inquiry->lock);
}

/* A quarter of the background calls are left to read-ahead. */
static void add_depot(struct courier *courier, struct peer *peer)
{
    uint64_t calls = (uint64_t)peer_background_calls(peer) * 3 / 4;

    courier->depots[courier->count++] =
        (struct depot){.peer = peer,
                       .instance = peer_status(peer).identity.instance,
                       .calls_max = (unsigned)clamp(calls, 1, CALLS_PER_WORKER)};
}

int courier_ask_rooms(struct courier *courier, struct error *err)
{
    struct inquiry inquiry = {
        {OP_ROOM, CALL_PROMPT, ROOM_BYTES_MAX, take_room}, courier, PTHREAD_MUTEX_INITIALIZER};

    for (size_t i = 0; i < courier->count; i++)
        scatter_add(&inquiry.scatter, peer_hold(courier->depots[i].peer), &(struct writer){0});
    scatter_wait(&inquiry.scatter);
    *err = inquiry.error;
    return inquiry.scatter.fell_short ? error_no_memory(err) : err->code;
}

int courier_draw(struct courier *courier, struct error *err)
{
    courier_clear(courier);
    courier->is_outdated = false;
    courier->generation = cluster_generation(courier->cluster);

    size_t room = cluster_census(courier->cluster).up;
    struct peer **peers = calloc(room + 1, sizeof(struct peer *));
    courier->depots = calloc(room + 1, sizeof *courier->depots);
    courier->contenders = calloc(room + 1, sizeof *courier->contenders);
    if (!peers || !courier->depots || !courier->contenders) {
        free(peers);
        return error_no_memory(err);
    }
    size_t count = cluster_contenders(courier->cluster, peers, courier->contenders, room);
    for (size_t i = 0; i < count; i++)
        add_depot(courier, peers[i]);
    free(peers);

    int rc = courier_ask_rooms(courier, err);
    for (size_t i = 0; i < count; i++)
        courier->depots[i].stamp = courier->depots[i].room.stamp;
    return rc;
}

static bool has_same_cast(const struct courier *courier)
{
    bool is_same = cluster_census(courier->cluster).up == courier->count;

    for (size_t i = 0; is_same && i < courier->count; i++) {
        struct peer *peer = cluster_worker(courier->cluster, i);

        is_same = peer == courier->depots[i].peer &&
                  peer_status(peer).identity.instance == courier->depots[i].instance;
        peer_let_go(peer);
    }
    return is_same;
}

bool courier_is_outdated(struct courier *courier)
{
    uint64_t generation = cluster_generation(courier->cluster);

    if (!courier->is_outdated && generation != courier->generation) {
        courier->generation = generation;
        courier->is_outdated = !has_same_cast(courier);
    }
    return courier->is_outdated;
}

size_t courier_rank(const struct courier *courier, const struct block_id *block, uint32_t source,
                    struct depot **out, size_t wanted)
{
    uint64_t key = placement_block_key(block);
    struct rank rank = {.score = 0};
    size_t count = 0;

    while (count < wanted &&
           placement_rank(key, courier->contenders, courier->count, rank.score, &rank, 1) > 0)
        if (!courier->depots[rank.index].lacks[source])
            out[count++] = &courier->depots[rank.index];
    return count;
}

void courier_begin(struct courier *courier, enum op op, const struct order_head *head,
                   courier_heard *heard, void *owner)
{
    courier->owner = owner;
    courier->op = op;
    courier->head = *head;
    courier->heard = heard;
}

static void on_answer(struct call *call)
{
    struct consignment *sent = CONTAINER_OF(call, struct consignment, call);
    struct courier *courier = sent->courier;

    if (call->error.code == 0)
        put_bytes(&sent->reply, call->data, call->size);
    lease_release(call->lease);
    inbox_put(&courier->answered, &sent->letter);
}

/* An outcome without a cause has that of the one before it. */
static void hear(struct courier *courier, struct consignment *sent)
{
    struct reader reply = reader_over(sent->reply.data, sent->reply.size);
    struct depot *depot = sent->depot;
    struct error *err = &sent->call.error;
    bool has_failed = err->code < 0;

    if (is_loss(err->code))
        err->code = -ENOTCONN;
    if (has_failed)
        peer_blame(depot->peer, err);
    else
        err->text[0] = '\0';
    for (size_t i = 0; i < sent->count; i++) {
        struct outcome outcome;

        if (!has_failed && !outcome_get(&reply, &outcome))
            has_failed = peer_malformed(depot->peer, err) < 0;
        if (has_failed) {
            outcome = (struct outcome){err->code};
        } else if (outcome.code < 0 && *outcome.cause) {
            error_set(err, outcome.code, "%s", outcome.cause);
            peer_blame(depot->peer, err);
        }
        outcome.cause = err->text;
        courier->is_outdated |= outcome.code == -ENOTCONN;
        courier->heard(courier->owner, depot, &sent->dockets[i], &outcome);
    }
}

/* Waits for up to `ms` if no call has been answered. */
static void hear_answers(struct courier *courier, int64_t ms)
{
    for (struct letter *letter; (letter = inbox_take(&courier->answered, ms)); ms = 0) {
        struct consignment *sent = CONTAINER_OF(letter, struct consignment, letter);

        hear(courier, sent);
        sent->depot->calls--;
        courier->calls--;
        writer_free(&sent->reply);
        free(sent);
    }
}

static void await_answer(struct courier *courier)
{
    hear_answers(courier, 60000);
}

static void send_open(struct courier *courier, struct depot *depot)
{
    struct consignment *open = depot->open;

    if (!open)
        return;
    depot->open = NULL;
    hear_answers(courier, 0);
    while (depot->calls >= depot->calls_max || courier->calls >= courier->calls_max)
        await_answer(courier);
    depot->calls++;
    courier->calls++;
    open->call = (struct call){.op = (uint16_t)courier->op,
                               .class = CALL_BACKGROUND,
                               .body = open->body.data,
                               .body_size = open->body.size,
                               .reply_limit = ORDER_REPLY_BYTES,
                               .done = on_answer};
    peer_submit(depot->peer, &open->call);
}

static bool is_full(const struct courier *courier, const struct depot *depot)
{
    const struct consignment *open = depot->open;

    return open->count == ORDER_ITEMS_MAX ||
           (courier->op == OP_FETCH && (open->count >= FETCH_WINDOW_ITEMS / depot->calls_max ||
                                        open->bytes >= FETCH_WINDOW_BYTES / depot->calls_max));
}

static struct consignment *open_new(struct courier *courier, struct depot *depot)
{
    struct consignment *open = malloc(sizeof *open);
    struct order_head head = courier->head;

    if (!open)
        return NULL;
    open->courier = courier;
    open->depot = depot;
    open->body = writer_over(open->memory, sizeof open->memory);
    open->reply = (struct writer){0};
    open->bytes = open->count = 0;
    if (head.scope == UNPIN_OLDER)
        head.mark = depot->stamp;
    order_head_put(&open->body, &head);
    return open;
}

void courier_add(struct courier *courier, struct depot *depot, const struct docket *docket,
                 const struct writer *item)
{
    if (depot->open && depot->open->body.size + item->size > CALL_BODY_MAX)
        send_open(courier, depot);
    if (!depot->open)
        depot->open = open_new(courier, depot);

    struct consignment *open = depot->open;
    if (!open) {
        courier->heard(courier->owner, depot, docket,
                       &(struct outcome){-ENOMEM, .cause = "out of memory"});
        return;
    }
    if (item->size > 0)
        put_bytes(&open->body, item->data, item->size);
    open->dockets[open->count++] = *docket;
    open->bytes += docket->size;
    if (is_full(courier, depot))
        send_open(courier, depot);
}

void courier_idle(struct courier *courier, int64_t ms)
{
    for (size_t i = 0; i < courier->count; i++)
        send_open(courier, &courier->depots[i]);
    hear_answers(courier, ms);
}

void courier_end(struct courier *courier, bool sends_rest)
{
    for (size_t i = 0; i < courier->count; i++) {
        struct depot *depot = &courier->depots[i];

        if (sends_rest)
            send_open(courier, depot);
        free(depot->open);
        depot->open = NULL;
    }
    while (courier->calls > 0)
        await_answer(courier);
}
