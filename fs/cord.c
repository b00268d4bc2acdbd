#include "fs/cord.h"

#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "base/bytes.h"

#define NOTE_BYTES_MAX (ERROR_TEXT_MAX + 8)

union control {
    struct cmsghdr header;
    char room[CMSG_SPACE(sizeof(int))];
};

int cord_create(int ends[2])
{
    return socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0 ? -errno : 0;
}

int cord_send(int cord, enum note_kind kind, const char *text, int fd)
{
    uint8_t memory[NOTE_BYTES_MAX];
    struct writer note = writer_over(memory, sizeof memory);
    union control control = {.room = {0}};

    put_u8(&note, CORD_VERSION);
    put_u8(&note, (uint8_t)kind);
    put_string(&note, text);
    if (note.failed)
        return -EMSGSIZE;
    struct msghdr message = {.msg_iov = &(struct iovec){memory, note.size}, .msg_iovlen = 1};
    if (fd >= 0) {
        control.header.cmsg_len = CMSG_LEN(sizeof fd);
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&control.header), &fd, sizeof fd);
        message.msg_control = &control;
        message.msg_controllen = sizeof control;
    }
    if (TEMP_FAILURE_RETRY(sendmsg(cord, &message, MSG_NOSIGNAL)) >= 0)
        return 0;
    return errno == ECONNRESET || errno == ENOTCONN ? -EPIPE : -errno;
}

int cord_receive(int cord, struct note *out)
{
    uint8_t memory[NOTE_BYTES_MAX];
    union control control;
    struct msghdr message = {.msg_iov = &(struct iovec){memory, sizeof memory},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    ssize_t size;

    /* A peer that died with a note unread shows as ECONNRESET once, ahead of its last notes. */
    do
        size = recvmsg(cord, &message, MSG_CMSG_CLOEXEC);
    while (size < 0 && (errno == EINTR || errno == ECONNRESET));
    if (size <= 0)
        return size == 0 ? -EPIPE : -errno;

    const struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    out->fd = -1;
    if (header && header->cmsg_type == SCM_RIGHTS)
        memcpy(&out->fd, CMSG_DATA(header), sizeof out->fd);

    struct reader note = reader_over(memory, (size_t)size);
    bool is_known = get_u8(&note) == CORD_VERSION;
    out->kind = get_u8(&note);
    (void)snprintf(out->text, sizeof out->text, "%s", get_string(&note, sizeof out->text - 1));
    if (!is_known || note.failed)
        out->kind = 0;
    return 0;
}
