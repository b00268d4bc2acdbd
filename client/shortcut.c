/*
 * Over shm, a seat at the roster is a lease like any other, so it lasts until it is released or the
 * socket closes. When the link is lost no new read uses the seat, and the last one under way
 * releases it. A seat at this process's own worker is never lost, so its reads need no hold.
 */
#include "client/shortcut.h"

#include <stdlib.h>

#include "base/log.h"
#include "cache/roster_view.h"
#include "transport/messages.h"

struct claim {
    struct lease lease;
    struct seat *seat;
};

struct seat {
    struct roster_view view;
    struct lease *lease;    /* NULL at this process's own worker */
    _Atomic unsigned holds; /* of a lease: one for each read, and one while it is the shortcut's */
    struct claim claims[ROSTER_CLAIMS];
};

struct shortcut {
    struct service service;
    struct service *worker; /* or the channel to it */
    struct seat *own_seat;
    pthread_mutex_t lock; /* over `seat` */
    struct seat *seat;
    struct call ask;
    bool asking; /* the channel's loop owns this */
};

static void let_go(struct seat *seat)
{
    if (seat && seat->lease && --seat->holds == 0) {
        lease_release(seat->lease);
        free(seat);
    }
}

static struct seat *hold_seat(struct shortcut *shortcut)
{
    if (shortcut->own_seat)
        return shortcut->own_seat;
    pthread_mutex_lock(&shortcut->lock);
    struct seat *seat = shortcut->seat;
    if (seat)
        seat->holds++;
    pthread_mutex_unlock(&shortcut->lock);
    return seat;
}

static void replace_seat(struct shortcut *shortcut, struct seat *seat)
{
    pthread_mutex_lock(&shortcut->lock);
    struct seat *old = shortcut->seat;
    shortcut->seat = seat;
    pthread_mutex_unlock(&shortcut->lock);
    let_go(old);
}

static void release_claim(struct lease *lease)
{
    struct claim *claim = CONTAINER_OF(lease, struct claim, lease);
    struct seat *seat = claim->seat;

    roster_view_release(&seat->view, (int)(claim - seat->claims));
    let_go(seat);
}

/* If it answers, the reply's lease takes over the caller's hold on the seat. */
static bool answer_from_roster(struct seat *seat, struct call *call)
{
    const uint8_t *data;
    struct range range;
    enum read_mode mode;

    if (!read_get(call, &range, &mode) || mode != READ_IF_CACHED || range.check != CHECK_NONE)
        return false;
    struct block_id id = block_id_at(file_key_of(&range.file), range.offset);
    int claim = roster_view_claim(&seat->view, &id, block_size(&id, range.file.size), &data);
    if (claim < 0)
        return false;
    roster_view_count(&seat->view, claim, range.length);
    call->account.from = FROM_RAM;
    call_reply(call, data + range.offset % BLOCK_BYTES, range.length, &seat->claims[claim].lease);
    return true;
}

static bool lists_range(const struct seat *seat, const struct range *range)
{
    const struct file_key key = file_key_of(&range->file);
    const struct block_id last = block_id_at(key, range->offset + range->length - 1);

    for (struct block_id id = block_id_at(key, range->offset); id.index <= last.index; id.index++)
        if (!roster_view_lists(&seat->view, &id))
            return false;
    return true;
}

static bool is_loaded(const struct seat *seat, const struct call *load)
{
    struct reader body = reader_over(load->body, load->body_size);
    struct range range;

    while (body.left > 0)
        if (!range_get(&body, &range) || !lists_range(seat, &range))
            return false;
    return true;
}

static void submit(struct service *service, struct call *call)
{
    struct shortcut *shortcut = CONTAINER_OF(service, struct shortcut, service);
    struct seat *seat = call->op == OP_READ || call->op == OP_LOAD ? hold_seat(shortcut) : NULL;

    if (seat && call->op == OP_READ && answer_from_roster(seat, call))
        return;
    bool is_needless = seat && call->op == OP_LOAD && is_loaded(seat, call);
    let_go(seat);
    if (is_needless)
        call_reply(call, NULL, 0, NULL);
    else
        service_submit(shortcut->worker, call);
}

/* NULL if out of memory. */
static struct seat *create_seat(const struct roster_view *view, struct lease *lease)
{
    struct seat *seat = malloc(sizeof *seat);

    if (!seat)
        return NULL;
    *seat = (struct seat){*view, lease, 1};
    for (size_t i = 0; i < ARRAY_SIZE(seat->claims); i++)
        seat->claims[i] = (struct claim){{release_claim}, seat};
    return seat;
}

static int sit_down(struct shortcut *shortcut, struct call *call)
{
    struct roster_view view;

    if (!call->lease || !call->lease->arena)
        return error_set(&call->error, -ENOTSUP, "its memory is no longer shared");
    if (roster_view_open(&view, call->lease->arena, call->data, call->size, &call->error) < 0)
        return call->error.code;
    struct seat *seat = create_seat(&view, call->lease);
    if (!seat)
        return error_no_memory(&call->error);
    replace_seat(shortcut, seat);
    return 0;
}

static void answered(struct call *call)
{
    struct shortcut *shortcut = CONTAINER_OF(call, struct shortcut, ask);

    shortcut->asking = false;
    if (call->error.code == 0 && sit_down(shortcut, call) == 0)
        return;
    lease_release(call->lease);
    if (call->error.code != -ECANCELED)
        log_info("every read will ask the worker: %s", call->error.text);
}

void shortcut_follow(struct shortcut *shortcut, struct channel *channel)
{
    struct channel_state state = channel_state(channel);

    if (!shortcut->worker)
        shortcut->worker = channel_service(channel);
    replace_seat(shortcut, NULL);
    if (!state.up || state.kind != TRANSPORT_SHM || shortcut->asking)
        return;
    shortcut->asking = true;
    shortcut->ask = (struct call){.op = OP_SEAT, .reply_limit = CALL_REPLY_MAX, .done = answered};
    service_submit(shortcut->worker, &shortcut->ask);
}

struct shortcut *shortcut_create(void)
{
    struct shortcut *shortcut = calloc(1, sizeof *shortcut);

    if (shortcut) {
        shortcut->service.submit = submit;
        pthread_mutex_init(&shortcut->lock, NULL);
    }
    return shortcut;
}

struct shortcut *shortcut_create_embedded(struct worker *worker)
{
    struct shortcut *shortcut = shortcut_create();
    const struct roster_view *view = worker_roster(worker);

    if (!shortcut)
        return NULL;
    shortcut->worker = worker_service(worker);
    if (view && !(shortcut->own_seat = create_seat(view, NULL))) {
        shortcut_destroy(shortcut);
        return NULL;
    }
    return shortcut;
}

void shortcut_destroy(struct shortcut *shortcut)
{
    if (!shortcut)
        return;
    pthread_mutex_destroy(&shortcut->lock);
    free(shortcut->own_seat);
    free(shortcut);
}

struct service *shortcut_service(struct shortcut *shortcut)
{
    return &shortcut->service;
}

bool shortcut_lend_arena(struct shortcut *shortcut, struct arena_loan *out)
{
    struct seat *seat = hold_seat(shortcut);
    bool is_lent = seat && seat->lease && arena_loan_open(seat->lease->arena, &seat->view, out);

    let_go(seat);
    return is_lent;
}
