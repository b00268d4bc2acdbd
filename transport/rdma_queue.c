#include "transport/rdma_queue.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "transport/rdma_memory.h"

#define SLOT_BYTES (WIRE_PREFIX_BYTES + WIRE_FRAME_MAX)
#define CREDITS_MAX 128U
#define SPARE_RECEIVES 4U /* for a ping, and for the receive that is being handled */
#define SENDS_MAX 128U
#define RECEIVE_TAG (UINT64_C(1) << 32) /* in a work request's id, beside its slot */

struct rdma_queue {
    struct link *link;
    struct rdma_cm_id *id;
    const struct ibv_mr *memory;
    struct ibv_comp_channel *channel;
    struct ibv_cq *cq;
    struct event *completions;

    /* Receive slots, then a slot for each send that can be posted. */
    struct region rings;
    struct ibv_mr *rings_mr;
    uint32_t receive_count;
    uint32_t send_count;

    /* Sends complete in the order of posting, so they are a ring too. */
    uint64_t posted;
    uint64_t completed;
    struct payload *finishes[SENDS_MAX]; /* what each slot's completion lets go of */
    size_t written;                      /* of the payload of the first of the link's queue */
};

static uint8_t *slot_memory(const struct rdma_queue *queue, uint32_t slot)
{
    return (uint8_t *)queue->rings.base + (size_t)slot * SLOT_BYTES;
}

static void fail(struct rdma_queue *queue, const char *what, const char *why)
{
    struct error fault;

    error_set(&fault, -EIO, "RDMA %s failed: %s", what, why);
    link_fail(queue->link, &fault);
}

static int post_receive(struct rdma_queue *queue, uint32_t slot)
{
    struct ibv_sge piece = {.addr = (uintptr_t)slot_memory(queue, slot),
                            .length = SLOT_BYTES,
                            .lkey = queue->rings_mr->lkey};
    struct ibv_recv_wr request = {.wr_id = RECEIVE_TAG | slot, .sg_list = &piece, .num_sge = 1};
    struct ibv_recv_wr *refused;

    return -ibv_post_recv(queue->id->qp, &request, &refused);
}

/* Copies up to a slot's worth into the next send slot. */
static struct ibv_sge stage(struct rdma_queue *queue, const void *bytes, size_t size)
{
    uint32_t slot = queue->receive_count + (uint32_t)(queue->posted % queue->send_count);
    uint32_t length = (uint32_t)MIN(size, (size_t)SLOT_BYTES);

    memcpy(slot_memory(queue, slot), bytes, length);
    return (struct ibv_sge){.addr = (uintptr_t)slot_memory(queue, slot),
                            .length = length,
                            .lkey = queue->rings_mr->lkey};
}

/* Blocks go straight from the arena. Anything else, such as a listing, goes through the slots. */
static struct ibv_sge next_piece(struct rdma_queue *queue, const struct payload *payload)
{
    const struct region arena = {.base = queue->memory->addr, .size = queue->memory->length};

    if (!region_contains(&arena, payload->data, payload->size))
        return stage(queue, (const char *)payload->data + queue->written,
                     payload->size - queue->written);
    return (struct ibv_sge){.addr = (uintptr_t)payload->data,
                            .length = (uint32_t)payload->size,
                            .lkey = queue->memory->lkey};
}

static void post_next(struct rdma_queue *queue, const struct outgoing *outgoing)
{
    const struct payload *payload = outgoing->payload;
    struct ibv_sge piece;
    struct ibv_send_wr request = {.sg_list = &piece, .num_sge = 1, .send_flags = IBV_SEND_SIGNALED};
    struct ibv_send_wr *refused;
    struct payload *finished = NULL;

    if (payload && queue->written < payload->size) {
        piece = next_piece(queue, payload);
        request.opcode = IBV_WR_RDMA_WRITE;
        request.wr.rdma.remote_addr = payload->target.address + queue->written;
        request.wr.rdma.rkey = payload->target.key;
        queue->written += piece.length;
    } else {
        piece = stage(queue, outgoing->bytes, outgoing->size);
        request.opcode = IBV_WR_SEND;
        queue->written = 0;
        finished = link_dequeue(queue->link);
    }
    queue->finishes[queue->posted++ % queue->send_count] = finished;
    int code = ibv_post_send(queue->id->qp, &request, &refused);
    if (code != 0)
        fail(queue, "posting", strerror(abs(code)));
}

