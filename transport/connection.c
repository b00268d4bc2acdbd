#include "transport/connection.h"

#include <errno.h>
#include <stdlib.h>

#include "base/clock.h"

#define CALL_LOAD_BYTES 1024 /* what a call weighs besides its reply */

struct credit {
    struct ticket *unanswered;
    uint32_t next_free;
};

struct connection {
    struct connection_config config;
    struct link *link;
    bool closed;
    bool has_served;
    unsigned shared_leases; /* these keep the link, and with it the worker's pins */
    struct ticket_queue sent;
    uint64_t load;

    uint64_t arrivals_seen;
    unsigned quiet_ticks;
    bool pinged;

    uint32_t held[CALL_CLASSES]; /* credits */
    uint32_t first_free;         /* the link's `credits` if there is none */
    struct credit credits[];
};

static void drop_buffer(struct ticket *ticket)
{
    if (ticket->buffer.extent)
        pool_give(ticket->pool, ticket->buffer);
    else
        free(ticket->buffer.data);
    ticket->buffer = (struct pool_buffer){0};
}

static void release_buffer(struct lease *lease)
{
    struct ticket *ticket = CONTAINER_OF(lease, struct ticket, lease);

    drop_buffer(ticket);
    free(ticket);
}

static void return_credit(struct connection *connection, const struct ticket *ticket)
{
    bool was_limited =
        connection->first_free == connection->link->credits || ticket->class != CALL_PROMPT;

    connection->credits[ticket->id].next_free = connection->first_free;
    connection->first_free = ticket->id;
    connection->held[ticket->class]--;
    if (was_limited)
        event_active(connection->config.waiter->wake, 0, 0);
}

static void free_if_unused(struct connection *connection)
{
    if (connection->closed && connection->shared_leases == 0) {
        link_free(connection->link);
        free(connection);
    }
}

static void send_release(struct task *task)
{
    struct ticket *ticket = CONTAINER_OF(task, struct ticket, task);
    struct connection *connection = ticket->connection;

    if (!connection->closed) {
        link_send(connection->link, &(struct frame){.type = FRAME_RELEASE, .id = ticket->id}, NULL);
        return_credit(connection, ticket);
    }
    release_buffer(&ticket->lease);
    connection->shared_leases--;
    free_if_unused(connection);
}

static void release_shared(struct lease *lease)
{
    struct ticket *ticket = CONTAINER_OF(lease, struct ticket, lease);

    ticket->task.run = send_release;
    loop_post(ticket->connection->config.loop, &ticket->task);
}

static struct ticket *find_ticket(const struct connection *connection, uint32_t id)
{
    return id < connection->link->credits ? connection->credits[id].unanswered : NULL;
}

/* Where the arena is shared, the few replies that are not in it get a buffer only as they come. */
static void *find_landing(struct link *link, const struct frame *frame, size_t payload_size)
{
    struct ticket *ticket = find_ticket(link->owner, frame->id);

    if (!ticket || payload_size > ticket->call->reply_limit)
        return NULL;
    if (!ticket->buffer.data)
        ticket->buffer.data = malloc(payload_size);
    return ticket->buffer.data;
}

static bool is_sound(const struct link *link, const struct ticket *ticket,
                     const struct frame *frame, size_t payload_size)
{
    if (frame->type != FRAME_SHARED)
        return payload_size <= ticket->call->reply_limit;
    return link->arena && frame->shared.size <= ticket->call->reply_limit &&
           frame->shared.offset <= link->arena->size &&
           frame->shared.size <= link->arena->size - frame->shared.offset;
}

static int take_answer(struct connection *connection, const struct frame *frame,
                       size_t payload_size, struct error *err)
{
    struct ticket *ticket = find_ticket(connection, frame->id);

    if (!ticket || !is_sound(connection->link, ticket, frame, payload_size))
        return error_set(err, -EPROTO, "it sent an answer that fits no call");
    struct call *call = ticket->call;
    connection->credits[frame->id].unanswered = NULL;
    connection->has_served = true;
    connection->load -= CALL_LOAD_BYTES + call->reply_limit;
    TAILQ_REMOVE(&connection->sent, ticket, queue);
    account_add_trip(&call->account, &frame->account, clock_now_ns() - ticket->since_ns);
    call->checksum = frame->checksum;

    if (frame->type == FRAME_SHARED) {
        connection->shared_leases++;
        ticket->lease = (struct lease){release_shared, connection->link->arena};
        call_reply(call, (const char *)connection->link->arena->base + frame->shared.offset,
                   frame->shared.size, &ticket->lease);
        return 0;
    }
    return_credit(connection, ticket);
    ticket->lease.release = release_buffer;
    if (frame->type == FRAME_REPLY) {
        const void *data = ticket->is_direct ? call->destination.data : ticket->buffer.data;
        call_reply(call, data ?: "", payload_size, &ticket->lease);
    } else {
        release_buffer(&ticket->lease);
        error_set(&call->error, frame->failure.code, "%s", frame->failure.text);
        call_fail(call);
    }
    return 0;
}

static int on_frame(struct link *link, const struct frame *frame, size_t payload_size,
                    struct error *err)
{
    struct connection *connection = link->owner;

