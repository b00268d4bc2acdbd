#include "worker/blocks.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/failures.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/waits.h"
#include "transport/reply.h"
#include "worker/fill.h"
#include "worker/handover.h"
#include "worker/loader.h"

/* How long a read may wait for room: longer than a fill that makes no progress can hold it. */
#define ROOM_WAIT_MS 60000
#define ROOM_CHECK_MS 5 /* nothing announces the end of a claim on the roster */

/*
 * Two workers may each fill replicas from the other. So those fills have room of their own, and
 * must always leave enough for the fills that they wait for.
 */
#define REPLICA_SHARE_OF_CACHE 8

/* So have fills from the disk, which need not wait behind those from a stalled origin. */
#define DISK_SHARE_OF_CACHE 4

struct blocks {
    struct cache *cache;
    struct stores *stores;
    struct loader *loader;
    struct loop *timers;
    struct event *room_check; /* armed only while reads wait for room */
    struct handover *handover;
    struct relay *_Atomic relay;
    _Atomic bool has_warned; /* of replicas without one */
    struct turnstile replica_turnstile;
    struct disk *disk;
    struct turnstile disk_turnstile;
};

struct prefetch {
    struct load_group group;
    struct call *call;
};

struct seat_loan {
    struct lease lease;
    struct cache *cache;
    struct roster_seat *seat;
};

/* Lives from the call until the release of its reply. */
struct block_read {
    struct blocks *blocks;
    struct call *call;
    struct range range; /* its strings are the call's */
    enum read_mode mode;
    struct store *store;
    struct relay *relay;
    bool is_on_disk;
    int64_t began_ns; /* 0 for one that never waits, which is not timed */
    struct entrant entrant;
    bool is_counted; /* by its turnstile, until a fill takes that over */
    struct cache_request request;
    struct block *pinned;
    struct lease lease;
};

static void arm_room_check(struct blocks *blocks)
{
    const struct timeval delay = timeval_from_ms(ROOM_CHECK_MS);

    if (!evtimer_pending(blocks->room_check, NULL))
        (void)evtimer_add(blocks->room_check, &delay);
}

static void check_room(evutil_socket_t fd, short what, void *arg)
{
    struct blocks *blocks = arg;

    if (cache_expire(blocks->cache, clock_now_ms() - ROOM_WAIT_MS))
        arm_room_check(blocks);
}

int blocks_start(struct cache *cache, struct disk *disk, struct stores *stores, struct blocks **out,
                 struct error *err)
{
    struct blocks *blocks = malloc(sizeof *blocks);

    if (!blocks)
        return error_no_memory(err);
    *blocks = (struct blocks){cache, stores, loader_create(cache, disk), .disk = disk};
    turnstile_init(&blocks->disk_turnstile,
                   cache_stats(cache).capacity_bytes / DISK_SHARE_OF_CACHE);
    turnstile_init(&blocks->replica_turnstile,
                   cache_stats(cache).capacity_bytes / REPLICA_SHARE_OF_CACHE);

    int rc = loop_start("timers", &blocks->timers, err);
    if (rc == 0) {
        blocks->room_check = evtimer_new(loop_base(blocks->timers), check_room, blocks);
        blocks->handover = handover_create(cache, blocks->timers);
    }
    if (rc == 0 && (!blocks->loader || !blocks->room_check || !blocks->handover))
        rc = error_no_memory(err);
    if (rc < 0) {
        blocks_free(blocks);
        return rc;
    }
    *out = blocks;
    return 0;
}

static void free_room_check(void *arg)
{
    event_free(arg);
}

void blocks_free(struct blocks *blocks)
{
    if (!blocks)
        return;
    if (blocks->room_check)
        loop_call(blocks->timers, free_room_check, blocks->room_check);
    handover_destroy(blocks->handover);
    loop_stop(blocks->timers);
    loader_destroy(blocks->loader);
    free(blocks);
}

void blocks_set_relay(struct blocks *blocks, struct relay *relay)
{
    blocks->relay = relay;
}

static struct relay *relay_for(struct blocks *blocks, const struct range *range)
{
    if (range->is_replica && !blocks->relay && !atomic_exchange(&blocks->has_warned, true))
        log_warn("replicas are fetched from the origin again; to copy them from other workers, "
                 "give this one --workers and a cache of 32M or more");
    return range->is_replica ? blocks->relay : NULL;
}

static struct turnstile *turnstile_of(const struct block_read *read)
{
    if (read->is_on_disk)
        return &read->blocks->disk_turnstile;
    return read->relay ? &read->blocks->replica_turnstile : &read->store->turnstile;
}

