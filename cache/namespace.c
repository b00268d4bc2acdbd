#include "cache/namespace.h"

#include <inttypes.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/log.h"
#include "cache/names.h"

/* What is known of a node, or of a name in it. */
struct fact {
    uint64_t ino;
    const char *name;
    int64_t as_of_ns;
    uint32_t source;
};

/* One transaction's share of a sighting. */
struct recording {
    const struct sighting *sighting;
    struct reader entries, rest;
    struct writer *shadowed;
    size_t shadowed_size; /* before it */
};

struct batching {
    uint64_t directory;
    int (*batch)(struct names *names, MDB_txn *txn, struct name_walk *walk, void *arg);
    void *arg;
    char after[NAME_LENGTH_MAX + 1];
    struct name_walk walk;
    bool is_at_end;
};

static int follow(struct names *names, MDB_txn *txn, struct name_row row, struct node *node,
                  uint8_t *record)
{
    int code = 0;

    if (row.ino == NAME_ROW_NO_INO)
        *node = (struct node){.stale = true, .entry = {"", "", .mode = S_IFREG}, .path = ""};
    else
        code = tables_get_node(&names->database, txn, row.ino, node, record);
    node->seen_ns = row.seen_ns;
    node->named_ns = row.named_ns;
    node->standing = row.standing;
    return code == MDB_NOTFOUND ? MDB_CORRUPTED : code;
}

static int find(struct names *names, MDB_txn *txn, uint64_t directory, const char *name,
                struct node *node, uint8_t *record)
{
    struct name_row row;
    int code = tables_get_name(&names->database, txn, directory, name, &row);

    return code != 0 ? code : follow(names, txn, row, node, record);
}

int names_get_named(struct names *names, MDB_txn *txn, uint64_t ino, struct node_copy *out)
{
    struct node *node = &out->node;
    struct name_row row;
    int code = tables_get_node(&names->database, txn, ino, node, out->record);

    if (code != 0)
        return code;
    code = tables_get_name(&names->database, txn, node->parent, node->entry.name, &row);
    node->standing = NAME_GONE;
    if (code == 0 && row.ino == ino) {
        node->seen_ns = row.seen_ns;
        node->named_ns = row.named_ns;
        node->standing = row.standing;
    }
    return code == MDB_NOTFOUND ? 0 : code;
}

int namespace_get(struct names *names, uint64_t ino, struct node_copy *out, struct error *err)
{
    MDB_txn *txn;
    int code = names_begin(names, &txn);

    if (code == 0)
        code = tables_get_node(&names->database, txn, ino, &out->node, out->record);

    int rc = names_finish(names, txn, code, err);
    return code == MDB_NOTFOUND ? error_set(err, -ESTALE, "inode %" PRIu64 " is unknown", ino) : rc;
}

int namespace_next(struct names *names, uint64_t after, struct node_copy *out, struct error *err)
{
    uint64_t ino = 0;
    MDB_txn *txn;
    int code = names_begin(names, &txn);

    if (code == 0)
        code = tables_next_ino(&names->database, txn, after, &ino);
    if (code == 0)
        code = tables_get_node(&names->database, txn, ino, &out->node, out->record);

    int rc = names_finish(names, txn, code, err);
    return rc < 0 ? rc : code == 0;
}

int namespace_find(struct names *names, uint64_t directory, const char *name, struct node_copy *out,
                   struct error *err)
{
    MDB_txn *txn;
    int code = names_begin(names, &txn);

    if (code == 0)
        code = find(names, txn, directory, name, &out->node, out->record);

    int rc = names_finish(names, txn, code, err);
    return rc < 0 ? rc : code == 0 && out->node.standing != NAME_GONE;
}

int namespace_scan(struct names *names, uint64_t directory, const char *after,
                   bool (*visit)(void *arg, const struct node *node), void *arg, struct error *err)
{
    struct name_walk walk = {0};
    struct node node;
    MDB_txn *txn;
    int code = names_begin(names, &txn);

    if (code == 0)
        code = name_walk_start(&walk, &names->database, txn, directory, after);
    while (code == 0) {
        code = name_walk_next(&walk);
        if (code != 0 || walk.row.standing == NAME_OMITTED || walk.row.standing == NAME_GONE)
            continue;
        code = follow(names, txn, walk.row, &node, NULL);
        if (code == 0 && !visit(arg, &node))
            break;
    }
    name_walk_end(&walk);
    return names_finish(names, txn, code, err);
}