    switch (frame->type) {
    case FRAME_REPLY:
    case FRAME_SHARED:
    case FRAME_FAILURE:
        return take_answer(connection, frame, payload_size, err);
    case FRAME_PONG:
        connection->pinged = false;
        return 0;
    case FRAME_REFUSAL:
        return error_set(err, -EPROTO, "it ended the link, saying of this mount: %s",
                         frame->failure.text);
    default:
        return error_set(err, -EPROTO, "it sent a frame of type %d out of turn", frame->type);
    }
}

static void on_down(struct link *link)
{
    const struct connection *connection = link->owner;
    const struct error cause = link->error;

    connection->config.lost(connection->config.owner, &cause);
}

int connection_open(const struct connection_config *config, struct link *link,
                    struct connection **out, struct error *err)
{
    static const struct link_events events = {
        .landing = find_landing, .frame = on_frame, .down = on_down};

    if (link->credits < 2) {
        link_free(link);
        return error_set(err, -EPROTO, "it grants no credits");
    }
    struct connection *connection =
        calloc(1, sizeof *connection + link->credits * sizeof *connection->credits);
    if (!connection) {
        link_free(link);
        return error_no_memory(err);
    }
    connection->config = *config;
    connection->link = link;
    TAILQ_INIT(&connection->sent);
    for (uint32_t id = 0; id < link->credits; id++)
        connection->credits[id].next_free = id + 1;
    link->events = &events;
    link->owner = connection;
    *out = connection;
    return 0;
}

uint32_t connection_share(const struct connection *connection, enum call_class class)
{
    static const uint32_t eighths[CALL_CLASSES] = {
        [CALL_PROMPT] = 8, [CALL_SLOW] = 6, [CALL_BACKGROUND] = 1, [CALL_RELAYED] = 1};

    return howmany(eighths[class] * connection->link->credits, 8);
}

static bool reserve(struct connection *connection, struct ticket *ticket)
{
    const struct link *link = connection->link;
    const struct call *call = ticket->call;

    ticket->lacks = WAIT_CREDIT;
    if (connection->first_free == link->credits ||
        connection->held[call->class] >= connection_share(connection, call->class))
        return false;
    ticket->is_direct =
        call->reply_limit > 0 && link_target_destination(link, call->destination, &ticket->target);
    if (call->reply_limit > 0 && !link->arena && !ticket->is_direct) {
        uint64_t reach = link->buffers.size ? link->buffers.size : UINT64_MAX;
        ticket->buffer = pool_take(connection->config.pool, reach, call->reply_limit,
                                   call->class != CALL_PROMPT, connection->config.waiter);
        ticket->lacks = WAIT_BUFFER;
        if (!ticket->buffer.data)
            return false;
        ticket->pool = connection->config.pool;
    }
    if (!ticket->is_direct)
        ticket->target = link_target(link, ticket->buffer.data);
    ticket->connection = connection;
    ticket->class = call->class;
    ticket->id = connection->first_free;
    connection->first_free = connection->credits[ticket->id].next_free;
    connection->credits[ticket->id].unanswered = ticket;
    connection->held[call->class]++;
    return true;
}

bool connection_send(struct connection *connection, struct ticket_queue *queue)
{
    struct ticket *ticket = TAILQ_FIRST(queue);
    const struct call *call = ticket->call;

    if (!reserve(connection, ticket))
        return false;
    TAILQ_REMOVE(queue, ticket, queue);
    TAILQ_INSERT_TAIL(&connection->sent, ticket, queue);
    connection->load += CALL_LOAD_BYTES + call->reply_limit;
    ticket->sends++;
    const struct frame frame = {.type = FRAME_CALL,
                                .id = ticket->id,
                                .call = {.op = call->op,
                                         .background = call->class == CALL_BACKGROUND,
                                         .reply_limit = (uint32_t)call->reply_limit,
                                         .target = ticket->target,
                                         .body = call->body,
                                         .body_size = call->body_size}};
    link_send(connection->link, &frame, NULL);
    return true;
}

uint64_t connection_load(const struct connection *connection)
{
    return connection->load;
}

/* Ticks are counted, not timed, so that a pause of this process is not blamed on the worker. */
unsigned connection_tick(struct connection *connection)
{
    struct link *link = connection->link;

    connection->quiet_ticks =
        link->arrivals == connection->arrivals_seen ? connection->quiet_ticks + 1 : 0;
    connection->arrivals_seen = link->arrivals;
    if (!connection->pinged)
        link_send(link, &(struct frame){.type = FRAME_PING}, NULL);
    connection->pinged = true;
    return connection->quiet_ticks;
}

bool connection_is_idle(const struct connection *connection)
{
    return TAILQ_EMPTY(&connection->sent) && !connection->pinged;
}

bool connection_has_served(const struct connection *connection)
{
    return connection->has_served;
}

void connection_close(struct connection *connection, struct ticket_queue *unanswered)
{
    struct ticket *ticket;

    link_halt(connection->link); /* first, or a late RDMA Write could land in reused memory */
    TAILQ_FOREACH(ticket, &connection->sent, queue)
        drop_buffer(ticket);
    TAILQ_CONCAT(unanswered, &connection->sent, queue);
    connection->closed = true;
    free_if_unused(connection);
}