void rdma_queue_flush(struct rdma_queue *queue)
{
    struct link *link = queue->link;

    while (link_is_up(link) && !STAILQ_EMPTY(&link->queue) &&
           queue->posted - queue->completed < queue->send_count)
        post_next(queue, STAILQ_FIRST(&link->queue));
}

static void finish_oldest_send(struct rdma_queue *queue)
{
    struct payload *payload = queue->finishes[queue->completed++ % queue->send_count];

    if (payload)
        payload->sent(payload);
}

static void take_frame(struct rdma_queue *queue, uint32_t slot, size_t size)
{
    const uint8_t *bytes = slot_memory(queue, slot);
    struct link *link = queue->link;
    struct frame frame;
    size_t frame_size;
    size_t payload_size;

    link->arrivals++;
    if (size < WIRE_PREFIX_BYTES || !wire_read_prefix(bytes, &frame_size, &payload_size) ||
        frame_size != size - WIRE_PREFIX_BYTES ||
        !frame_get(bytes + WIRE_PREFIX_BYTES, frame_size, &frame)) {
        link_reject_malformed(link);
        return;
    }
    link_deliver(link, &frame, payload_size);
    int rc = post_receive(queue, slot);
    if (rc < 0)
        fail(queue, "posting", strerror(-rc));
}

static void take_completion(struct rdma_queue *queue, const struct ibv_wc *completion)
{
    struct error fault;

    if (completion->status == IBV_WC_WR_FLUSH_ERR) {
        error_set(&fault, -ECONNRESET, "it closed the connection");
        link_fail(queue->link, &fault);
    } else if (completion->status != IBV_WC_SUCCESS) {
        fail(queue, "transfer", ibv_wc_status_str(completion->status));
    } else if (completion->wr_id & RECEIVE_TAG) {
        take_frame(queue, (uint32_t)completion->wr_id, completion->byte_len);
    } else {
        finish_oldest_send(queue);
    }
}

static void on_completions(evutil_socket_t fd, short what, void *arg)
{
    struct rdma_queue *queue = arg;
    struct ibv_wc completions[32];
    struct ibv_cq *cq;
    void *context;

    if (ibv_get_cq_event(queue->channel, &cq, &context) == 0)
        ibv_ack_cq_events(cq, 1);
    else if (errno != EAGAIN)
        fail(queue, "waiting", strerror(errno));
    /* Armed before polling, so that nothing can complete unseen in between. */
    if (ibv_req_notify_cq(queue->cq, 0) != 0)
        fail(queue, "waiting", "the completion queue cannot be armed");

    /* This ends: the peer has only so many credits until our flush, which runs afterwards. */
    for (int count = 1; count > 0 && link_is_up(queue->link);) {
        count = ibv_poll_cq(queue->cq, ARRAY_SIZE(completions), completions);
        if (count < 0)
            fail(queue, "polling", "the completion queue is broken");
        for (int i = 0; i < count && link_is_up(queue->link); i++)
            take_completion(queue, &completions[i]);
    }
    if (link_is_up(queue->link))
        queue->link->ops->flush(queue->link);
}

struct event *rdma_watch(struct loop *loop, int fd, event_callback_fn ready, void *arg)
{
    struct event *event = event_new(loop_base(loop), fd, EV_READ | EV_PERSIST, ready, arg);

    if (event && (evutil_make_socket_nonblocking(fd) < 0 || event_add(event, NULL) < 0)) {
        event_free(event);
        return NULL;
    }
    return event;
}

