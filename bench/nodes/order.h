/* What a coordinator asks of each node: the first message to its deputy. */
#pragma once

#include "bench/run/job.h"

/* Refuses a job that no agent would take, and else lists its nodes. A failure is one of usage. */
int order_check(const struct job *job, struct strings *nodes, struct error *err);

/* It lacks only each one's "node". NULL on failure. */
json_t *order_write(const struct job *job, const struct strings *nodes, uint64_t token,
                    struct error *err);

/* Starts zeroed, and borrows from its message. */
struct order {
    const char *mode;
    json_int_t repeat;
    struct strings flags, operands, nodes;
};

/* Also gives `trial` its place among the nodes. On failure too, order_free() is due. */
int order_read(json_t *message, struct order *order, struct trial *trial, struct error *err);
void order_free(struct order *order);
