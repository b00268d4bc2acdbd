/* Ways for a service to complete a call. */
#pragma once

#include "base/bytes.h"
#include "transport/service.h"

/* Bytes that their lease frees. */
struct heap_reply {
    struct lease lease;
    uint8_t data[];
};

/* NULL if out of memory. */
struct heap_reply *heap_reply_create(size_t size);

/* Replies with a copy of what `reply` holds, or fails if that is unfinished or too long. */
void reply_copy(struct call *call, const struct writer *reply);

void reply_error(struct call *call, const struct error *err);
void reply_no_memory(struct call *call);

/* `what` names the kind of call. */
void reply_malformed(struct call *call, const char *what);
