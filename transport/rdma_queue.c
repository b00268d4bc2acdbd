#include "transport/rdma_queue.h"

#include <endian.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "transport/rdma_outbox.h"

#define COMPLETIONS_PER_POLL 32
#define DRAIN_MS 100
#define RECEIVE_TAG (UINT64_C(1) << 63) /* in a work request's id, beside its slot */

struct rdma_queue {
    struct link *link;
    struct rdma_cm_id *id;
    struct rdma_poller poller;
    struct rdma_outbox outbox;

    struct region rings; /* the outbox's stage, then a slot for each receive */
    struct ibv_mr *rings_mr;
    uint32_t slot_bytes;

    size_t input_size; /* the start of a frame, whose rest is in letters to come */
    uint8_t input[WIRE_PREFIX_BYTES + WIRE_FRAME_MAX + LETTER_BYTES];
    struct rdma_posting postings[];
};

static uint8_t *slot_memory(const struct rdma_queue *queue, uint32_t slot)
{
    return queue->rings.base + STAGE_BYTES + (size_t)slot * queue->slot_bytes;
}

static void fail(struct rdma_queue *queue, const char *what, const char *why)
{
    struct error fault;

    error_set(&fault, -EIO, "RDMA %s failed: %s", what, why);
    link_fail(queue->link, &fault);
}

/* From 1 to COMPLETIONS_PER_POLL of them. */
static int post_receives(struct rdma_queue *queue, const uint32_t slots[], unsigned count)
{
    struct ibv_sge pieces[COMPLETIONS_PER_POLL];
    struct ibv_recv_wr requests[COMPLETIONS_PER_POLL];
    struct ibv_recv_wr *refused;

    for (unsigned i = 0; i < count; i++) {
        pieces[i] = (struct ibv_sge){(uintptr_t)slot_memory(queue, slots[i]), queue->slot_bytes,
                                     queue->rings_mr->lkey};
        requests[i] = (struct ibv_recv_wr){.wr_id = RECEIVE_TAG | slots[i],
                                           .next = i + 1 < count ? &requests[i + 1] : NULL,
                                           .sg_list = &pieces[i],
                                           .num_sge = 1};
    }
    return -abs(ibv_post_recv(queue->id->qp, requests, &refused));
}

void rdma_queue_open(struct rdma_queue *queue, uint32_t peer_receives)
{
    queue->outbox.peer_receives = peer_receives;
    queue->outbox.allowance = peer_receives;
    rdma_queue_flush(queue);
}

void rdma_queue_flush(struct rdma_queue *queue)
{
    if (queue->outbox.peer_receives == 0)
        return;
    int posted = rdma_outbox_flush(&queue->outbox);
    if (posted < 0)
        fail(queue, "posting", strerror(-posted));
    else if (posted > 0)
        rdma_poller_expect(&queue->poller);
}

/* Returns the size of the frame that it took, or 0. */
static size_t take_frame(struct link *link, const uint8_t *bytes, size_t size)
{
    struct frame frame;
    size_t payload_size;
    size_t taken = link_unpack(link, bytes, size, &frame, &payload_size);

    if (taken > 0)
        link_deliver(link, &frame, payload_size);
    return taken;
}

static void take_letter(struct rdma_queue *queue, uint32_t slot, size_t size)
{
    struct reader letter = reader_over(slot_memory(queue, slot), size);
    struct rdma_outbox *outbox = &queue->outbox;
    uint32_t returned = get_u16(&letter);
    size_t at = 0;

    queue->link->arrivals++;
    if (letter.failed || size > LETTER_BYTES ||
        returned > outbox->peer_receives - outbox->allowance) {
        link_reject_malformed(queue->link);
        return;
    }
    outbox->allowance += returned;
    memcpy(queue->input + queue->input_size, letter.next, letter.left);
    queue->input_size += letter.left;
    for (size_t taken = 1; taken > 0 && link_is_up(queue->link); at += taken)
        taken = take_frame(queue->link, queue->input + at, queue->input_size - at);
    queue->input_size -= at;
    memmove(queue->input, queue->input + at, queue->input_size);
}

