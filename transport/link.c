#include "transport/link.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* Credits keep an honest peer far below this. */
#define QUEUED_FRAMES_MAX 8192

const char *const transport_names[] = {"auto", "rdma", "shm", "tcp", NULL};

const struct transport_ops *transport_ops_of(enum transport_kind kind)
{
    static const struct transport_ops *const all[] = {
        [TRANSPORT_RDMA] = &rdma_ops, [TRANSPORT_SHM] = &shm_ops, [TRANSPORT_TCP] = &tcp_ops};

    return all[kind];
}

/* Runs after the loop's other work in this turn, so that frames leave in batches. */
static void on_flush(evutil_socket_t none, short what, void *arg)
{
    struct link *link = arg;

    if (link_is_up(link))
        link->ops->flush(link);
}

static void on_reap(evutil_socket_t none, short what, void *arg)
{
    struct link *link = arg;

    if (link->ops->linger && link->ops->linger(link))
        return;
    link_halt(link);
    link->events->down(link);
}

int link_init(struct link *link, const struct link_ops *ops, enum transport_kind kind,
              struct loop *loop, struct error *err)
{
    link->ops = ops;
    link->kind = kind;
    STAILQ_INIT(&link->queue);
    link->flusher = evtimer_new(loop_base(loop), on_flush, link);
    link->reaper = evtimer_new(loop_base(loop), on_reap, link);
    return link->flusher && link->reaper ? 0 : error_no_memory(err);
}

static bool enqueue(struct link *link, const struct frame *frame, struct payload *payload)
{
    uint8_t packed[WIRE_PREFIX_BYTES + WIRE_FRAME_MAX];
    size_t size = wire_pack(packed, frame, payload ? payload->size : 0);
    struct outgoing *outgoing = NULL;
    struct error fault;

    if (link->queued == QUEUED_FRAMES_MAX)
        error_set(&fault, -ENOBUFS, "the peer does not read what it is sent");
    else if (!(outgoing = malloc(sizeof *outgoing + size)))
        error_no_memory(&fault);
    if (!outgoing) {
        link_fail(link, &fault);
        return false;
    }
    outgoing->payload = payload;
    outgoing->size = size;
    memcpy(outgoing->bytes, packed, size);
    STAILQ_INSERT_TAIL(&link->queue, outgoing, next);
    if (link->queued++ == 0)
        link_flush_soon(link);
    return true;
}

void link_send(struct link *link, const struct frame *frame, struct payload *payload)
{
    bool queued = link_is_up(link) && enqueue(link, frame, payload);

    if (!queued && payload)
        payload->sent(payload);
}

struct payload *link_dequeue(struct link *link)
{
    struct outgoing *first = STAILQ_FIRST(&link->queue);
    struct payload *payload = first->payload;

    STAILQ_REMOVE_HEAD(&link->queue, next);
    link->queued--;
    free(first);
    return payload;
}

int link_admit(struct link *link, struct error *err)
{
    return link->ops->admit ? link->ops->admit(link, err) : 0;
}

struct target link_target(const struct link *link, const void *buffer)
{
    return buffer && link->ops->target ? link->ops->target(link, buffer) : (struct target){0};
}

bool link_target_destination(const struct link *link, struct destination place, struct target *out)
{
    return place.berth && link->ops->target_berth && link->ops->target_berth(link, place, out);
}

bool link_may_reply_to(const struct link *link, struct target target, size_t size)
{
    uint64_t offset = target.address - link->buffers.address;

    if (!link->ops->target)
        return target.address == 0 && target.key == 0;
    return size == 0 || (offset <= link->buffers.size && size <= link->buffers.size - offset);
}

void link_flush_soon(struct link *link)
{
    event_active(link->flusher, 0, 0);
}

void link_reap(struct link *link)
{
    event_active(link->reaper, 0, 0);
}

void link_fail(struct link *link, const struct error *cause)
{
    if (!link_is_up(link))
        return;
    link->error = *cause;
    link_reap(link);
}

/* The refusal gets one chance to leave, since such a peer may never read it. */
static void reject(struct link *link, const struct error *cause)
{
    if (link->explains && cause->code == -EPROTO && link_is_up(link)) {
        link_send(link, &(struct frame){.type = FRAME_REFUSAL, .failure = {-EINVAL, cause->text}},
                  NULL);
        link->ops->flush(link);
        link->has_refused = true;
    }
    link_fail(link, cause);
}

void link_reject_malformed(struct link *link)
{
    struct error fault;

    error_set(&fault, -EPROTO, "it sent a malformed frame, so it may not be warmfs");
    reject(link, &fault);
}

size_t link_unpack(struct link *link, const uint8_t *bytes, size_t size, struct frame *frame,
                   size_t *payload_size)
{
    size_t frame_size;

    if (size < WIRE_PREFIX_BYTES)
        return 0;
    bool valid = wire_read_prefix(bytes, &frame_size, payload_size);
    if (valid && size < WIRE_PREFIX_BYTES + frame_size)
        return 0;
    if (valid && frame_get(bytes + WIRE_PREFIX_BYTES, frame_size, frame))
        return WIRE_PREFIX_BYTES + frame_size;
    link_reject_malformed(link);
    return 0;
}

void link_deliver(struct link *link, const struct frame *frame, size_t payload_size)
{
    struct error fault;

    if (payload_size > 0 && frame->type != FRAME_REPLY)
        link_reject_malformed(link);
    else if (link->events->frame(link, frame, payload_size, &fault) < 0)
        reject(link, &fault);
}

void link_halt(struct link *link)
{
    if (link->halted)
        return;
    link->halted = true;
    link->ops->halt(link);
    while (!STAILQ_EMPTY(&link->queue)) {
        struct payload *payload = link_dequeue(link);
        if (payload)
            payload->sent(payload);
    }
    if (link->flusher)
        event_free(link->flusher);
    if (link->reaper)
        event_free(link->reaper);
}

void link_free(struct link *link)
{
    if (!link)
        return;
    link_halt(link);
    link->ops->free(link);
}
