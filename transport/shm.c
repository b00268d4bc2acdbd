/*
 * The shared-memory transport: frames over a Unix socket, which also hands the mount the worker's
 * arena.
 */
#include <errno.h>
#include <unistd.h>

#include "base/unix_socket.h"
#include "transport/stream.h"

/* The arena holds every source's data, and its descriptor can write to it. */
static bool may_share(uid_t worker, uid_t mount)
{
    return mount == worker || mount == 0;
}

static int accept_link(int fd, const struct listen_request *request, struct stream **out,
                       struct error *err)
{
    struct ucred peer = unix_peer(fd);

    if (!may_share(geteuid(), peer.uid)) {
        close(fd);
        return error_set(err, -EACCES, "user %u may not share this worker's memory", peer.uid);
    }
    int rc = stream_create(fd, TRANSPORT_SHM, request->loop, out, err);
    if (rc < 0)
        return rc;
    (*out)->lent = request->arena;
    (void)snprintf((*out)->link.peer.text, sizeof(*out)->link.peer.text, "process %d", peer.pid);
    return 0;
}

static int shm_listen(struct listen_request *request, struct listener **out, struct error *err)
{
    if (request->arena->fd < 0)
        return error_set(err, -ENOTSUP, "the cache's memory cannot be shared");
    int fd = unix_bind_anywhere(SOCK_STREAM, request->offer.shm_name, err);
    return fd < 0 ? fd : stream_listen(fd, request, accept_link, out, err);
}

static int shm_connect(const struct connect_request *request, struct link **out, struct error *err)
{
    struct unix_address worker = unix_address_of(request->offer->shm_name, SHM_NAME_LENGTH_MAX);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    struct stream *stream;
    int rc = 0;

    if (fd < 0)
        return error_sys(err, -errno, "cannot make a socket");
    if (connect(fd, (struct sockaddr *)&worker.address, worker.size) < 0)
        rc = errno == ECONNREFUSED
                 ? error_set(err, -ENOTSUP, "the worker is on another host or in another container")
                 : error_sys(err, -errno, "cannot reach the worker's Unix socket");
    else if (!may_share(unix_peer(fd).uid, geteuid()))
        rc =
            error_set(err, -EACCES, "the worker shares its memory only with its own user and root");
    if (rc < 0) {
        close(fd);
        return rc;
    }
    rc = stream_create(fd, TRANSPORT_SHM, request->loop, &stream, err);
    if (rc == 0)
        *out = &stream->link;
    return rc;
}

const struct transport_ops shm_ops = {.listen = shm_listen, .connect = shm_connect};
