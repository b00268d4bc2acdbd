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
#include "client/scatter.h"

#define LISTINGS_AT_ONCE 32U
#define SPANS_PER_CALL (CALL_BODY_MAX / SPAN_BYTES)
#define REPLY_BYTES_MAX 512
#define SPAN_BLOCKS_MAX (RESIDENT_BLOCKS_MAX / SPANS_PER_CALL)

struct folder {
    SLIST_ENTRY(folder) link;
    struct walk *walk;
    uint64_t ino;
    bool is_top;
    bool is_gone;
};

SLIST_HEAD(folders, folder);

struct tally {
    struct scatter scatter;
    _Atomic uint64_t bytes;
};

struct walk {
    struct client *client;
    struct usage usage;
    struct folders unlisted;
    unsigned listing_count;

    /* Files whose blocks have not been asked about yet. */
    struct {
        struct file_key key;
        uint64_t size;
        unsigned replicas;
    } files[SPANS_PER_CALL];
    size_t file_count;
    char last_name[NAME_LENGTH_MAX + 1];
    bool out_of_memory;

    pthread_mutex_t lock; /* over the rest */
    pthread_cond_t listed_one;
    struct folders listed;
    struct error list_error;
};

/* A worker that is lost can serve nothing, so nothing of its counts as cached. */
static void add_resident(struct scatter *scatter, struct peer *peer, const struct call *call)
{
    struct reader reply = reader_over(call->data, call->size);

    CONTAINER_OF(scatter, struct tally, scatter)->bytes += get_u64(&reply);
}

static void ask_about_file(struct scatter *scatter, struct cluster *cluster, struct file_key key,
                           uint64_t size, unsigned replicas)
{
    struct span span = {0};

    memcpy(span.key, key.bytes, sizeof span.key);
    for (; span.offset < size; span.offset += span.length) {
        uint8_t memory[SPAN_BYTES];
        struct writer item = writer_over(memory, sizeof memory);

        span.length = MIN(size - span.offset, SPAN_BLOCKS_MAX * BLOCK_BYTES);
        struct choice choice =
            cluster_choose_run(cluster, key, replicas, span.offset, &span.length);
        span_put(&item, &span);
        scatter_add(scatter, choice.peer, &item);
    }
}

/* Each block counts if it is where this mount would read it. */
static void count_cached(struct walk *walk)
{
    struct tally tally = {{OP_RESIDENT, CALL_PROMPT, REPLY_BYTES_MAX, add_resident}};

    for (size_t i = 0; i < walk->file_count; i++)
        ask_about_file(&tally.scatter, walk->client->cluster, walk->files[i].key,
                       walk->files[i].size, walk->files[i].replicas);
    scatter_wait(&tally.scatter);
    walk->usage.cached_bytes += tally.bytes;
    walk->file_count = 0;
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
    walk->files[walk->file_count++] =
        (typeof(*walk->files)){node->key, node->entry.size, client_replicas(walk->client, node)};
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
        count_cached(walk);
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
        count_cached(&walk);
    *out = walk.usage;
    return err->code;
}
