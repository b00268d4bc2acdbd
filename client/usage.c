/* One walk. Workers are asked about a batch of files at a time, all under the same child. */
#include "client/usage.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/array.h"
#include "client/internal.h"
#include "client/scatter.h"
#include "client/walk.h"
#include "worker/tiers.h"

#define SPANS_PER_CALL (CALL_BODY_MAX / SPAN_BYTES)
#define SPAN_BLOCKS_MAX (RESIDENT_BLOCKS_MAX / SPANS_PER_CALL)
#define NO_CHILD SIZE_MAX

struct count {
    struct walker walker;
    struct client *client;
    const struct usage_request *request;
    struct usage_report *report;
    size_t child_capacity;
    size_t worker_capacity;

    uint64_t folder;     /* of the last file */
    size_t folder_child; /* which that lies under */

    struct scatter scatter;
    size_t batch_spans;
    size_t batch_child;
    pthread_mutex_t lock; /* over the report and the next, among the batch's answers */
    bool is_out_of_memory;
};

static void add_block(struct usage *usage, uint64_t size, unsigned tiers)
{
    usage->cached_bytes += tiers & (TIER_RAM | TIER_DISK) ? size : 0;
    usage->ram_bytes += tiers & TIER_RAM ? size : 0;
    usage->disk_bytes += tiers & TIER_DISK ? size : 0;
    usage->pinned_bytes += tiers & TIER_KEPT ? size : 0;
}

static struct usage *usage_of_worker(struct count *count, struct peer *peer)
{
    struct usage_report *report = count->report;

    for (size_t i = 0; i < report->worker_count; i++)
        if (report->workers[i].peer == peer)
            return &report->workers[i].usage;
    struct worker_usage *workers = array_make_room(report->workers, report->worker_count,
                                                   &count->worker_capacity, sizeof *workers);
    if (!workers)
        return NULL;
    report->workers = workers;
    workers[report->worker_count] = (struct worker_usage){peer_hold(peer)};
    return &workers[report->worker_count++].usage;
}

/* A failed call has no reply, which reads as zeros: a worker that is lost can serve nothing. */
static void take_answer(struct scatter *scatter, struct peer *peer, const struct call *call)
{
    struct count *count = CONTAINER_OF(scatter, struct count, scatter);
    struct usage_report *report = count->report;
    struct reader spans = reader_over(call->body, call->body_size);
    struct reader reply = reader_over(call->data, call->size);

    (void)get_u64(&reply);
    pthread_mutex_lock(&count->lock);
    struct usage *worker = usage_of_worker(count, peer);
    count->is_out_of_memory |= !worker;
    for (struct span span; worker && span_get(&spans, &span);) {
        worker->bytes += span.length;
        for (uint64_t at = span.offset, end = at + span.length; at < end; at += BLOCK_BYTES) {
            uint64_t size = MIN(end - at, BLOCK_BYTES);
            unsigned tiers = get_u8(&reply);

            add_block(worker, size, tiers);
            add_block(&report->total, size, tiers);
            if (count->batch_child != NO_CHILD)
                add_block(&report->children[count->batch_child].usage, size, tiers);
            if (!report->is_directory && at / BLOCK_BYTES < report->item_count)
                report->blocks[at / BLOCK_BYTES] = (struct block_usage){peer, tiers};
        }
    }
    pthread_mutex_unlock(&count->lock);
}

/* Until the next span is added, the report is this thread's alone. */
static void end_batch(struct count *count)
{
    if (count->batch_spans > 0)
        scatter_wait(&count->scatter);
    count->batch_spans = 0;
}

static void ask_about(struct count *count, const struct node *file, size_t child)
{
    struct span span = {0};

    memcpy(span.key, file->key.bytes, sizeof span.key);
    for (; span.offset < file->entry.size; span.offset += span.length) {
        uint8_t memory[SPAN_BYTES];
        struct writer item = writer_over(memory, sizeof memory);

        if (count->batch_child != child || count->batch_spans == 8 * SPANS_PER_CALL)
            end_batch(count);
        if (count->batch_spans++ == 0) {
            count->batch_child = child;
            count->scatter =
                (struct scatter){OP_RESIDENT, CALL_PROMPT, RESIDENT_REPLY_BYTES_MAX, take_answer};
        }
        span.length = MIN(file->entry.size - span.offset, SPAN_BLOCKS_MAX * BLOCK_BYTES);
        struct choice choice =
            cluster_choose_run(count->client->cluster, file->key,
                               client_replicas(count->client, file), span.offset, &span.length);
        span_put(&item, &span);
        scatter_add(&count->scatter, choice.peer, &item);
    }
}

