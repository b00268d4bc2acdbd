/*
 * A list of records in a file without a name, for what may be too long for memory. It is written,
 * and then read from the start any number of times. One thread at a time.
 */
#pragma once

#include <stdio.h>

#include "base/bytes.h"
#include "base/error.h"

#define SPOOL_RECORD_MAX 8192

struct spool {
    FILE *file;
    int fd;
    bool is_in_memory; /* since the disk was full */
    const char *folder;
    uint64_t bytes;
    uint8_t record[SPOOL_RECORD_MAX];
};

/* `folder` outlives it, and `spool` stays where it is. */
int spool_open(struct spool *spool, const char *folder, struct error *err);

/* A zeroed one is allowed. */
void spool_close(struct spool *spool);

int spool_add(struct spool *spool, const struct writer *record, struct error *err);
int spool_rewind(struct spool *spool, struct error *err);

/* Returns 1 with a record, which lasts until the next call, or 0 at the end. */
int spool_next(struct spool *spool, struct reader *record, struct error *err);
