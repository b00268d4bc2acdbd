#include "cache/amend.h"

#include <stdio.h>
#include <sys/stat.h>

#include "base/array.h"
#include "base/clock.h"
#include "cache/names.h"

/* The directories whose children have yet to get their new paths. */
struct backlog {
    const struct renaming *renaming; /* NULL if a dead process began it */
    struct renaming_row top;
    uint64_t *inos;
    size_t count, capacity;
};

struct holding {
    uint64_t ino;
    int64_t seen_ns;
    bool is_refused;
    struct node_copy copy;
};

struct amending {
    uint64_t ino;
    const struct amendment *amendment;
};

struct removal {
    uint64_t directory;
    const char *name;
    int64_t as_of_ns;
};

static int hold(struct names *names, MDB_txn *txn, void *arg)
{
    struct holding *holding = arg;
    struct node *node = &holding->copy.node;
    int code = names_get_named(names, txn, holding->ino, &holding->copy);

    holding->is_refused = code == 0 && (node->stale || node->standing == NAME_GONE);
    if (code != 0 || holding->is_refused)
        return code;
    holding->seen_ns = node->seen_ns;
    node->is_held = true;
    node->seen_ns = NODE_ALWAYS;
    return tables_put_node(&names->database, txn, node) ?: names_link(names, txn, node);
}

int namespace_hold(struct names *names, uint64_t ino, int64_t *seen_ns, struct error *err)
{
    struct holding holding = {ino};

    if (names_write(names, hold, &holding, err) < 0)
        return err->code;
    if (holding.is_refused)
        return error_set(err, -ESTALE, "/%s has been replaced or removed", holding.copy.node.path);
    *seen_ns = holding.seen_ns;
    return 0;
}

static int let_go(struct names *names, MDB_txn *txn, void *arg)
{
    struct holding *holding = arg;
    struct node *node = &holding->copy.node;
    int code = names_get_named(names, txn, holding->ino, &holding->copy);

    if (code != 0 || !node->is_held)
        return code;
    node->is_held = false;
    node->seen_ns = node->named_ns = holding->seen_ns;
    code = tables_put_node(&names->database, txn, node);
    return code != 0 || node->standing == NAME_GONE ? code : names_link(names, txn, node);
}

int namespace_let_go(struct names *names, uint64_t ino, int64_t seen_ns, struct error *err)
{
    return names_write(names, let_go, &(struct holding){ino, seen_ns}, err);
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
    node->stale |= amendment->makes_stale;
    if (amendment->version) {
        entry->version = amendment->version;
        node->is_draft = false;
        note_new_identity(node, amendment->store, amendment->salt);
    }
}

static int amend(struct names *names, MDB_txn *txn, void *arg)
{
    const struct amending *amending = arg;
    struct node_copy copy;
    int code = tables_get_node(&names->database, txn, amending->ino, &copy.node, copy.record);

    if (code != 0)
        return code;
    apply(&copy.node, amending->amendment);
    return tables_put_node(&names->database, txn, &copy.node);
}

int namespace_amend(struct names *names, uint64_t ino, const struct amendment *amendment,
                    struct error *err)
{
    return names_write(names, amend, &(struct amending){ino, amendment}, err);
}

/* The row leads to no node, since one that came back would bring along the kernel's old pages. */
static int put_tombstone(struct names *names, MDB_txn *txn, uint64_t directory, const char *name,
                         int64_t as_of_ns)
{
    return tables_put_name(&names->database, txn, directory, name,
                           (struct name_row){NAME_ROW_NO_INO, as_of_ns, as_of_ns, NAME_GONE});
}

static int mark_removed(struct names *names, MDB_txn *txn, uint64_t directory, const char *name)
{
    struct node_copy copy;
    struct name_row row;
    int code = tables_get_name(&names->database, txn, directory, name, &row);

    if (code != 0 || row.ino == NAME_ROW_NO_INO)
        return code == MDB_NOTFOUND ? 0 : code;
    code = tables_get_node(&names->database, txn, row.ino, &copy.node, copy.record);
    copy.node.is_removed = true;
    return code != 0 ? code : tables_put_node(&names->database, txn, &copy.node);
}

static int remove_name(struct names *names, MDB_txn *txn, void *arg)
{
    const struct removal *removal = arg;
    int code = mark_removed(names, txn, removal->directory, removal->name);

    return code != 0
               ? code
               : put_tombstone(names, txn, removal->directory, removal->name, removal->as_of_ns);
}

