/*
 * Each connection has a thread, which sleeps until each slice of a reply is due and then sends it
 * straight from the dataset. Unlike an event loop's, such timers are exact to microseconds, and no
 * one thread caps the sum of the connections.
 */
#include "bench/origin/origin.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/thread.h"

#define IDLE_MS 60000
#define SLICE_MS 3
#define STALL_POLL_NS (20 * NS_PER_MS)
#define SLICE_BYTES_MAX (512 * KIB)
#define SLICE_PARTS_MAX 16
/* The head waits for this much of the body, so that a small file takes one system call. */
#define FIRST_SLICE_BYTES (16 * KIB)
/* A connection that was held up may make up for this much lost time, and no more. */
#define CATCH_UP_NS (20 * NS_PER_MS)

/* The acceptor owns `thread` and `fd`, so a descriptor is never closed under its user. */
struct connection {
    struct origin *origin; /* NULL while the slot is free */
    pthread_t thread;
    int fd;
    atomic_bool ended;
};

struct origin {
    const struct dataset *dataset;
    struct origin_pace pace;
    char url[32];
    int listener;
    pthread_t acceptor;
    atomic_bool stopping;
    _Atomic uint64_t accepted;
    _Atomic uint64_t requests[ORIGIN_KINDS];
    _Atomic uint64_t bytes;
    _Atomic enum origin_fault fault;
    _Atomic uint64_t broken;
    struct connection connections[ORIGIN_CONNECTIONS_MAX];
};

/* What a connection has received and not yet answered. */
struct inbox {
    char text[ORIGIN_REQUEST_MAX];
    size_t size;
};

const struct option_spec origin_pace_options[] = {
    {"origin-delay", OPTION_DURATION, offsetof(struct origin_pace, delay_ms), "DURATION", "20ms",
     "from a request to its first byte"},
    {"origin-rate", OPTION_COUNT, offsetof(struct origin_pace, mb_per_s), "MB_PER_S", "90",
     "of each connection; 0 is no limit", .max = 1000000},
    {0},
};

/* False if the connection is cut first. */
static bool sleep_until(int fd, int64_t due_ns)
{
    int64_t left_ns = due_ns - clock_now_ns();
    struct timespec left = {left_ns / NS_PER_S, left_ns % NS_PER_S};

    return left_ns <= 0 || ppoll(&(struct pollfd){.fd = fd}, 1, &left, NULL) == 0;
}

static bool send_all(int fd, struct iovec *parts, size_t count)
{
    while (count > 0) {
        struct msghdr message = {.msg_iov = parts, .msg_iovlen = count};
        ssize_t sent = sendmsg(fd, &message, MSG_NOSIGNAL);

        if (sent < 0 && errno != EINTR)
            return false;
        size_t left = (size_t)MAX(sent, 0);
        for (; count > 0 && left >= parts->iov_len; parts++, count--)
            left -= parts->iov_len;
        if (count > 0)
            *parts = (struct iovec){(char *)parts->iov_base + left, parts->iov_len - left};
    }
    return true;
}

/* Points `parts` at the next `size` bytes of the body, and returns how many parts that took. */
static size_t take_slice(const struct dataset *dataset, struct origin_reply *reply, size_t size,
                         struct iovec *parts)
{
    size_t count = 0;

    while (size > 0) {
        size_t part = size;
        const void *bytes = reply->index
                                ? reply->index + reply->offset
                                : dataset_bytes(dataset, &reply->file, reply->offset, &part);

        parts[count++] = (struct iovec){(void *)bytes, part};
        reply->offset += part;
        reply->length -= part;
        size -= part;
    }
    return count;
}

/* A slice leaves when its last byte is due, so no reply is ever ahead of the pace. */
static bool send_reply(struct origin *origin, int fd, struct origin_reply *reply, int64_t due_ns)
{
    const uint64_t rate = origin->pace.mb_per_s;
    const uint64_t slice = rate ? MIN(rate * 1000 * SLICE_MS, SLICE_BYTES_MAX) : SLICE_BYTES_MAX;
    struct iovec parts[SLICE_PARTS_MAX] = {{reply->head, reply->head_size}};
    size_t count = 1;

    do {
        size_t size = MIN(reply->length, count ? MIN(slice, FIRST_SLICE_BYTES) : slice);

        count += take_slice(origin->dataset, reply, size, parts + count);
        due_ns += rate ? (int64_t)(size * 1000 / rate) : 0;
        if (!sleep_until(fd, due_ns))
            return false;
        while (origin->fault == ORIGIN_STALLS)
            if (!sleep_until(fd, clock_now_ns() + STALL_POLL_NS))
                return false;
        if (!reply->index)
            origin->bytes += size;
        if (!send_all(fd, parts, count))
            return false;
        count = 0;

        int64_t earliest_ns = clock_now_ns() - CATCH_UP_NS;
        due_ns = MAX(due_ns, earliest_ns);
    } while (reply->length > 0);
    return true;
}

/* False when the connection is to end. */
static bool answer_one(struct origin *origin, int fd, struct inbox *inbox)
{
    struct origin_reply reply;
    char *end;

    while (!(end = memmem(inbox->text, inbox->size, "\r\n\r\n", 4))) {
        size_t room = sizeof inbox->text - inbox->size;
        ssize_t got = room ? recv(fd, inbox->text + inbox->size, room, 0) : 0;

        if (got == 0 || (got < 0 && errno != EINTR))
            return false;
        inbox->size += (size_t)MAX(got, 0);
    }

    int64_t due_ns = clock_now_ns() + origin->pace.delay_ms * NS_PER_MS;
    *end = '\0';
    enum origin_fault fault = origin->fault;
    origin->broken += fault != ORIGIN_WELL;
    if (fault == ORIGIN_REFUSES)
        return false;
    origin_reply_to(fault == ORIGIN_UNAVAILABLE ? NULL : origin->dataset, inbox->text, &reply);
    if (fault == ORIGIN_CUTS) {
        reply.length /= 2;
        reply.last = true;
    }
    origin->requests[reply.kind]++;
    inbox->size -= (size_t)(end + 4 - inbox->text);
    memmove(inbox->text, end + 4, inbox->size);

    bool sent = send_reply(origin, fd, &reply, due_ns);
    free(reply.index);
    return sent && !reply.last;
}