static void unpin(struct lease *lease)
{
    struct block_read *read = CONTAINER_OF(lease, struct block_read, lease);

    cache_unpin(read->blocks->cache, read->pinned);
    free(read);
}

static bool lend(struct lease *lease)
{
    struct block_read *read = CONTAINER_OF(lease, struct block_read, lease);

    return cache_lend(read->blocks->cache, read->pinned);
}

static void start_fill(struct cache_request *request, struct block *block)
{
    struct block_read *read = CONTAINER_OF(request, struct block_read, request);
    struct turnstile *turnstile = turnstile_of(read);

    if (!read->is_counted)
        turnstile_count(turnstile, request->size);
    read->is_counted = false;
    fill_start(&(struct fill_order){.cache = read->blocks->cache,
                                    .disk = read->blocks->disk,
                                    .block = block,
                                    .id = request->id,
                                    .store = read->store,
                                    .relay = read->relay,
                                    .file = &read->range.file,
                                    .ended = turnstile_fill_ended,
                                    .arg = turnstile});
}

static void refund(struct block_read *read)
{
    if (read->is_counted)
        turnstile_refund(turnstile_of(read), read->entrant.size);
    read->is_counted = false;
}

/* A read that joins a fill shares what is left of its wait for a transfer, and then for bytes. */
static void close_account(const struct block_read *read, bool has_bytes)
{
    const struct supply *supply = &read->request.supply;
    struct account *account = &read->call->account;

    account->from = supply->from == FROM_NOWHERE && has_bytes ? FROM_RAM : supply->from;
    if (read->began_ns == 0)
        return;
    int64_t total_ns = clock_now_ns() - read->began_ns;
    account->ns[PART_QUEUE] = MAX(account->ns[PART_QUEUE] + read->request.room_wait_ns,
                                  supply->placed_ms * NS_PER_MS - read->began_ns);
    if (supply->from >= FROM_PEER)
        account->ns[PART_ORIGIN] = total_ns - account->ns[PART_QUEUE];
    account_close(account, total_ns);
}

/* False if the block proves damaged. The reply is then empty, and the reader asks again. */
static bool add_checksum(const struct block_read *read)
{
    const struct range *range = &read->range;
    char url[FILE_URL_MAX];
    struct error err;

    read->call->checksum = cache_checksum(read->blocks->cache, read->pinned, read->request.offset,
                                          read->request.length, range->check == CHECK_AGAIN);
    if (read->call->checksum != 0)
        return true;
    file_url(url, range->file.store, range->file.path);
    error_set(&err, -EIO, "block %u has changed in the cache's memory, and is fetched again",
              read->request.id.index);
    log_warn("%s: %s", url, err.text);
    failures_note(&(struct failure){.op = "verify", .path = url, .code = -EIO, .cause = err.text});
    return false;
}

static void deliver(struct cache_request *request, struct block *block, const struct error *err)
{
    struct block_read *read = CONTAINER_OF(request, struct block_read, request);

    close_account(read, block);
    refund(read);
    if (!block) {
        reply_error(read->call, err);
        free(read);
        return;
    }
    read->pinned = block;
    struct call *call = read->call;
    if (read->mode == READ_AWAIT) {
        handover_keep(read->blocks->handover, &request->id, block);
        free(read);
        call_reply(call, NULL, 0, NULL);
    } else if (read->range.check != CHECK_NONE && !add_checksum(read)) {
        unpin(&read->lease);
        call_reply(call, NULL, 0, NULL);
    } else {
        call_reply(call, cache_data(read->blocks->cache, block) + request->offset,
                   read->range.length, &read->lease);
    }
}

static void fetch(struct block_read *read, bool admitted)
{
    static const struct error hopeless = {-EIO,
                                          "it waited behind fetches from its source that failed"};
    struct blocks *blocks = read->blocks;
    struct block_id id = read->request.id;
    bool was_awaited = read->mode == READ_AWAITED;

    if (!admitted)
        deliver(&read->request, NULL, &hopeless);
    else if (cache_get(blocks->cache, &read->request))
        arm_room_check(blocks);
    if (was_awaited)
        handover_end(blocks->handover, &id);
}

static void take_turn(struct entrant *entrant, bool admitted)
{
    struct block_read *read = CONTAINER_OF(entrant, struct block_read, entrant);

    if (entrant->was_held) {
        read->call->account.ns[PART_QUEUE] = clock_now_ns() - read->began_ns;
        waits_note(WAIT_CACHE_ROOM, read->call->account.ns[PART_QUEUE]);
    }
    read->is_counted = admitted;
    if (cache_knows(read->blocks->cache, &read->request.id)) /* one before it has begun the fill */
        refund(read);
    fetch(read, admitted);
}

