/* Adds up the files of a tree, and asks how much of them is cached. */
#include <string.h>

#include "client/internal.h"
#include "client/scatter.h"
#include "client/walk.h"

#define SPANS_PER_CALL (CALL_BODY_MAX / SPAN_BYTES)
#define REPLY_BYTES_MAX 512
#define SPAN_BLOCKS_MAX (RESIDENT_BLOCKS_MAX / SPANS_PER_CALL)

struct tally {
    struct scatter scatter;
    _Atomic uint64_t bytes;
};

struct count {
    struct walker walker;
    struct client *client;
    bool (*is_cancelled)(void *arg);
    void *arg;
    struct usage usage;

    /* Files whose blocks have not been asked about yet. */
    struct {
        struct file_key key;
        uint64_t size;
        unsigned replicas;
    } files[SPANS_PER_CALL];
    size_t file_count;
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
static void count_cached(struct count *count)
{
    struct tally tally = {{OP_RESIDENT, CALL_PROMPT, REPLY_BYTES_MAX, add_resident}};

    for (size_t i = 0; i < count->file_count; i++)
        ask_about_file(&tally.scatter, count->client->cluster, count->files[i].key,
                       count->files[i].size, count->files[i].replicas);
    scatter_wait(&tally.scatter);
    count->usage.cached_bytes += tally.bytes;
    count->file_count = 0;
}

static int count_file(struct walker *walker, const struct node *file, struct error *err)
{
    struct count *count = CONTAINER_OF(walker, struct count, walker);

    count->files[count->file_count++] =
        (typeof(*count->files)){file->key, file->entry.size, client_replicas(count->client, file)};
    count->usage.files++;
    count->usage.bytes += file->entry.size;
    if (count->file_count == SPANS_PER_CALL)
        count_cached(count);
    return 0;
}

static bool is_count_cancelled(struct walker *walker)
{
    const struct count *count = CONTAINER_OF(walker, struct count, walker);

    return count->is_cancelled(count->arg);
}

int client_usage(struct client *client, uint64_t ino, bool (*is_cancelled)(void *arg), void *arg,
                 struct usage *out, struct error *err)
{
    struct count count = {
        {.file = count_file, .is_cancelled = is_count_cancelled}, client, is_cancelled, arg};

    int rc = walk_tree(client, ino, &count.walker, err);
    if (rc == 0)
        count_cached(&count);
    *out = count.usage;
    return rc;
}
