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

    /* Guesses at what comes next. Both pointers are NULL with prefetch off. */
    struct readahead *readahead;
    struct neighbours *neighbours;
    _Atomic unsigned loads_in_flight;
    _Atomic int64_t listed_ms;         /* when a reader last asked for a listing */
    _Atomic unsigned listings_awaited; /* by readers, in this walk */
    _Atomic uint64_t listed_in;        /* the parent of the directory last listed */
    _Atomic int64_t guess_again_ms;    /* after a guessed listing has failed */
    _Atomic unsigned listings_ahead;
};

static inline struct file_ref client_file_ref(const struct client *client, const struct node *file)
{
    const struct catalog_source *served = &client->served[file->source];

    return (struct file_ref){served->store, file->path, file->entry.version, file->entry.size,
                             served->salt};
}
