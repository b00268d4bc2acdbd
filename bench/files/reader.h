/* One thread's means of reading blocks: its buffer, and the files that it has open. */
#pragma once

#include "bench/files/dealer.h"

#define READER_OPEN_FILES_MAX 64
#define READER_DIRECT_ALIGNMENT 4096

enum access {
    ACCESS_READ,
    ACCESS_DIRECT, /* O_DIRECT; offsets are multiples of READER_DIRECT_ALIGNMENT */
    ACCESS_TOUCH,  /* a byte of each page of a mapping; the buffer gets nothing */
    ACCESS_COPY,   /* all the bytes of a mapping */
};

struct reader_config {
    const struct fileset *set;
    enum access access;
    size_t block_bytes;  /* the largest */
    bool is_random;      /* the kernel is told not to read ahead */
    unsigned open_files; /* from 1 to READER_OPEN_FILES_MAX */
};

struct open_file {
    const struct listed_file *file; /* NULL in a free slot */
    int fd;
    void *map;
};

struct block_reader {
    const struct reader_config *config;
    uint8_t *buffer;
    struct open_file slots[READER_OPEN_FILES_MAX];
};

/* `config` outlives it. */
int reader_init(struct block_reader *reader, const struct reader_config *config, struct error *err);

/* A zeroed one is allowed. */
void reader_free(struct block_reader *reader);

/*
 * Fills the buffer with the whole block, or fails. It opens the file if it must, and closes it at
 * once if no more of it is likely to be read.
 */
int reader_read(struct block_reader *reader, struct block_of_file block, struct error *err);

/* The kernel cannot drop pages that are mapped. */
void reader_close_files(struct block_reader *reader);
