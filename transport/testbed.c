#include "transport/testbed.h"

enum { SENDS_REPLIES = 1, REGISTERS_EACH = 2, RELAXED_ORDERING = 4, HUGE_PAGES = 8 };

void testbed_ticket_put(struct writer *writer, struct testbed_ticket ticket)
{
    put_u64(writer, ticket.run);
    put_u32(writer, ticket.serial);
}

bool testbed_ticket_get(struct reader *reader, struct testbed_ticket *ticket)
{
    ticket->run = get_u64(reader);
    ticket->serial = get_u32(reader);
    return !reader->failed;
}

void testbed_terms_put(struct writer *writer, const struct testbed_terms *terms)
{
    const struct rdma_settings *rdma = &terms->rdma;

    put_u8(writer, (uint8_t)terms->kind);
    put_u16(writer, terms->port);
    put_u8(writer, (uint8_t)rdma->polling);
    put_u8(writer, (uint8_t)rdma->paging);
    put_u8(writer, (uint8_t)((rdma->experiment.sends_replies ? SENDS_REPLIES : 0) |
                             (rdma->experiment.registers_each ? REGISTERS_EACH : 0) |
                             (rdma->relaxed_ordering ? RELAXED_ORDERING : 0) |
                             (rdma->huge_pages ? HUGE_PAGES : 0)));
    put_u64(writer, rdma->queue_depth);
    put_u64(writer, rdma->inline_bytes);
    put_u64(writer, rdma->signal_every);
    put_u64(writer, rdma->spin_us);
    put_u64(writer, MIN(rdma->chunk_bytes, TESTBED_BYTES));
}

/* The bounds are those of the flag. */
static uint64_t get_setting(struct reader *reader, const char *flag)
{
    const struct option_spec *spec = options_find(rdma_options, flag);
    uint64_t value = get_u64(reader);

    reader->failed |= value < spec->min || value > (spec->max ?: TESTBED_BYTES);
    return value;
}

bool testbed_terms_get(struct reader *reader, struct testbed_terms *terms)
{
    struct rdma_settings *rdma = &terms->rdma;

    *terms = (struct testbed_terms){.kind = get_u8(reader)};
    terms->port = get_u16(reader);
    rdma->polling = get_u8(reader);
    rdma->paging = get_u8(reader);
    uint8_t flags = get_u8(reader);
    rdma->experiment.sends_replies = flags & SENDS_REPLIES;
    rdma->experiment.registers_each = flags & REGISTERS_EACH;
    rdma->relaxed_ordering = flags & RELAXED_ORDERING;
    rdma->huge_pages = flags & HUGE_PAGES;
    rdma->queue_depth = get_setting(reader, "rdma-queue-depth");
    rdma->inline_bytes = get_setting(reader, "rdma-inline");
    rdma->signal_every = get_setting(reader, "rdma-signal-every");
    rdma->spin_us = get_setting(reader, "rdma-spin-us");
    rdma->chunk_bytes = get_setting(reader, "rdma-chunk-size");
    return !reader->failed && terms->kind >= TRANSPORT_RDMA && terms->kind <= TRANSPORT_TCP &&
           (terms->port == 0 || terms->port >= TESTBED_PORT_MIN) &&
           rdma->polling <= RDMA_POLL_BUSY && rdma->paging <= RDMA_PAGING_OFF;
}

void testbed_usage_put(struct writer *writer, const struct testbed_usage *usage)
{
    const struct rdma_evidence *evidence = &usage->evidence;

    put_u64(writer, usage->cpu_ns);
    put_u64(writer, usage->bytes);
    put_u64(writer, evidence->writes);
    put_u64(writer, evidence->sends);
    put_u64(writer, evidence->inlined);
    put_u64(writer, evidence->registrations);
    put_u64(writer, evidence->sleeps);
    put_u64(writer, evidence->on_demand);
    put_u64(writer, evidence->traffic_class);
}

bool testbed_usage_get(struct reader *reader, struct testbed_usage *usage)
{
    struct rdma_evidence *evidence = &usage->evidence;

    usage->cpu_ns = get_u64(reader);
    usage->bytes = get_u64(reader);
    evidence->writes = get_u64(reader);
    evidence->sends = get_u64(reader);
    evidence->inlined = get_u64(reader);
    evidence->registrations = get_u64(reader);
    evidence->sleeps = get_u64(reader);
    evidence->on_demand = get_u64(reader);
    evidence->traffic_class = get_u64(reader);
    return !reader->failed;
}
