/*
 * A mount's end of one authenticated link: credits, buffers and the matching of answers to calls.
 * All on the channel's loop, except that leases may be released from any thread.
 */
#pragma once

#include "base/waits.h"
#include "transport/link.h"
#include "transport/service.h"

struct connection;

/* A call in a channel's care. It is on the heap, and lives on as the lease of its reply. */
struct ticket {
    TAILQ_ENTRY(ticket) queue;
    struct task task;
    struct call *call;
    void *channel;
    unsigned sends;
    int64_t since_ns;     /* its time before this is accounted for; 0 until it is queued */
    enum wait_kind lacks; /* after connection_send() has refused it */

    struct lease lease;
    struct connection *connection;
    uint32_t id;
    enum call_class class;
    struct pool *pool;
    struct pool_buffer buffer; /* without an extent, its data is on the heap */
    struct target target;
    bool is_direct; /* its target is the call's destination, and it has no buffer */
};

TAILQ_HEAD(ticket_queue, ticket);

struct connection_config {
    struct loop *loop;
    struct pool *pool;
    struct pool_waiter *waiter; /* its event is also activated when a credit comes back */
    void (*lost)(void *owner, const struct error *cause); /* the owner closes it, there and then */
    void *owner;
};

/* Takes `link`, even on failure. */
int connection_open(const struct connection_config *config, struct link *link,
                    struct connection **out, struct error *err);

/* Takes the first of `queue` and sends it. False if it must wait for a credit or a buffer. */
bool connection_send(struct connection *connection, struct ticket_queue *queue);

/* The most credits that calls of a class may hold. At least one. */
uint32_t connection_share(const struct connection *connection, enum call_class class);

/* The bytes that its unanswered calls may bring, and a little for each. */
uint64_t connection_load(const struct connection *connection);

/* Pings, and returns for how many ticks in a row nothing has arrived. */
unsigned connection_tick(struct connection *connection);

/* Whether nothing is awaited from the worker. */
bool connection_is_idle(const struct connection *connection);

/* Whether the worker has answered any call. */
bool connection_has_served(const struct connection *connection);

/* Moves the unanswered calls to `unanswered`, oldest first. Leases stay good until released. */
void connection_close(struct connection *connection, struct ticket_queue *unanswered);
