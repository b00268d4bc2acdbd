/* The layers between a reader and its bytes, each set up over the same directory. */
#pragma once

#include "bench/layers/client_medium.h"
#include "bench/layers/library_medium.h"
#include "bench/layers/shim_reader.h"
#include "bench/mount_counters.h"

enum layer_kind {
    LAYER_TMPFS,
    LAYER_FLOOR,
    LAYER_FLOOR_SLEEPING,
    LAYER_PASSTHROUGH,
    LAYER_CLIENT,
    LAYER_CLIENT_RDMA,
    LAYER_EMBEDDED,
    LAYER_SHM,
    LAYER_TCP,
    LAYER_RDMA,
    LAYER_SHIM, /* on the mount of LAYER_EMBEDDED, which must be wanted too */
    LAYER_LIBRARY,
    LAYER_KINDS,
};

/* Ended by NULL. */
extern const char *const layer_names[];

static inline bool layer_is_warmfs_mount(enum layer_kind kind)
{
    return kind >= LAYER_EMBEDDED && kind <= LAYER_RDMA;
}

struct layer {
    struct medium *medium; /* NULL if the layer is left out */
    struct own_mount mount;
    struct folder_medium folder;
    struct client_medium client;
};

/* Its owner fills in the first part, and zeroes the rest. */
struct stack {
    const char *folder; /* with the files under "files"; the stack may make more in it */
    const struct snapshot *tree;
    unsigned wanted; /* a bit for each kind */
    bool direct_io;
    const char *rdma_address;

    struct layer layers[LAYER_KINDS];
    struct shim_reader shim;
    struct library_medium library;
    struct own_mount worker;
    struct keyring *keys;
    struct sources sources;
};

/* On failure too, stack_stop() is due. */
int stack_start(struct stack *stack, struct error *err);
void stack_stop(struct stack *stack);

/* As workload_run(), in the process that reads through that layer. */
int stack_run(const struct stack *stack, enum layer_kind kind, const struct workload *workload,
              struct workload_result *out, struct error *err);

/* What a layer does not count is 0. */
int stack_counters(const struct stack *stack, enum layer_kind kind, struct mount_counters *out,
                   struct error *err);
