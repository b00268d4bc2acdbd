/*
 * Walks a tree to add up its files and ask how much of them is cached. Many directories are listed
 * at once; the calling thread counts each as its listing completes.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "client/internal.h"

#define LISTINGS_AT_ONCE 32U
#define SPANS_PER_CALL (CALL_BODY_MAX / SPAN_BYTES)
#define REPLY_BYTES_MAX 512
#define CALL_TIMEOUT_MS 10000

struct folder {
    SLIST_ENTRY(folder) link;
    struct walk *walk;
    uint64_t ino;
    bool is_top;
    bool is_gone;
};

SLIST_HEAD(folders, folder);

struct walk {
    struct client *client;
    struct usage usage;
    struct folders unlisted;
    unsigned listing_count;

    /* Files whose blocks have not been asked about yet. */
    struct span files[SPANS_PER_CALL];
    size_t file_count;
    char last_name[NAME_LENGTH_MAX + 1];
    bool out_of_memory;

    pthread_mutex_t lock; /* over the rest */
    pthread_cond_t listed_one;
    struct folders listed;
    struct error list_error;
};

static int ask_resident(struct walk *walk, struct writer *spans, struct error *err)
{
    struct peer *peer = walk->client->peer;
    struct writer reply = {0};

    int rc = peer_call(peer, OP_RESIDENT, spans, REPLY_BYTES_MAX, CALL_TIMEOUT_MS, &reply, err);
    struct reader reader = reader_over(reply.data, reply.size);
    walk->usage.cached_bytes += get_u64(&reader);
    if (rc == 0 && reader.failed)
        rc = peer_malformed(peer, err);
    writer_free(&reply);
    spans->size = 0;
    return rc;
}

static int count_cached(struct walk *walk, struct error *err)
{
    uint8_t memory[CALL_BODY_MAX];
    struct writer spans = writer_over(memory, sizeof memory);
    uint64_t blocks_left = RESIDENT_BLOCKS_MAX;

    if (!peer_is_up(walk->client->peer)) /* it can serve nothing, so nothing counts as cached */
        walk->file_count = 0;
    for (; walk->file_count > 0; walk->file_count--) {
        struct span span = walk->files[walk->file_count - 1];
        for (uint64_t size = span.length; span.offset < size; span.offset += span.length) {
            span.length = MIN(size - span.offset, blocks_left * BLOCK_BYTES);
            span_put(&spans, &span);
            blocks_left -= howmany(span.length, BLOCK_BYTES);
            if (blocks_left > 0)
                continue;
            if (ask_resident(walk, &spans, err) < 0)
                return err->code;
            blocks_left = RESIDENT_BLOCKS_MAX;
        }
    }
    return spans.size > 0 ? ask_resident(walk, &spans, err) : 0;
}

/* False once the files must be asked about, before any more are counted. */
static bool count_node(void *arg, const struct node *node)
{
    struct walk *walk = arg;

    (void)snprintf(walk->last_name, sizeof walk->last_name, "%s", node->entry.name);
    if (S_ISDIR(node->entry.mode)) {
        struct folder *folder = malloc(sizeof *folder);
        walk->out_of_memory = !folder;
        if (folder) {
            *folder = (struct folder){.walk = walk, .ino = node->ino};
            SLIST_INSERT_HEAD(&walk->unlisted, folder, link);
        }
        return folder;
    }
    struct span *span = &walk->files[walk->file_count++];
    *span = (struct span){.length = node->entry.size};
    memcpy(span->key, node->key.bytes, sizeof span->key);
    walk->usage.files++;
    walk->usage.bytes += node->entry.size;
    return walk->file_count < SPANS_PER_CALL;
}

static int count_folder(struct walk *walk, uint64_t ino, struct error *err)
{
    char after[NAME_LENGTH_MAX + 1] = "";

    for (;;) {
        int rc = namespace_scan(walk->client->names, ino, after, count_node, walk, err);
        if (rc == 0 && walk->out_of_memory)
            rc = error_no_memory(err);
        if (rc < 0 || walk->file_count < SPANS_PER_CALL)
            return rc;
        rc = count_cached(walk, err);
        if (rc < 0)
            return rc;
        memcpy(after, walk->last_name, sizeof after);
    }
}

static void on_listed(void *arg, const struct catalog_answer *answer)
{
    struct folder *folder = arg;
    struct walk *walk = folder->walk;

    pthread_mutex_lock(&walk->lock);
    folder->is_gone = answer->error && answer->error->code == -ENOENT && !folder->is_top;
    if (answer->error && !folder->is_gone)
        walk->list_error = *answer->error;
    SLIST_INSERT_HEAD(&walk->listed, folder, link);
    pthread_cond_signal(&walk->listed_one);
    pthread_mutex_unlock(&walk->lock);
}

static struct folder *pop(struct folders *folders)
{
    struct folder *first = SLIST_FIRST(folders);

    if (first)
        SLIST_REMOVE_HEAD(folders, link);
    return first;
}

static void start_listings(struct walk *walk)
{
    for (struct folder *folder;
         walk->listing_count < LISTINGS_AT_ONCE && (folder = pop(&walk->unlisted));) {
        walk->listing_count++;
        catalog_list(walk->client->catalog, folder->ino, FOREVER_MS, on_listed, folder);
    }
}

/* Leaves `err` alone if it already holds an error. */
static struct folder *await_listing(struct walk *walk, struct error *err)
{
    pthread_mutex_lock(&walk->lock);
    while (SLIST_EMPTY(&walk->listed))
        pthread_cond_wait(&walk->listed_one, &walk->lock);
    struct folder *folder = pop(&walk->listed);
    if (walk->list_error.code < 0 && err->code == 0)
        *err = walk->list_error;
    pthread_mutex_unlock(&walk->lock);
    walk->listing_count--;
    return folder;
}

int client_usage(struct client *client, uint64_t ino, bool (*is_cancelled)(void *arg), void *arg,
                 struct usage *out, struct error *err)
{
    struct walk walk = {.client = client,
                        .lock = PTHREAD_MUTEX_INITIALIZER,
                        .listed_one = PTHREAD_COND_INITIALIZER};
    struct node_copy top;

    if (namespace_get(client->names, ino, &top, err) < 0)
        return err->code;
    count_node(&walk, &top.node);
    if (walk.out_of_memory)
        return error_no_memory(err);
    if (!SLIST_EMPTY(&walk.unlisted))
        SLIST_FIRST(&walk.unlisted)->is_top = true;

    err->code = 0;
    start_listings(&walk);
    while (walk.listing_count > 0) { /* after an error too: each listing will still call back */
        struct folder *folder = await_listing(&walk, err);
        if (err->code == 0 && is_cancelled(arg))
            error_set(err, -EINTR, "interrupted");
        if (err->code == 0 && (folder->is_gone || count_folder(&walk, folder->ino, err) == 0))
            start_listings(&walk);
        free(folder);
    }
    while (!SLIST_EMPTY(&walk.unlisted))
        free(pop(&walk.unlisted));
    if (err->code == 0)
        count_cached(&walk, err);
    *out = walk.usage;
    return err->code;
}
