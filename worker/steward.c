/*
 * An order may wait for the disk, so none runs on the thread that brings it. Those that change the
 * ledger queue for one thread, which commits all that have come meanwhile together. Fetches have
 * one thread too, so that they begin in the order of their list.
 */
#include "worker/steward.h"

#include <stdlib.h>

#include "base/crew.h"
#include "transport/reply.h"
#include "worker/restorer.h"

#define CLERKS 2 /* so that one is free while the other waits for a commit */

/* A pin's own job does the fetching, at its user's pace. The restorer waits until that is over. */
#define PIN_QUIET_MS 30000
#define SOURCES_QUIET_MS 2000 /* a reload that fails puts the old sources back */

struct item {
    struct fetch fetch; /* its `block` is the item of all orders but UNPIN */
    struct place place;
    struct order *order;
    struct outcome outcome;
    char *cause;
};

struct order {
    struct task task;
    STAILQ_ENTRY(order) link;
    struct steward *steward;
    struct call *call;
    struct order_head head;
    struct disk_barrier barrier;
    _Atomic size_t unfinished;
    size_t count;
    struct item items[];
};

STAILQ_HEAD(orders, order);

struct steward {
    struct tiers *tiers;
    struct stores *stores;
    struct ledger *ledger; /* NULL, as is the restorer, if nothing can be pinned */
    struct restorer *restorer;
    struct fetcher *fetcher;
    struct crew *clerks;
    struct crew *dispatcher; /* of fetches */
    struct task bookkeeping;

    pthread_mutex_t lock; /* over the rest; it also makes "not stopped, so post" one step */
    struct orders changes;
    bool is_keeping_books;
    bool is_stopped;
};

static void fail_item(struct item *item, const struct error *err)
{
    int code = err->code;

    item->outcome.code = code == -ENOENT ? -ESTALE : code == -ECANCELED ? -ENOTCONN : code;
    item->outcome.cause = item->cause = strdup(err->text);
}

/* `err` fails the whole of it, unless it is NULL. */
static void finish(struct order *order, const struct error *err)
{
    uint8_t memory[ORDER_REPLY_BYTES];
    struct writer reply = writer_over(memory, sizeof memory);
    struct call *call = order->call;

    for (size_t i = 0; i < order->count; i++) {
        outcome_put(&reply, &order->items[i].outcome);
        free(order->items[i].cause);
    }
    free(order);
    if (err)
        reply_error(call, err);
    else
        reply_copy(call, &reply);
}

static void let_go(struct order *order)
{
    if (--order->unfinished == 0)
        finish(order, NULL);
}

/* Fails the item if not. */
static bool is_served(struct steward *steward, struct item *item)
{
    const struct file_ref *file = &item->fetch.block.file;
    struct error err;

    if (stores_find(steward->stores, file->store, file->path, &err))
        return true;
    fail_item(item, &err);
    return false;
}

static int is_pinned(struct steward *steward, const struct file_ref *file,
                     const struct block_id *id, struct error *err)
{
    return steward->ledger ? ledger_has(steward->ledger, file, id, err) : 0;
}

static void survey(struct steward *steward, struct item *item)
{
    const struct range *block = &item->fetch.block;
    const struct block_id id = ledger_id_of(block);
    struct error err;

    if (!is_served(steward, item))
        return;
    unsigned holding = tiers_holding(steward->tiers, &id);
    int pinned = is_pinned(steward, &block->file, &id, &err);
    if (pinned < 0)
        fail_item(item, &err);
    item->outcome.bytes = tiers_cost(steward->tiers, (uint32_t)block->length);
    item->outcome.flags = (holding ? OUTCOME_RESIDENT : 0) | (pinned > 0 ? OUTCOME_PINNED : 0) |
                          (holding & TIER_KEPT ? OUTCOME_KEPT : 0);
}

static void fetched(struct fetch *fetch, const struct error *err)
{
    struct item *item = CONTAINER_OF(fetch, struct item, fetch);

    if (err)
        fail_item(item, err);
    else
        item->outcome.flags = OUTCOME_RESIDENT | (fetch->order.was_fetched ? OUTCOME_FETCHED : 0);
    if (fetch->order.keep)
        restorer_schedule(item->order->steward->restorer, PIN_QUIET_MS);
    let_go(item->order);
}

static void fetch(struct steward *steward, struct item *item)
{
    item->order->unfinished++;
    item->fetch.done = fetched;
    fetcher_add(steward->fetcher, &item->fetch);
}

static void drop(struct steward *steward, struct item *item)
{
    const struct range *range = &item->fetch.block;
    const struct file_key key = file_key_of(&range->file);
    struct error err;

    for (uint64_t at = range->offset; at < range->offset + range->length; at += BLOCK_BYTES) {
        const struct block_id id = block_id_at(key, at);

        int pinned = is_pinned(steward, &range->file, &id, &err);
        if (pinned < 0) {
            fail_item(item, &err);
            return;
        }
        int rc = pinned ? -EPERM : tiers_drop(steward->tiers, &id);
        if (rc == 0)
            item->outcome.bytes += block_size(&id, range->file.size);
        else if (rc == -EPERM)
            item->outcome.flags |= OUTCOME_PINNED;
    }
}