static void *serve(void *arg)
{
    struct connection *connection = arg;
    const struct timeval idle = timeval_from_ms(IDLE_MS);
    struct inbox inbox = {0};

    (void)setsockopt(connection->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    (void)setsockopt(connection->fd, SOL_SOCKET, SO_RCVTIMEO, &idle, sizeof idle);
    (void)setsockopt(connection->fd, SOL_SOCKET, SO_SNDTIMEO, &idle, sizeof idle);
    while (answer_one(connection->origin, connection->fd, &inbox))
        continue;
    (void)shutdown(connection->fd, SHUT_RDWR);
    connection->ended = true;
    return NULL;
}

static void reap(struct connection *connection)
{
    (void)shutdown(connection->fd, SHUT_RDWR);
    pthread_join(connection->thread, NULL);
    (void)close(connection->fd);
    connection->origin = NULL;
}

static void adopt(struct origin *origin, int fd)
{
    struct connection *slot = NULL;
    struct error err;

    for (size_t i = 0; i < ORIGIN_CONNECTIONS_MAX; i++) {
        struct connection *connection = &origin->connections[i];

        if (connection->origin && connection->ended)
            reap(connection);
        if (!connection->origin && !slot)
            slot = connection;
    }
    origin->accepted++;
    if (slot) {
        *slot = (struct connection){.origin = origin, .fd = fd};
        if (thread_start(&slot->thread, "origin", serve, slot, &err) == 0)
            return;
        slot->origin = NULL;
    }
    (void)close(fd);
}

static void *accept_connections(void *arg)
{
    struct origin *origin = arg;

    while (!origin->stopping) {
        int fd = accept4(origin->listener, NULL, NULL, SOCK_CLOEXEC);

        if (fd >= 0)
            adopt(origin, fd);
        else if (!origin->stopping)
            clock_sleep_ms(10); /* it is refusing, or out of descriptors */
    }
    for (size_t i = 0; i < ORIGIN_CONNECTIONS_MAX; i++) {
        if (origin->connections[i].origin)
            reap(&origin->connections[i]);
    }
    return NULL;
}

/* Returns a socket or a negative errno. */
static int bind_to(struct sockaddr_in *address)
{
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    socklen_t size = sizeof *address;

    if (fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
        bind(fd, (struct sockaddr *)address, size) == 0 &&
        getsockname(fd, (struct sockaddr *)address, &size) == 0)
        return fd;
    int code = -errno;
    if (fd >= 0)
        (void)close(fd);
    return code;
}

/* A socket keeps its port while it does not listen only if it has asked for that one by number. */
static int listen_on_loopback(struct origin *origin, struct error *err)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int scout = bind_to(&address);

    origin->listener = scout < 0 ? scout : bind_to(&address);
    if (scout >= 0)
        (void)close(scout);
    if (origin->listener < 0 || listen(origin->listener, ORIGIN_CONNECTIONS_MAX) < 0)
        return error_sys(err, origin->listener < 0 ? origin->listener : -errno,
                         "the simulated origin cannot listen on 127.0.0.1");
    (void)snprintf(origin->url, sizeof origin->url, "http://127.0.0.1:%u/",
                   ntohs(address.sin_port));
    return 0;
}

int origin_start(const struct dataset *dataset, struct origin_pace pace, struct origin **out,
                 struct error *err)
{
    struct origin *origin = calloc(1, sizeof *origin);

    if (!origin)
        return error_no_memory(err);
    origin->dataset = dataset;
    origin->pace = pace;

    int rc = listen_on_loopback(origin, err);
    if (rc == 0)
        rc = thread_start(&origin->acceptor, "origin-accept", accept_connections, origin, err);
    if (rc < 0) {
        if (origin->listener >= 0)
            (void)close(origin->listener);
        free(origin);
        return rc;
    }
    *out = origin;
    return 0;
}

void origin_stop(struct origin *origin)
{
    if (!origin)
        return;
    origin->stopping = true;
    (void)shutdown(origin->listener, SHUT_RDWR);
    pthread_join(origin->acceptor, NULL);
    (void)close(origin->listener);
    free(origin);
}

const char *origin_url(const struct origin *origin)
{
    return origin->url;
}

int origin_break(struct origin *origin, enum origin_fault fault, struct error *err)
{
    enum origin_fault before = atomic_exchange(&origin->fault, fault);

    if (fault == ORIGIN_REFUSES)
        (void)shutdown(origin->listener, SHUT_RD);
    else if (before == ORIGIN_REFUSES && listen(origin->listener, ORIGIN_CONNECTIONS_MAX) < 0)
        return error_sys(err, -errno, "the simulated origin cannot listen again");
    return 0;
}

struct origin_counters origin_counters(const struct origin *origin)
{
    struct origin_counters counters = {
        .connections = origin->accepted, .bytes = origin->bytes, .broken = origin->broken};

    for (size_t kind = 0; kind < ORIGIN_KINDS; kind++)
        counters.requests[kind] = origin->requests[kind];
    return counters;
}
