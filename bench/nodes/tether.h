/* The coordinator's hold on one node: messages to its deputy and from it, in order and each once.
 */
#pragma once

#include <jansson.h>

#include "transport/channel.h"

struct tether;

/* The callbacks run on the loop, and never within a call of this header. */
struct tether_config {
    struct channel_config channel; /* but for `changed` and `owner` */
    uint64_t token;
    unsigned node;
    void (*heard)(void *owner, json_t *message); /* takes it */
    /* At most once, and last. Unless `is_lost`, the node was refused or its deputy has ended. */
    void (*ended)(void *owner, bool is_lost, const char *why);
    void *owner;
};

/* Opens a run with the agent, and sends `order`. Both of these off the loop. NULL may be freed. */
int tether_start(const struct tether_config *config, const struct addresses *addresses,
                 const json_t *order, struct tether **out, struct error *err);
void tether_free(struct tether *tether);

/* The rest is on the loop. */

int tether_send(struct tether *tether, const json_t *message, struct error *err);

/* No more callbacks. The agent is told to end the run, if it can be. */
void tether_drop(struct tether *tether);
