/*
 * The kernel's side of a read-only FUSE mount: its options, its tuning, and the threads that take
 * requests. fsbench's yardsticks use it too, so that they differ from warmfs only in their answers.
 */
#pragma once

#define FUSE_USE_VERSION 35
#include <fuse_lowlevel.h>
#include <stdbool.h>

#include "client/client.h"

#define GATEWAY_READ_BYTES_MAX CLIENT_READ_BYTES_MAX

struct gateway;

/* All that it points to outlives the gateway. */
struct gateway_config {
    const struct fuse_lowlevel_ops *operations; /* its `init` is gateway_tune() */
    void *userdata;
    const char *type; /* the mount table shows "fuse.TYPE" */
    const char *label;
    const char *mount_point; /* a real path */
    bool allow_other;
    /* Look for the next request for a moment before sleeping. Operations must then never wait. */
    bool polls;
    void (*ended)(void); /* it has been unmounted from outside; on any thread */
};

/* Returns once the mount answers. Sets `out` before the first request, and perhaps on failure. */
int gateway_open(const struct gateway_config *config, struct gateway **out, struct error *err);

/* Once this returns no request is taken, but replies still get through. NULL is allowed. */
void gateway_stop(struct gateway *gateway);

/* After gateway_stop(). Unmounts if that is still to do. NULL is allowed. */
void gateway_close(struct gateway *gateway);

struct fuse_session *gateway_session(const struct gateway *gateway);

void gateway_tune(void *userdata, struct fuse_conn_info *connection);

/* A read of `size` bytes is about to be served. If that takes a while, another thread listens. */
void gateway_note_read(struct gateway *gateway, size_t size);
