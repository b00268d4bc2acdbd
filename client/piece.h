/* Reads bytes of one block from whichever worker has it, with the steps that a miss takes. */
#pragma once

#include "client/trip.h"

struct piece {
    struct trip trip;              /* its call has the outcome */
    bool only_if_cached;           /* a miss then ends it, with no bytes and no error */
    enum call_class waiting_class; /* of the call that waits out a miss */
    enum read_check check;         /* piece_init() sets it if the cluster verifies */
    /* Optional: the bytes are not cached. */
    void (*missed)(struct piece *piece);
    /* Exactly once, with all of the bytes or an error. trip_end() is then due. */
    void (*done)(struct piece *piece);

    uint8_t *body;
    size_t length;
    enum read_mode mode;
    unsigned mismatches; /* at this worker */
};

static inline size_t piece_body_bytes(const struct file_ref *file)
{
    return range_bytes(file) + 1;
}

/*
 * For a range of up to CALL_REPLY_MAX. `body` has room for piece_body_bytes(). The caller goes on
 * to set the hooks, and whatever else of the trip it wants, and then calls trip_start().
 */
void piece_init(struct piece *piece, struct cluster *cluster, struct file_key key,
                const struct range *range, uint8_t *body);
