#include "cache/amend.h"

#include <sys/stat.h>

#include "base/array.h"
#include "base/clock.h"
#include "cache/names.h"

/* The directories whose children have yet to get their new paths. */
struct backlog {
    const struct renaming *renaming;
    uint64_t *inos;
    size_t count, capacity;
};

int namespace_hold(struct names *names, uint64_t ino, int64_t *seen_ns, struct error *err)
{
    struct node_copy copy;
    struct node *node = &copy.node;
    MDB_txn *txn;
    int code = names_begin(names, 0, &txn);

    if (code == 0)
        code = names_get_named(names, txn, ino, &copy);
    if (code == 0 && (node->stale || node->standing == NAME_GONE)) {
        mdb_txn_abort(txn);
        return error_set(err, -ESTALE, "/%s has been replaced or removed", node->path);
    }
    if (code == 0) {
        *seen_ns = node->seen_ns;
        node->is_held = true;
        node->seen_ns = NODE_ALWAYS;
        code = tables_put_node(&names->tables, txn, node);
    }
    return names_finish(names, txn, code != 0 ? code : names_link(names, txn, node), err);
}

int namespace_let_go(struct names *names, uint64_t ino, int64_t seen_ns, struct error *err)
{
    struct node_copy copy;
    struct node *node = &copy.node;
    MDB_txn *txn;
    int code = names_begin(names, 0, &txn);

    if (code == 0)
        code = names_get_named(names, txn, ino, &copy);
    if (code == 0 && node->is_held) {
        node->is_held = false;
        node->seen_ns = node->named_ns = seen_ns;
        code = tables_put_node(&names->tables, txn, node);
        if (code == 0 && node->standing != NAME_GONE)
            code = names_link(names, txn, node);
    }
    return names_finish(names, txn, code, err);
}

static void note_new_identity(struct node *node, const char *store, uint64_t salt)
{
    node->changed_ns = clock_now_ns();
    if (S_ISREG(node->entry.mode))
        node->key = file_key_of(
            &(struct file_ref){store, node->path, node->entry.version, node->entry.size, salt});
}

static void apply(struct node *node, const struct amendment *amendment)
{
    struct entry *entry = &node->entry;

    if (amendment->size)
        entry->size = *amendment->size;
    if (amendment->mtime_ns)
        entry->mtime_ns = *amendment->mtime_ns;
    if (amendment->ownership) {
        entry->mode =
            (entry->mode & S_IFMT) | (amendment->ownership->mode & (S_ISVTX | ACCESSPERMS));
        entry->uid = amendment->ownership->uid;
        entry->gid = amendment->ownership->gid;
    }
    node->has_own_attributes |= amendment->makes_attributes_own;
    node->is_draft |= amendment->makes_draft;
    node->is_removed |= amendment->makes_removed;
    if (amendment->version) {
        entry->version = amendment->version;
        node->is_draft = false;
        note_new_identity(node, amendment->store, amendment->salt);
    }
}

int namespace_amend(struct names *names, uint64_t ino, const struct amendment *amendment,
                    struct error *err)
{
    struct node_copy copy;
    MDB_txn *txn;
    int code = names_begin(names, 0, &txn);

    if (code == 0)
        code = tables_get_node(&names->tables, txn, ino, &copy.node, copy.record);
    if (code == 0) {
        apply(&copy.node, amendment);
        code = tables_put_node(&names->tables, txn, &copy.node);
    }
    return names_finish(names, txn, code, err);
}

/* The row leads to no node, since one that came back would bring along the kernel's old pages. */
static int put_tombstone(struct names *names, MDB_txn *txn, uint64_t directory, const char *name,
                         int64_t as_of_ns)
{
    return tables_put_name(&names->tables, txn, directory, name,
                           (struct name_row){NAME_ROW_NO_INO, as_of_ns, as_of_ns, NAME_GONE});
}

