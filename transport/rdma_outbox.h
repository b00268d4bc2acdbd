/*
 * The sending side of a queue pair: it turns a link's queue into batches of work requests.
 *
 * Frames are a stream of bytes, cut into letters that each fit one of the peer's small receives. So
 * a connection needs little memory however large a frame may be, and small frames share a Send. A
 * letter begins with how many receives its sender has posted anew, and none is sent without one.
 */
#pragma once

#include "transport/link.h"
#include "transport/rdma_memory.h"

#define LETTER_BYTES 512U
#define LETTER_HEADER_BYTES 2U
#define STAGE_BYTES 16384U
#define PARCEL_BYTES 65536U /* the most of a reply in one Send, if an experiment sends them */

/* What the completion of a work request, or of a later one, lets go of. */
struct rdma_posting {
    struct payload *payload;
    uint64_t staged;
    struct ibv_mr *own_region; /* only in an experiment */
};

/* Its owner fills in the first part, and zeroes the rest. */
struct rdma_outbox {
    struct link *link;
    struct ibv_qp *qp;
    struct rdma_plan plan;
    struct rdma_experiment experiment;
    const struct rdma_memory *memory;
    uint8_t *stage; /* a registered ring, for letters and for payloads outside `memory` */
    uint32_t stage_key;
    struct rdma_posting *postings; /* a ring of `plan.sends` */
    uint32_t peer_receives;
    uint32_t allowance; /* the peer's receives that are known to be free */
    uint32_t owed;      /* ours, that the peer does not know to be free */

    /* These only grow. Work requests complete in order, and one's id is its number. */
    uint64_t posted, signalled, completed;
    uint64_t staged, staged_at_signal, unstaged;
    bool pin_awaits_signal;

    size_t written; /* of the payload of the first of the link's queue */
    size_t copied;  /* of its frame */
    size_t letter_size;
    size_t written_for_letter;
    uint8_t letter[LETTER_BYTES - LETTER_HEADER_BYTES];
};

/* Returns how many work requests it posted, or a negative errno. */
int rdma_outbox_flush(struct rdma_outbox *outbox);

/* The first `count` work requests have completed, or never will. */
void rdma_outbox_complete(struct rdma_outbox *outbox, uint64_t count);
