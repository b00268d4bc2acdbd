/*
 * How an arena that outlasts its process lies in its file. It never leaves the host, so it has that
 * host's byte order.
 *
 *     label | blocks | roster | records
 *
 * A process may be killed between any two stores, but loses none that it has made. So each change
 * takes effect by one atomic store, which comes last. Nothing here is believed for the bytes of a
 * block: its checksum covers them, its name and its size.
 */
#pragma once

#include <stdatomic.h>

#include "cache/roster_layout.h"

#define VAULT_MAGIC "warmfs\0A"
#define VAULT_FORMAT 1
#define VAULT_LABEL_BYTES (64 * KIB)

/* Shims hold read locks here, which keep no block, only the file's size. */
#define VAULT_SHIMS_BYTE (UINT32_MAX - 1)

/* A file of any other shape than the one that is wanted is begun again. */
struct vault_shape {
    uint64_t block_bytes;
    uint64_t capacity;
    uint64_t roster_version;
    uint64_t records_offset;
    uint64_t records_max;
};

/*
 * Each process that opens the file is a generation, from 1. It holds a write lock on byte 0, and
 * each mount that it lets map the file holds a read lock on the byte of that generation's number.
 */
struct vault_label {
    char magic[8]; /* this, the format and the locks stay as they are in every format */
    uint32_t format;
    uint32_t generation;
    struct vault_shape shape;
    _Atomic uint32_t record_count;               /* none beyond has ever been used */
    _Atomic uint32_t seat_lent_in[ROSTER_SEATS]; /* the generation, or 0 if the seat is free */
};

enum record_state {
    RECORD_FREE,
    RECORD_PLACED, /* a block lies there, which is not whole or not to be trusted */
    RECORD_WHOLE,
};

struct record {
    struct block_id id;
    uint32_t size;
    _Atomic uint64_t offset; /* in the file. While it is free: the next free record's number */
    uint64_t checksum;       /* if it is whole */
    /* The earliest generation whose mounts may be replying from the block, or 0. */
    _Atomic uint32_t lent_since;
    _Atomic uint8_t state;
    _Atomic uint8_t was_kept;
};

_Static_assert(sizeof(struct vault_label) == 320 && sizeof(struct record) == 48,
               "later releases rely on this layout");
