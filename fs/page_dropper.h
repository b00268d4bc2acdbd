/*
 * Has the kernel drop a file's pages. That waits for the file's reads in flight, and not even
 * SIGKILL ends the wait. A serving process that was killed in it could never end, and so would
 * never get the heir that answers those reads. So another process does the waiting.
 */
#pragma once

#include <stdint.h>

/* Returns once they are dropped. `anchor` is the mount's descriptor of /dev/fuse. */
void page_dropper_drop(int anchor, uint64_t ino);

/* Drops those of each inode (u64) that comes over `socket` and echoes it, until that closes. */
void page_dropper_serve(int socket, int anchor);

/* The other end of that. A negative errno if the dropper has gone. */
int page_dropper_ask(int socket, uint64_t ino);
