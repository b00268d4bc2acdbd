/* Directories, removals and attributes. */
#include <sys/stat.h>
#include <xxhash.h>

#include "base/clock.h"
#include "base/log.h"
#include "client/desk_state.h"

/* A larger file that loses its name is not fetched for its readers: that takes too long. */
#define SAVED_FOR_READERS_BYTES_MAX (256 * MIB)
#define RETRY_WAIT_MS 1000

struct node desk_new_node(const struct site *site, uint32_t type,
                          const struct attributes *attributes)
{
    return (struct node){.parent = site->ino,
                         .source = site->copy.node.source,
                         .entry = {site->name, "", 0, clock_date_ns(),
                                   type | (attributes->mode & ACCESSPERMS), attributes->uid,
                                   attributes->gid},
                         .path = site->path,
                         .listed_ns = NODE_NEVER};
}

/* The kernel has seen the name absent, and sends no two changes to a directory at once. */
struct ufs *desk_check_newcomer(struct desk *desk, const struct site *site, struct error *err)
{
    struct ufs *outlet = desk_outlet(desk, &site->copy.node, err);

    return outlet && ufs_check_name(outlet, site->path, err) == 0 ? outlet : NULL;
}

/* What the store is to know of an intent's attributes. */
static struct attributes attributes_for_store(const struct intent *intent)
{
    struct attributes attributes = intent->attributes;

    attributes.given |= intent->is_inherited ? ATTRIBUTE_REPEATED : 0;
    return attributes;
}

/* Whether an earlier process has done it all, and could not say so. */
static bool find_made(struct intent *intent)
{
    struct node_copy found;
    struct error ignored; /* then it is made again */

    if (!intent->ticket.is_repeated || intent->is_inherited ||
        namespace_find(intent->desk->names, intent->site.ino, intent->site.name, &found,
                       &ignored) <= 0)
        return false;
    intent->ino = found.node.ino;
    return S_ISDIR(found.node.entry.mode);
}

int intent_make_directory(struct intent *intent, struct error *err)
{
    struct desk *desk = intent->desk;
    const struct site *site = &intent->site;
    const struct attributes attributes = attributes_for_store(intent);
    struct node node = desk_new_node(site, S_IFDIR, &attributes);
    struct stored stored;

    if (find_made(intent))
        return 0;
    struct ufs *outlet = desk_check_newcomer(desk, site, err);
    if (!outlet || ufs_make_directory(outlet, site->path, &attributes, &stored, err) < 0)
        return err->code;
    node.seen_ns = clock_now_ns();
    if (namespace_graft(desk->names, &node, err) < 0 ||
        desk_adopt(desk, &node, outlet, &stored, err) < 0)
        return err->code;
    desk_touch(desk, site->ino);
    herald_announce(desk->herald, node.source, node.path);
    intent->ino = node.ino;
    return 0;
}

int desk_make_directory(struct desk *desk, struct ticket ticket, const struct newcomer *newcomer,
                        uint64_t *ino, struct error *err)
{
    struct intent intent = {desk, INTENT_MKDIR, ticket};

    site_init(&intent.site, newcomer->directory, newcomer->name);
    intent.attributes = newcomer->attributes;
    int rc = intent_perform(&intent, err);
    *ino = intent.ino;
    return rc;
}

static bool find_held(void *found, const struct node *node)
{
    *(bool *)found = node->is_held;
    return !node->is_held;
}

/* The store knows of all else that may be in a directory, but not of drafts. */
static int check_no_drafts(struct desk *desk, const struct node *directory, struct error *err)
{
    bool has_one = false;

    if (namespace_scan(desk->names, directory->ino, "", find_held, &has_one, err) < 0)
        return err->code;
    return has_one ? error_set(err, -ENOTEMPTY, "/%s is not empty", directory->path) : 0;
}

static _Atomic int64_t *retry_due_ms(struct desk *desk, const struct node *node)
{
    return &desk->retry_due_ms[XXH3_64bits(node->path, strlen(node->path)) % DESK_RETRY_SLOTS];
}

void departure_expect_retry(struct desk *desk, const struct node *node)
{
    *retry_due_ms(desk, node) = clock_now_ms() + RETRY_WAIT_MS;
}

