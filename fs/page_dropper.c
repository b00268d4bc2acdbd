#include "fs/page_dropper.h"

#include <errno.h>
#include <linux/fuse.h>
#include <stdbool.h>
#include <sys/socket.h>
#include <unistd.h>

void page_dropper_drop(int anchor, uint64_t ino)
{
    const struct {
        struct fuse_out_header header;
        struct fuse_notify_inval_inode_out inode;
    } notice = {{.len = sizeof notice, .error = FUSE_NOTIFY_INVAL_INODE}, {.ino = ino}};

    (void)!write(anchor, &notice, sizeof notice); /* it fails for one that the kernel lacks */
}

void page_dropper_serve(int socket, int anchor)
{
    uint64_t ino;

    while (TEMP_FAILURE_RETRY(recv(socket, &ino, sizeof ino, 0)) == sizeof ino) {
        page_dropper_drop(anchor, ino);
        (void)send(socket, &ino, sizeof ino, MSG_NOSIGNAL);
    }
}

int page_dropper_ask(int socket, uint64_t ino)
{
    bool is_done = send(socket, &ino, sizeof ino, MSG_NOSIGNAL) == sizeof ino &&
                   TEMP_FAILURE_RETRY(recv(socket, &ino, sizeof ino, 0)) == sizeof ino;

    return is_done ? 0 : -EPIPE;
}
