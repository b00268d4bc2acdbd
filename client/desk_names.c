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

static int make_directory(struct desk *desk, const struct site *site,
                          const struct newcomer *newcomer, uint64_t *ino, struct error *err)
{
    struct node node = desk_new_node(site, S_IFDIR, &newcomer->attributes);
    struct ufs *outlet = desk_check_newcomer(desk, site, err);
    struct stored stored;

    if (!outlet || ufs_make_directory(outlet, site->path, &newcomer->attributes, &stored, err) < 0)
        return err->code;
    node.seen_ns = clock_now_ns();
    if (namespace_graft(desk->names, &node, err) < 0 ||
        desk_adopt(desk, &node, outlet, &stored, err) < 0)
        return err->code;
    desk_touch(desk, site->ino);
    herald_announce(desk->herald, node.source, node.path);
    *ino = node.ino;
    return 0;
}

int desk_make_directory(struct desk *desk, const struct newcomer *newcomer, uint64_t *ino,
                        struct error *err)
{
    struct claim claim;
    struct site site;

    site_init(&site, newcomer->directory, newcomer->name);
    if (desk_claim(desk, &claim, &site, NULL, err) < 0)
        return err->code;
    int rc = make_directory(desk, &site, newcomer, ino, err);
    claim_end(&desk->claims, &claim);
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
    return &desk->retry_due_ms[XXH3_64bits(node->path, strlen(node->path)) % DESK_MISS_SLOTS];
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

/* Unless its writers hold it, a look-up may have taken the name from the node in the meantime. */
void departure_end(struct departure *departure, bool has_left)
{
    static const struct amendment removed = {.makes_removed = true};
    struct open_file *file = departure->file;
    struct error ignored; /* its readers are told that it is stale */

    if (!file)
        return;
    if (has_left && file->writers == 0)
        (void)namespace_amend(file->desk->names, file->ino, &removed, &ignored);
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

static int remove_name(struct desk *desk, const struct site *site, struct error *err)
{
    struct ufs *outlet = desk_outlet(desk, &site->copy.node, err);
    struct departure departure;
    const struct node *node = &departure.copy.node;

    if (!outlet)
        return err->code;
    int rc = departure_prepare(&departure, desk, site, err);
    if (rc <= 0)
        return rc < 0 ? rc : error_set(err, -ENOENT, "/%s is not there", site->path);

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

int desk_remove(struct desk *desk, uint64_t directory, const char *name, struct error *err)
{
    struct claim claim;
    struct site site;

    site_init(&site, directory, name);
    if (desk_claim(desk, &claim, &site, NULL, err) < 0)
        return err->code;
    int rc = remove_name(desk, &site, err);
    claim_end(&desk->claims, &claim);
    return rc;
}

int grip_begin(struct grip *grip, struct desk *desk, const struct node *node, struct error *err)
{
    *grip = (struct grip){desk, node->ino, open_file_get(desk, node->ino, false),
                          .is_own = !node->is_held && node->ino != NAMESPACE_ROOT};

    int rc = grip->is_own ? namespace_hold(desk->names, node->ino, &grip->seen_ns, err) : 0;
    if (rc < 0)
        open_file_let_go(grip->file);
    return rc;
}

void grip_end(struct grip *grip, int outcome)
{
    int64_t seen_ns = outcome == 0 ? MAX(grip->seen_ns, clock_now_ns()) : grip->seen_ns;
    struct error err;

    if (grip->file && grip->file->writers > 0 && outcome == 0)
        grip->file->seen_ns = seen_ns;
    if (grip->is_own && namespace_let_go(grip->desk->names, grip->ino, seen_ns, &err) < 0)
        log_error("cannot record a change: %s", err.text);
    if (outcome == -ESTALE)
        desk_retire(grip->desk, grip->ino);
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
    if (file)
        file->group_yields = false;
    open_file_let_go(file);

    const struct amendment amendment = {.ownership = &ownership,
                                        .mtime_ns =
                                            given & ATTRIBUTE_MTIME ? &attributes->mtime_ns : NULL,
                                        .makes_attributes_own = for_good};
    return namespace_amend(desk->names, node->ino, &amendment, err);
}

static int set_attributes(struct desk *desk, const struct node *node,
                          const struct attributes *attributes, struct error *err)
{
    struct ufs *outlet = desk_outlet(desk, node, err);
    bool is_file = S_ISREG(node->entry.mode);
    struct stored stored;
    struct grip grip;

    if (!outlet)
        return err->code;
    if (attributes->given == 0)
        return 0;
    if (is_file && node->stale && !node->is_removed)
        return error_set(err, -ESTALE, "/%s has been replaced or removed", node->path);
    if (node->is_draft || node->is_removed || !ufs_keeps_attributes(outlet))
        return set_in_namespace(desk, node, attributes, !ufs_keeps_attributes(outlet), err);
    if (grip_begin(&grip, desk, node, err) < 0)
        return err->code;
    int rc = ufs_set_attributes(outlet, node->path, is_file ? node->entry.version : NULL,
                                attributes, &stored, err);
    if (rc == 0)
        rc = desk_adopt(desk, node, outlet, &stored, err);
    grip_end(&grip, rc);
    if (rc == 0)
        herald_announce(desk->herald, node->source, node->path);
    if (rc == 0 && is_file && node->changed_ns != 0)
        herald_warm(desk->herald, node->ino);
    return rc;
}

int desk_set_attributes(struct desk *desk, uint64_t ino, const struct attributes *attributes,
                        struct error *err)
{
    struct claim claim;
    struct site site;

    site_init(&site, ino, NULL);
    if (desk_claim(desk, &claim, &site, NULL, err) < 0)
        return err->code;
    int rc = set_attributes(desk, &site.copy.node, attributes, err);
    claim_end(&desk->claims, &claim);
    return rc;
}
