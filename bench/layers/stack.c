#include "bench/layers/stack.h"

#include <errno.h>

#include "client/reports.h"

const char *const layer_names[] = {
    "tmpfs", "floor", "floor-sleeping", "passthrough", "client",  "client-rdma", "embedded",
    "shm",   "tcp",   "rdma",           "shim",        "library", NULL};

#define WORKER_LAYERS \
    (1U << LAYER_CLIENT_RDMA | 1U << LAYER_SHM | 1U << LAYER_TCP | 1U << LAYER_RDMA)

struct path {
    char text[PATH_MAX];
};

static struct path path_in(const struct stack *stack, const char *name)
{
    struct path path;

    (void)snprintf(path.text, sizeof path.text, "%s/%s", stack->folder, name);
    return path;
}

static uint64_t cache_bytes(const struct stack *stack)
{
    return stack->tree->bytes + stack->tree->files * KIB + 4 * BLOCK_BYTES;
}

/* The flags that every warmfs here is given. */
static int add_common_flags(const struct stack *stack, bool has_cache, struct strings *args,
                            struct error *err)
{
    int rc = strings_add(args, err, "--metadata-ttl=forever");

    if (rc == 0 && has_cache)
        rc = strings_add(args, err, "--cache-size=%ju", (uintmax_t)cache_bytes(stack));
    return rc < 0 ? rc : strings_add(args, err, "--key-file=%s", path_in(stack, "key").text);
}

static int start_worker(struct stack *stack, struct error *err)
{
    struct strings args = {0};

    int rc = add_common_flags(stack, true, &args, err);
    if (rc == 0)
        rc = strings_add(&args, err, "--source=%s", path_in(stack, "files").text);
    if (rc == 0)
        rc = own_worker_start(&stack->worker,
                              stack->rdma_address ? stack->rdma_address : "127.0.0.1", &args, err);
    strings_free(&args);
    return rc;
}

static int start_mount(struct stack *stack, enum layer_kind kind, struct error *err)
{
    struct own_mount *mount = &stack->layers[kind].mount;
    bool is_warmfs = layer_is_warmfs_mount(kind);
    struct strings args = {0};

    int rc = strings_add(&args, err, "--direct-io=%s", stack->direct_io ? "on" : "off");
    if (rc == 0 && kind <= LAYER_FLOOR_SLEEPING)
        rc = strings_add(&args, err, "--from-memory");
    if (rc == 0 && kind == LAYER_FLOOR_SLEEPING)
        rc = strings_add(&args, err, "--sleeping");
    if (rc == 0 && is_warmfs)
        rc = add_common_flags(stack, kind == LAYER_EMBEDDED, &args, err);
    if (rc == 0 && kind > LAYER_EMBEDDED)
        rc = strings_add(&args, err, "--workers=%s", stack->worker.point);
    if (rc == 0 && kind > LAYER_EMBEDDED)
        rc = strings_add(&args, err, "--origin-fallback=off");
    if (rc == 0 && kind > LAYER_EMBEDDED)
        rc = strings_add(&args, err, "--transport=%s", layer_names[kind]);
    if (rc == 0)
        rc = strings_add(&args, err, "%s", path_in(stack, "files").text);
    if (rc == 0)
        rc = (is_warmfs ? own_mount_start : own_yardstick_start)(mount, &args, err);
    strings_free(&args);
    return rc;
}

static int start_client(struct stack *stack, enum layer_kind kind, struct error *err)
{
    const struct path state = path_in(stack, layer_names[kind]);
    const struct client_medium_config config = {
        .sources = &stack->sources,
        .state_dir = state.text,
        .cache_bytes = cache_bytes(stack),
        .transport = {kind == LAYER_CLIENT_RDMA ? stack->worker.point : NULL, TRANSPORT_RDMA,
                      stack->keys}};

    if (mkdir(state.text, 0700) < 0)
        return error_sys(err, -errno, "cannot make %s", state.text);
    return client_medium_open(&stack->layers[kind].client, &config, stack->tree, err);
}

