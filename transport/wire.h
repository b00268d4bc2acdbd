/* The frames that links carry, and their one codec. docs/protocol.md gives the layouts. */
#pragma once

#include "base/bytes.h"
#include "transport/account.h"
#include "transport/address.h"
#include "transport/keyring.h"

/* The protocol versions that this build speaks. */
#define WIRE_VERSION_MIN 1
#define WIRE_VERSION_MAX 1

/* On every link, a frame travels behind a prefix: its size, and that of its payload. */
#define WIRE_PREFIX_BYTES 8
#define WIRE_FRAME_MAX (4096 - WIRE_PREFIX_BYTES)

#define NONCE_BYTES 32
#define SHM_NAME_LENGTH_MAX 63
#define RAILS_MAX 8

enum frame_type {
    FRAME_HELLO = 1,
    FRAME_CHALLENGE = 2,
    FRAME_PROOF = 3,
    FRAME_WELCOME = 4,
    FRAME_REFUSAL = 5,
    FRAME_CALL = 6,
    FRAME_REPLY = 7,  /* the bytes are its payload */
    FRAME_SHARED = 8, /* the bytes lie in the arena, until a release */
    FRAME_FAILURE = 9,
    FRAME_RELEASE = 10,
    FRAME_PING = 11,
    FRAME_PONG = 12,
};

/* Where an RDMA Write is to put a reply. Zeroed on other links. */
struct target {
    uint64_t address;
    uint32_t key;
};

/* Where one of a worker's NICs listens for RDMA. */
struct rail_offer {
    union address address;
    bool up;
};

/* What a worker serves on, besides the address that it was reached at. */
struct transport_offer {
    uint8_t kinds; /* a bit for each enum transport_kind that carries calls */
    uint8_t rail_count;
    struct rail_offer rails[RAILS_MAX]; /* each keeps its place while the worker runs */
    char shm_name[SHM_NAME_LENGTH_MAX + 1];
    char rdma_absence[256]; /* why no rail is up, if it was not ruled out by choice */
};

/* Pointers lead into the bytes that the frame was decoded from. */
struct frame {
    enum frame_type type;
    uint32_t id;            /* of a call, in the frames from FRAME_CALL to FRAME_RELEASE */
    struct account account; /* the worker's, in the three that answer a call */
    uint64_t checksum;      /* of the bytes of a REPLY or SHARED, or 0 */
    union {
        struct {
            uint16_t version_min, version_max;
            uint8_t nonce[NONCE_BYTES];
        } hello;
        struct {
            uint16_t version;
            bool needs_key;
            uint8_t nonce[NONCE_BYTES];
        } challenge;
        struct {
            uint8_t signature[SIGNATURE_BYTES];
        } proof;
        struct {
            uint32_t credits;
            struct transport_offer offer;
            uint8_t signature[SIGNATURE_BYTES];
        } welcome;
        struct {
            uint16_t op;
            bool background;
            uint32_t reply_limit;
            struct target target;
            const void *body;
            size_t body_size;
        } call;
        struct {
            uint64_t offset;
            uint32_t size;
        } shared;
        struct {
            int code; /* a negative errno; those that the wire has no status for arrive as -EIO */
            const char *text;
        } failure; /* and a refusal */
    };
};

void frame_put(struct writer *writer, const struct frame *frame);

/* False if the bytes are not exactly one frame. */
bool frame_get(const void *bytes, size_t size, struct frame *out);

/* Writes the prefix and the frame, and returns their size. The frame must fit. */
size_t wire_pack(uint8_t out[WIRE_PREFIX_BYTES + WIRE_FRAME_MAX], const struct frame *frame,
                 size_t payload_size);

/* False if either size is out of bounds. */
bool wire_read_prefix(const uint8_t prefix[WIRE_PREFIX_BYTES], size_t *frame_size,
                      size_t *payload_size);
