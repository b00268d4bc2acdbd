/*
 * Renames. The namespace follows once all is at the new name, which on S3 is before anything has
 * left the old one, so readers find the bytes throughout.
 *
 * An heir goes through a rename again, from the stage that its intent has recorded. Every step
 * from there on can be taken twice.
 */
#include <stdlib.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/spool.h"
#include "client/desk_state.h"

struct rename {
    struct desk *desk;
    struct intent *intent;
    const struct site *from, *to;
    struct ufs *outlet;
    struct node_copy moved; /* as this process found it */
    struct ufs_move move;
    struct staged *anchor; /* empty; while it is held, no sweep takes the move's journals */
    _Atomic bool has_journals;

    /* The files in a directory that the namespace knows, with the versions of their copies. */
    struct spool versions;
    struct error trouble; /* of the namespace, or of that list */
};

/* 1 with the node at `below`, or 0 if the namespace does not know it. */
static int find_below(struct rename *rename, const char *below, struct node_copy *out,
                      struct error *err)
{
    uint64_t directory = rename->moved.node.ino;
    char name[NAME_LENGTH_MAX + 1];

    for (;;) {
        size_t length = strcspn(below, "/");
        if (length == 0 || length > NAME_LENGTH_MAX)
            return 0;
        (void)snprintf(name, sizeof name, "%.*s", (int)length, below);
        int found = namespace_find(rename->desk->names, directory, name, out, err);
        if (found <= 0 || !below[length])
            return found;
        directory = out->node.ino;
        below += length + 1;
    }
}

/* A node of another version than the copied one is found to be stale when it is next read. */
static void note_copy(struct ufs_move *move, const char *below, const char *old_version,
                      const char *new_version)
{
    struct rename *rename = CONTAINER_OF(move, struct rename, move);
    uint8_t memory[sizeof(uint64_t) + VERSION_LENGTH_MAX + 8];
    struct writer record = writer_over(memory, sizeof memory);
    struct error *err = &rename->trouble;
    struct node_copy file;

    if (move->version) {
        (void)snprintf(rename->intent->move.new_version, sizeof rename->intent->move.new_version,
                       "%s", new_version);
        return;
    }
    if (err->code < 0 || find_below(rename, below, &file, err) <= 0 || file.node.is_draft ||
        strcmp(file.node.entry.version, old_version) != 0)
        return;
    put_u64(&record, file.node.ino);
    put_string(&record, new_version);
    if (rename->versions.file ||
        spool_open(&rename->versions, rename->desk->config.state_dir, err) == 0)
        (void)spool_add(&rename->versions, &record, err);
}

static int set_version(struct rename *rename, uint64_t ino, const char *version, struct error *err)
{
    struct amendment amendment = desk_amendment(rename->desk, &rename->moved.node);

    amendment.version = version;
    return namespace_amend(rename->desk->names, ino, &amendment, err);
}

static int set_versions(struct rename *rename, struct error *err)
{
    const char *version = rename->intent->move.new_version;
    struct reader record;

    if (*version)
        return set_version(rename, rename->moved.node.ino, version, err);
    if (!rename->versions.file)
        return 0;
    int rc = spool_rewind(&rename->versions, err);
    while (rc == 0 && (rc = spool_next(&rename->versions, &record, err)) > 0) {
        uint64_t ino = get_u64(&record);

        rc = set_version(rename, ino, get_string(&record, VERSION_LENGTH_MAX), err);
    }
    return rc;
}

static void reach(struct rename *rename, enum move_stage stage)
{
    rename->intent->move.stage = stage;
    intent_save(rename->intent);
}

static void note_begun(struct ufs_move *move)
{
    reach(CONTAINER_OF(move, struct rename, move), MOVE_BEGUN);
}

static void follow(struct ufs_move *move)
{
    struct rename *rename = CONTAINER_OF(move, struct rename, move);
    struct desk *desk = rename->desk;
    const struct node *node = &rename->moved.node;
    const struct amendment keys = desk_amendment(desk, node);
    const struct renaming renaming = {node->ino, rename->to->ino, rename->to->name, keys.store,
                                      keys.salt};
    struct error *err = &rename->trouble;

    reach(rename, MOVE_ARRIVED);
    if (S_ISDIR(node->entry.mode))
        desk_forget_directory(desk, node->source);
    int rc = S_ISDIR(node->entry.mode)
                 ? catalog_rename(client_catalog(desk->client), &renaming, err)
                 : namespace_rename(desk->names, &renaming, err);
    if (rc == 0)
        (void)set_versions(rename, err);
}