/* If not, it takes no more opens. */
static bool decide_to_save(struct open_file *file, const struct node *node)
{
    struct desk *desk = file->desk;
    bool is_expected = clock_now_ms() < *retry_due_ms(desk, node);

    pthread_mutex_lock(&desk->lock);
    bool saves = file->writers > 0 || ((is_expected || !LIST_EMPTY(&file->handles)) &&
                                       node->entry.size <= SAVED_FOR_READERS_BYTES_MAX);
    file->is_departing = !saves;
    pthread_mutex_unlock(&desk->lock);
    return saves;
}

int departure_prepare(struct departure *departure, struct desk *desk, const struct site *site,
                      struct error *err)
{
    const struct node *node = &departure->copy.node;
    struct error cause;

    departure->file = NULL;
    int found = namespace_find(desk->names, site->ino, site->name, &departure->copy, err);
    if (found <= 0)
        return found;
    if (S_ISDIR(node->entry.mode))
        return check_no_drafts(desk, node, err) < 0 ? err->code : 1;

    struct open_file *file = departure->file = open_file_get(desk, node->ino, true);
    if (!file)
        return error_no_memory(err);
    if (decide_to_save(file, node) && !file->staged &&
        draft_stage(file, node, node->entry.size, &cause) < 0)
        log_warn("those who have a removed file open may be unable to read it: %s", cause.text);
    return 1;
}

void departure_record(struct desk *desk, uint64_t ino)
{
    static const struct amendment removed = {.makes_removed = true};
    struct error ignored; /* its readers are told that it is stale */

    (void)namespace_amend(desk->names, ino, &removed, &ignored);
}

void departure_end(struct departure *departure, bool has_left)
{
    struct open_file *file = departure->file;

    if (!file)
        return;
    if (has_left && file->writers == 0) /* writers hold it against look-ups */
        departure_record(file->desk, file->ino);
    if (has_left)
        draft_drop_upload(file);
    else if (file->writers == 0)
        draft_drop(file);
    pthread_mutex_lock(&file->desk->lock);
    file->is_departing = false;
    pthread_mutex_unlock(&file->desk->lock);
    open_file_let_go(file);
}

/* Workers may know of names that were in a directory, and nothing here would outrank them. */
void desk_forget_directory(struct desk *desk, uint32_t source)
{
    catalog_distrust_upstream(client_catalog(desk->client), source);
}

/* The kernel has seen the name, and has let nobody else change it since. A rebuild forgets it. */
static int conclude_absent(const struct intent *intent, struct error *err)
{
    const struct site *site = &intent->site;

    if (namespace_check_known(intent->desk->names, site->ino, site->name, err) < 0)
        return err->code;
    if (!intent->ticket.is_repeated)
        return error_set(err, -ENOENT, "/%s is not there", site->path);
    if (intent->ino != 0)
        departure_record(intent->desk, intent->ino);
    desk_forget_directory(intent->desk, site->copy.node.source);
    desk_touch(intent->desk, site->ino);
    herald_announce(intent->desk->herald, site->copy.node.source, site->path);
    return 0;
}

int intent_remove(struct intent *intent, struct error *err)
{
    struct desk *desk = intent->desk;
    const struct site *site = &intent->site;
    struct ufs *outlet = desk_outlet(desk, &site->copy.node, err);
    struct departure departure;
    const struct node *node = &departure.copy.node;

    if (!outlet)
        return err->code;
    int rc = departure_prepare(&departure, desk, site, err);
    if (rc <= 0)
        return rc < 0 ? rc : conclude_absent(intent, err);
    intent->ino = node->ino;
    intent_save(intent);

    const struct open_file *file = departure.file;
    bool is_in_store = !file || file->writers == 0 || file->is_in_store;
    if (S_ISDIR(node->entry.mode))
        rc = ufs_remove_directory(outlet, site->path, err);
    else
        rc = is_in_store ? ufs_remove_file(outlet, site->path, err) : 0;
    if (rc == 0)
        rc = namespace_remove(desk->names, site->ino, site->name, clock_now_ns(), err);
    departure_end(&departure, rc == 0);
    if (rc == -EIO) /* it may have gone all the same */
        desk_retire(desk, node->ino);
    if (rc < 0)
        return rc;
    if (S_ISDIR(node->entry.mode))
        desk_forget_directory(desk, node->source);
    desk_touch(desk, site->ino);
    if (is_in_store)
        herald_announce(desk->herald, node->source, site->path);
    return 0;
}

