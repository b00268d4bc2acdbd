/* The files under a directory that one node reads. Read-only once made, for any thread. */
#pragma once

#include "bench/snapshot.h"

/* A node owns what it wrote. Other files, and those of another count of nodes, are dealt out. */
enum scope { SCOPE_ALL, SCOPE_OWN, SCOPE_OTHERS };

extern const char *const scope_names[];

struct listed_file {
    const char *path; /* from the directory */
    uint64_t size;
    bool is_stamped; /* `fsbench write` made it, and the next two follow from its name */
    uint64_t key, written_size;
};

struct fileset {
    const struct trial *trial;
    enum scope scope;
    struct snapshot tree;
    struct listed_file *files; /* level by level, and by name within a folder */
    size_t count;
    uint64_t bytes, largest_bytes;
    uint64_t fingerprint; /* of their paths and sizes */
};

/*
 * A file with several names is taken once. Fails if there is no file. Tells the trial of the
 * "dataset" and its "listing_seconds". On failure too, fileset_free() is due.
 */
int fileset_list(struct fileset *set, struct trial *trial, const char *folder, enum scope scope,
                 struct error *err);

void fileset_free(struct fileset *set);

/* Whether it takes the files of the node `owner`. */
bool fileset_is_in_scope(const struct fileset *set, unsigned owner);

/* For reading, with any further `flags`. Returns a descriptor or a negative errno. */
int fileset_open(const struct fileset *set, const struct listed_file *file, int flags);

/* Puts the dataset's size among a result's parameters, since it decides the figures as they do. */
void fileset_conclude(json_t *result);