static void settled(struct disk_barrier *barrier)
{
    let_go(CONTAINER_OF(barrier, struct order, barrier));
}

static void settle(struct task *task)
{
    struct order *order = CONTAINER_OF(task, struct order, task);

    order->barrier.done = settled;
    tiers_settle(order->steward->tiers, &order->barrier);
}

static void carry_out(struct task *task)
{
    struct order *order = CONTAINER_OF(task, struct order, task);
    unsigned op = order->call->op;

    for (struct item *item = order->items; item < order->items + order->count; item++) {
        if (op == OP_SURVEY)
            survey(order->steward, item);
        else if (op == OP_FETCH)
            fetch(order->steward, item);
        else
            drop(order->steward, item);
    }
    let_go(order);
}

static void pin(struct steward *steward, struct order *order)
{
    static const struct error full = {-ENOSPC, "no more can be pinned there"};
    uint64_t bytes_max = tiers_room(steward->tiers).keep_bytes;

    for (struct item *item = order->items; item < order->items + order->count; item++) {
        const struct range *block = &item->fetch.block;
        uint64_t cost = tiers_cost(steward->tiers, (uint32_t)block->length);

        if (is_served(steward, item) &&
            !ledger_add(steward->ledger, block, cost, order->head.mark, bytes_max))
            fail_item(item, &full);
    }
    restorer_schedule(steward->restorer, PIN_QUIET_MS);
}

static void unpin(struct steward *steward, struct order *order)
{
    for (struct item *item = order->items; item < order->items + order->count; item++)
        item->outcome.bytes = ledger_remove_under(
            steward->ledger, order->head.scope == UNPIN_TICKET ? NULL : &item->place, &order->head);
}

static void keep_books(struct task *task)
{
    struct steward *steward = CONTAINER_OF(task, struct steward, bookkeeping);
    struct orders batch = STAILQ_HEAD_INITIALIZER(batch);
    struct order *order;
    struct error err;

    for (;;) {
        pthread_mutex_lock(&steward->lock);
        STAILQ_CONCAT(&batch, &steward->changes);
        steward->is_keeping_books = !STAILQ_EMPTY(&batch);
        pthread_mutex_unlock(&steward->lock);
        if (STAILQ_EMPTY(&batch))
            return;
        ledger_begin(steward->ledger);
        STAILQ_FOREACH(order, &batch, link)
            (order->call->op == OP_PIN ? pin : unpin)(steward, order);
        int rc = ledger_end(steward->ledger, &err);
        while ((order = STAILQ_FIRST(&batch))) {
            STAILQ_REMOVE_HEAD(&batch, link);
            finish(order, rc < 0 ? &err : NULL);
        }
    }
}

static bool get_item(struct reader *body, unsigned op, struct item *item)
{
    struct range *range = &item->fetch.block;

    if (op == OP_UNPIN)
        return place_get(body, &item->place);
    if (!range_get(body, range) || range->offset % BLOCK_BYTES != 0)
        return false;
    return op == OP_FREE ? range->length <= LOAD_RANGE_BYTES_MAX
                         : range->length == MIN(BLOCK_BYTES, range->file.size - range->offset);
}

/* How many items follow the head, or -1 if it is malformed. */
static int count_items(const struct call *call)
{
    struct reader body = reader_over(call->body, call->body_size);
    struct order_head head;
    struct item item;
    int count = 0;

    if (!order_head_get(&body, &head) || (call->op == OP_PIN && head.mark == 0))
        return -1;
    if (call->op == OP_SETTLE)
        return body.left == 0 ? 1 : -1;
    if (call->op == OP_UNPIN && head.scope == UNPIN_TICKET)
        return head.mark != 0 && body.left == 0 ? 1 : -1;
    for (; body.left > 0; count++)
        if (count == ORDER_ITEMS_MAX || !get_item(&body, call->op, &item))
            return -1;
    return count;
}

static struct order *decode(struct steward *steward, struct call *call, size_t count)
{
    struct reader body = reader_over(call->body, call->body_size);
    struct order *order = calloc(1, sizeof *order + count * sizeof *order->items);

    if (!order)
        return NULL;
    order->task.run = call->op == OP_SETTLE ? settle : carry_out;
    order->steward = steward;
    order->call = call;
    order->unfinished = 1;
    order->count = count;
    order_head_get(&body, &order->head);
    for (size_t i = 0; body.left > 0; i++) {
        order->items[i].order = order;
        get_item(&body, call->op, &order->items[i]);
    }
    return order;
}