int names_link(struct names *names, MDB_txn *txn, const struct node *node)
{
    return tables_put_name(&names->database, txn, node->parent, node->entry.name,
                           (struct name_row){node->ino, node->seen_ns,
                                             MAX(node->seen_ns, node->named_ns), node->standing});
}

static int add_node(struct names *names, MDB_txn *txn, struct node *node)
{
    struct lineage *lineage = names->lineage;

    node->ino = lineage_base(lineage, lineage->rebuilds) + lineage->serials++;
    int code = tables_put_node(&names->database, txn, node);
    return code != 0 ? code : names_link(names, txn, node);
}

static int retire_node(struct names *names, MDB_txn *txn, uint64_t ino)
{
    return names->keep_replaced || ino == NAME_ROW_NO_INO
               ? 0
               : tables_delete_node(&names->database, txn, ino);
}

static int graft(struct names *names, MDB_txn *txn, void *arg)
{
    struct node *node = arg;

    return node->ino == NAMESPACE_ROOT ? tables_put_node(&names->database, txn, node)
                                       : add_node(names, txn, node);
}

int namespace_graft(struct names *names, struct node *node, struct error *err)
{
    return names_write(names, graft, node, err);
}

static bool is_same_node(const struct node *known, const struct entry *entry)
{
    if (S_ISDIR(known->entry.mode) || S_ISDIR(entry->mode))
        return S_ISDIR(known->entry.mode) && S_ISDIR(entry->mode);
    return !known->stale && known->entry.size == entry->size &&
           strcmp(known->entry.version, entry->version) == 0;
}

/* Stores give a file's time to the second in one answer and more finely in another. */
static bool has_same_attributes(const struct entry *known, const struct entry *entry)
{
    int64_t unit = S_ISDIR(entry->mode) ? 1 : NS_PER_S;

    return known->mode == entry->mode && known->uid == entry->uid && known->gid == entry->gid &&
           known->mtime_ns / unit == entry->mtime_ns / unit;
}

static int confirm(struct names *names, MDB_txn *txn, const struct node *known, struct node *seen)
{
    int code = 0;

    seen->ino = known->ino;
    seen->listed_ns = known->listed_ns;
    seen->changed_ns = known->changed_ns;
    if (known->stale ||
        !(known->has_own_attributes || has_same_attributes(&known->entry, &seen->entry)))
        code = tables_put_node(&names->database, txn, seen);
    return code != 0 ? code : names_link(names, txn, seen);
}

static int merge(struct names *names, MDB_txn *txn, struct node *seen, struct writer *shadowed)
{
    struct node known;
    int code = find(names, txn, seen->parent, seen->entry.name, &known, NULL);

    if (code != 0)
        return code == MDB_NOTFOUND ? add_node(names, txn, seen) : code;
    if (known.seen_ns > seen->named_ns)
        return 0;
    seen->named_ns = MAX(seen->named_ns, known.named_ns);
    bool was_gone = known.standing == NAME_GONE;
    if (seen->standing == NAME_FOUND && !was_gone)
        seen->standing = known.standing;
    if (entry_is_bare(&seen->entry) && S_ISREG(known.entry.mode) && !was_gone) {
        known.named_ns = seen->named_ns;
        known.standing = seen->standing;
        known.entry.name = seen->entry.name; /* its own lies in a page that the write may move */
        return names_link(names, txn, &known);
    }
    if (is_same_node(&known, &seen->entry))
        return confirm(names, txn, &known, seen);

    bool clash = S_ISDIR(known.entry.mode) != S_ISDIR(seen->entry.mode);
    if (S_ISDIR(known.entry.mode) && shadowed && !was_gone) {
        entry_put(shadowed, &seen->entry);
        return shadowed->failed ? ENOMEM : 0;
    }
    if (clash && !was_gone && known.seen_ns == seen->named_ns) {
        log_warn("hiding the file %s: a directory has the same name", seen->path);
        if (S_ISDIR(known.entry.mode))
            return 0;
    }
    code = retire_node(names, txn, known.ino);
    return code != 0 ? code : add_node(names, txn, seen);
}

