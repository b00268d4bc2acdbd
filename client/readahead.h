/*
 * Notices sequential readers, and says what the worker should load ahead of them. Files are not
 * opened or closed as far as a mount can see, so a stream is known only by its reads, and is
 * forgotten when its place is needed. This is arithmetic alone. Any thread.
 */
#pragma once

#include <stdint.h>

#include "base/error.h"

#define READAHEAD_BYTES_MAX (256 * MIB) /* of one stream */

struct readahead;

/* Bytes of a file. */
struct stretch {
    uint64_t offset;
    uint64_t length;
};

/* All streams together run ahead by no more than a quarter of `cache_bytes`. */
int readahead_create(uint64_t cache_bytes, struct readahead **out, struct error *err);

/* A worker whose cache is full has less room than that. Each stream may still ask for a block. */
void readahead_limit(struct readahead *readahead, uint64_t bytes);

/* NULL is allowed. */
void readahead_destroy(struct readahead *readahead);

/* Takes note of a read. Returns whole blocks that were not asked for yet, or an empty stretch. */
struct stretch readahead_advise(struct readahead *readahead, uint64_t ino, uint64_t file_size,
                                struct stretch read, int64_t now_ms);