/* False if it has stopped. */
static bool post(struct steward *steward, struct order *order)
{
    bool is_change = order->call->op == OP_PIN || order->call->op == OP_UNPIN;

    pthread_mutex_lock(&steward->lock);
    bool is_running = !steward->is_stopped;
    if (is_running && is_change) {
        STAILQ_INSERT_TAIL(&steward->changes, order, link);
        if (!steward->is_keeping_books)
            crew_post(steward->clerks, &steward->bookkeeping);
        steward->is_keeping_books = true;
    } else if (is_running) {
        crew_post(order->call->op == OP_FETCH ? steward->dispatcher : steward->clerks,
                  &order->task);
    }
    pthread_mutex_unlock(&steward->lock);
    return is_running;
}

/* A call's own failure has no status that would send the asker to another worker. */
static void turn_away(struct order *order)
{
    for (size_t i = 0; i < order->count; i++)
        order->items[i].outcome = (struct outcome){-ENOTCONN, .cause = "it is stopping"};
    finish(order, NULL);
}

static void tell_room(struct steward *steward, struct call *call)
{
    const struct tiers_room tiers = tiers_room(steward->tiers);
    struct room room = {tiers.load_bytes};
    uint8_t memory[ROOM_BYTES_MAX];
    struct writer reply = writer_over(memory, sizeof memory);

    if (steward->ledger)
        room = (struct room){tiers.load_bytes, tiers.keep_bytes, ledger_cost(steward->ledger),
                             ledger_stamp(steward->ledger)};
    room_put(&reply, &room);
    reply_copy(call, &reply);
}

void steward_submit(struct steward *steward, struct call *call)
{
    if (call->op == OP_ROOM) {
        tell_room(steward, call);
        return;
    }
    if (!steward->ledger && (call->op == OP_PIN || call->op == OP_UNPIN)) {
        reply_error(call, &(struct error){-ENOSYS, "it has no folder to keep pins in"});
        return;
    }
    int count = count_items(call);
    struct order *order = count < 0 ? NULL : decode(steward, call, (size_t)count);
    if (count < 0)
        reply_malformed(call, "SURVEY, FETCH, PIN, UNPIN, FREE or SETTLE");
    else if (!order)
        reply_no_memory(call);
    else if (!post(steward, order))
        turn_away(order);
}

static void release(void *tiers, const struct block_id *block)
{
    tiers_release(tiers, block);
}

static int start(struct steward *steward, const struct steward_config *config, struct error *err)
{
    const struct ledger_config ledger = {config->pins_dir, release, config->tiers, config->is_heir};

    if (config->pins_dir && ledger_open(&ledger, &steward->ledger, err) < 0)
        return err->code;

    const struct fetcher_config fetching = {config->tiers, config->stores, steward->ledger,
                                            config->ram_bytes};
    int rc = fetcher_start(&fetching, &steward->fetcher, err);
    if (rc == 0)
        rc = crew_start("warmfs-orders", CLERKS, &steward->clerks, err);
    if (rc == 0)
        rc = crew_start("warmfs-orders", 1, &steward->dispatcher, err);
    if (rc == 0 && steward->ledger)
        rc = restorer_start(&fetching, steward->fetcher, &steward->restorer, err);
    else if (rc == 0)
        tiers_end_replay(config->tiers);
    return rc;
}

int steward_start(const struct steward_config *config, struct steward **out, struct error *err)
{
    struct steward *steward = calloc(1, sizeof *steward);

    if (!steward)
        return error_no_memory(err);
    steward->tiers = config->tiers;
    steward->stores = config->stores;
    steward->bookkeeping.run = keep_books;
    pthread_mutex_init(&steward->lock, NULL);
    STAILQ_INIT(&steward->changes);

    int rc = start(steward, config, err);
    if (rc < 0) {
        steward_stop(steward);
        steward_free(steward);
        return rc;
    }
    *out = steward;
    return 0;
}

void steward_stop(struct steward *steward)
{
    if (!steward)
        return;
    pthread_mutex_lock(&steward->lock);
    bool was_stopped = steward->is_stopped;
    steward->is_stopped = true;
    pthread_mutex_unlock(&steward->lock);
    if (was_stopped)
        return;
    crew_stop(steward->clerks);
    crew_stop(steward->dispatcher);
    fetcher_stop(steward->fetcher);
    restorer_stop(steward->restorer);
}

void steward_free(struct steward *steward)
{
    if (!steward)
        return;
    restorer_free(steward->restorer);
    fetcher_free(steward->fetcher);
    ledger_close(steward->ledger);
    free(steward);
}

void steward_set_relay(struct steward *steward, struct relay *relay)
{
    fetcher_set_relay(steward->fetcher, relay);
}

void steward_note_sources(struct steward *steward)
{
    if (steward && steward_pinned_bytes(steward) > 0)
        restorer_schedule(steward->restorer, SOURCES_QUIET_MS);
}

uint64_t steward_pinned_bytes(const struct steward *steward)
{
    return steward->ledger ? ledger_bytes(steward->ledger) : 0;
}