static bool has_arrived(const struct rename *rename)
{
    return rename->intent->move.stage == MOVE_ARRIVED;
}

static int remove_old_name(struct rename *rename, struct error *err)
{
    return rename->intent->move.was_in_store
               ? ufs_remove_file(rename->outlet, rename->from->path, err)
               : 0;
}

/*
 * A draft that the store has never had changes only its name, and waits for its close. What the
 * store has of any other is a part, or an older state, which must not appear under the new name.
 */
static int move_draft(struct rename *rename, struct open_file *file, bool replaces,
                      struct error *err)
{
    const struct node *node = &rename->moved.node;
    struct stored stored;

    if (!node->is_draft) /* an earlier process has published it under the new name */
        return remove_old_name(rename, err);
    if (!file || !file->staged)
        return error_set(err, -EIO, "/%s could not be published", node->path);
    if (draft_check_whole(file, node, err) < 0)
        return err->code;
    if (!file->is_published && !file->failure) {
        if (remove_old_name(rename, err) < 0)
            return err->code;
        file->is_in_store = replaces;
        open_file_save(file);
        follow(&rename->move);
        return 0;
    }
    if (draft_send(file, node, rename->to->path, &stored, err) < 0)
        return err->code;
    follow(&rename->move);
    if (rename->trouble.code < 0) /* it is a draft still, and has its old name */
        return (*err = rename->trouble).code;
    if (draft_adopt(file, node, rename->to->path, &stored, err) < 0)
        return err->code;
    return remove_old_name(rename, err);
}

static void name_journal(struct ufs_move *move, char out[PATH_MAX])
{
    struct rename *rename = CONTAINER_OF(move, struct rename, move);

    rename->has_journals = true;
    staged_name_journal(rename->anchor, out);
}

static int move_stored(struct rename *rename, struct error *err)
{
    struct error ignored; /* a full disk costs only the journals */

    if (staged_create(rename->desk->staging, &rename->anchor, &ignored) == 0)
        rename->move.name_journal = name_journal;
    int rc = ufs_move(rename->outlet, &rename->move, err);
    staged_let_go(rename->anchor);
    if (rename->has_journals)
        rename->desk->may_have_leftovers = true;
    return rc;
}

static int move_directory(struct rename *rename, struct error *err)
{
    struct catalog *catalog = client_catalog(rename->desk->client);
    struct catalog_move move = {rename->moved.node.source, rename->from->path};

    catalog_begin_move(catalog, &move);
    int rc = move_stored(rename, err);
    catalog_end_move(catalog, &move);
    return rc;
}

static int move(struct rename *rename, bool replaces, struct error *err)
{
    const struct node *node = &rename->moved.node;
    struct intent *intent = rename->intent;
    struct grip grip;

    if (grip_begin(&grip, intent, node, err) < 0)
        return err->code;
    rename->move = (struct ufs_move){rename->from->path,
                                     rename->to->path,
                                     S_ISREG(node->entry.mode) ? intent->move.old_version : NULL,
                                     note_copy,
                                     follow,
                                     .begun = note_begun,
                                     .stage = intent->move.stage};
    if (has_arrived(rename))
        follow(&rename->move);
    int rc = S_ISDIR(node->entry.mode) ? move_directory(rename, err)
             : intent->move.was_draft  ? move_draft(rename, grip.file, replaces, err)
                                       : move_stored(rename, err);
    grip_end(&grip, has_arrived(rename) ? 0 : rc);
    return rc;
}

/* If the namespace could not follow, the node has its old name still, and its close is due there.
 */
