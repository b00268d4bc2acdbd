/*
 * Fetches what is pinned but not kept: after a restart, and after a pin that left some unfetched.
 * It tries again for as long as fetches fail. A pin that can never be met is released: that of a
 * version which the origin no longer has, or of a file outside the worker's sources.
 */
#pragma once

#include "worker/fetcher.h"

struct restorer;

/* `config` is the fetcher's, and has a ledger. */
int restorer_start(const struct fetcher_config *config, struct fetcher *fetcher,
                   struct restorer **out, struct error *err);

/* After fetcher_stop(). It may be called again. NULL is allowed. */
void restorer_stop(struct restorer *restorer);

/* After restorer_stop(). NULL is allowed. */
void restorer_free(struct restorer *restorer);

/* It is to look through the pins `delay_ms` from now, in place of any earlier plan. Any thread. */
void restorer_schedule(struct restorer *restorer, int64_t delay_ms);
