/*
 * The four frames that open every link: they agree on a version, and each end proves that it holds
 * a key by signing all that was said. This is the logic alone; its callers move the frames.
 */
#pragma once

#include "transport/transport.h"
#include "transport/wire.h"

struct handshake {
    const struct keyring *keys;
    enum frame_type expected;
    size_t said_size;
    uint8_t said[1024]; /* the transport, then each frame so far, without its signature */
};

void handshake_init(struct handshake *handshake, const struct keyring *keys,
                    enum transport_kind kind, bool is_worker);

/* A mount's steps, in order. -EACCES is a matter of keys. */
int handshake_hello(struct handshake *handshake, struct frame *hello, struct error *err);
int handshake_prove(struct handshake *handshake, const struct frame *challenge, struct frame *proof,
                    struct error *err);
int handshake_finish(struct handshake *handshake, const struct frame *welcome, struct error *err);

/* A worker's steps. The caller fills in the welcome's credits and offer first. */
int handshake_challenge(struct handshake *handshake, const struct frame *hello,
                        struct frame *challenge, struct error *err);
int handshake_welcome(struct handshake *handshake, const struct frame *proof, struct frame *welcome,
                      struct error *err);