void blocks_read(struct blocks *blocks, struct call *call)
{
    struct range range;
    enum read_mode mode;

    if (!read_get(call, &range, &mode)) {
        reply_malformed(call, "READ");
        return;
    }
    struct store *store =
        stores_find(blocks->stores, range.file.store, range.file.path, &call->error);
    if (!store) {
        call_fail(call);
        return;
    }
    struct block_read *read = malloc(sizeof *read);
    if (!read) {
        reply_no_memory(call);
        return;
    }

    struct block_id id = block_id_at(file_key_of(&range.file), range.offset);
    *read = (struct block_read){
        .blocks = blocks,
        .call = call,
        .range = range,
        .mode = mode,
        .began_ns = mode == READ_IF_CACHED ? 0 : clock_now_ns(),
        .store = store,
        .relay = relay_for(blocks, &range),
        .entrant = {take_turn, block_size(&id, range.file.size)},
        .request = {.id = id,
                    .size = block_size(&id, range.file.size),
                    .need = (uint32_t)(range.offset % BLOCK_BYTES + range.length),
                    .fill = start_fill,
                    .done = deliver,
                    .repeated = mode == READ_AWAITED,
                    .offset = (uint32_t)(range.offset % BLOCK_BYTES),
                    .length = mode == READ_AWAIT ? 0 : (uint32_t)range.length},
        .lease = {unpin, .leased_bytes = block_size(&id, range.file.size), .lend = lend},
    };
    if (mode != READ_IF_CACHED && cache_knows(blocks->cache, &id)) {
        fetch(read, true);
    } else if (mode != READ_IF_CACHED) {
        read->is_on_disk = blocks->disk && disk_holding(blocks->disk, &id) != DISK_ABSENT;
        turnstile_enter(turnstile_of(read), &read->entrant);
    } else if (!cache_get_if_there(blocks->cache, &read->request)) {
        free(read);
        call_reply(call, NULL, 0, NULL);
    }
}

static void prefetch_ended(struct load_group *group)
{
    struct prefetch *prefetch = CONTAINER_OF(group, struct prefetch, group);
    static const uint8_t went_well[] = {false, true};
    struct call *call = prefetch->call;
    const uint8_t *reply = &went_well[!group->fell_short];

    free(prefetch);
    if (call->error.code < 0)
        call_fail(call);
    else
        call_reply(call, reply, 1, NULL);
}

static int add_ranges(struct blocks *blocks, struct call *call, struct load_group *group)
{
    struct reader body = reader_over(call->body, call->body_size);
    struct range range;

    call->error.code = 0;
    while (body.left > 0) {
        if (!range_get(&body, &range) || range.length > LOAD_RANGE_BYTES_MAX)
            return error_set(&call->error, -EINVAL, "malformed LOAD or PREFETCH call");
        struct store *store =
            stores_find(blocks->stores, range.file.store, range.file.path, &call->error);
        if (!store)
            return call->error.code;
        loader_add(blocks->loader, store, relay_for(blocks, &range), &range, group);
    }
    return 0;
}

void blocks_load(struct blocks *blocks, struct call *call)
{
    uint8_t memory[sizeof(uint64_t)];
    struct writer reply = writer_over(memory, sizeof memory);

    if (add_ranges(blocks, call, NULL) < 0) {
        call_fail(call);
        return;
    }
    if (call->reply_limit >= sizeof memory) /* a caller may not want to know */
        put_u64(&reply, cache_stats(blocks->cache).ahead_bytes);
    reply_copy(call, &reply);
}

void blocks_prefetch(struct blocks *blocks, struct call *call)
{
    struct prefetch *prefetch = malloc(sizeof *prefetch);

    if (!prefetch) {
        reply_no_memory(call);
        return;
    }
    *prefetch = (struct prefetch){{.holds = 1, .done = prefetch_ended}, call};
    add_ranges(blocks, call, &prefetch->group);
    load_group_let_go(&prefetch->group);
}

static void end_loan(struct lease *lease)
{
    struct seat_loan *loan = CONTAINER_OF(lease, struct seat_loan, lease);

    cache_give_seat(loan->cache, loan->seat);
    free(loan);
}

void blocks_lend_seat(struct blocks *blocks, struct call *call)
{
    struct seat_loan *loan = malloc(sizeof *loan);

    if (!loan) {
        reply_no_memory(call);
        return;
    }
    *loan = (struct seat_loan){{end_loan}, blocks->cache, cache_take_seat(blocks->cache)};
    if (loan->seat) {
        call_reply(call, loan->seat, sizeof *loan->seat, &loan->lease);
        return;
    }
    free(loan);
    error_set(&call->error, -EBUSY, "its roster has no free seat");
    call_fail(call);
}
