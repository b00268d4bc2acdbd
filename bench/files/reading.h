/*
 * What `read` and `epochs` share: phases in which threads read blocks. The page cache is emptied
 * before each, the bytes are checked, and the phase says what served them.
 *
 * A file that `fsbench write` made is checked against its name. Of any other nobody knows the right
 * bytes, so its blocks are hashed, and reading_recheck() reads them again.
 */
#pragma once

#include "bench/files/reader.h"
#include "bench/run/meter.h"

/* How many reads one node remembers for reading_recheck(), at 32 bytes each. */
#define READING_RECHECKS_MAX (1U << 20)

struct reading_config {
    const struct fileset *set;
    unsigned threads;
    size_t block_bytes;
    enum access access;
    bool is_random, verifies, keeps_page_cache;
};

/* The keys of its phases that add up across nodes. */
#define READING_SUMS "served", "origin_bytes", "verified_bytes", "dropping_seconds"

struct reading;

int reading_create(struct trial *trial, const struct reading_config *config, struct reading **out,
                   struct error *err);

/* NULL is allowed. */
void reading_free(struct reading *reading);

/* Sets `threads` and the hook itself. If it succeeds, reading_end() is due. */
int reading_begin(struct reading *reading, struct meter_config config, struct meter **meter,
                  struct error *err);

/*
 * Each lane is for one thread at a time. Counts the bytes, and the file at its last block, or else
 * the failure. Returns the time that the read took, without the check, or -1.
 */
int64_t reading_take(struct reading *reading, unsigned lane, struct block_of_file block);

/* Whether a block of this phase has failed. */
bool reading_has_failed(const struct reading *reading);

/* Between two passes of a phase, with the threads at rest and the clock running. */
int reading_drop_pages(struct reading *reading, struct error *err);

/* Returns the phase, for trial_add_phase(). */
json_t *reading_end(struct reading *reading);

/* After the last phase. Adds the phase "recheck", if any node has something to read again. */
int reading_recheck(struct reading *reading, struct error *err);
