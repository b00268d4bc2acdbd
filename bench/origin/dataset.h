/*
 * A dataset that is computed from a seed and never stored, so its size costs nothing. Its paths are
 * GROUP/FOLDER/FILE, as in small/0001/0001042.bin. Once created it is read-only, for any thread.
 */
#pragma once

#include <stdbool.h>

#include "base/error.h"

#define DATASET_GROUPS_MAX 8
#define DATASET_NAME_MAX 32

/* Files of one size. */
struct dataset_group {
    const char *name; /* letters and digits; outlives the dataset; NULL in an unused group */
    uint64_t files;
    uint64_t file_bytes;
    uint64_t files_per_folder; /* at least 1 */
};

struct dataset_shape {
    uint64_t seed;
    struct dataset_group groups[DATASET_GROUPS_MAX];
};

enum dataset_level { DATASET_TOP, DATASET_GROUP, DATASET_FOLDER, DATASET_FILE };

/* Zeroed, it is the top. */
struct dataset_node {
    enum dataset_level level;
    char name[DATASET_NAME_MAX];
    size_t group;
    uint64_t number;  /* among the group's folders or files */
    uint64_t size;    /* of a file */
    uint64_t version; /* of a file: with the size, it decides the bytes */
};

struct dataset;

/* About `bytes` in all: eight large files, as shards are, and some small ones, as images are. */
struct dataset_shape dataset_mixed_shape(uint64_t bytes);

int dataset_create(const struct dataset_shape *shape, struct dataset **out, struct error *err);
void dataset_free(struct dataset *dataset);

/* False if there is no such path. "" is the top. */
bool dataset_find(const struct dataset *dataset, const char *path, struct dataset_node *node);

/* False past the last of `parent`'s entries. */
bool dataset_child(const struct dataset *dataset, const struct dataset_node *parent, uint64_t index,
                   struct dataset_node *child);

/*
 * The bytes of `file` at `offset`, which last as long as the dataset. `size` says how many are
 * wanted, within the file, and is lowered to how many lie together.
 */
const void *dataset_bytes(const struct dataset *dataset, const struct dataset_node *file,
                          uint64_t offset, size_t *size);
