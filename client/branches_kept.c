/*
 * The tree of sources, as a mount's heir gets it. The estate has every branch before the namespace
 * has a node of it. Which of them are shown is not kept, but follows from the heir's sources, and
 * the namespace is brought into line with that. So a reload may be cut short anywhere.
 */
#include <stdlib.h>

#include "client/internal.h"

#define ITEM "tree"
#define FORMAT 1

static void put_branch(struct writer *out, const struct branch *branch,
                       const struct catalog_source *served)
{
    sources_put(out, &(struct sources){(struct source *)branch->source, 1});
    put_string(out, served->store);
    put_u64(out, (uint64_t)served->ttl_ms);
    put_u32(out, branch->replicas);
    put_u64(out, branch->view);
    put_u64(out, branch->top_ino);
    put_string(out, branch->top_version);
    put_u64(out, (uint64_t)branch->top.mtime_ns);
    put_u64(out, branch->top.size);
    put_u32(out, branch->top.mode);
    put_u32(out, branch->top.uid);
    put_u32(out, branch->top.gid);
}

int branches_keep(struct client *client, uint32_t count, struct error *err)
{
    struct writer kept = {0};

    put_u32(&kept, FORMAT);
    for (uint32_t i = 0; client->estate && i < count; i++)
        put_branch(&kept, &client->branches[i], &client->served[i]);
    int rc = kept.failed ? error_no_memory(err)
                         : estate_put_bytes(client->estate, ITEM, kept.data, kept.size, err);
    writer_free(&kept);
    return rc;
}

static int get_branch(struct client *client, struct reader *kept, struct error *err)
{
    struct catalog_source *served = &client->served[client->branch_count];
    struct branch *branch = &client->branches[client->branch_count];

    if (sources_get(kept, &client->inherited, err) < 0)
        return err->code;
    client->branch_count++;
    served->store = strdup(get_string(kept, STORE_LENGTH_MAX));
    served->salt = client->salt;
    served->ttl_ms = (int64_t)get_u64(kept);
    branch->replicas = get_u32(kept);
    branch->view = get_u64(kept);
    branch->top_ino = get_u64(kept);
    branch->top_version = strdup(get_string(kept, VERSION_LENGTH_MAX));
    branch->top = (struct entry){"", ""};
    branch->top.mtime_ns = (int64_t)get_u64(kept);
    branch->top.size = get_u64(kept);
    branch->top.mode = get_u32(kept);
    branch->top.uid = get_u32(kept);
    branch->top.gid = get_u32(kept);
    branch->is_removed = true;
    if (kept->failed)
        return error_set(err, -EIO, "its record is malformed");
    return served->store && branch->top_version ? 0 : error_no_memory(err);
}

/* They all start out removed. */
static int get_branches(struct client *client, struct reader kept, struct error *err)
{
    uint32_t format = get_u32(&kept);

    if (format != FORMAT)
        return error_set(err, -EPROTO, "its record has format %u, from another release", format);
    while (kept.left > 0 && client->branch_count < SOURCES_MAX)
        if (get_branch(client, &kept, err) < 0)
            return err->code;
    for (uint32_t i = 0; i < client->branch_count; i++)
        client->branches[i].source = &client->inherited.items[i];
    return 0;
}

/* The latest branch for the source gets it. One with none is left to be added as by a reload. */
static int show(struct client *client, const struct source *source, struct error *err)
{
    const struct source_settings *settings = &source->settings;
    uint32_t index = client->branch_count;
    struct ufs *outlet = NULL;

    while (index > 0 && !branch_is_for(&client->branches[index - 1], source))
        index--;
    if (index-- == 0)
        return 0;
    if (settings->rw && client->writes &&
        outlets_open_later(&client->outlets, source, &outlet, err) < 0)
        return err->code;

    struct branch *branch = &client->branches[index];
    branch->source = source;
    branch->outlet = outlet;
    branch->is_removed = false;
    if (settings->metadata_ttl_ms != SOURCE_TTL_UNSET)
        client->served[index].ttl_ms = settings->metadata_ttl_ms;
    if (settings->replicas > 0)
        branch->replicas = (unsigned)settings->replicas;
    return 1;
}

/* The inode that a branch's name leads to, if that is the branch's own, and else 0. */
static int find_top(struct client *client, uint32_t index, uint64_t *ino, struct error *err)
{
    const char *name = client->branches[index].source->name;
    struct node_copy top;

    int rc = name ? namespace_find(client->names, NAMESPACE_ROOT, name, &top, err)
                  : namespace_get(client->names, NAMESPACE_ROOT, &top, err) ?: 1;
    *ino = rc > 0 && top.node.source == index ? top.node.ino : 0;
    return rc == -ESTALE ? 0 : MIN(rc, 0);
}

static int retire_top(struct client *client, struct branch *branch, uint64_t ino, struct error *err)
{
    if (ino == 0 || ino == NAMESPACE_ROOT)
        return 0;
    branch->outdated_ino = ino;
    return namespace_set_stale(client->names, ino, NODE_ALWAYS, err);
}

static int align(struct client *client, uint32_t index, struct error *err)
{
    struct branch *branch = &client->branches[index];
    uint64_t named;

    if (find_top(client, index, &named, err) < 0)
        return err->code;
    if (named == 0) {
        int rc = retire_top(client, branch, branch->top_ino, err);
        return rc < 0 || branch->is_removed ? rc : branch_graft(client, index, err);
    }
    branch->top_ino = named;
    if (!branch->is_removed || named == NAMESPACE_ROOT)
        return 0;
    if (namespace_forget(client->names, NAMESPACE_ROOT, branch->source->name, NODE_ALWAYS, err) < 0)
        return err->code;
    return retire_top(client, branch, named, err);
}

static int take_over(struct client *client, struct reader kept, const struct sources *sources,
                     struct error *err)
{
    size_t shown = 0;

    if (get_branches(client, kept, err) < 0)
        return err->code;
    for (size_t i = 0; i < sources->count; i++) {
        int rc = show(client, &sources->items[i], err);
        if (rc < 0)
            return rc;
        shown += (size_t)rc;
    }
    for (int removed = 1; removed >= 0; removed--) /* those first, as one may hold another's name */
        for (uint32_t i = 0; i < client->branch_count; i++)
            if (client->branches[i].is_removed == removed && align(client, i, err) < 0)
                return err->code;
    return branches_keep(client, client->branch_count, err) ?: shown == sources->count;
}

int branches_inherit(struct client *client, const struct sources *sources, struct error *err)
{
    char *kept;
    size_t size;
    int rc = estate_get_bytes(client->estate, ITEM, &kept, &size, err);

    if (rc < 0)
        return rc == -ENOENT ? 0 : rc;
    rc = take_over(client, reader_over(kept, size), sources, err);
    free(kept);
    return rc < 0 ? error_wrap(err, "cannot take over the tree of sources") : rc;
}

void client_report_outdated(struct client *client, void (*outdated)(void *arg, uint64_t ino),
                            void *arg)
{
    for (uint32_t i = 0; i < client->branch_count; i++)
        if (client->branches[i].outdated_ino != 0)
            outdated(arg, client->branches[i].outdated_ino);
}
