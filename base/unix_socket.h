/*
 * Unix sockets with abstract names, and descriptors that are enclosed in their messages. What is
 * inline calls nothing but memcpy() and strnlen(), so the shim may use it.
 */
#pragma once

#include <assert.h>
#include <stdbool.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/error.h"

#define UNIX_NAME_BYTES 40
#define ENCLOSED_MAX 16

struct unix_address {
    struct sockaddr_un address;
    socklen_t size;
};

/* Room for a message's descriptors. It must last as long as the message. */
union enclosure {
    struct cmsghdr header;
    char room[CMSG_SPACE(ENCLOSED_MAX * sizeof(int))];
};

/*
 * Returns a socket that does not block, bound to a random name. Reaching that proves that the host
 * is the same, and a process that dies leaves no file behind.
 */
int unix_bind_anywhere(int type, char name[static UNIX_NAME_BYTES], struct error *err);

/* Who is at the other end. If that cannot be told, it is nobody who exists. */
struct ucred unix_peer(int fd);

/* `name` ends at a NUL or after `length_max` bytes. */
static inline struct unix_address unix_address_of(const char *name, size_t length_max)
{
    struct unix_address out = {{AF_UNIX}};
    size_t length = strnlen(name, MIN(length_max, sizeof out.address.sun_path - 1));

    memcpy(out.address.sun_path + 1, name, length);
    out.size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + length);
    return out;
}

/* Before sendmsg(). */
static inline void enclosure_put(struct msghdr *message, union enclosure *enclosure, const int *fds,
                                 size_t count)
{
    assert(count <= ENCLOSED_MAX);
    *enclosure = (union enclosure){.room = {0}};
    enclosure->header = (struct cmsghdr){CMSG_LEN(count * sizeof *fds), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(&enclosure->header), fds, count * sizeof *fds);
    message->msg_control = enclosure;
    message->msg_controllen = CMSG_SPACE(count * sizeof *fds);
}

/* Before recvmsg(). The kernel closes any descriptors beyond `count_max`. */
static inline void enclosure_expect(struct msghdr *message, union enclosure *enclosure,
                                    size_t count_max)
{
    message->msg_control = enclosure;
    message->msg_controllen = CMSG_LEN(MIN(count_max, ENCLOSED_MAX) * sizeof(int));
}

/*
 * After a recvmsg() that got bytes. The caller now owns the `*count` descriptors that have come.
 * False if more were sent, which are lost: they were not expected, this process has too many files
 * open, or a security module has refused them.
 */
__attribute__((warn_unused_result)) static inline bool enclosure_get(const struct msghdr *message,
                                                                     int *fds, size_t *count)
{
    const struct cmsghdr *header = CMSG_FIRSTHDR(message);

    *count = 0;
    if (header && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS) {
        *count = (header->cmsg_len - CMSG_LEN(0)) / sizeof *fds;
        memcpy(fds, CMSG_DATA(header), *count * sizeof *fds);
    }
    return !(message->msg_flags & MSG_CTRUNC);
}
