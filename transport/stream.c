#include "transport/stream.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/unix_socket.h"

#define STREAM_CREDITS 1024
#define VECTORS_MAX 64
#define READS_PER_TURN 16 /* so that one busy link does not starve the loop's others */

static struct stream *stream_of(struct link *link)
{
    return CONTAINER_OF(link, struct stream, link);
}

/* `code` is an errno, or 0 for the end of the input. */
static void lose(struct stream *stream, int code)
{
    struct error fault;

    if (code == 0 || code == EPIPE || code == ECONNRESET)
        error_set(&fault, -ECONNRESET, "it closed the connection");
    else
        error_set(&fault, -code, "%s", strerror(code));
    link_fail(&stream->link, &fault);
}

static size_t total_size(const struct outgoing *outgoing)
{
    return outgoing->size + (outgoing->payload ? outgoing->payload->size : 0);
}

static void add_vector(struct msghdr *message, const void *bytes, size_t size, size_t *skip)
{
    size_t skipped = MIN(*skip, size);

    *skip -= skipped;
    if (size > skipped)
        message->msg_iov[message->msg_iovlen++] =
            (struct iovec){.iov_base = (char *)bytes + skipped, .iov_len = size - skipped};
}

static ssize_t send_batch(struct stream *stream)
{
    struct iovec vectors[VECTORS_MAX];
    struct msghdr message = {.msg_iov = vectors};
    union enclosure enclosure;
    size_t skip = stream->sent;

    for (const struct outgoing *at = STAILQ_FIRST(&stream->link.queue);
         at && message.msg_iovlen + 2 <= VECTORS_MAX; at = STAILQ_NEXT(at, next)) {
        add_vector(&message, at->bytes, at->size, &skip);
        if (at->payload)
            add_vector(&message, at->payload->data, at->payload->size, &skip);
    }
    if (stream->fd_to_pass >= 0)
        enclosure_put(&message, &enclosure, &stream->fd_to_pass, 1);
    return sendmsg(stream->fd, &message, MSG_NOSIGNAL);
}

static void close_fd_to_pass(struct stream *stream)
{
    if (stream->fd_to_pass >= 0)
        close(stream->fd_to_pass);
    stream->fd_to_pass = -1;
}

static void stream_flush(struct link *link)
{
    struct stream *stream = stream_of(link);

    while (!STAILQ_EMPTY(&link->queue)) {
        ssize_t size = send_batch(stream);
        if (size < 0) {
            if (errno == EAGAIN)
                event_add(stream->writable, NULL);
            else
                lose(stream, errno);
            return;
        }
        close_fd_to_pass(stream);
        stream->sent += (size_t)size;
        for (const struct outgoing *first;
             (first = STAILQ_FIRST(&link->queue)) && stream->sent >= total_size(first);) {
            stream->sent -= total_size(first);
            struct payload *payload = link_dequeue(link);
            if (payload)
                payload->sent(payload);
        }
    }
}

static void on_writable(evutil_socket_t fd, short what, void *arg)
{
    struct stream *stream = arg;

    if (link_is_up(&stream->link))
        stream_flush(&stream->link);
}

static void note_landed(struct stream *stream, size_t size)
{
    stream->landing += size;
    stream->payload_left -= size;
    if (stream->payload_left == 0)
        link_deliver(&stream->link, &stream->pending, stream->payload_size);
}

/* Takes one frame, and as much of its payload as is there. Returns 0 if it needs more input. */
static size_t take_frame(struct stream *stream, const uint8_t *bytes, size_t size)
{
    struct link *link = &stream->link;
    size_t taken = link_unpack(link, bytes, size, &stream->pending, &stream->payload_size);

    if (taken == 0)
        return 0;
    if (stream->payload_size == 0) {
        link_deliver(link, &stream->pending, 0);
        return taken;
    }
    bool may_land = stream->pending.type == FRAME_REPLY && link->events->landing;
    stream->landing =
        may_land ? link->events->landing(link, &stream->pending, stream->payload_size) : NULL;
    if (!stream->landing) {
        link_reject_malformed(link);
        return 0;
    }
    size_t present = MIN(size - taken, stream->payload_size);
    memcpy(stream->landing, bytes + taken, present);
    stream->payload_left = stream->payload_size;
    note_landed(stream, present);
    return taken + present;
}

static void take_input(struct stream *stream)
{
    size_t at = 0;

    while (link_is_up(&stream->link)) {
        size_t taken = take_frame(stream, stream->input + at, stream->input_size - at);
        if (taken == 0)
            break;
        at += taken;
    }
    stream->input_size -= at;
    memmove(stream->input, stream->input + at, stream->input_size);
}