static void conclude(struct rename *rename)
{
    struct desk *desk = rename->desk;
    const struct node *node = &rename->moved.node;
    const struct site *from = rename->from;
    struct error *err = &rename->trouble;
    struct node_copy left;

    if (namespace_find(desk->names, from->ino, from->name, &left, err) == 0)
        (void)namespace_remove(desk->names, from->ino, from->name, clock_now_ns(), err);
    if (S_ISDIR(node->entry.mode)) {
        desk_forget_directory(desk, node->source);
        herald_cast_doubt(desk->herald, node->source, rename->to->path);
        herald_cast_doubt(desk->herald, node->source, from->path);
    }
    desk_touch(desk, from->ino);
    if (rename->to->ino != from->ino)
        desk_touch(desk, rename->to->ino);
    herald_announce(desk->herald, node->source, rename->to->path);
    herald_announce(desk->herald, node->source, from->path);
    if (S_ISDIR(node->entry.mode) || node->changed_ns != 0)
        herald_warm(desk->herald, node->ino);
}

/* Returns 1 with what is to move, or 0 if an earlier process has done it all. */
static int find_moved(struct rename *rename, struct error *err)
{
    struct intent *intent = rename->intent;
    struct names *names = rename->desk->names;
    const struct node *node = &rename->moved.node;

    if (intent->ino != 0)
        return namespace_get(names, intent->ino, &rename->moved, err) < 0 ? err->code : 1;
    int rc = namespace_find(names, rename->from->ino, rename->from->name, &rename->moved, err);
    if (rc == 0)
        rc = namespace_check_known(names, rename->from->ino, rename->from->name, err);
    if (rc == 0 && intent->ticket.is_repeated &&
        namespace_find(names, rename->to->ino, rename->to->name, &rename->moved, err) > 0)
        return 0;
    if (rc <= 0)
        return rc < 0 ? rc : error_set(err, -ENOENT, "/%s is not there", rename->from->path);
    intent->ino = node->ino;
    intent->move.was_draft = node->is_draft;
    struct open_file *file = open_file_get(rename->desk, node->ino, false);
    intent->move.was_in_store = file && file->is_in_store;
    open_file_let_go(file);
    (void)snprintf(intent->move.old_version, sizeof intent->move.old_version, "%s",
                   node->entry.version);
    return 1;
}

/* After the arrival, the new name may be the moved node's own. */
static int displace(struct rename *rename, struct departure *target, struct error *err)
{
    struct intent *intent = rename->intent;

    target->file = NULL;
    int rc = has_arrived(rename) ? 0 : departure_prepare(target, rename->desk, rename->to, err);
    if (rc > 0 && intent->move.displaced == 0)
        intent->move.displaced = target->copy.node.ino;
    intent_save(intent);
    return rc;
}

/*
 * An error after the arrival leaves the old name in the store too. The kernel then keeps its old
 * names, and must look the inode up again.
 */
static int rename_claimed(struct rename *rename, struct error *err)
{
    struct desk *desk = rename->desk;
    struct departure target;

    rename->outlet = desk_check_newcomer(desk, rename->to, err);
    if (!rename->outlet)
        return err->code;
    int rc = find_moved(rename, err);
    if (rc <= 0)
        return rc;
    if (displace(rename, &target, err) < 0)
        return err->code;

    uint64_t displaced = rename->intent->move.displaced;
    rc = move(rename, displaced != 0, err);
    departure_end(&target, has_arrived(rename));
    if (has_arrived(rename) && displaced != 0 && rename->intent->is_inherited)
        departure_record(desk, displaced);
    if (has_arrived(rename))
        conclude(rename);
    if (rc == 0 && rename->trouble.code < 0)
        rc = (*err = rename->trouble).code;
    if (rc < 0 && has_arrived(rename))
        desk_retire(desk, rename->moved.node.ino);
    if (rc < 0 && displaced != 0 && (has_arrived(rename) || rc == -EIO))
        desk_retire(desk, displaced);
    return rc;
}

int intent_rename(struct intent *intent, struct error *err)
{
    struct rename rename = {intent->desk, intent, &intent->site, &intent->to};

    int rc = rename_claimed(&rename, err);
    spool_close(&rename.versions);
    return rc;
}

int desk_rename(struct desk *desk, struct ticket ticket, struct place_in_tree from,
                struct place_in_tree to, struct error *err)
{
    struct intent intent = {desk, INTENT_RENAME, ticket};

    site_init(&intent.site, from.directory, from.name);
    site_init(&intent.to, to.directory, to.name);
    return intent_perform(&intent, err);
}
