/* The TCP transport. Every connection begins here, to learn what else the worker offers. */
#include <errno.h>
#include <netinet/tcp.h>
#include <string.h>
#include <unistd.h>

#include "transport/stream.h"

static void switch_on(int fd, int level, int option)
{
    int on = 1;

    setsockopt(fd, level, option, &on, sizeof on);
}

static int make_link(int fd, const union address *peer, struct loop *loop, struct stream **out,
                     struct error *err)
{
    static const char unpaced[] = "reno"; /* in every kernel, and open to every user */

    switch_on(fd, IPPROTO_TCP, TCP_NODELAY);
    if (address_is_loopback(peer)) /* there is no network to spare, and BBR would still pace */
        setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, unpaced, sizeof unpaced);
    int rc = stream_create(fd, TRANSPORT_TCP, loop, out, err);
    if (rc == 0)
        (*out)->link.peer = address_format(peer);
    return rc;
}

static int accept_link(int fd, const struct listen_request *request, struct stream **out,
                       struct error *err)
{
    union address peer = {0};
    socklen_t size = sizeof peer;

    getpeername(fd, &peer.any, &size);
    return make_link(fd, &peer, request->loop, out, err);
}

static int open_socket(const union address *address, struct error *err)
{
    int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    return fd >= 0 ? fd : error_sys(err, -errno, "cannot make a socket");
}

static int tcp_listen(struct listen_request *request, struct listener **out, struct error *err)
{
    socklen_t size = address_size(&request->address);
    int fd = open_socket(&request->address, err);

    if (fd < 0)
        return fd;
    switch_on(fd, SOL_SOCKET, SO_REUSEADDR);
    if (bind(fd, &request->address.any, size) < 0 ||
        getsockname(fd, &request->address.any, &size) < 0) {
        int code = errno;
        close(fd);
        return error_set(err, -code, "cannot listen on %s (%s); give --listen %s",
                         address_format(&request->address).text, strerror(code),
                         code == EADDRNOTAVAIL ? "an address of this machine" : "another port");
    }
    return stream_listen(fd, request, accept_link, out, err);
}

static int tcp_connect(const struct connect_request *request, struct link **out, struct error *err)
{
    struct stream *stream;
    int fd = open_socket(request->address, err);

    if (fd < 0)
        return fd;
    if (connect(fd, &request->address->any, address_size(request->address)) < 0 &&
        errno != EINPROGRESS) {
        int code = errno;
        close(fd);
        return error_set(err, -code, "%s", strerror(code));
    }
    int rc = make_link(fd, request->address, request->loop, &stream, err);
    if (rc == 0)
        *out = &stream->link;
    return rc;
}

const struct transport_ops tcp_ops = {.listen = tcp_listen, .connect = tcp_connect};