/* The copy is what a Send costs: the sender cannot choose the receive that it lands in. */
static void take_parcel(struct rdma_queue *queue, const struct ibv_wc *completion)
{
    const struct region *buffers = &queue->outbox.memory->span;
    uint64_t offset = be32toh(completion->imm_data);

    queue->link->arrivals++;
    if (queue->slot_bytes != PARCEL_BYTES || offset + completion->byte_len > buffers->size)
        link_reject_malformed(queue->link);
    else
        memcpy(buffers->base + offset, slot_memory(queue, (uint32_t)completion->wr_id),
               completion->byte_len);
}

static void take_failure(struct rdma_queue *queue, enum ibv_wc_status status)
{
    struct error fault;

    if (status == IBV_WC_WR_FLUSH_ERR) {
        error_set(&fault, -ECONNRESET, "it closed the connection");
        link_fail(queue->link, &fault);
    } else if (status == IBV_WC_REM_ACCESS_ERR) {
        fail(queue, "transfer", "it named memory outside its own buffers, as its device says");
    } else {
        fail(queue, "transfer", ibv_wc_status_str(status));
    }
}

static bool poll_queue(struct rdma_poller *poller)
{
    struct rdma_queue *queue = CONTAINER_OF(poller, struct rdma_queue, poller);
    struct ibv_wc completions[COMPLETIONS_PER_POLL];
    uint32_t slots[COMPLETIONS_PER_POLL];
    unsigned emptied = 0;

    if (!link_is_up(queue->link))
        return false;
    int count = ibv_poll_cq(poller->cq, COMPLETIONS_PER_POLL, completions);
    if (count < 0)
        fail(queue, "polling", "the completion queue is broken");
    for (int i = 0; i < count && link_is_up(queue->link); i++) {
        const struct ibv_wc *completion = &completions[i];
        if (completion->status != IBV_WC_SUCCESS) {
            take_failure(queue, completion->status);
        } else if (completion->wr_id & RECEIVE_TAG) {
            slots[emptied++] = (uint32_t)completion->wr_id;
            if (completion->wc_flags & IBV_WC_WITH_IMM)
                take_parcel(queue, completion);
            else
                take_letter(queue, (uint32_t)completion->wr_id, completion->byte_len);
        } else {
            rdma_outbox_complete(&queue->outbox, completion->wr_id + 1);
        }
    }
    if (count <= 0 || !link_is_up(queue->link))
        return false;

    int rc = emptied > 0 ? post_receives(queue, slots, emptied) : 0;
    if (rc < 0)
        fail(queue, "posting", strerror(-rc));
    queue->outbox.owed += emptied;
    link_flush_soon(queue->link); /* with the answers that this turn of the loop brings */
    return true;
}

static void on_broken(struct rdma_poller *poller)
{
    fail(CONTAINER_OF(poller, struct rdma_queue, poller), "waiting",
         "the completion queue cannot be armed");
}

static int64_t spin_ns_of(const struct rdma_settings *settings)
{
    if (settings->polling == RDMA_POLL_BUSY)
        return INT64_MAX;
    /* On a lone processor, polling would hold up the very work that it waits for. */
    if (settings->polling == RDMA_POLL_EVENTS || thread_cpu_count() == 1)
        return 0;
    return (int64_t)settings->spin_us * 1000;
}

static int make_rings(struct rdma_queue *queue, const struct rdma_queue_config *config,
                      struct error *err)
{
    size_t size = STAGE_BYTES + (size_t)config->plan->receives * queue->slot_bytes;

    int rc = region_create(&queue->rings, "warmfs-rings", size, false, err);
    if (rc < 0)
        return rc;
    queue->rings_mr =
        ibv_reg_mr(config->memory->domain, queue->rings.base, size, IBV_ACCESS_LOCAL_WRITE);
    return queue->rings_mr ? 0 : rdma_pin_failure(config->memory->span.size + size, err);
}

/*
 * The only way to learn how much a device takes inline is to ask for less until it agrees. Some
 * agree to anything, and write back what they gave.
 */
static bool make_queue_pair(struct rdma_queue *queue, const struct rdma_queue_config *config)
{
    for (struct rdma_plan *plan = config->plan;; plan->inline_bytes /= 2) {
        struct ibv_qp_init_attr shape = {
            .qp_type = IBV_QPT_RC,
            .send_cq = queue->poller.cq,
            .recv_cq = queue->poller.cq,
            .cap = {.max_send_wr = plan->sends,
                    .max_recv_wr = plan->receives,
                    .max_send_sge = 1,
                    .max_recv_sge = 1,
                    .max_inline_data = plan->inline_bytes},
        };
        if (rdma_create_qp(queue->id, config->memory->domain, &shape) == 0) {
            plan->inline_bytes = MIN(plan->inline_bytes, shape.cap.max_inline_data);
            return true;
        }
        if (plan->inline_bytes == 0)
            return false;
    }
}

