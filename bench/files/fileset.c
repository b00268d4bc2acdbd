#include "bench/files/fileset.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/clock.h"
#include "bench/files/stamp.h"
#include "bench/run/result_json.h"

const char *const scope_names[] = {"all", "own", "others", NULL};

static void choose_files(struct fileset *set, enum scope scope)
{
    const struct trial *trial = set->trial;
    uint64_t dealt = 0;

    for (size_t i = 0; i < set->tree.count; i++) {
        const struct snapshot_node *node = &set->tree.nodes[i];
        struct stamp stamp;

        if (!S_ISREG(node->mode))
            continue;
        bool is_stamped = stamp_parse(node->name, &stamp);
        uint64_t owner = is_stamped && stamp.node_count == trial->node_count
                             ? stamp.node
                             : dealt++ % trial->node_count;
        if (scope != SCOPE_ALL && (owner == trial->node) != (scope == SCOPE_OWN))
            continue;
        set->files[set->count++] = (struct listed_file){node->path, node->size, is_stamped,
                                                        stamp_key(node->name), stamp.size};
        set->bytes += node->size;
        set->fingerprint += XXH3_64bits_withSeed(node->path, strlen(node->path), node->size);
    }
}

int fileset_list(struct fileset *set, struct trial *trial, const char *folder, enum scope scope,
                 struct error *err)
{
    const struct snapshot *tree = &set->tree;
    int64_t start_ns = clock_now_ns();

    *set = (struct fileset){trial};
    if (snapshot_take_in(&set->tree, trial, folder, err) < 0)
        return err->code;
    if (trial->repeat == 0)
        trial_set(trial, "listing_seconds",
                  json_real((double)(clock_now_ns() - start_ns) / NS_PER_S));
    if (tree->links_out > 0)
        trial_note(trial, "Links that lead out of the directory are not read under an agent: %ju.",
                   (uintmax_t)tree->links_out);
    if (tree->files == 0)
        return error_set(err, -ENOENT, "%s has no files to read; fsbench write makes some", folder);
    trial_set(trial, "dataset",
              json_pack("{s:o, s:o}", "files", result_count(tree->files), "bytes",
                        result_count(tree->bytes)));
    set->files = calloc(tree->files, sizeof *set->files);
    if (!set->files)
        return error_no_memory(err);
    choose_files(set, scope);
    if (set->count == 0)
        return error_set(err, -ENOENT, "--scope %s leaves this node none of the %ju files in %s",
                         scope_names[scope], (uintmax_t)tree->files, folder);
    return 0;
}

void fileset_free(struct fileset *set)
{
    free(set->files);
    snapshot_free(&set->tree);
    *set = (struct fileset){0};
}

int fileset_open(const struct fileset *set, const struct listed_file *file, int flags)
{
    return trial_open(set->trial, set->tree.folder, file->path, O_RDONLY | flags, 0);
}

void fileset_conclude(json_t *result)
{
    json_t *parameters = json_object_get(result, "parameters");
    const json_t *dataset = json_object_get(result, "dataset");

    json_object_set(parameters, "files", json_object_get(dataset, "files"));
    json_object_set(parameters, "dataset_bytes", json_object_get(dataset, "bytes"));
}