static int record_entry(struct names *names, MDB_txn *txn, const struct sighting *sighting,
                        const struct entry *entry, struct writer *shadowed)
{
    const struct node *directory = sighting->directory;
    char path[PATH_LENGTH_MAX + 1];
    struct node seen = {
        .parent = directory->ino,
        .source = directory->source,
        .stale = entry_is_bare(entry),
        .entry = *entry,
        .path = path,
        .listed_ns = NODE_NEVER,
        .seen_ns = entry_is_bare(entry) ? NODE_NEVER : sighting->as_of_ns,
        .named_ns = sighting->as_of_ns,
        .standing = sighting->is_listing ? NAME_LISTED : NAME_FOUND,
    };

    if (!path_name_is_valid(entry->name) || path_join(path, directory->path, entry->name) < 0 ||
        entry->size > FILE_BYTES_MAX) {
        log_warn("hiding '%s' in /%s: its name or size cannot be used", entry->name,
                 directory->path);
        return 0;
    }
    if (S_ISREG(entry->mode))
        seen.key = file_key_of(
            &(struct file_ref){sighting->store, path, entry->version, entry->size, sighting->salt});
    return merge(names, txn, &seen, shadowed);
}

static int record_batch(struct names *names, MDB_txn *txn, void *arg)
{
    struct recording *recording = arg;
    struct entry entry;
    int code = 0;

    recording->rest = recording->entries;
    if (recording->shadowed)
        recording->shadowed->size = recording->shadowed_size;
    for (int i = 0; code == 0 && i < BATCH_ROWS && entry_get(&recording->rest, &entry); i++)
        code = record_entry(names, txn, recording->sighting, &entry, recording->shadowed);
    return code;
}

int namespace_record(struct names *names, const struct sighting *sighting, struct writer *shadowed,
                     struct error *err)
{
    struct recording recording = {sighting, .rest = sighting->entries, .shadowed = shadowed};
    int rc = 0;

    while (rc == 0 && recording.rest.left > 0) {
        recording.entries = recording.rest;
        recording.shadowed_size = shadowed ? shadowed->size : 0;
        rc = names_write(names, record_batch, &recording, err);
        if (recording.rest.failed)
            rc = error_set(err, -EIO, "a malformed entry is in the answer");
    }
    return rc;
}

/* Deals with the walk's current name, which a listing has left out. */
static int sweep_name(struct names *names, struct name_walk *walk, MDB_txn *txn, int64_t as_of_ns)
{
    struct name_row row = walk->row;
    struct node node;

    if (row.standing == NAME_FOUND) {
        row.standing = NAME_OMITTED;
        return name_walk_replace(walk, row);
    }
    int code = follow(names, txn, row, &node, NULL);
    if (code != 0)
        return code;
    if (S_ISDIR(node.entry.mode)) /* it may be somebody's working directory */
        return name_walk_replace(walk, (struct name_row){row.ino, as_of_ns, as_of_ns, NAME_GONE});
    code = name_walk_delete(walk);
    return code != 0 ? code : retire_node(names, txn, row.ino);
}

static int sweep_batch(struct names *names, MDB_txn *txn, struct name_walk *walk, void *arg)
{
    const int64_t as_of_ns = *(const int64_t *)arg;
    int code = 0;

    for (int swept = 0; code == 0 && swept < BATCH_ROWS;) {
        code = name_walk_next(walk);
        if (code == 0 && walk->row.named_ns < as_of_ns && walk->row.standing != NAME_OMITTED) {
            code = sweep_name(names, walk, txn, as_of_ns);
            swept++;
        }
    }
    return code;
}

static int run_batch(struct names *names, MDB_txn *txn, void *arg)
{
    struct batching *batching = arg;
    struct name_walk *walk = &batching->walk;
    int code = name_walk_start(walk, &names->database, txn, batching->directory, batching->after);

    if (code == 0)
        code = batching->batch(names, txn, walk, batching->arg);
    name_walk_end(walk);
    batching->is_at_end = code == MDB_NOTFOUND;
    return batching->is_at_end ? 0 : code;
}

