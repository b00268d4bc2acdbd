/*
 * libfuse 3.14 takes FUSE_CAP_PARALLEL_DIROPS and does not pass it on. The kernel then sends the
 * look-ups and listings of a directory one at a time, so one that waits for the origin holds up
 * all. Nor can that version allow shared mappings with direct I/O. So libfuse's reply is caught in
 * a pipe, and goes to the kernel with those two flags added.
 */
#include "fs/greeting.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ALLOW_MMAP_IN_FLAGS2 (1U << 4) /* FUSE_DIRECT_IO_ALLOW_MMAP, from Linux 6.6 */
#define HAS_RESEND_IN_FLAGS2 (1U << 7)
#define HAS_FLAGS2 (1U << 30) /* FUSE_INIT_EXT, which older headers lack */

struct init_request {
    struct fuse_in_header header;
    struct fuse_init_in init;
};

struct init_reply {
    struct fuse_out_header header;
    struct fuse_init_out init;
    char more[256]; /* of a later protocol */
};

static void add_flags(const struct fuse_init_in *offered, struct fuse_init_out *chosen)
{
    chosen->flags |= offered->flags & FUSE_PARALLEL_DIROPS;
#ifdef FUSE_INIT_EXT
    if (offered->flags & FUSE_INIT_EXT) {
        chosen->flags |= FUSE_INIT_EXT;
        chosen->flags2 |= offered->flags2 & ALLOW_MMAP_IN_FLAGS2;
    }
#endif
}

/* Returns the size of the reply, or -1 with errno set. */
static ssize_t catch_reply(struct fuse_session *session, const struct fuse_buf *request,
                           struct init_reply *reply)
{
    int device = fuse_session_fd(session);
    ssize_t size = -1;
    int ends[2];

    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0)
        return -1;
    /* ThreadSanitizer knows that a request follows a reply only if the copy is made by dup3(). */
    int kept = fcntl(device, F_DUPFD_CLOEXEC, 0);
    if (kept >= 0 && dup3(device, kept, O_CLOEXEC) >= 0 && dup3(ends[1], device, O_CLOEXEC) >= 0) {
        fuse_session_process_buf(session, request);
        if (dup3(kept, device, O_CLOEXEC) >= 0)
            size = read(ends[0], reply, sizeof *reply);
    }
    int code = errno;
    if (kept >= 0)
        close(kept);
    close(ends[0]);
    close(ends[1]);
    errno = code;
    return size;
}

int greeting_answer(struct fuse_session *session, struct greeting *out, struct error *err)
{
    struct init_request request = {0};
    struct init_reply reply = {0};
    struct fuse_buf buffer = {0};
    int rc;

    do
        rc = fuse_session_receive_buf(session, &buffer);
    while (rc == -EINTR);
    if (rc > 0 && ((const struct fuse_in_header *)buffer.mem)->opcode != FUSE_INIT)
        rc = -EPROTO; /* a premount that another daemon has served */
    if (rc > 0) {
        memcpy(&request, buffer.mem, MIN((size_t)rc, sizeof request));
        out->size = MIN((size_t)rc, sizeof out->request);
        memcpy(out->request, buffer.mem, out->size);
        ssize_t size = catch_reply(session, &buffer, &reply);
        add_flags(&request.init, &reply.init);
        if (size < 0 || write(fuse_session_fd(session), &reply, (size_t)size) < 0)
            rc = -errno;
    }
    free(buffer.mem);
    return rc > 0 ? 0 : error_sys(err, rc < 0 ? rc : -ENODEV, "cannot answer the kernel's INIT");
}

int greeting_replay(struct fuse_session *session, const struct greeting *greeting,
                    struct error *err)
{
    alignas(struct init_request) uint8_t request[sizeof greeting->request];
    struct init_reply reply = {0};

    memcpy(request, greeting->request, sizeof request);
    int rc = catch_reply(session, &(struct fuse_buf){greeting->size, .mem = request}, &reply) < 0
                 ? -errno
                 : reply.header.error;
    return rc < 0 ? error_sys(err, rc, "libfuse does not take over the connection") : 0;
}

bool greeting_offers_resend(const struct greeting *greeting)
{
    uint32_t flags[2];

    memcpy(flags, greeting->request + offsetof(struct init_request, init.flags), sizeof flags);
    return (flags[0] & HAS_FLAGS2) && (flags[1] & HAS_RESEND_IN_FLAGS2);
}
