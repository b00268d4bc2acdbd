#include "transport/rdma_outbox.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>

#include "base/timing.h"

#define BATCH_MAX 16
#define PIECE_BYTES (STAGE_BYTES / 4)
#define LETTER_DELAY_BYTES (64 * KIB) /* a frame waits behind no more of others' payloads */

/* Work requests that ring the device's doorbell once. */
struct batch {
    struct rdma_outbox *outbox;
    int code;
    unsigned count;
    struct ibv_mr *own_region; /* of the next work request */
    struct ibv_send_wr requests[BATCH_MAX];
    struct ibv_sge pieces[BATCH_MAX];
};

static void post(struct batch *batch)
{
    struct ibv_send_wr *refused;

    if (batch->count > 0 && batch->code == 0)
        batch->code = -abs(ibv_post_send(batch->outbox->qp, batch->requests, &refused));
    batch->count = 0;
}

static void signal_last(struct batch *batch)
{
    struct rdma_outbox *outbox = batch->outbox;

    batch->requests[batch->count - 1].send_flags |= IBV_SEND_SIGNALED;
    outbox->signalled = outbox->posted;
    outbox->staged_at_signal = outbox->staged;
    outbox->pin_awaits_signal = false;
}

/* Signals often enough that a full queue or stage always has a completion on its way. */
static void add(struct batch *batch, struct ibv_send_wr request, struct ibv_sge piece,
                struct payload *finished)
{
    struct rdma_outbox *outbox = batch->outbox;

    if (batch->count == BATCH_MAX)
        post(batch);
    unsigned at = batch->count++;
    request.wr_id = outbox->posted;
    request.sg_list = &batch->pieces[at];
    request.num_sge = 1;
    batch->pieces[at] = piece;
    batch->requests[at] = request;
    if (at > 0)
        batch->requests[at - 1].next = &batch->requests[at];

    outbox->postings[outbox->posted++ % outbox->plan.sends] =
        (struct rdma_posting){finished, outbox->staged, batch->own_region};
    batch->own_region = NULL;
    outbox->pin_awaits_signal |= finished != NULL;
    if (outbox->posted - outbox->signalled >= outbox->plan.signal_every ||
        outbox->staged - outbox->staged_at_signal >= PIECE_BYTES)
        signal_last(batch);
}

/* For one more work request, with a piece of the stage that may have to skip the ring's end. */
static bool has_room(const struct rdma_outbox *outbox)
{
    return outbox->posted - outbox->completed < outbox->plan.sends &&
           outbox->staged - outbox->unstaged + 2 * PIECE_BYTES <= STAGE_BYTES;
}

static struct ibv_sge take_stage(struct rdma_outbox *outbox, size_t size)
{
    if (outbox->staged % STAGE_BYTES + size > STAGE_BYTES)
        outbox->staged = round_up(outbox->staged, STAGE_BYTES);
    uint8_t *start = outbox->stage + outbox->staged % STAGE_BYTES;
    outbox->staged += size;
    return (struct ibv_sge){(uintptr_t)start, (uint32_t)size, outbox->stage_key};
}

/* Turns a Write into what the experiment calls for. A parcel says where in the buffers it goes. */
static void experiment_on(struct batch *batch, struct ibv_send_wr *request, struct ibv_sge *piece)
{
    struct rdma_outbox *outbox = batch->outbox;
    struct rdma_evidence *evidence = outbox->experiment.evidence;

    if (outbox->experiment.sends_replies) {
        uint64_t offset = request->wr.rdma.remote_addr - outbox->link->buffers.address;

        *request = (struct ibv_send_wr){.opcode = IBV_WR_SEND_WITH_IMM,
                                        .imm_data = htobe32((uint32_t)offset)};
        piece->length = MIN(piece->length, PARCEL_BYTES);
        outbox->allowance--;
    }
    if (outbox->experiment.registers_each) {
        batch->own_region =
            ibv_reg_mr(outbox->memory->domain, (void *)(uintptr_t)piece->addr, piece->length, 0);
        if (batch->own_region)
            piece->lkey = batch->own_region->lkey;
        else
            batch->code = errno ? -errno : -EIO;
    }
    tally(request->opcode == IBV_WR_RDMA_WRITE ? &evidence->writes : &evidence->sends, 1);
    tally(&evidence->registrations, batch->own_region != NULL);
}

