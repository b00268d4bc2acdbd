/* Accepts connections on a stream socket. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "transport/stream.h"

#define REST_MS 1000

struct stream_listener {
    struct listener listener;
    struct listen_request request;
    stream_accept_fn *accept;
    int fd;
    struct event *incoming;
    struct event *rested;
};

static void on_incoming(evutil_socket_t fd, short what, void *arg)
{
    struct stream_listener *listener = arg;
    struct stream *stream;
    struct error fault;

    int accepted = accept4(fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (accepted >= 0) {
        if (listener->accept(accepted, &listener->request, &stream, &fault) == 0)
            listener->request.accepted(listener->request.owner, &stream->link);
        else
            log_warn("refused a connection: %s", fault.text);
    } else if (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS) {
        /* The connection stays in the backlog, so trying again at once would spin. */
        struct timeval rest = timeval_from_ms(REST_MS);
        log_warn("cannot accept connections for now: %s", strerror(errno));
        event_del(listener->incoming);
        event_add(listener->rested, &rest);
    }
}

static void on_rested(evutil_socket_t none, short what, void *arg)
{
    const struct stream_listener *listener = arg;

    event_add(listener->incoming, NULL);
}

static void close_listener(struct listener *base)
{
    struct stream_listener *listener = CONTAINER_OF(base, struct stream_listener, listener);

    if (listener->incoming)
        event_free(listener->incoming);
    if (listener->rested)
        event_free(listener->rested);
    close(listener->fd);
    free(listener);
}

int stream_listen(int fd, const struct listen_request *request, stream_accept_fn *accept,
                  struct listener **out, struct error *err)
{
    struct event_base *base = loop_base(request->loop);
    struct stream_listener *listener = malloc(sizeof *listener);
    int rc = 0;

    if (!listener) {
        close(fd);
        return error_no_memory(err);
    }
    *listener = (struct stream_listener){
        .listener.close = close_listener,
        .request = *request,
        .accept = accept,
        .fd = fd,
        .incoming = event_new(base, fd, EV_READ | EV_PERSIST, on_incoming, listener),
        .rested = evtimer_new(base, on_rested, listener),
    };
    if (listen(fd, SOMAXCONN) < 0)
        rc = error_sys(err, -errno, "cannot listen");
    else if (!listener->incoming || !listener->rested || event_add(listener->incoming, NULL) < 0)
        rc = error_no_memory(err);
    if (rc < 0)
        close_listener(&listener->listener);
    else
        *out = &listener->listener;
    return rc;
}
