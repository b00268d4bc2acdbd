#include "bench/files/census.h"

#include <stdlib.h>

#include "base/text.h"
#include "bench/files/stamp.h"

/* In the order of sorting: the first two tell a dataset, and the first three one node's part. */
enum { HOME, NONCE, NODE, NUMBER, KEYS };

struct member {
    uint64_t keys[KEYS];
    const struct snapshot_node *file;
};

static int compare_members(const void *left, const void *right)
{
    const uint64_t *ours = ((const struct member *)left)->keys;
    const uint64_t *theirs = ((const struct member *)right)->keys;

    for (int key = 0; key < KEYS; key++)
        if (ours[key] != theirs[key])
            return ours[key] < theirs[key] ? -1 : 1;
    return 0;
}

static size_t list_members(const struct snapshot *tree, struct member *members)
{
    size_t count = 0;

    for (const struct snapshot_node *file = tree->nodes; file < tree->nodes + tree->count; file++) {
        const struct snapshot_node *folder = &tree->nodes[file->parent];
        struct stamp stamp;

        if (S_ISREG(file->mode) && text_starts_with(folder->name, STAMP_FOLDER_PREFIX) &&
            stamp_parse(file->name, &stamp))
            members[count++] =
                (struct member){{folder->parent, stamp.nonce, stamp.node, stamp.number}, file};
    }
    qsort(members, count, sizeof *members, compare_members);
    return count;
}

/* The next that differs from `first` in a key up to `last_key`, or `end`. */
static const struct member *skip_alike(const struct member *first, const struct member *end,
                                       int last_key)
{
    for (const struct member *member = first; member < end; member++)
        for (int key = 0; key <= last_key; key++)
            if (member->keys[key] != first->keys[key])
                return member;
    return end;
}

static int check_part(const struct fileset *set, const struct member *first,
                      const struct member *end, struct error *err)
{
    const char *home = set->tree.nodes[first->keys[HOME]].path;
    char name[STAMP_NAME_BYTES];
    uint64_t present = 0;
    uint64_t gap = 0;
    struct stamp stamp;

    (void)stamp_parse(first->file->name, &stamp);
    for (const struct member *member = first; member < end;
         member = skip_alike(member, end, NUMBER)) {
        gap += member->keys[NUMBER] == gap;
        present++;
    }
    if (present >= stamp.count ||
        (stamp.node_count == set->trial->node_count && !fileset_is_in_scope(set, stamp.node)))
        return 0;
    stamp.number = gap;
    stamp_name(&stamp, name);
    return error_set(err, -ENOENT,
                     "the dataset%s%s lacks %ju of the %ju files of node %u, first %s",
                     *home ? " in " : "", home, (uintmax_t)(stamp.count - present),
                     (uintmax_t)stamp.count, stamp.node, name);
}

static int check_dataset(struct trial *trial, const struct fileset *set, const struct member *first,
                         const struct member *end, struct error *err)
{
    unsigned parts = 0;
    struct stamp stamp;

    (void)stamp_parse(first->file->name, &stamp);
    for (const struct member *next; first < end; first = next, parts++) {
        next = skip_alike(first, end, NODE);
        if (check_part(set, first, next, err) < 0)
            return err->code;
    }
    if (parts < stamp.node_count && set->scope != SCOPE_OWN)
        trial_note(trial,
                   "Only %u of the %u nodes that wrote a dataset have files here. If they shared "
                   "the directory, the rest is lost.",
                   parts, stamp.node_count);
    return 0;
}

int census_take(struct trial *trial, const struct fileset *set, struct error *err)
{
    struct member *members = calloc(set->tree.files, sizeof *members);
    int rc = 0;

    if (!members)
        return error_no_memory(err);
    const struct member *end = members + list_members(&set->tree, members);
    for (const struct member *first = members, *next; rc == 0 && first < end; first = next) {
        next = skip_alike(first, end, NONCE);
        rc = check_dataset(trial, set, first, next, err);
    }
    free(members);
    return rc;
}