/* Blocks go straight from the arena. Anything else, such as a listing, goes by the stage. */
static void add_write(struct batch *batch, struct outgoing *outgoing)
{
    struct rdma_outbox *outbox = batch->outbox;
    struct payload *payload = outgoing->payload;
    const uint8_t *rest = (const uint8_t *)payload->data + outbox->written;
    size_t size = payload->size - outbox->written;
    struct ibv_send_wr request = {
        .opcode = IBV_WR_RDMA_WRITE,
        .wr.rdma = {payload->target.address + outbox->written, payload->target.key}};
    struct ibv_sge piece;

    if (region_contains(&outbox->memory->span, rest, size)) {
        piece = rdma_memory_piece(outbox->memory, rest, size);
    } else {
        piece = take_stage(outbox, MIN(size, (size_t)PIECE_BYTES));
        memcpy((void *)(uintptr_t)piece.addr, rest, piece.length);
    }
    if (outbox->experiment.evidence)
        experiment_on(batch, &request, &piece);
    bool is_last = piece.length == size;
    outbox->written = is_last ? 0 : outbox->written + piece.length;
    outbox->written_for_letter += piece.length;
    if (is_last)
        outgoing->payload = NULL; /* it is the work request's now */
    add(batch, request, piece, is_last ? payload : NULL);
}

static void fill_letter(struct rdma_outbox *outbox, const struct outgoing *outgoing)
{
    size_t size = MIN(outgoing->size - outbox->copied, sizeof outbox->letter - outbox->letter_size);

    memcpy(outbox->letter + outbox->letter_size, outgoing->bytes + outbox->copied, size);
    outbox->letter_size += size;
    outbox->copied += size;
    if (outbox->copied == outgoing->size) {
        outbox->copied = 0;
        link_dequeue(outbox->link);
    }
}

/*
 * The peer's last receive is kept for a letter that gives it half of ours back, or each end could
 * wait for the other. That half is at least two, so empty letters do not beget each other.
 */
static bool add_letter(struct batch *batch)
{
    struct rdma_outbox *outbox = batch->outbox;
    bool owes_much = outbox->owed >= outbox->plan.receives / 2;

    if (owes_much ? outbox->allowance == 0 : outbox->letter_size == 0 || outbox->allowance < 2)
        return false;
    struct ibv_sge piece = take_stage(outbox, LETTER_HEADER_BYTES + outbox->letter_size);
    struct writer writer = writer_over((void *)(uintptr_t)piece.addr, piece.length);
    put_u16(&writer, (uint16_t)outbox->owed);
    put_bytes(&writer, outbox->letter, outbox->letter_size);
    outbox->allowance--;
    outbox->owed = 0;
    outbox->letter_size = 0;
    outbox->written_for_letter = 0;

    bool is_inline = piece.length <= outbox->plan.inline_bytes;
    if (outbox->experiment.evidence)
        tally(&outbox->experiment.evidence->inlined, is_inline);
    add(batch,
        (struct ibv_send_wr){.opcode = IBV_WR_SEND, .send_flags = is_inline ? IBV_SEND_INLINE : 0},
        piece, NULL);
    return true;
}

static bool step(struct batch *batch)
{
    struct rdma_outbox *outbox = batch->outbox;
    struct outgoing *first = STAILQ_FIRST(&outbox->link->queue);

    if (first && !first->payload && outbox->letter_size < sizeof outbox->letter) {
        fill_letter(outbox, first);
        return true;
    }
    if (!has_room(outbox))
        return false;
    /* A parcel takes a receive, as a letter does, but never the last. */
    if (first && first->payload && (!outbox->experiment.sends_replies || outbox->allowance >= 2) &&
        (outbox->letter_size == 0 ||
         outbox->written_for_letter + first->payload->size <= LETTER_DELAY_BYTES)) {
        add_write(batch, first);
        return true;
    }
    return add_letter(batch);
}

int rdma_outbox_flush(struct rdma_outbox *outbox)
{
    uint64_t posted_before = outbox->posted;
    struct batch batch;

    batch.outbox = outbox;
    batch.code = 0;
    batch.count = 0;
    batch.own_region = NULL;
    while (batch.code == 0 && step(&batch))
        continue;
    /* Nothing more may ever be sent, and a block must not stay pinned until it is. */
    if (batch.count > 0 && outbox->pin_awaits_signal)
        signal_last(&batch);
    post(&batch);
    return batch.code < 0 ? batch.code : (int)(outbox->posted - posted_before);
}

void rdma_outbox_complete(struct rdma_outbox *outbox, uint64_t count)
{
    while (outbox->completed < count) {
        struct rdma_posting posting = outbox->postings[outbox->completed++ % outbox->plan.sends];
        outbox->unstaged = posting.staged;
        if (posting.own_region)
            ibv_dereg_mr(posting.own_region);
        if (posting.payload)
            posting.payload->sent(posting.payload);
    }
}