int namespace_remove(struct names *names, uint64_t directory, const char *name, int64_t as_of_ns,
                     struct error *err)
{
    return names_write(names, remove_name, &(struct removal){directory, name, as_of_ns}, err);
}

int namespace_check_known(struct names *names, uint64_t directory, const char *name,
                          struct error *err)
{
    struct name_row row;
    MDB_txn *txn;
    int code = names_begin(names, &txn);

    if (code == 0)
        code = tables_get_name(&names->database, txn, directory, name, &row);

    int rc = names_finish(names, txn, code, err);
    return code == MDB_NOTFOUND ? error_set(err, -ESTALE, "%s must be looked up again", name) : rc;
}

static int add_to_backlog(struct backlog *backlog, uint64_t ino)
{
    uint64_t *inos =
        array_make_room(backlog->inos, backlog->count, &backlog->capacity, sizeof *inos);

    if (!inos)
        return ENOMEM;
    backlog->inos = inos;
    inos[backlog->count++] = ino;
    return 0;
}

/* Stores `node` under `folder`. One whose path would be too long is left to be asked about. */
static int put_under(struct names *names, MDB_txn *txn, struct node node, const char *folder,
                     struct backlog *backlog)
{
    char path[PATH_LENGTH_MAX + 1];

    if (path_join(path, folder, node.entry.name) < 0) {
        node.stale = true;
        return tables_put_node(&names->database, txn, &node);
    }
    node.path = path;
    note_new_identity(&node, backlog->top.store, backlog->top.salt);
    int code = S_ISDIR(node.entry.mode) ? add_to_backlog(backlog, node.ino) : 0;
    return code != 0 ? code : tables_put_node(&names->database, txn, &node);
}

static int rename_top(struct names *names, MDB_txn *txn, void *arg)
{
    struct backlog *backlog = arg;
    const struct renaming *renaming = backlog->renaming;
    struct node_copy directory;
    struct node_copy moved;
    struct node *node = &moved.node;

    int code = tables_get_node(&names->database, txn, renaming->directory, &directory.node,
                               directory.record);
    if (code == 0)
        code = tables_get_node(&names->database, txn, renaming->ino, node, moved.record);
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
    if (code == 0 && backlog->count > 0)
        code = tables_put_renaming(&names->database, txn, &backlog->top);
    return code != 0 ? code : names_link(names, txn, node);
}

static int rename_children(struct names *names, MDB_txn *txn, struct name_walk *walk, void *backlog)
{
    struct node_copy directory;
    struct node_copy child;
    int code =
        tables_get_node(&names->database, txn, walk->directory, &directory.node, directory.record);

    for (int i = 0; code == 0 && i < BATCH_ROWS; i++) {
        code = name_walk_next(walk);
        if (code != 0 || walk->row.ino == NAME_ROW_NO_INO)
            continue;
        code = tables_get_node(&names->database, txn, walk->row.ino, &child.node, child.record);
        if (code == 0)
            code = put_under(names, txn, child.node, directory.node.path, backlog);
    }
    return code;
}

static int end_renaming(struct names *names, MDB_txn *txn, void *arg)
{
    return tables_put_renaming(&names->database, txn, NULL);
}

static int work_off(struct names *names, struct backlog *backlog, struct error *err)
{
    if (backlog->count == 0)
        return 0;
    while (backlog->count > 0)
        if (names_change_in_batches(names, backlog->inos[--backlog->count], rename_children,
                                    backlog, err) < 0)
            return err->code;
    return names_write(names, end_renaming, NULL, err);
}

int namespace_rename(struct names *names, const struct renaming *renaming, struct error *err)
{
    struct backlog backlog = {renaming, {renaming->ino, renaming->salt}};

    (void)snprintf(backlog.top.store, sizeof backlog.top.store, "%s", renaming->store);
    int rc = names_write(names, rename_top, &backlog, err);
    if (rc == 0)
        rc = work_off(names, &backlog, err);
    free(backlog.inos);
    return rc;
}

int names_finish_renaming(struct names *names, struct error *err)
{
    struct backlog backlog = {0};
    MDB_txn *txn;
    int code = names_begin(names, &txn);

    if (code == 0)
        code = tables_get_renaming(&names->database, txn, &backlog.top);
    if (code == 0)
        code = add_to_backlog(&backlog, backlog.top.ino);
    int rc = names_finish(names, txn, code, err);
    if (rc == 0)
        rc = work_off(names, &backlog, err);
    free(backlog.inos);
    return rc;
}
