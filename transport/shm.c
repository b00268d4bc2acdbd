/*
 * The shared-memory transport: frames over a Unix socket, which also hands the mount the worker's
 * arena. The socket has a random abstract name, so reaching it proves that the host is the same,
 * and a worker that dies leaves no file behind.
 */
#include <errno.h>
#include <string.h>
#include <sys/random.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/text.h"
#include "transport/stream.h"

#define NAME_PREFIX "warmfs-"
#define NAME_RANDOM_BYTES 16

static int open_socket(const char *name, struct sockaddr_un *address, socklen_t *size,
                       struct error *err)
{
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    memcpy(address->sun_path + 1, name, strlen(name));
    *size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + strlen(name));
    return fd >= 0 ? fd : error_sys(err, -errno, "cannot make a socket");
}

static struct ucred peer_of(int fd)
{
    struct ucred peer = {.uid = (uid_t)-1};
    socklen_t size = sizeof peer;

    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size);
    return peer;
}

/* The arena holds every source's data, and its descriptor can write to it. */
static bool may_share(uid_t worker, uid_t mount)
{
    return mount == worker || mount == 0;
}

static int accept_link(int fd, const struct listen_request *request, struct stream **out,
                       struct error *err)
{
    struct ucred peer = peer_of(fd);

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
    char *name = request->offer.shm_name;
    uint8_t random[NAME_RANDOM_BYTES];
    struct sockaddr_un address;
    socklen_t size;

    if (request->arena->fd < 0)
        return error_set(err, -ENOTSUP, "the cache's memory cannot be shared");
    if (getrandom(random, sizeof random, 0) != sizeof random)
        return error_sys(err, -errno, "cannot get random bytes");
    text_hex(stpcpy(name, NAME_PREFIX), random, sizeof random);
    int fd = open_socket(name, &address, &size, err);
    if (fd < 0)
        return fd;
    if (bind(fd, (struct sockaddr *)&address, size) < 0) {
        int rc = error_sys(err, -errno, "cannot bind a Unix socket");
        close(fd);
        return rc;
    }
    return stream_listen(fd, request, accept_link, out, err);
}

static int shm_connect(const struct connect_request *request, struct link **out, struct error *err)
{
    struct sockaddr_un address;
    struct stream *stream;
    socklen_t size;
    int rc = 0;

    int fd = open_socket(request->offer->shm_name, &address, &size, err);
    if (fd < 0)
        return fd;
    if (connect(fd, (struct sockaddr *)&address, size) < 0)
        rc = errno == ECONNREFUSED
                 ? error_set(err, -ENOTSUP, "the worker is on another host or in another container")
                 : error_sys(err, -errno, "cannot reach the worker's Unix socket");
    else if (!may_share(peer_of(fd).uid, geteuid()))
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
