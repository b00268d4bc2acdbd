/*
 * A chunk is listed from when it is asked for until its bytes have all been taken. One that nobody
 * comes for stays until its room is wanted; it holds a buffer, and nothing of a worker's.
 */
#include "client/pull.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/waits.h"
#include "client/piece.h"

#define BUCKETS 256
#define ABANDONED_MS 1000

SLIST_HEAD(takers, pull_taker);

struct chunk {
    struct piece piece;
    struct pull *pull;
    struct file_key file;
    uint64_t offset;
    struct lease lease;
    _Atomic unsigned holds; /* one until it has arrived, one while listed, one for each lease */

    /* Under the lock. */
    bool is_listed;
    int64_t arrived_ms; /* 0 until then */
    uint64_t taken_bytes;
    struct takers takers;
    LIST_ENTRY(chunk) in_bucket;
    TAILQ_ENTRY(chunk) by_age;
    uint8_t body[];
};

struct pull {
    struct cluster *cluster;
    struct readahead *streams;
    _Atomic unsigned count; /* listed */
    pthread_mutex_t lock;
    LIST_HEAD(chunks, chunk) buckets[BUCKETS];
    TAILQ_HEAD(, chunk) oldest_first;
};

int pull_create(struct cluster *cluster, struct pull **out, struct error *err)
{
    struct pull *pull = calloc(1, sizeof *pull);

    if (!pull)
        return error_no_memory(err);
    pull->cluster = cluster;
    pthread_mutex_init(&pull->lock, NULL);
    TAILQ_INIT(&pull->oldest_first);
    *out = pull;
    return readahead_create(cluster_buffer_bytes(cluster), &pull->streams, err);
}

/*
 * The streams share a quarter, and each has the rest of its current block besides. It falls when
 * RDMA starts under a memlock limit, and chunks beyond it could hold every buffer that reads need.
 */
static uint64_t count_max(const struct pull *pull)
{
    return cluster_buffer_bytes(pull->cluster) / 8 * 3 / PULL_CHUNK_BYTES;
}

static void let_go(struct chunk *chunk)
{
    if (chunk && --chunk->holds == 0) {
        trip_end(&chunk->piece.trip);
        free(chunk);
    }
}

static void release(struct lease *lease)
{
    let_go(CONTAINER_OF(lease, struct chunk, lease));
}

static struct chunks *bucket_of(struct pull *pull, struct file_key file, uint64_t offset)
{
    const struct block_id id = {file, (uint32_t)(offset / PULL_CHUNK_BYTES)};

    return &pull->buckets[block_id_hash(&id) % BUCKETS];
}

static struct chunk *find(struct pull *pull, struct file_key file, uint64_t offset)
{
    struct chunk *chunk;

    LIST_FOREACH(chunk, bucket_of(pull, file, offset), in_bucket)
        if (file_key_equal(chunk->file, file) &&
            chunk->offset == round_down(offset, PULL_CHUNK_BYTES))
            break;
    return chunk;
}

/* Under the lock. Returns what to let go of once that is dropped, which may be NULL. */
static struct chunk *unlist(struct chunk *chunk)
{
    if (!chunk || !chunk->is_listed)
        return NULL;
    LIST_REMOVE(chunk, in_bucket);
    TAILQ_REMOVE(&chunk->pull->oldest_first, chunk, by_age);
    chunk->is_listed = false;
    chunk->pull->count--;
    return chunk;
}

void pull_stop(struct pull *pull)
{
    for (struct chunk *dropped = NULL; pull; let_go(dropped)) {
        waits_lock(&pull->lock, WAIT_READAHEAD_LOCK);
        dropped = unlist(TAILQ_FIRST(&pull->oldest_first));
        pthread_mutex_unlock(&pull->lock);
        if (!dropped)
            return;
    }
}

void pull_free(struct pull *pull)
{
    if (pull)
        readahead_destroy(pull->streams);
    free(pull);
}

/* The taker's hold has been counted. */
static void hand_over(struct chunk *chunk, struct pull_taker *taker)
{
    const char *data = chunk->piece.trip.call.data;

    taker->peer = chunk->piece.trip.choice.peer;
    taker->done(taker, data + (taker->wanted.offset - chunk->offset), &chunk->lease);
}

static void on_arrival(struct piece *piece)
{
    struct chunk *chunk = CONTAINER_OF(piece, struct chunk, piece);
    const struct call *call = &piece->trip.call;
    bool has_bytes = call->error.code == 0 && call->size > 0;
    /* After a fail-over it may lie in an arena, where it would be pinned. */
    bool may_stay = has_bytes && !peer_is_embedded(piece->trip.choice.peer) && !call->lease->arena;

    waits_lock(&chunk->pull->lock, WAIT_READAHEAD_LOCK);
    struct pull_taker *first = SLIST_FIRST(&chunk->takers);
    chunk->arrived_ms = clock_now_ms();
    may_stay = may_stay && chunk->pull->count <= count_max(chunk->pull);
    struct chunk *dropped = !may_stay || chunk->taken_bytes >= piece->length ? unlist(chunk) : NULL;
    pthread_mutex_unlock(&chunk->pull->lock);

    for (struct pull_taker *taker = first, *next; taker; taker = next) {
        next = SLIST_NEXT(taker, link);
        chunk->holds += has_bytes;
        if (has_bytes)
            hand_over(chunk, taker);
        else
            taker->done(taker, NULL, NULL);
    }
    chunk->holds -= dropped != NULL; /* which is not the last */
    let_go(chunk);
}