static int choose_depths(struct rdma_queue *queue, struct error *err)
{
    struct ibv_device_attr limits;

    int code = ibv_query_device(queue->id->verbs, &limits);
    if (code != 0)
        return error_sys(err, -code, "cannot query the RDMA device");
    uint32_t depth_max = (uint32_t)MIN(limits.max_qp_wr, limits.max_cqe / 2);
    if (depth_max < SPARE_RECEIVES + 2)
        return error_set(err, -ENOTSUP, "the RDMA device's queues hold only %u entries", depth_max);
    queue->send_count = MIN(SENDS_MAX, depth_max);
    queue->receive_count = MIN(CREDITS_MAX + SPARE_RECEIVES, depth_max);
    queue->link->credits = queue->receive_count - SPARE_RECEIVES;
    return 0;
}

static int make_rings(struct rdma_queue *queue, struct error *err)
{
    size_t size = (size_t)(queue->receive_count + queue->send_count) * SLOT_BYTES;

    int rc = region_create(&queue->rings, "warmfs-rings", size, false, err);
    if (rc < 0)
        return rc;
    queue->rings_mr =
        ibv_reg_mr(queue->memory->pd, queue->rings.base, queue->rings.size, IBV_ACCESS_LOCAL_WRITE);
    return queue->rings_mr ? 0 : rdma_pin_failure(queue->memory->length + size, err);
}

static int make_queue_pair(struct rdma_queue *queue, struct loop *loop, struct error *err)
{
    int depth = (int)(queue->send_count + queue->receive_count);

    queue->channel = ibv_create_comp_channel(queue->id->verbs);
    if (queue->channel)
        queue->cq = ibv_create_cq(queue->id->verbs, depth, NULL, queue->channel, 0);
    struct ibv_qp_init_attr shape = {
        .qp_type = IBV_QPT_RC,
        .send_cq = queue->cq,
        .recv_cq = queue->cq,
        .cap = {.max_send_wr = queue->send_count,
                .max_recv_wr = queue->receive_count,
                .max_send_sge = 1,
                .max_recv_sge = 1},
    };
    if (!queue->cq || rdma_create_qp(queue->id, queue->memory->pd, &shape) < 0)
        return errno == ENOMEM ? rdma_pin_failure(queue->memory->length + queue->rings.size, err)
                               : error_sys(err, -errno, "cannot make an RDMA queue pair");

    int rc = -ibv_req_notify_cq(queue->cq, 0);
    for (uint32_t slot = 0; rc == 0 && slot < queue->receive_count; slot++)
        rc = post_receive(queue, slot);
    if (rc != 0)
        return error_sys(err, -abs(rc), "cannot post RDMA receives");
    queue->completions = rdma_watch(loop, queue->channel->fd, on_completions, queue);
    return queue->completions ? 0 : error_no_memory(err);
}

int rdma_queue_create(struct link *link, struct loop *loop, struct rdma_cm_id *id,
                      struct ibv_mr *memory, struct rdma_queue **out, struct error *err)
{
    struct rdma_queue *queue = calloc(1, sizeof *queue);

    if (!queue)
        return error_no_memory(err);
    queue->link = link;
    queue->id = id;
    queue->memory = memory;
    int rc = choose_depths(queue, err);
    if (rc == 0)
        rc = make_rings(queue, err);
    if (rc == 0)
        rc = make_queue_pair(queue, loop, err);
    if (rc < 0)
        rdma_queue_destroy(queue);
    else
        *out = queue;
    return rc;
}

void rdma_queue_destroy(struct rdma_queue *queue)
{
    if (!queue)
        return;
    if (queue->completions)
        event_free(queue->completions);
    if (queue->id->qp) {
        rdma_disconnect(queue->id);
        rdma_destroy_qp(queue->id);
    }
    while (queue->completed < queue->posted)
        finish_oldest_send(queue);
    if (queue->cq)
        ibv_destroy_cq(queue->cq);
    if (queue->channel)
        ibv_destroy_comp_channel(queue->channel);
    if (queue->rings_mr)
        ibv_dereg_mr(queue->rings_mr);
    if (queue->rings.base)
        region_destroy(&queue->rings);
    free(queue);
}