/* The rest of a payload goes straight to its place, and what follows it to the input buffer. */
static ssize_t receive_some(struct stream *stream, bool *filled)
{
    static const struct error arena_is_lost = {
        -EMFILE, "cannot receive the worker's memory: this process has too many files open, or a "
                 "security policy forbids it"};
    struct iovec vectors[] = {
        {stream->landing, stream->payload_left},
        {stream->input + stream->input_size, sizeof stream->input - stream->input_size},
    };
    struct msghdr message = {.msg_iov = vectors, .msg_iovlen = ARRAY_SIZE(vectors)};
    const bool awaits_arena = stream->link.kind == TRANSPORT_SHM && !stream->lent &&
                              !stream->link.arena && stream->passed_fd < 0;
    union enclosure enclosure;
    size_t count;

    if (awaits_arena)
        enclosure_expect(&message, &enclosure, 1);
    ssize_t size = recvmsg(stream->fd, &message, MSG_CMSG_CLOEXEC);
    if (size > 0 && awaits_arena && !enclosure_get(&message, &stream->passed_fd, &count))
        link_fail(&stream->link, &arena_is_lost);
    *filled = (size_t)size == vectors[0].iov_len + vectors[1].iov_len;
    return size;
}

static void drain(struct stream *stream)
{
    ssize_t size = read(stream->fd, stream->input, sizeof stream->input);

    if (size == 0 || (size < 0 && errno == ECONNRESET)) {
        stream->peer_closed = true;
        link_reap(&stream->link);
    }
}

static void on_readable(evutil_socket_t fd, short what, void *arg)
{
    struct stream *stream = arg;
    bool more = true;

    if (stream->lingering)
        drain(stream);
    for (int i = 0; more && i < READS_PER_TURN && link_is_up(&stream->link); i++) {
        ssize_t size = receive_some(stream, &more);
        if (size <= 0) {
            if (size == 0 || errno != EAGAIN)
                lose(stream, size == 0 ? 0 : errno);
            return;
        }
        stream->link.arrivals++;
        size_t landed = MIN((size_t)size, stream->payload_left);
        stream->input_size += (size_t)size - landed;
        if (landed > 0)
            note_landed(stream, landed);
        take_input(stream);
    }
}

static int stream_admit(struct link *link, struct error *err)
{
    struct stream *stream = stream_of(link);

    if (stream->lent) {
        stream->fd_to_pass = region_lend(stream->lent, err);
        if (stream->fd_to_pass < 0)
            return err->code;
        link->arena = stream->lent;
    } else if (link->kind == TRANSPORT_SHM) {
        if (stream->passed_fd < 0)
            return error_set(err, -EPROTO, "the worker's memory did not arrive");
        int rc = region_attach(&stream->borrowed, stream->passed_fd, err);
        stream->passed_fd = -1;
        if (rc < 0)
            return rc;
        link->arena = &stream->borrowed;
    }
    return 0;
}

/* A mount may be reading what it has leased for as long as its end of the socket is open. */
static bool stream_linger(struct link *link)
{
    struct stream *stream = stream_of(link);

    if (!stream->lent || !link->arena || stream->peer_closed)
        return false;
    shutdown(stream->fd, SHUT_WR);
    stream->lingering = true;
    return true;
}

static void stream_halt(struct link *link)
{
    struct stream *stream = stream_of(link);

    if (stream->readable)
        event_free(stream->readable);
    if (stream->writable)
        event_free(stream->writable);
}

static void stream_free(struct link *link)
{
    struct stream *stream = stream_of(link);

    if (link->arena == &stream->borrowed)
        region_destroy(&stream->borrowed);
    if (stream->passed_fd >= 0)
        close(stream->passed_fd);
    close_fd_to_pass(stream);
    (void)shutdown(stream->fd, SHUT_RDWR); /* a child of fork() may have it open too */
    close(stream->fd);
    free(stream);
}

int stream_create(int fd, enum transport_kind kind, struct loop *loop, struct stream **out,
                  struct error *err)
{
    static const struct link_ops ops = {.flush = stream_flush,
                                        .admit = stream_admit,
                                        .linger = stream_linger,
                                        .halt = stream_halt,
                                        .free = stream_free};
    struct stream *stream = calloc(1, sizeof *stream);

    if (!stream) {
        close(fd);
        return error_no_memory(err);
    }
    stream->fd = fd;
    stream->fd_to_pass = -1;
    stream->passed_fd = -1;
    stream->link.credits = STREAM_CREDITS;
    stream->readable = event_new(loop_base(loop), fd, EV_READ | EV_PERSIST, on_readable, stream);
    stream->writable = event_new(loop_base(loop), fd, EV_WRITE, on_writable, stream);
    if (link_init(&stream->link, &ops, kind, loop, err) < 0 || !stream->readable ||
        !stream->writable || event_add(stream->readable, NULL) < 0) {
        link_free(&stream->link);
        return error_no_memory(err);
    }
    *out = stream;
    return 0;
}