int desk_remove(struct desk *desk, struct ticket ticket, uint64_t directory, const char *name,
                struct error *err)
{
    struct intent intent = {desk, INTENT_REMOVE, ticket};

    site_init(&intent.site, directory, name);
    return intent_perform(&intent, err);
}

static int hold(struct intent *intent, const struct node *node, struct error *err)
{
    struct names *names = intent->desk->names;
    struct node_copy named;

    int found = namespace_find(names, node->parent, node->entry.name, &named, err);
    intent->seen_ns = found > 0 ? named.node.seen_ns : 0;
    intent->holds = true;
    intent_save(intent);
    int rc = namespace_hold(names, node->ino, &intent->seen_ns, err);
    intent->holds = rc == 0;
    return rc;
}

int grip_begin(struct grip *grip, struct intent *intent, const struct node *node, struct error *err)
{
    int rc = node->is_held || node->ino == NAMESPACE_ROOT ? 0 : hold(intent, node, err);

    if (rc < 0)
        return rc;
    *grip = (struct grip){intent, open_file_get(intent->desk, node->ino, false)};
    return 0;
}

void grip_end(struct grip *grip, int outcome)
{
    struct intent *intent = grip->intent;

    if (outcome == 0)
        intent->seen_ns = MAX(intent->seen_ns, clock_now_ns());
    if (grip->file && grip->file->writers > 0 && outcome == 0) {
        grip->file->seen_ns = intent->seen_ns;
        open_file_save(grip->file);
    }
    intent_let_go(intent);
    if (outcome == -ESTALE)
        desk_retire(intent->desk, intent->ino);
    open_file_let_go(grip->file);
}

static int set_in_namespace(struct desk *desk, const struct node *node,
                            const struct attributes *attributes, bool for_good, struct error *err)
{
    struct entry ownership = node->entry;
    unsigned given = attributes->given;

    ownership.mode = given & ATTRIBUTE_MODE ? attributes->mode : ownership.mode;
    ownership.uid = given & ATTRIBUTE_UID ? attributes->uid : ownership.uid;
    ownership.gid = given & ATTRIBUTE_GID ? attributes->gid : ownership.gid;

    struct open_file *file = given & ATTRIBUTE_GID ? open_file_get(desk, node->ino, false) : NULL;
    if (file) {
        file->group_yields = false;
        open_file_save(file);
    }
    open_file_let_go(file);

    const struct amendment amendment = {.ownership = &ownership,
                                        .mtime_ns =
                                            given & ATTRIBUTE_MTIME ? &attributes->mtime_ns : NULL,
                                        .makes_attributes_own = for_good};
    return namespace_amend(desk->names, node->ino, &amendment, err);
}

int intent_set_attributes(struct intent *intent, struct error *err)
{
    struct desk *desk = intent->desk;
    const struct node *node = &intent->site.copy.node;
    const struct attributes attributes = attributes_for_store(intent);
    struct ufs *outlet = desk_outlet(desk, node, err);
    bool is_file = S_ISREG(node->entry.mode);
    struct stored stored;
    struct grip grip;

    if (!outlet)
        return err->code;
    if (intent->attributes.given == 0)
        return 0;
    if (is_file && node->stale && !node->is_removed)
        return error_set(err, -ESTALE, "/%s has been replaced or removed", node->path);
    if (node->is_draft || node->is_removed || !ufs_keeps_attributes(outlet))
        return set_in_namespace(desk, node, &attributes, !ufs_keeps_attributes(outlet), err);
    if (grip_begin(&grip, intent, node, err) < 0)
        return err->code;
    int rc = ufs_set_attributes(outlet, node->path, is_file ? node->entry.version : NULL,
                                &attributes, &stored, err);
    if (rc == 0)
        rc = desk_adopt(desk, node, outlet, &stored, err);
    grip_end(&grip, rc);
    if (rc == 0)
        herald_announce(desk->herald, node->source, node->path);
    if (rc == 0 && is_file && node->changed_ns != 0)
        herald_warm(desk->herald, node->ino);
    return rc;
}

int desk_set_attributes(struct desk *desk, struct ticket ticket, uint64_t ino,
                        const struct attributes *attributes, struct error *err)
{
    struct intent intent = {desk, INTENT_ATTRIBUTES, ticket};

    site_init(&intent.site, ino, NULL);
    intent.attributes = *attributes;
    intent.ino = ino;
    return intent_perform(&intent, err);
}