int names_change_in_batches(struct names *names, uint64_t directory,
                            int (*batch)(struct names *names, MDB_txn *txn, struct name_walk *walk,
                                         void *arg),
                            void *arg, struct error *err)
{
    struct batching batching = {directory, batch, arg};

    while (!batching.is_at_end) {
        if (names_write(names, run_batch, &batching, err) < 0)
            return err->code;
        memcpy(batching.after, batching.walk.name, sizeof batching.after);
    }
    return 0;
}

int namespace_sweep(struct names *names, uint64_t directory, int64_t as_of_ns, struct error *err)
{
    return names_change_in_batches(names, directory, sweep_batch, &as_of_ns, err);
}

static int set_listed(struct names *names, MDB_txn *txn, void *arg)
{
    const struct fact *fact = arg;
    struct node node;
    int code = tables_get_node(&names->database, txn, fact->ino, &node, NULL);

    node.listed_ns = fact->as_of_ns;
    return code != 0 ? code : tables_put_node(&names->database, txn, &node);
}

int namespace_set_listed(struct names *names, uint64_t directory, int64_t as_of_ns,
                         struct error *err)
{
    return names_write(names, set_listed, &(struct fact){directory, .as_of_ns = as_of_ns}, err);
}

static int set_source(struct names *names, MDB_txn *txn, void *arg)
{
    const struct fact *fact = arg;
    struct node node;
    int code = tables_get_node(&names->database, txn, fact->ino, &node, NULL);

    node.source = fact->source;
    return code != 0 ? code : tables_put_node(&names->database, txn, &node);
}

int namespace_set_source(struct names *names, uint64_t directory, uint32_t source,
                         struct error *err)
{
    return names_write(names, set_source, &(struct fact){directory, .source = source}, err);
}

static int forget(struct names *names, MDB_txn *txn, void *arg)
{
    const struct fact *fact = arg;
    struct name_row row;
    int code = tables_get_name(&names->database, txn, fact->ino, fact->name, &row);

    if (code != 0 || row.seen_ns > fact->as_of_ns)
        return code == MDB_NOTFOUND ? 0 : code;
    return tables_put_name(&names->database, txn, fact->ino, fact->name,
                           (struct name_row){row.ino, fact->as_of_ns, fact->as_of_ns, NAME_GONE});
}

int namespace_forget(struct names *names, uint64_t directory, const char *name, int64_t as_of_ns,
                     struct error *err)
{
    return names_write(names, forget, &(struct fact){directory, name, as_of_ns}, err);
}

static int deny(struct names *names, MDB_txn *txn, void *arg)
{
    const struct fact *fact = arg;
    struct name_row row = {NAME_ROW_NO_INO, fact->as_of_ns, fact->as_of_ns, NAME_GONE};
    struct name_row known;

    return tables_get_name(&names->database, txn, fact->ino, fact->name, &known) == MDB_NOTFOUND
               ? tables_put_name(&names->database, txn, fact->ino, fact->name, row)
               : forget(names, txn, arg);
}

int namespace_deny(struct names *names, uint64_t directory, const char *name, int64_t as_of_ns,
                   struct error *err)
{
    return names_write(names, deny, &(struct fact){directory, name, as_of_ns}, err);
}

static int set_stale(struct names *names, MDB_txn *txn, void *arg)
{
    const struct fact *fact = arg;
    struct node_copy copy;
    struct node *node = &copy.node;
    int code = names_get_named(names, txn, fact->ino, &copy);

    if (code != 0 || node->is_held || node->is_removed || node->changed_ns > fact->as_of_ns)
        return code == MDB_NOTFOUND ? 0 : code;
    node->stale = true;
    code = tables_put_node(&names->database, txn, node);
    if (code != 0 || node->named_ns == NODE_NEVER)
        return code;
    /* Staleness is a fact too: no listing from before now may bring this version back. */
    node->seen_ns = node->named_ns = clock_now_ns();
    return names_link(names, txn, node);
}

int namespace_set_stale(struct names *names, uint64_t ino, int64_t as_of_ns, struct error *err)
{
    return names_write(names, set_stale, &(struct fact){ino, .as_of_ns = as_of_ns}, err);
}
