/* What the client's own files share. */
#pragma once

#include <stdatomic.h>

#include "client/client.h"
#include "client/readahead.h"

struct client {
    const struct sources *sources;
    struct peer *peer;
    /* One for each source, with the worker's name for its store; then one for a tree's top. */
    struct catalog_source *served;
    struct names *names;
    struct catalog *catalog;
    struct readahead *readahead; /* NULL with prefetch off */
    _Atomic unsigned loads_in_flight;
};
