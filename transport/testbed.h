/*
 * A testbed is a second server that a worker opens for `fsbench net`, with a thread, a port and a
 * small arena of its own, and the caller's RDMA settings. So both ends can be varied on a live
 * worker, by the code that carries blocks, and neither its cache nor its mounts' links are touched.
 *
 * This is the codec of its calls. docs/protocol.md has the layouts.
 */
#pragma once

#include "transport/messages.h"
#include "transport/transport.h"

#define TESTBED_BYTES (4 * MIB) /* its arena, which holds a pattern (pattern.h) */
#define TESTBED_PORT_MIN 1024
#define TESTBED_MESSAGE_BYTES_MAX 512 /* any body, and any reply but a sample */

/* A run has one testbed on a worker at a time, which all of the run's nodes share. */
struct testbed_ticket {
    uint64_t run;
    uint32_t serial;
};

struct testbed_terms {
    enum transport_kind kind; /* never TRANSPORT_AUTO */
    uint16_t port;            /* 0 for any */
    /* The NICs, the processors, the queue pairs, the class and the evidence do not travel. */
    struct rdma_settings rdma;
};

/* Since it opened. */
struct testbed_usage {
    uint64_t cpu_ns; /* of its thread */
    uint64_t bytes;  /* of samples */
    struct rdma_evidence evidence;
};

static inline uint64_t testbed_seed(struct testbed_ticket ticket)
{
    return ticket.run + ticket.serial * TESTBED_BYTES;
}

/* Each decoder returns false on input that is short or out of bounds. */

void testbed_ticket_put(struct writer *writer, struct testbed_ticket ticket);
bool testbed_ticket_get(struct reader *reader, struct testbed_ticket *ticket);

void testbed_terms_put(struct writer *writer, const struct testbed_terms *terms);
bool testbed_terms_get(struct reader *reader, struct testbed_terms *terms);

void testbed_usage_put(struct writer *writer, const struct testbed_usage *usage);
bool testbed_usage_get(struct reader *reader, struct testbed_usage *usage);
