/*
 * The under-stores that a client writes to, opened with its own credentials. Open files go on using
 * one that a reload has replaced, so each lasts until the end. One call at a time.
 */
#pragma once

#include <sys/queue.h>

#include "ufs/ufs.h"

/* It starts zeroed, and costs nothing until the first is opened. */
struct outlets {
    struct ufs_engine *engine;
    SLIST_HEAD(, outlet) opened;
};

/* How the workers see a source. */
struct workers_view {
    const char *store;
    const char *top_version; /* of a directory that may be on another host, and else NULL */
};

/* Blocks. It fails unless what is written there is what the workers will read. */
int outlets_open(struct outlets *outlets, const struct source *source,
                 const struct workers_view *view, struct ufs **out, struct error *err);

/* For a source with which an earlier process has done that. As ufs_open_later(). */
int outlets_open_later(struct outlets *outlets, const struct source *source, struct ufs **out,
                       struct error *err);

void outlets_close(struct outlets *outlets);
