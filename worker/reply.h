/* Ways for a worker to complete a call. */
#pragma once

#include "base/bytes.h"
#include "transport/service.h"

/* Replies with a copy of what `reply` holds, or fails if that is unfinished or too long. */
void reply_copy(struct call *call, const struct writer *reply);

void reply_error(struct call *call, const struct error *err);
void reply_no_memory(struct call *call);

/* `what` names the kind of call. */
void reply_malformed(struct call *call, const char *what);
