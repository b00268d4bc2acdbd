/*
 * The local folder in which written files lie until the store has them, under one limit on their
 * lengths. Any thread; most calls wait for the disk.
 *
 *   format          "warmfs staging 1"
 *   ID              a file's bytes
 *   ID.to           a link whose text is where they are bound; from their publishing until it works
 *   ID.N.upload     an upload's journal
 *
 * A file with such a link is kept, through restarts too, until the user removes it. So is one that
 * is read-only, which stands in for the link on a full disk.
 */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

#define STAGED_ID_BYTES 48
#define STAGING_UNKNOWN_DESTINATION "(not recorded)"

struct staging;

/* One file in the folder. It is removed when its last hold ends, unless it is marked. */
struct staged;

struct staging_config {
    const char *folder; /* exists, is this process's alone, and outlives the staging */
    uint64_t bytes;     /* the limit, or else: */
    unsigned percent;   /* of the disk's free space */
};

struct staging_usage {
    uint64_t limit_bytes;
    uint64_t used_bytes; /* kept files included */
    uint64_t free_bytes; /* by the limit and by the disk */
    uint64_t kept_files;
};

struct kept_file {
    const char *file;
    const char *destination;
    uint64_t bytes;
};

/* Until staging_take_stock(), files can only be adopted. */
int staging_open(const struct staging_config *config, struct staging **out, struct error *err);

/* Removes what an earlier process was writing and nobody has adopted, and logs what it has kept. */
void staging_take_stock(struct staging *staging);

/* Once no file is held. NULL is allowed. */
void staging_close(struct staging *staging);

/* -EPROTO if a later release has used the folder. It changes nothing. */
int staging_check_format(const char *folder, struct error *err);

const char *staging_folder(const struct staging *staging);
struct staging_usage staging_usage(struct staging *staging);

/* It never waits: kept files are as last counted, and `free_bytes` is by the limit alone. */
struct staging_usage staging_known_usage(struct staging *staging);

/* Notices the kept files that the user has removed. */
void staging_recount_kept(struct staging *staging);

/* These two visit what nobody holds any more, and the journals of earlier processes. */
void staging_visit_kept(struct staging *staging,
                        void (*visit)(void *arg, const struct kept_file *kept), void *arg);
void staging_visit_journals(struct staging *staging, void (*visit)(void *arg, const char *journal),
                            void *arg);

/* An empty file, with one hold. */
int staged_create(struct staging *staging, struct staged **out, struct error *err);

/* A file that an earlier process held, as that left it, with one hold. */
int staged_adopt(struct staging *staging, const char *id, struct staged **out, struct error *err);

/* It never waits. */
void staged_hold(struct staged *staged);

/* NULL is allowed. */
void staged_let_go(struct staged *staged);

/* As staged_let_go(), and leaves the file for another process to adopt. */
void staged_pass_on(struct staged *staged);

const char *staged_id(const struct staged *staged);
int staged_fd(const struct staged *staged);
const char *staged_path(const struct staged *staged);

/* Returns how many bytes there were: all, up to the end of the file. 1 GiB at most. */
int staged_read(const struct staged *staged, uint64_t offset, void *bytes, size_t size,
                struct error *err);

/* A name that has not been given before. */
void staged_name_journal(struct staged *staged, char out[PATH_MAX]);

/* The rest are for one thread at a time. */

/*
 * -ENOSPC beyond the limit, after a wait for room that others are about to give back. After a
 * failure the file has its old length, and the range may hold anything.
 */
int staged_write(struct staged *staged, uint64_t offset, const void *bytes, size_t size,
                 struct error *err);
int staged_resize(struct staged *staged, uint64_t size, struct error *err);
uint64_t staged_size(const struct staged *staged);

/* Marks it as bound for `destination`. staged_end_publishing() is due, on failure too. */
int staged_begin_publishing(struct staged *staged, const char *destination, struct error *err);

/* Takes the mark off, or else makes the file durable. */
void staged_end_publishing(struct staged *staged, bool has_arrived);

/* Takes off any mark, such as an earlier process's. */
void staged_unmark(struct staged *staged);

/* Marks it, durably, with no attempt to publish. */
int staged_keep(struct staged *staged, const char *destination, struct error *err);
