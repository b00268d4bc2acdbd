/*
 * Keeps a point's messages under way over a rig, and checks what arrives. A message above
 * CALL_REPLY_MAX is several calls at once, as a mount's read is. The first failure ends a flow.
 */
#pragma once

#include "bench/net/rig.h"
#include "bench/run/meter.h"

#define FLOW_WINDOW_BYTES 64

struct flow;

struct flow_config {
    struct rig *rig;
    struct meter *meter; /* with a lane for each of the rig's threads; or NULL */
    int64_t duration_ms; /* a meter ends it instead. Each place in the depth gets one message. */
    bool checks_all;     /* or else three windows of each call */
};

struct flow_outcome {
    uint64_t bytes;
    double seconds;
    struct error error;
    bool is_mismatch;
};

int flow_start(const struct flow_config *config, struct flow **out, struct error *err);

/* Sends no more messages. */
void flow_stop(struct flow *flow);

/* Waits for its end, and frees it. If that is overdue, it halts the rig. Returns the error's code.
 */
int flow_finish(struct flow *flow, struct flow_outcome *out);

/* The offset of a byte that differs, or else `size`. `turn` moves the middle window. */
size_t flow_check(const uint8_t *got, const uint8_t *expected, size_t size, bool checks_all,
                  uint64_t turn);
