/*
 * A file is a row of stripes, and each stripe is a window into one pool of random bytes, at a place
 * hashed from the file and the stripe. So serving needs no copy, the pool stays in the processor's
 * cache, and yet bytes from the wrong file or offset are different bytes.
 */
#include "bench/origin/dataset.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#define STRIPE_BYTES (64 * KIB)
#define WINDOWS MIB

#define MIXED_LARGE_FILES 8
#define MIXED_SMALL_FILE_BYTES (110 * KIB)
#define MIXED_BYTES_PER_SMALL_FILE (16 * MIB)

struct dataset {
    struct dataset_shape shape;
    uint64_t pool[(WINDOWS + STRIPE_BYTES) / sizeof(uint64_t)];
};

static uint64_t mix(uint64_t seed, uint64_t number)
{
    return XXH3_64bits_withSeed(&number, sizeof number, seed);
}

struct dataset_shape dataset_mixed_shape(uint64_t bytes)
{
    return (struct dataset_shape){
        .seed = 1,
        .groups = {{"large", MIXED_LARGE_FILES, bytes / MIXED_LARGE_FILES, 1000},
                   {"small", MAX(bytes / MIXED_BYTES_PER_SMALL_FILE, 1), MIXED_SMALL_FILE_BYTES,
                    1000}},
    };
}

int dataset_create(const struct dataset_shape *shape, struct dataset **out, struct error *err)
{
    struct dataset *dataset = malloc(sizeof *dataset);

    if (!dataset)
        return error_no_memory(err);
    dataset->shape = *shape;
    for (size_t i = 0; i < ARRAY_SIZE(dataset->pool); i++)
        dataset->pool[i] = mix(shape->seed, i);
    *out = dataset;
    return 0;
}

void dataset_free(struct dataset *dataset)
{
    free(dataset);
}

bool dataset_child(const struct dataset *dataset, const struct dataset_node *parent, uint64_t index,
                   struct dataset_node *child)
{
    const struct dataset_group *group = &dataset->shape.groups[parent->group];

    *child = (struct dataset_node){.level = parent->level + 1, .group = parent->group};
    switch (parent->level) {
    case DATASET_TOP:
        if (index >= DATASET_GROUPS_MAX || !dataset->shape.groups[index].name)
            return false;
        child->group = index;
        (void)snprintf(child->name, sizeof child->name, "%s", dataset->shape.groups[index].name);
        return true;
    case DATASET_GROUP:
        child->number = index;
        (void)snprintf(child->name, sizeof child->name, "%04" PRIu64, index);
        return index < round_up(group->files, group->files_per_folder) / group->files_per_folder;
    case DATASET_FOLDER:
        child->number = parent->number * group->files_per_folder + index;
        child->size = group->file_bytes;
        child->version = mix(mix(dataset->shape.seed, parent->group), child->number);
        (void)snprintf(child->name, sizeof child->name, "%07" PRIu64 ".bin", child->number);
        return index < group->files_per_folder && child->number < group->files;
    case DATASET_FILE:
        break;
    }
    return false;
}

/* Moves `node` to its entry that is called by the first `length` bytes of `name`. */
static bool descend(const struct dataset *dataset, struct dataset_node *node, const char *name,
                    size_t length)
{
    const struct dataset_node parent = *node;
    /* Below the top, a name tells the only place where it can be. */
    uint64_t index = parent.level == DATASET_TOP ? 0 : strtoull(name, NULL, 10);

    if (parent.level == DATASET_FOLDER)
        index %= dataset->shape.groups[parent.group].files_per_folder;
    while (dataset_child(dataset, &parent, index++, node)) {
        if (strlen(node->name) == length && memcmp(node->name, name, length) == 0)
            return true;
        if (parent.level != DATASET_TOP)
            break;
    }
    return false;
}

bool dataset_find(const struct dataset *dataset, const char *path, struct dataset_node *node)
{
    *node = (struct dataset_node){0};
    while (*path) {
        size_t length = strcspn(path, "/");

        if (!descend(dataset, node, path, length))
            return false;
        path += length + (path[length] == '/');
    }
    return true;
}

const void *dataset_bytes(const struct dataset *dataset, const struct dataset_node *file,
                          uint64_t offset, size_t *size)
{
    uint64_t window = mix(file->version, offset / STRIPE_BYTES) % WINDOWS;

    *size = MIN(*size, STRIPE_BYTES - offset % STRIPE_BYTES);
    return (const uint8_t *)dataset->pool + window + offset % STRIPE_BYTES;
}
