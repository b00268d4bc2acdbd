#include "bench/files/fileset.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/clock.h"
#include "bench/files/stamp.h"
#include "bench/run/result_json.h"

const char *const scope_names[] = {"all", "own", "others", NULL};

#define ORDER_OF(left, right) (((left) > (right)) - ((left) < (right)))

static int compare_identities(const struct snapshot_node *left, const struct snapshot_node *right)
{
    return ORDER_OF(left->device, right->device)
               ?: ORDER_OF(left->inode, right->inode) ?: ORDER_OF(left->size, right->size);
}

/* The names of one file come together, with the same one first on every node. */
static int compare_names(const void *left, const void *right, void *nodes)
{
    const struct snapshot_node *ours = (struct snapshot_node *)nodes + *(const size_t *)left;
    const struct snapshot_node *theirs = (struct snapshot_node *)nodes + *(const size_t *)right;

    return compare_identities(ours, theirs)
               ?: ORDER_OF(ours->is_linked, theirs->is_linked) ?: ORDER_OF(ours, theirs);
}

/*
 * The page cache would serve a file's second name. Only a link is doubted, since not every
 * filesystem's inode numbers are unique. A stamped name stays, for it has bytes to answer for.
 */
static int find_aliases(const struct snapshot *tree, bool *is_alias, struct error *err)
{
    size_t *order = calloc(tree->count, sizeof *order);
    struct stamp stamp;

    if (!order)
        return error_no_memory(err);
    for (size_t i = 0; i < tree->count; i++)
        order[i] = i;
    qsort_r(order, tree->count, sizeof *order, compare_names, tree->nodes);
    for (size_t i = 1; i < tree->count; i++) {
        const struct snapshot_node *node = &tree->nodes[order[i]];
        const struct snapshot_node *before = &tree->nodes[order[i - 1]];

        is_alias[order[i]] = node->is_linked && S_ISREG(before->mode) &&
                             compare_identities(before, node) == 0 &&
                             !stamp_parse(node->name, &stamp);
    }
    free(order);
    return 0;
}

bool fileset_is_in_scope(const struct fileset *set, unsigned owner)
{
    return set->scope == SCOPE_ALL || (owner == set->trial->node) == (set->scope == SCOPE_OWN);
}

static void choose_files(struct fileset *set, struct trial *trial, const bool *is_alias)
{
    uint64_t files = 0;
    uint64_t bytes = 0;
    uint64_t dealt = 0;

    for (size_t i = 0; i < set->tree.count; i++) {
        const struct snapshot_node *node = &set->tree.nodes[i];
        struct stamp stamp;

        if (!S_ISREG(node->mode) || is_alias[i])
            continue;
        files++;
        bytes += node->size;
        bool is_stamped = stamp_parse(node->name, &stamp);
        unsigned owner = is_stamped && stamp.node_count == trial->node_count
                             ? stamp.node
                             : (unsigned)(dealt++ % trial->node_count);
        if (!fileset_is_in_scope(set, owner))
            continue;
        set->files[set->count++] = (struct listed_file){node->path, node->size, is_stamped,
                                                        stamp_key(node->name), stamp.size};
        set->bytes += node->size;
        set->largest_bytes = MAX(set->largest_bytes, node->size);
        set->fingerprint += XXH3_64bits_withSeed(node->path, strlen(node->path), node->size);
    }
    if (files < set->tree.files)
        trial_note(trial, "Links to files that are read under another name are left out: %ju.",
                   (uintmax_t)(set->tree.files - files));
    trial_set(trial, "dataset",
              json_pack("{s:o, s:o}", "files", result_count(files), "bytes", result_count(bytes)));
}

static int fill(struct fileset *set, struct trial *trial, struct error *err)
{
    bool *is_alias = calloc(set->tree.count, sizeof *is_alias);

    set->files = calloc(set->tree.files, sizeof *set->files);
    if (!set->files || !is_alias) {
        free(is_alias);
        return error_no_memory(err);
    }
    int rc = set->tree.has_links ? find_aliases(&set->tree, is_alias, err) : 0;
    if (rc == 0)
        choose_files(set, trial, is_alias);
    free(is_alias);
    return rc;
}

int fileset_list(struct fileset *set, struct trial *trial, const char *folder, enum scope scope,
                 struct error *err)
{
    const struct snapshot *tree = &set->tree;
    int64_t start_ns = clock_now_ns();

    *set = (struct fileset){trial, scope};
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
    if (fill(set, trial, err) < 0)
        return err->code;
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
