#include "client/walk.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "client/inbox.h"
#include "client/internal.h"

#define LISTINGS_AT_ONCE 32U
#define PAGE_BYTES (16 * NODE_RECORD_MAX)

struct folder {
    SLIST_ENTRY(folder) link;
    uint64_t ino;
};

struct listing {
    SLIST_ENTRY(listing) link; /* while it is idle */
    struct letter letter;
    struct walk *walk;
    uint64_t ino;
    struct error error;
};

struct walk {
    struct client *client;
    struct walker *walker;
    uint64_t top;
    SLIST_HEAD(, folder) unlisted;
    SLIST_HEAD(, listing) idle;
    unsigned listing_count;
    struct listing listings[LISTINGS_AT_ONCE];

    /* A scan may not wait, so its nodes are copied here, each behind its inode and its size. */
    struct writer page;
    bool is_page_full;
    uint8_t page_memory[PAGE_BYTES];

    struct inbox listed;
};

static int visit(struct walk *walk, const struct node *node, struct error *err)
{
    struct walker *walker = walk->walker;

    if (!S_ISDIR(node->entry.mode))
        return walker->file(walker, node, err);
    if (walker->enter && !walker->enter(walker, node))
        return 0;
    struct folder *folder = malloc(sizeof *folder);
    if (!folder)
        return error_no_memory(err);
    folder->ino = node->ino;
    SLIST_INSERT_HEAD(&walk->unlisted, folder, link);
    return 0;
}

static bool copy_to_page(void *arg, const struct node *node)
{
    struct walk *walk = arg;
    uint8_t memory[NODE_RECORD_MAX];
    struct writer record = writer_over(memory, sizeof memory);

    node_put(&record, node);
    put_u64(&walk->page, node->ino);
    put_u32(&walk->page, (uint32_t)record.size);
    put_bytes(&walk->page, record.data, record.size);
    walk->is_page_full = walk->page.size > PAGE_BYTES - 2 * NODE_RECORD_MAX;
    return !walk->is_page_full;
}

/* Leaves the last name in `after`. */
static int visit_page(struct walk *walk, char after[NAME_LENGTH_MAX + 1], struct error *err)
{
    struct reader page = reader_over(walk->page.data, walk->page.size);
    int rc = 0;

    while (rc == 0 && page.left > 0) {
        struct node node = {0};
        uint64_t ino = get_u64(&page);
        uint32_t size = get_u32(&page);
        struct reader record = reader_over(page.next, size);

        page = reader_over(page.next + size, page.left - size);
        node_get(&record, &node);
        node.ino = ino;
        memcpy(after, node.entry.name, strlen(node.entry.name) + 1);
        rc = visit(walk, &node, err);
    }
    return rc;
}

static int visit_folder(struct walk *walk, uint64_t ino, struct error *err)
{
    char after[NAME_LENGTH_MAX + 1] = "";

    do {
        if (walk->walker->is_cancelled(walk->walker))
            return error_set(err, -EINTR, "interrupted");
        walk->page = writer_over(walk->page_memory, sizeof walk->page_memory);
        walk->is_page_full = false;
        if (namespace_scan(walk->client->names, ino, after, copy_to_page, walk, err) < 0 ||
            visit_page(walk, after, err) < 0)
            return err->code;
    } while (walk->is_page_full);
    return 0;
}

static void on_listed(void *arg, const struct catalog_answer *answer)
{
    struct listing *listing = arg;
    struct walk *walk = listing->walk;

    listing->error.code = 0;
    if (answer->error)
        listing->error = *answer->error;
    inbox_put(&walk->listed, &listing->letter);
}

static uint64_t take_unlisted(struct walk *walk)
{
    struct folder *folder = SLIST_FIRST(&walk->unlisted);
    uint64_t ino = folder->ino;

    SLIST_REMOVE_HEAD(&walk->unlisted, link);
    free(folder);
    return ino;
}

static void start_listings(struct walk *walk)
{
    while (!SLIST_EMPTY(&walk->idle) && !SLIST_EMPTY(&walk->unlisted)) {
        struct listing *listing = SLIST_FIRST(&walk->idle);

        SLIST_REMOVE_HEAD(&walk->idle, link);
        listing->ino = take_unlisted(walk);
        walk->listing_count++;
        catalog_list(walk->client->catalog, listing->ino, FOREVER_MS, on_listed, listing);
    }
}

/* It stays as it is until the next start_listings(). */
static const struct listing *await_listing(struct walk *walk)
{
    struct listing *listing =
        CONTAINER_OF(inbox_await_latest(&walk->listed), struct listing, letter);

    SLIST_INSERT_HEAD(&walk->idle, listing, link);
    walk->listing_count--;
    return listing;
}

static int take_listing(struct walk *walk, const struct listing *listing, struct error *err)
{
    struct node_copy directory;

    if (listing->error.code == 0)
        return visit_folder(walk, listing->ino, err);
    if (listing->error.code == -ENOENT && listing->ino != walk->top)
        return 0;
    if (!walk->walker->unlistable || walk->walker->is_cancelled(walk->walker)) {
        *err = listing->error;
        return err->code;
    }
    int rc = namespace_get(walk->client->names, listing->ino, &directory, err);
    if (rc == 0)
        walk->walker->unlistable(walk->walker, &directory.node, &listing->error);
    return rc;
}

static int walk_from(struct walk *walk, const struct node *top, struct error *err)
{
    int rc = visit(walk, top, err);

    start_listings(walk);
    while (walk->listing_count > 0) { /* after an error too: each listing will still call back */
        const struct listing *listing = await_listing(walk);

        if (rc == 0)
            rc = take_listing(walk, listing, err);
        if (rc == 0)
            start_listings(walk);
    }
    while (!SLIST_EMPTY(&walk->unlisted))
        take_unlisted(walk);
    return rc;
}

int walk_tree(struct client *client, uint64_t ino, struct walker *walker, struct error *err)
{
    struct node_copy top;

    if (namespace_get(client->names, ino, &top, err) < 0)
        return err->code;
    if (!S_ISDIR(top.node.entry.mode))
        return walker->file(walker, &top.node, err);

    struct walk *walk = calloc(1, sizeof *walk);
    if (!walk)
        return error_no_memory(err);
    walk->client = client;
    walk->walker = walker;
    walk->top = ino;
    inbox_init(&walk->listed);
    for (size_t i = 0; i < LISTINGS_AT_ONCE; i++) {
        walk->listings[i].walk = walk;
        SLIST_INSERT_HEAD(&walk->idle, &walk->listings[i], link);
    }
    int rc = walk_from(walk, &top.node, err);
    free(walk);
    return rc;
}