static int mark_removed(struct names *names, MDB_txn *txn, uint64_t directory, const char *name)
{
    struct node_copy copy;
    struct name_row row;
    int code = tables_get_name(&names->tables, txn, directory, name, &row);

    if (code != 0 || row.ino == NAME_ROW_NO_INO)
        return code == MDB_NOTFOUND ? 0 : code;
    code = tables_get_node(&names->tables, txn, row.ino, &copy.node, copy.record);
    copy.node.is_removed = true;
    return code != 0 ? code : tables_put_node(&names->tables, txn, &copy.node);
}

int namespace_remove(struct names *names, uint64_t directory, const char *name, int64_t as_of_ns,
                     struct error *err)
{
    MDB_txn *txn;
    int code = names_begin(names, 0, &txn);

    if (code == 0)
        code = mark_removed(names, txn, directory, name);
    if (code == 0)
        code = put_tombstone(names, txn, directory, name, as_of_ns);
    return names_finish(names, txn, code, err);
}

/* Stores `node` under `folder`. One whose path would be too long is left to be asked about. */
static int put_under(struct names *names, MDB_txn *txn, struct node node, const char *folder,
                     struct backlog *backlog)
{
    char path[PATH_LENGTH_MAX + 1];

    if (path_join(path, folder, node.entry.name) < 0) {
        node.stale = true;
        return tables_put_node(&names->tables, txn, &node);
    }
    node.path = path;
    note_new_identity(&node, backlog->renaming->store, backlog->renaming->salt);
    if (S_ISDIR(node.entry.mode)) {
        uint64_t *inos =
            array_make_room(backlog->inos, backlog->count, &backlog->capacity, sizeof *inos);
        if (!inos)
            return ENOMEM;
        backlog->inos = inos;
        inos[backlog->count++] = node.ino;
    }
    return tables_put_node(&names->tables, txn, &node);
}

static int rename_top(struct names *names, MDB_txn *txn, const struct renaming *renaming,
                      struct backlog *backlog)
{
    struct node_copy directory;
    struct node_copy moved;
    struct node *node = &moved.node;

    int code = tables_get_node(&names->tables, txn, renaming->directory, &directory.node,
                               directory.record);
    if (code == 0)
        code = tables_get_node(&names->tables, txn, renaming->ino, node, moved.record);
    if (code == 0)
        code = put_tombstone(names, txn, node->parent, node->entry.name, NODE_ALWAYS);
    if (code == 0)
        code = mark_removed(names, txn, renaming->directory, renaming->name);
    if (code != 0)
        return code;
    node->parent = renaming->directory;
    node->entry.name = renaming->name;
    node->seen_ns = NODE_ALWAYS;
    code = put_under(names, txn, *node, directory.node.path, backlog);
    return code != 0 ? code : names_link(names, txn, node);
}

static int rename_children(struct names *names, MDB_txn *txn, struct name_walk *walk, void *backlog)
{
    struct node_copy directory;
    struct node_copy child;
    int code =
        tables_get_node(&names->tables, txn, walk->directory, &directory.node, directory.record);

    for (int i = 0; code == 0 && i < BATCH_ROWS; i++) {
        code = name_walk_next(walk);
        if (code != 0 || walk->row.ino == NAME_ROW_NO_INO)
            continue;
        code = tables_get_node(&names->tables, txn, walk->row.ino, &child.node, child.record);
        if (code == 0)
            code = put_under(names, txn, child.node, directory.node.path, backlog);
    }
    return code;
}

int namespace_rename(struct names *names, const struct renaming *renaming, struct error *err)
{
    struct backlog backlog = {renaming};
    MDB_txn *txn;
    int code = names_begin(names, 0, &txn);

    if (code == 0)
        code = rename_top(names, txn, renaming, &backlog);
    int rc = names_finish(names, txn, code, err);
    while (rc == 0 && backlog.count > 0)
        rc = names_change_in_batches(names, backlog.inos[--backlog.count], rename_children,
                                     &backlog, err);
    free(backlog.inos);
    return rc;
}