/* Under the lock. */
static struct chunk *make_room(struct pull *pull)
{
    struct chunk *oldest = TAILQ_FIRST(&pull->oldest_first);
    bool is_wanted = pull->count >= count_max(pull) && oldest && oldest->arrived_ms != 0 &&
                     clock_now_ms() - oldest->arrived_ms >= ABANDONED_MS;

    return is_wanted ? unlist(oldest) : NULL;
}

static bool list(struct pull *pull, struct chunk *chunk)
{
    waits_lock(&pull->lock, WAIT_READAHEAD_LOCK);
    struct chunk *dropped = make_room(pull);
    bool has_place = pull->count < count_max(pull) && !cluster_is_stopped(pull->cluster) &&
                     !find(pull, chunk->file, chunk->offset);
    if (has_place) {
        chunk->is_listed = true;
        LIST_INSERT_HEAD(bucket_of(pull, chunk->file, chunk->offset), chunk, in_bucket);
        TAILQ_INSERT_TAIL(&pull->oldest_first, chunk, by_age);
        pull->count++;
    }
    pthread_mutex_unlock(&pull->lock);
    let_go(dropped);
    return has_place;
}

static void pull_chunk(struct pull *pull, const struct node *file, const struct range *range,
                       unsigned replicas)
{
    struct chunk *chunk = malloc(sizeof *chunk + piece_body_bytes(&range->file));

    if (!chunk)
        return;
    *chunk = (struct chunk){
        .pull = pull, .file = file->key, .offset = range->offset, .lease = {release}, .holds = 2};
    piece_init(&chunk->piece, pull->cluster, file->key, range, chunk->body);
    chunk->piece.only_if_cached = true;
    chunk->piece.done = on_arrival;
    chunk->piece.trip.replicas = replicas;
    chunk->piece.trip.is_hasty = true;
    if (list(pull, chunk))
        trip_start(&chunk->piece.trip);
    else
        free(chunk);
}

void pull_ahead(struct pull *pull, const struct node *file, const struct range *read,
                unsigned replicas)
{
    struct stretch ahead =
        readahead_advise(pull->streams, file->ino, read->file.size,
                         (struct stretch){read->offset, read->length}, clock_now_ms());

    for (uint64_t at = ahead.offset, end = at + ahead.length; at < end;) {
        uint64_t length = end - at;
        struct peer *peer =
            cluster_choose_run(pull->cluster, file->key, replicas, at, &length).peer;
        bool is_far = peer && !peer_status(peer).is_near;

        peer_let_go(peer);
        for (uint64_t done = 0; is_far && done < length; done += PULL_CHUNK_BYTES)
            pull_chunk(pull, file,
                       &(struct range){read->file, at + done, MIN(length - done, PULL_CHUNK_BYTES)},
                       replicas);
        at += length;
    }
}

/* Those that are still on their way are dropped as they arrive. */
static void shed_excess(struct pull *pull)
{
    for (struct chunk *chunk = NULL; pull->count > count_max(pull); let_go(chunk)) {
        waits_lock(&pull->lock, WAIT_READAHEAD_LOCK);
        TAILQ_FOREACH(chunk, &pull->oldest_first, by_age)
            if (chunk->arrived_ms != 0)
                break;
        chunk = unlist(chunk);
        pthread_mutex_unlock(&pull->lock);
        if (!chunk)
            return;
    }
}

bool pull_has(struct pull *pull, struct file_key file, uint64_t offset)
{
    if (pull->count == 0)
        return false;
    shed_excess(pull);
    waits_lock(&pull->lock, WAIT_READAHEAD_LOCK);
    bool has = find(pull, file, offset);
    pthread_mutex_unlock(&pull->lock);
    return has;
}

void pull_take(struct pull *pull, struct pull_taker *taker)
{
    waits_lock(&pull->lock, WAIT_READAHEAD_LOCK);
    struct chunk *chunk = find(pull, taker->file, taker->wanted.offset);
    bool has_arrived = chunk && chunk->arrived_ms != 0;
    if (chunk)
        chunk->taken_bytes += taker->wanted.length;
    if (chunk && !has_arrived)
        SLIST_INSERT_HEAD(&chunk->takers, taker, link);
    /* The last taker inherits the list's hold. */
    if (has_arrived && (chunk->taken_bytes < chunk->piece.length || !unlist(chunk)))
        chunk->holds++;
    pthread_mutex_unlock(&pull->lock);
    if (has_arrived)
        hand_over(chunk, taker);
    else if (!chunk)
        taker->done(taker, NULL, NULL);
}
