/*
 * What the readers must see: the source's files as the origin itself gives them, kept as a hash
 * for each chunk. Read-only once made, for any thread.
 */
#pragma once

#include "bench/cloud/cloud.h"

#define TRUTH_CHUNK_BYTES (64 * KIB)

/* Starts zeroed. */
struct truth {
    const struct cloud *cloud;
    uint64_t *first_chunks; /* for each file, and one beyond the last */
    uint64_t *hashes;
};

/* Reads all of the cloud's files. On failure too, truth_free() is due. */
int truth_learn(struct truth *truth, const struct cloud *cloud, struct trial *trial,
                struct error *err);

void truth_free(struct truth *truth);

/* Half of the time any file is as likely as another, and otherwise any byte. */
const struct cloud_file *truth_pick(const struct truth *truth, uint64_t random);

/* Of whole chunks, the file's last included. -EILSEQ names the first that is wrong. */
int truth_check(const struct truth *truth, const struct cloud_file *file, uint64_t offset,
                const uint8_t *bytes, size_t size, struct error *err);

/* The files in one folder, in any order. Starts zeroed. */
struct roll {
    uint64_t count, digest;
};

void roll_add(struct roll *roll, const char *name);

/* Of the folder that holds `file`. False if a limit may have left some of them out. */
bool truth_roll(const struct truth *truth, const struct cloud_file *file, struct roll *out);
