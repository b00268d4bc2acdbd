/*
 * The calls behind a user's load, pin, unpin and free. Each is an order: a head and a few items,
 * answered by one outcome for each item, in the same order. docs/protocol.md has the layouts.
 */
#pragma once

#include "transport/messages.h"

#define ORDER_ITEMS_MAX 64
#define ORDER_REPLY_BYTES 8192 /* causes are left out once they no longer fit */
#define ROOM_BYTES_MAX 512

/* Which of the pins under its places an UNPIN releases. */
enum unpin_scope {
    UNPIN_ALL = 0,
    UNPIN_OLDER = 1,  /* those of this `salt` that no PIN has named since the stamp `mark` */
    UNPIN_TICKET = 2, /* those that only PINs with the ticket `mark` have named; it has no places */
};

struct order_head {
    enum unpin_scope scope;
    uint64_t mark; /* of a PIN, its ticket, which is not 0 */
    uint64_t salt;
};

enum {
    OUTCOME_RESIDENT = 1,
    OUTCOME_PINNED = 2,
    OUTCOME_FETCHED = 4, /* it was not resident before */
    OUTCOME_KEPT = 8,    /* pinned, resident, and safe from eviction */
};

struct outcome {
    /* 0, -ESTALE, -EACCES, -ENOSPC, -ENXIO, or -ENOTCONN if it is stopping. Others become -EIO. */
    int code;
    uint8_t flags;
    uint64_t bytes; /* of a SURVEY, the room that the block takes; else those released or freed */
    const char *cause; /* borrowed, and perhaps empty */
};

/* In bytes as a SURVEY counts them. */
struct room {
    uint64_t capacity_bytes; /* what can be resident at once, pins included */
    uint64_t pin_bytes_max;
    uint64_t pinned_bytes;
    uint64_t stamp; /* for UNPIN_OLDER */
};

void order_head_put(struct writer *writer, const struct order_head *head);
bool order_head_get(struct reader *reader, struct order_head *head);

/* Leaves out the cause if the outcomes of a full order might not fit behind it. */
void outcome_put(struct writer *writer, const struct outcome *outcome);
bool outcome_get(struct reader *reader, struct outcome *outcome);

void room_put(struct writer *writer, const struct room *room);
bool room_get(struct reader *reader, struct room *room);