static int start_library(struct stack *stack, struct error *err)
{
    struct strings flags = {0};

    int rc = add_common_flags(stack, true, &flags, err);
    if (rc == 0)
        rc = strings_add(&flags, err, "--state-dir=%s", stack->folder);
    if (rc == 0)
        rc = library_medium_open(&stack->library, path_in(stack, "files").text, &flags, stack->tree,
                                 err);
    strings_free(&flags);
    return rc;
}

static int start_layer(struct stack *stack, enum layer_kind kind, struct error *err)
{
    struct layer *layer = &stack->layers[kind];

    if (kind == LAYER_CLIENT || kind == LAYER_CLIENT_RDMA) {
        layer->medium = &layer->client.medium;
        return start_client(stack, kind, err);
    }
    if (kind == LAYER_LIBRARY) {
        layer->medium = &stack->library.medium;
        return start_library(stack, err);
    }
    if (kind == LAYER_SHIM) {
        layer->medium = stack->layers[LAYER_EMBEDDED].medium;
        return shim_reader_start(&stack->shim, &stack->layers[LAYER_EMBEDDED].mount,
                                 path_in(stack, "files").text, err);
    }
    layer->medium = &layer->folder.medium;
    if (kind == LAYER_TMPFS)
        return folder_medium_open(&layer->folder, stack->tree, path_in(stack, "files").text, err);
    int rc = start_mount(stack, kind, err);
    return rc < 0 ? rc : folder_medium_open(&layer->folder, stack->tree, layer->mount.point, err);
}

int stack_start(struct stack *stack, struct error *err)
{
    const struct path key = path_in(stack, "key");

    int rc = keyring_generate(key.text, err);
    if (rc == 0)
        rc = keyring_load(key.text, &stack->keys, err);
    if (rc == 0)
        rc = sources_add(&stack->sources, NULL, path_in(stack, "files").text, NULL, err);
    if (rc == 0 && (stack->wanted & WORKER_LAYERS))
        rc = start_worker(stack, err);
    for (enum layer_kind kind = 0; rc == 0 && kind < LAYER_KINDS; kind++)
        if ((stack->wanted & 1U << kind) && start_layer(stack, kind, err) < 0)
            rc = error_wrap(err, "layer %s", layer_names[kind]);
    return rc;
}

void stack_stop(struct stack *stack)
{
    shim_reader_stop(&stack->shim);
    library_medium_close(&stack->library);
    for (enum layer_kind kind = 0; kind < LAYER_KINDS; kind++) {
        folder_medium_close(&stack->layers[kind].folder);
        client_medium_close(&stack->layers[kind].client);
        own_mount_stop(&stack->layers[kind].mount);
    }
    own_mount_stop(&stack->worker);
    keyring_free(stack->keys);
    sources_free(&stack->sources);
}

int stack_run(const struct stack *stack, enum layer_kind kind, const struct workload *workload,
              struct workload_result *out, struct error *err)
{
    return kind == LAYER_SHIM ? shim_reader_run(&stack->shim, workload, out, err)
                              : workload_run(workload, stack->layers[kind].medium, out, err);
}

int stack_counters(const struct stack *stack, enum layer_kind kind, struct mount_counters *out,
                   struct error *err)
{
    const struct client *client = stack->layers[kind].client.client;

    *out = (struct mount_counters){0};
    if (client) {
        out->origin_bytes = reports_add_up(client_cluster(client), "origin_bytes");
        return 0;
    }
    if (kind == LAYER_LIBRARY)
        out->origin_bytes = library_medium_origin_bytes(&stack->library);
    kind = kind == LAYER_SHIM ? LAYER_EMBEDDED : kind;
    return layer_is_warmfs_mount(kind)
               ? mount_counters_read(stack->layers[kind].mount.point, out, err)
               : 0;
}
