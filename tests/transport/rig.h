/* A server with a scripted service, and a channel to it, over one real transport. */
#pragma once

#include <stdatomic.h>

#include "tests/support/support.h"
#include "transport/channel.h"
#include "transport/server.h"

#define ARENA_BYTES (2 * MIB)
#define ARENA_SEED 7
#define HEAP_SEED 8
#define HELD_MAX 2048
#define RIG_SILENCE_MS 4000 /* short, yet longer than a busy machine stalls a thread */

/* Each takes a struct order as its body. */
enum rig_op {
    FROM_ARENA = 1,
    FROM_HEAP,
    FAIL_WITH,   /* the code is minus `offset` */
    HOLD,        /* as FROM_ARENA, once rig_answer_held() is called */
    STALL_FIRST, /* as FROM_ARENA, but the first stops the server's thread until `resume` opens */
    OVERRUN,     /* as FROM_ARENA, whatever the reply limit */
};

struct order {
    uint64_t offset;
    uint64_t size;
};

/* A zero takes what rig_start() has. */
struct rig_options {
    const char *host;
    const struct rdma_settings *worker_rdma;
    const struct rdma_settings *mount_rdma;
    uint64_t arena_bytes;
    uint64_t pool_bytes;
    bool without_shm;
};

struct rig {
    struct rig_options options;
    enum transport_kind kind;
    struct keyring *keys;
    char address[80];

    struct service service;
    struct region arena;
    struct server *server;
    _Atomic int leases; /* that the service has given and not got back */
    _Atomic bool has_stalled;
    struct latch resume;
    pthread_mutex_t lock;
    struct call *held[HELD_MAX];
    _Atomic size_t held_count;

    struct loop *loop;
    struct pool *pool;
    struct channel *channel;
};

struct probe {
    struct call call;
    struct order order;
    _Atomic bool done;
};

#define ON_TRANSPORT(transport, kind, name) \
    Test(transport, name)                   \
    {                                       \
        struct rig *rig = rig_start(kind);  \
        name(rig);                          \
        rig_finish(rig);                    \
    }

#define ON_EVERY_TRANSPORT(name)             \
    static void name(struct rig *rig);       \
    ON_TRANSPORT(tcp, TRANSPORT_TCP, name)   \
    ON_TRANSPORT(shm, TRANSPORT_SHM, name)   \
    ON_TRANSPORT(rdma, TRANSPORT_RDMA, name) \
    static void name(struct rig *rig)

/* Starts the server, on every transport unless that is RDMA, which needs its own address. */
struct rig *rig_start(enum transport_kind kind);

struct rig *rig_start_with(enum transport_kind kind, struct rig_options options);

/* On the address that it had, if it had one. */
void rig_start_server(struct rig *rig, enum transport_kind kind);
void rig_stop_server(struct rig *rig);

/* With the rig's loop, pool and RDMA settings. */
int rig_try_connect(struct rig *rig, struct channel_config config, struct error *err);
void rig_connect(struct rig *rig, int64_t silence_ms, int64_t patience_ms);

/* Whether `words` are in why the channel is down. */
bool rig_has_trouble(struct rig *rig, const char *words);

/* Checks that no lease, buffer or descriptor is left. */
void rig_finish(struct rig *rig);

void rig_answer_held(struct rig *rig);

struct keyring *keys_of(const char *text);

void probe_send(struct rig *rig, struct probe *probe, enum rig_op op, struct order order,
                enum call_class class);

/* Waits for the reply, and checks its bytes. It is still leased. */
void probe_check(struct probe *probe);

/*
 * Sends a STALL_FIRST on a channel with RIG_SILENCE_MS and hardly any patience, and skips the clock
 * until the call has failed for want of an answer.
 */
void rig_time_out(struct rig *rig, struct probe *probe, uint64_t size);

/* Returns once the channel's thread has run what was posted, and is awake to the time. */
void rig_rouse_channel(struct rig *rig);

/* One call, checked and released. */
void rig_round_trip(struct rig *rig, enum rig_op op, struct order order);

/* Makes `count` calls at once, of mixed sizes up to `size_max`, and checks and releases each. */
void rig_burst(struct rig *rig, size_t count, uint64_t size_max);
