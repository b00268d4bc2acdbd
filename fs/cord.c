#include "fs/cord.h"

#include <stdio.h>

#include "base/bytes.h"
#include "base/unix_socket.h"

#define NOTE_BYTES_MAX (ERROR_TEXT_MAX + 8)

int cord_create(int ends[2])
{
    return socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0 ? -errno : 0;
}

int cord_send(int cord, enum note_kind kind, const char *text, int fd)
{
    uint8_t memory[NOTE_BYTES_MAX];
    struct writer note = writer_over(memory, sizeof memory);
    union enclosure enclosure;

    put_u8(&note, CORD_VERSION);
    put_u8(&note, (uint8_t)kind);
    put_string(&note, text);
    if (note.failed)
        return -EMSGSIZE;
    struct msghdr message = {.msg_iov = &(struct iovec){memory, note.size}, .msg_iovlen = 1};
    if (fd >= 0)
        enclosure_put(&message, &enclosure, &fd, 1);
    if (TEMP_FAILURE_RETRY(sendmsg(cord, &message, MSG_NOSIGNAL)) >= 0)
        return 0;
    return errno == ECONNRESET || errno == ENOTCONN ? -EPIPE : -errno;
}

int cord_receive(int cord, struct note *out)
{
    uint8_t memory[NOTE_BYTES_MAX];
    struct msghdr message = {.msg_iov = &(struct iovec){memory, sizeof memory}, .msg_iovlen = 1};
    union enclosure enclosure;
    size_t count;
    ssize_t size;

    enclosure_expect(&message, &enclosure, 1);
    /* A peer that died with a note unread shows as ECONNRESET once, ahead of its last notes. */
    do
        size = recvmsg(cord, &message, MSG_CMSG_CLOEXEC);
    while (size < 0 && (errno == EINTR || errno == ECONNRESET));
    if (size <= 0)
        return size == 0 ? -EPIPE : -errno;
    bool is_whole = enclosure_get(&message, &out->fd, &count);
    if (count == 0)
        out->fd = is_whole ? -1 : -EMFILE;

    struct reader note = reader_over(memory, (size_t)size);
    bool is_known = get_u8(&note) == CORD_VERSION;
    out->kind = get_u8(&note);
    (void)snprintf(out->text, sizeof out->text, "%s", get_string(&note, sizeof out->text - 1));
    if (!is_known || note.failed)
        out->kind = 0;
    return 0;
}
