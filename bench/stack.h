/* The layers between a reader and its bytes, each set up over the same directory. */
#pragma once

#include "bench/client_medium.h"
#include "bench/own_mount.h"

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
    LAYER_KINDS,
};

/* Ended by NULL. */
extern const char *const layer_names[];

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
    struct own_mount worker;
    struct keyring *keys;
    struct sources sources;
};

/* On failure too, stack_stop() is due. */
int stack_start(struct stack *stack, struct error *err);
void stack_stop(struct stack *stack);

/* What a layer does not count is 0. */
int stack_counters(const struct stack *stack, enum layer_kind kind, struct mount_counters *out,
                   struct error *err);
