/*
 * How a run on several nodes is carried. The coordinator is the fsbench where the command was
 * typed. Each node's agent starts a deputy, which does that node's part, and relays two streams of
 * messages between the two without reading them. docs/fsbench-nodes.md has the layouts.
 *
 * A channel may send any call again, so each says where in its stream it belongs.
 */
#pragma once

#include <event2/buffer.h>
#include <jansson.h>

#include "base/bytes.h"
#include "base/error.h"

#define AGENT_PROTOCOL 1
#define AGENT_DEFAULT_PORT "7470"
#define NODES_MAX 1024

/* Every body begins with the u16 protocol and the run's u64 token. No worker has these numbers. */
enum agent_op {
    AGENT_OPEN = 0x4101,  /* u32 node, u64 ms of silence that end the run -> nothing */
    AGENT_SEND = 0x4102,  /* u64 offset, bytes for the deputy -> nothing */
    AGENT_FETCH = 0x4103, /* u64 offset -> u8 has_ended; then the deputy's bytes, or why it ended */
    AGENT_LEAVE = 0x4104, /* nothing -> nothing; the deputy is to end, and nobody will fetch */
};

#define FETCH_BYTES (32 * KIB)

/* A deputy says this often that it lives, and a fetch that finds nothing is held for as long. */
#define BEAT_MS 250

#define MESSAGE_BYTES_MAX (16 * MIB)

/* A message is a JSON object on one line. */
int message_put(struct evbuffer *stream, const json_t *message, struct error *err);

/* Returns 1 with the next message, or 0 if it has not all come. */
int message_take(struct evbuffer *stream, json_t **message, struct error *err);
