/*
 * A folder of fsbench's own, with numbered empty files spread over its subfolders. It remembers
 * which names it has made, and removes those and no others.
 */
#pragma once

#include "base/options.h"
#include "bench/run/trial.h"

/* Each is held open. */
#define SCRATCH_FOLDERS_MAX 1000
#define SCRATCH_NAME_BYTES 64
#define SCRATCH_PATH_BYTES 128

struct scratch {
    struct trial *trial;
    int parent, fd;
    char name[SCRATCH_NAME_BYTES];
    size_t folder_count, file_count;
    size_t folders_made;
    int folders[SCRATCH_FOLDERS_MAX]; /* or a negative errno */
    uint8_t *names;                   /* for each file, those of its two names that may exist */
};

/* What the folder of `node` is called in this repeat. */
void scratch_name(const struct trial *trial, unsigned node, char name[SCRATCH_NAME_BYTES]);

/* Makes the folders in `parent`, which outlives it. On failure too, scratch_remove() is due. */
int scratch_make(struct scratch *scratch, struct trial *trial, int parent, size_t folders,
                 size_t files, struct error *err);

/* Works on after Ctrl-C. Does nothing to a zeroed one. Fails if anything stays. */
int scratch_remove(struct scratch *scratch, unsigned threads, struct error *err);

/* Paths below the parent, as they are in the folder `name`, which may be another node's. */
int scratch_add_folders(const struct scratch *scratch, const char *name, struct strings *folders,
                        struct error *err);
void scratch_new_file(const struct scratch *scratch, const char *name, size_t file,
                      char path[SCRATCH_PATH_BYTES]);

/* Any thread, one at a time for each file. They go in this order. */
int scratch_create(struct scratch *scratch, size_t file, struct error *err);
int scratch_rename(struct scratch *scratch, size_t file, struct error *err);
int scratch_delete(struct scratch *scratch, size_t file, struct error *err);
