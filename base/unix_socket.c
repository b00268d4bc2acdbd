#include "base/unix_socket.h"

#include <sys/random.h>
#include <unistd.h>

#include "base/text.h"

#define NAME_PREFIX "warmfs-"
#define NAME_RANDOM_BYTES 16

_Static_assert(sizeof NAME_PREFIX + (size_t)2 * NAME_RANDOM_BYTES <= UNIX_NAME_BYTES, "it fits");

int unix_bind_anywhere(int type, char name[static UNIX_NAME_BYTES], struct error *err)
{
    uint8_t random[NAME_RANDOM_BYTES];

    if (getentropy(random, sizeof random) < 0)
        return error_sys(err, -errno, "cannot get random bytes");
    text_hex(stpcpy(name, NAME_PREFIX), random, sizeof random);

    struct unix_address own = unix_address_of(name, UNIX_NAME_BYTES);
    int fd = socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd >= 0 && bind(fd, (struct sockaddr *)&own.address, own.size) == 0)
        return fd;
    int rc = error_sys(err, -errno, "cannot bind a Unix socket");
    if (fd >= 0)
        close(fd);
    return rc;
}

struct ucred unix_peer(int fd)
{
    struct ucred peer = {.uid = (uid_t)-1, .gid = (gid_t)-1};

    (void)getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    return peer;
}
