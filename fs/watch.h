/*
 * Follows each FUSE request from its arrival (watched_operations.c) to its reply (respond.c), and
 * makes the metrics, the failures and the trace's events of that. Any thread.
 *
 * Unless a request fails or somebody traces, it takes no lock and allocates nothing.
 */
#pragma once

#include "base/sheet.h"
#include "fs/gateway.h"

// clang-format off
#define WATCHED_OPS(X)                                                                      \
    X(lookup) X(getattr) X(open) X(read) X(opendir) X(readdir) X(releasedir) X(statfs)      \
    X(create) X(write) X(fallocate) X(flush) X(fsync) X(release) X(setattr) X(mkdir)        \
    X(mknod) X(symlink) X(link) X(unlink) X(rmdir) X(rename) X(fsyncdir)
// clang-format on

#define WATCHED_ENUMERATOR(name) WATCHED_##name,
enum watched_op { WATCHED_OPS(WATCHED_ENUMERATOR) WATCHED_OP_COUNT };
#define WATCHED_FIRST_CHANGE WATCHED_create /* those from here on need --rw */

struct watch;

/* `client` outlives it. NULL without memory. */
struct watch *watch_create(struct client *client);
void watch_free(struct watch *watch);

struct arrival {
    enum watched_op op;
    fuse_ino_t ino;
    const char *name; /* in that directory, or NULL */
    uint64_t offset, size;
};

void watch_begin(struct watch *watch, fuse_req_t request, const struct arrival *arrival);

struct outcome {
    int code;                  /* what the program gets: 0, or a negative errno */
    const struct error *cause; /* NULL unless it has failed */
    bool has_bytes;            /* of a read or a write, which are then its size */
    uint64_t bytes;
    const char *server, *tier; /* as a trace_event's; NULL if the mount answered by itself */
};

/* Just before the reply. A request that was never begun is allowed, and is not counted. */
void watch_end(struct watch *watch, fuse_req_t request, const struct outcome *outcome);

struct watch_counts {
    uint64_t arrivals, errors, bytes;
};

struct watch_counts watch_counts(const struct watch *watch, enum watched_op op);

/* The requests that are still to be answered. The times are ages. */
struct watch_flight {
    uint64_t count;
    int64_t oldest_ns, oldest_read_ns;
};

struct watch_flight watch_flight(const struct watch *watch);

/* Without `writes`, it leaves out the operations that only --rw brings. */
void watch_collect(const struct watch *watch, bool writes, struct sheet *sheet);

/* The same operations, each of which begins its watch and calls that of `struct fs`. */
struct fuse_lowlevel_ops watched_operations(const struct fuse_lowlevel_ops *operations);