static int make_queues(struct rdma_queue *queue, const struct rdma_queue_config *config,
                       struct error *err)
{
    const struct rdma_plan *plan = config->plan;

    if (!rdma_poller_start(&queue->poller, config->hub, queue->id->verbs,
                           plan->sends + plan->receives) ||
        !make_queue_pair(queue, config))
        return errno == ENOMEM
                   ? rdma_pin_failure(config->memory->span.size + queue->rings.size, err)
                   : error_sys(err, -errno, "cannot make an RDMA queue pair");
    for (uint32_t slot = 0; slot < plan->receives; slot++) {
        int rc = post_receives(queue, &slot, 1);
        if (rc < 0)
            return error_sys(err, rc, "cannot post RDMA receives");
    }
    queue->outbox = (struct rdma_outbox){.link = config->link,
                                         .qp = queue->id->qp,
                                         .plan = *plan,
                                         .experiment = config->settings->experiment,
                                         .memory = config->memory,
                                         .stage = queue->rings.base,
                                         .stage_key = queue->rings_mr->lkey,
                                         .postings = queue->postings};
    return 0;
}

int rdma_queue_create(const struct rdma_queue_config *config, struct rdma_queue **out,
                      struct error *err)
{
    const struct rdma_experiment *experiment = &config->settings->experiment;
    struct rdma_queue *queue =
        calloc(1, sizeof *queue + config->plan->sends * sizeof *queue->postings);

    if (!queue)
        return error_no_memory(err);
    queue->link = config->link;
    queue->id = config->id;
    queue->slot_bytes =
        experiment->sends_replies && !config->is_worker ? PARCEL_BYTES : LETTER_BYTES;
    queue->poller =
        (struct rdma_poller){.poll = poll_queue,
                             .broke = on_broken,
                             .spin_ns = spin_ns_of(config->settings),
                             .sleeps = experiment->evidence ? &experiment->evidence->sleeps : NULL};
    int rc = make_rings(queue, config, err);
    if (rc == 0)
        rc = make_queues(queue, config, err);
    if (rc < 0)
        rdma_queue_destroy(queue);
    else
        *out = queue;
    return rc;
}

/* A receive is flushed only when the device has finished with every packet that came before. */
static bool drain(struct rdma_queue *queue)
{
    struct ibv_wc completion;

    if (ibv_modify_qp(queue->id->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR},
                      IBV_QP_STATE) != 0)
        return false;
    (void)post_receives(queue, &(uint32_t){0}, 1); /* if there is no room, others are waiting */
    for (int64_t end_ms = clock_now_ms() + DRAIN_MS; clock_now_ms() < end_ms;) {
        int count = ibv_poll_cq(queue->poller.cq, 1, &completion);

        if (count < 0)
            break;
        if (count == 0)
            sched_yield();
        else if (completion.status == IBV_WC_WR_FLUSH_ERR && (completion.wr_id & RECEIVE_TAG))
            return true;
    }
    return false;
}

/*
 * A Write that is cut short may send bytes of a block that has been let go. They are never read,
 * because its frame would follow it, and a queue pair in error sends no more.
 */
struct ibv_qp *rdma_queue_halt(struct rdma_queue *queue)
{
    if (!queue)
        return NULL;
    struct ibv_qp *drained = queue->outbox.peer_receives > 0 && drain(queue) ? queue->id->qp : NULL;
    if (drained)
        queue->id->qp = NULL; /* or librdmacm would use it on the next event */
    else
        rdma_destroy_qp(queue->id);
    rdma_outbox_complete(&queue->outbox, queue->outbox.posted);
    return drained;
}

void rdma_queue_destroy(struct rdma_queue *queue)
{
    if (!queue)
        return;
    if (queue->id->qp)
        rdma_destroy_qp(queue->id);
    rdma_poller_stop(&queue->poller);
    if (queue->rings_mr)
        ibv_dereg_mr(queue->rings_mr);
    region_destroy(&queue->rings);
    free(queue);
}
