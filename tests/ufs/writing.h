/* Changing a store through the code under test, and looking at the result without it. */
#pragma once

#include "tests/ufs/store.h"
#include "ufs/upload.h"

#define PART (5 * MIB) /* the least that MinIO takes */
#define SMALL_PARTS ((struct ufs_limits){.parts = {.bytes = PART, .copy_bytes = 2 * PART}})
#define NO_ATTRIBUTES (&(struct attributes){0})

/* A local file and its upload. */
struct staged {
    struct store *store;
    const char *name;
    const char *journal;
    int fd;
    const char *folder; /* of the file, which is "data", and the journal */
    struct upload *upload;
    struct stored stored;
};

/* What the hooks of a move have heard. */
struct moving {
    struct ufs_move move;
    struct store *store;
    const char *witness; /* optional: a name that `witness_was_there` is about, on arrival */
    void (*on_arrival)(struct store *store); /* optional */
    const char *journal;                     /* optional: for one copy at a time */
    bool witness_was_there;
    unsigned copies, arrivals;
    char below[PATH_LENGTH_MAX + 1]; /* of the last copy */
    char new_version[VERSION_LENGTH_MAX + 1];
};

/* The path in the store of a name from the source's prefix. */
const char *store_path(const struct store *store, const char *name);

/* By a stat. It lasts until the test ends. */
const char *store_version(struct store *store, const char *name);

void staged_open(struct staged *staged, struct store *store, const char *name);
void staged_write(struct staged *staged, uint64_t seed, uint64_t offset, uint64_t size);
void staged_resize(struct staged *staged, uint64_t size);
int staged_publish(struct staged *staged, const struct attributes *attributes, struct error *err);

/* Publishes, checks the store's bytes and version, and closes. */
void staged_finish(struct staged *staged);

/* Checks that nothing unfinished is left. */
void staged_close(struct staged *staged);

/* `version` is NULL for a directory. Of `moving`, only what is optional may be set. */
int store_move(struct store *store, const char *from, const char *to, const char *version,
               struct moving *moving, struct error *err);

/* The rest read the store directly. A name that ends in a slash is a marker or a directory. */

bool store_has(const struct store *store, const char *name);
bool store_holds(const struct store *store, const char *name, uint64_t seed, size_t size);

/* Multipart uploads of that name, or temporaries in the source's top that have a name. */
int store_unfinished(const struct store *store, const char *name);

/* How many bytes of that upload have arrived, at least. */
uint64_t staged_bytes_sent(const struct staged *staged);

/* On S3, how many keys lie under a folder, up to 1,000. */
int store_count_keys(const struct store *store, const char *folder);
