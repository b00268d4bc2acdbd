/* Links over stream sockets, which TCP and shm both are. A payload follows its frame. */
#pragma once

#include "transport/link.h"

struct stream {
    struct link link;
    int fd;
    struct event *readable;
    struct event *writable;

    /* Shm's part: on a worker the arena that it lends, and on a mount the arena as mapped. */
    const struct region *lent;
    struct region borrowed;
    int fd_to_pass; /* goes with the next bytes, and is then closed; or -1 */
    int passed_fd;
    bool lingering;
    bool peer_closed;

    size_t sent; /* of the first of the queue, payload included */

    /* A frame whose payload is still arriving. */
    struct frame pending;
    uint8_t *landing;
    size_t payload_size;
    size_t payload_left;

    size_t input_size;
    uint8_t input[4 * (WIRE_PREFIX_BYTES + WIRE_FRAME_MAX)];
};

/* Takes `fd`, even on failure. It does not block, and is connected or connecting. */
int stream_create(int fd, enum transport_kind kind, struct loop *loop, struct stream **out,
                  struct error *err);

/* Makes a link of a connection that was accepted, or closes it. */
typedef int stream_accept_fn(int fd, const struct listen_request *request, struct stream **out,
                             struct error *err);

/* Listens on `fd`, which is bound and does not block. Takes it, even on failure. */
int stream_listen(int fd, const struct listen_request *request, stream_accept_fn *accept,
                  struct listener **out, struct error *err);