static size_t add_child(struct count *count, const struct node *node)
{
    struct usage_report *report = count->report;

    if (report->item_count >= count->request->items_max) {
        report->items_left_out++;
        return NO_CHILD;
    }
    end_batch(count);
    struct child_usage *children = array_make_room(report->children, report->item_count,
                                                   &count->child_capacity, sizeof *children);
    if (!children) {
        count->is_out_of_memory = true;
        return NO_CHILD;
    }
    report->children = children;
    children[report->item_count] = (struct child_usage){.is_directory = S_ISDIR(node->entry.mode)};
    (void)snprintf(children[report->item_count].name, sizeof children->name, "%s",
                   node->entry.name);
    return report->item_count++;
}

static int compare_names(const void *name, const void *child)
{
    return strcmp(name, ((const struct child_usage *)child)->name);
}

/* A folder that has been renamed during the walk may no longer lie under any. */
static int find_child_above(struct count *count, uint64_t folder, struct error *err)
{
    const struct usage_report *report = count->report;
    struct node_copy above = {.node.parent = folder};

    while (above.node.parent != count->request->ino && above.node.parent != NAMESPACE_ROOT)
        if (namespace_get(count->client->names, above.node.parent, &above, err) < 0)
            return err->code;
    const struct child_usage *child = NULL;
    if (report->children && above.node.parent == count->request->ino)
        child = bsearch(above.node.entry.name, report->children, report->item_count, sizeof *child,
                        compare_names);
    count->folder = folder;
    count->folder_child = child ? (size_t)(child - report->children) : NO_CHILD;
    return 0;
}

static int prepare_blocks(struct count *count, const struct node *file, struct error *err)
{
    struct usage_report *report = count->report;
    uint64_t blocks = howmany(file->entry.size, BLOCK_BYTES);
    size_t shown = MIN(blocks, count->request->items_max);

    report->blocks = calloc(shown + 1, sizeof *report->blocks);
    if (!report->blocks)
        return error_no_memory(err);
    report->item_count = shown;
    report->items_left_out = blocks - shown;
    return 0;
}

static int count_file(struct walker *walker, const struct node *file, struct error *err)
{
    struct count *count = CONTAINER_OF(walker, struct count, walker);
    struct usage_report *report = count->report;
    size_t child = NO_CHILD;

    if (!report->is_directory) {
        if (prepare_blocks(count, file, err) < 0)
            return err->code;
    } else if (file->parent == count->request->ino) {
        child = add_child(count, file);
    } else {
        if (file->parent != count->folder && find_child_above(count, file->parent, err) < 0)
            return err->code;
        child = count->folder_child;
    }
    report->total.files++;
    report->total.bytes += file->entry.size;
    if (child != NO_CHILD) {
        report->children[child].usage.files++;
        report->children[child].usage.bytes += file->entry.size;
    }
    if (!file->is_draft)
        ask_about(count, file, child);
    return 0;
}

static bool enter(struct walker *walker, const struct node *directory)
{
    struct count *count = CONTAINER_OF(walker, struct count, walker);

    if (directory->ino == count->request->ino)
        count->report->is_directory = true;
    else if (directory->parent == count->request->ino)
        add_child(count, directory);
    return true;
}

static bool is_cancelled(struct walker *walker)
{
    const struct usage_request *request = CONTAINER_OF(walker, struct count, walker)->request;

    return request->is_cancelled(request->arg);
}

static int compare_addresses(const void *a, const void *b)
{
    const struct worker_usage *workers[] = {a, b};

    return strcmp(peer_member(workers[0]->peer)->name, peer_member(workers[1]->peer)->name);
}

int usage_gather(struct client *client, const struct usage_request *request,
                 struct usage_report *out, struct error *err)
{
    struct count count = {{.file = count_file, .enter = enter, .is_cancelled = is_cancelled},
                          client,
                          request,
                          out,
                          .lock = PTHREAD_MUTEX_INITIALIZER};

    *out = (struct usage_report){0};
    int rc = walk_tree(client, request->ino, &count.walker, err);
    end_batch(&count);
    if (out->worker_count > 1)
        qsort(out->workers, out->worker_count, sizeof *out->workers, compare_addresses);
    return rc == 0 && count.is_out_of_memory ? error_no_memory(err) : rc;
}

void usage_report_free(struct usage_report *report)
{
    for (size_t i = 0; i < report->worker_count; i++)
        peer_let_go(report->workers[i].peer);
    free(report->workers);
    free(report->children);
    free(report->blocks);
}
