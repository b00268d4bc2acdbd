/* Serves the calls about names, from a catalog of its own or straight from the under-stores. */
#pragma once

#include "transport/service.h"
#include "worker/stores.h"

struct listings;

/* `stores` outlives it. If `names` has no folder there is no catalog. */
int listings_start(struct stores *stores, const struct namespace_config *names,
                   struct listings **out, struct error *err);

/* After the under-stores have stopped, once nobody submits. Completes what is left. NULL is
 * allowed. */
void listings_free(struct listings *listings);

/* STAT and LIST. */
void listings_query(struct listings *listings, struct call *call);

void listings_doubt(struct listings *listings, struct call *call);
