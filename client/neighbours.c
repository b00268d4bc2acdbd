#include "client/neighbours.h"

#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/crew.h"
#include "base/waits.h"
#include "client/await.h"
#include "client/internal.h"
#include "client/scatter.h"

/* How many of a directory's files must have missed, and as many been read to their ends. */
#define PROOF_FILES 8
#define SLOTS 4096
#define BATCHES_AT_ONCE 12 /* of some dozens of files each */
#define IDLE_MS 2000       /* without a read in the directory, the job has moved on */
#define PAUSE_MS 10000

/* Another directory may take a slot over, except while its task is posted. */
struct slot {
    struct task task;
    struct neighbours *neighbours;
    _Atomic uint64_t directory;
    unsigned misses;
    unsigned ends;
    uint64_t ended_bytes; /* the size of those files; a look at footers reads little of it */
    uint64_t read_bytes;
    _Atomic int64_t read_ms;
    uint64_t last_file;
    bool posted;
};

struct neighbours {
    struct client *client;
    struct crew *crew;
    sem_t free_batches;
    _Atomic bool stopping;
    _Atomic int64_t resume_ms; /* after a full cache or a failed fetch */
    pthread_mutex_t lock;      /* over the slots */
    struct slot slots[SLOTS];
};

struct batch {
    struct scatter scatter;
    struct neighbours *neighbours;
    struct writer ranges; /* a scan may not submit calls, so they are gathered first */
    unsigned replicas;
    const char *last_wanted; /* the scan ends with this name, unless it is NULL */
    char last_name[NAME_LENGTH_MAX + 1];
    bool is_full;
    uint8_t body[CALL_BODY_MAX];
};

static bool is_wanted(const struct slot *slot)
{
    const struct neighbours *neighbours = slot->neighbours;
    int64_t now_ms = clock_now_ms();

    return !neighbours->stopping && now_ms >= neighbours->resume_ms &&
           now_ms - slot->read_ms < IDLE_MS;
}

static void call_answered(struct scatter *scatter, struct peer *peer, const struct call *call)
{
    struct reader reply = reader_over(call->data, call->size);

    if (get_u8(&reply) == 0) /* no room, or a failure */
        CONTAINER_OF(scatter, struct batch, scatter)->neighbours->resume_ms =
            clock_now_ms() + PAUSE_MS;
}

static void batch_answered(struct scatter *scatter)
{
    struct batch *batch = CONTAINER_OF(scatter, struct batch, scatter);
    struct neighbours *neighbours = batch->neighbours;

    if (scatter->fell_short)
        neighbours->resume_ms = clock_now_ms() + PAUSE_MS;
    free(batch);
    sem_post(&neighbours->free_batches);
}

static void send_batch(struct batch *batch)
{
    struct reader ranges = reader_over(batch->ranges.data, batch->ranges.size);
    struct range range;

    batch->scatter = (struct scatter){OP_PREFETCH, CALL_BACKGROUND, PREFETCH_REPLY_BYTES_MAX,
                                      call_answered, batch_answered};
    while (ranges.left > 0 && range_get(&ranges, &range))
        scatter_add_range(&batch->scatter, batch->neighbours->client->cluster,
                          file_key_of(&range.file), batch->replicas, &range);
    scatter_end(&batch->scatter);
}

static bool add_to_batch(void *arg, const struct node *node)
{
    struct batch *batch = arg;
    const struct range range = {client_file_ref(batch->neighbours->client, node), 0,
                                node->entry.size};

    if (batch->last_wanted && strcmp(node->entry.name, batch->last_wanted) > 0)
        return false;
    if (S_ISREG(node->entry.mode) && !node->is_draft && range.length > 0 &&
        range.length <= BLOCK_BYTES) {
        batch->is_full = batch->ranges.size + range_bytes(&range.file) > sizeof batch->body;
        if (batch->is_full)
            return false;
        range_put(&batch->ranges, &range);
        batch->replicas = client_replicas(batch->neighbours->client, node);
    }
    memcpy(batch->last_name, node->entry.name, strlen(node->entry.name) + 1);
    return true;
}

/* The names after `first`, up to `last` or, if that is NULL, to the end. */
static void fetch_names(const struct slot *slot, const char *first, const char *last)
{
    struct neighbours *neighbours = slot->neighbours;
    char after[NAME_LENGTH_MAX + 1];
    struct error ignored; /* this is only advice */

    (void)snprintf(after, sizeof after, "%s", first);
    for (bool more = true; more;) {
        sem_wait(&neighbours->free_batches);
        struct batch *batch = is_wanted(slot) ? malloc(sizeof *batch) : NULL;
        if (batch) {
            *batch = (struct batch){.neighbours = neighbours, .last_wanted = last};
            batch->ranges = writer_over(batch->body, sizeof batch->body);
            namespace_scan(neighbours->client->names, slot->directory, after, add_to_batch, batch,
                           &ignored);
        }
        if (!batch || batch->ranges.size == 0) {
            free(batch);
            sem_post(&neighbours->free_batches);
            return;
        }
        more = batch->is_full;
        memcpy(after, batch->last_name, sizeof after);
        send_batch(batch);
    }
}

static bool list(const struct slot *slot)
{
    struct error ignored; /* this is only advice */
    struct awaited_answer listing = AWAITED_ANSWER_INIT(&ignored);

    catalog_list(slot->neighbours->client->catalog, slot->directory, FOREVER_MS,
                 awaited_answer_take, &listing);
    return awaited_answer_wait(&listing) == 0;
}

/* From the file last read onwards, which is where a job that reads in order is going. */
static void fetch_directory(struct task *task)
{
    struct slot *slot = CONTAINER_OF(task, struct slot, task);
    struct neighbours *neighbours = slot->neighbours;
    struct node_copy file;
    struct error ignored;

    if (is_wanted(slot) && list(slot) &&
        namespace_get(neighbours->client->names, slot->last_file, &file, &ignored) == 0) {
        fetch_names(slot, file.node.entry.name, NULL);
        fetch_names(slot, "", file.node.entry.name);
    }
    waits_lock(&neighbours->lock, WAIT_READAHEAD_LOCK);
    slot->posted = false;
    slot->directory = 0;
    pthread_mutex_unlock(&neighbours->lock);
}

static struct slot *slot_of(struct neighbours *neighbours, uint64_t directory)
{
    return &neighbours->slots[(directory * UINT64_C(0x9e3779b97f4a7c15) >> 32) % SLOTS];
}

void neighbours_note_miss(struct neighbours *neighbours, uint64_t directory)
{
    struct slot *slot = slot_of(neighbours, directory);

    waits_lock(&neighbours->lock, WAIT_READAHEAD_LOCK);
    if (!slot->posted && slot->directory != directory) {
        slot->directory = directory;
        slot->misses = slot->ends = 0;
        slot->read_bytes = slot->ended_bytes = 0;
    }
    slot->misses++;
    pthread_mutex_unlock(&neighbours->lock);
}

void neighbours_note_read(struct neighbours *neighbours, const struct small_file *file, size_t size,
                          bool ends_file)
{
    struct slot *slot = slot_of(neighbours, file->directory);

    if (slot->directory != file->directory) /* so warm readers take no lock */
        return;
    waits_lock(&neighbours->lock, WAIT_READAHEAD_LOCK);
    slot->read_ms = clock_now_ms();
    slot->read_bytes += size;
    slot->ends += ends_file;
    slot->ended_bytes += ends_file ? file->size : 0;
    if (!slot->posted && slot->directory == file->directory && slot->ends >= PROOF_FILES &&
        slot->misses >= PROOF_FILES && slot->read_bytes >= slot->ended_bytes / 4 * 3) {
        slot->task.run = fetch_directory;
        slot->neighbours = neighbours;
        slot->last_file = file->ino;
        slot->posted = true;
        crew_post(neighbours->crew, &slot->task);
    }
    pthread_mutex_unlock(&neighbours->lock);
}

int neighbours_start(struct client *client, struct neighbours **out, struct error *err)
{
    struct neighbours *neighbours = calloc(1, sizeof *neighbours);

    if (!neighbours)
        return error_no_memory(err);
    neighbours->client = client;
    sem_init(&neighbours->free_batches, 0, BATCHES_AT_ONCE);
    pthread_mutex_init(&neighbours->lock, NULL);
    int rc = crew_start("warmfs-ahead", 1, &neighbours->crew, err);
    if (rc < 0)
        free(neighbours);
    else
        *out = neighbours;
    return rc;
}

void neighbours_stop(struct neighbours *neighbours)
{
    if (!neighbours)
        return;
    neighbours->stopping = true;
    crew_stop(neighbours->crew);
    for (int i = 0; i < BATCHES_AT_ONCE; i++)
        TEMP_FAILURE_RETRY(sem_wait(&neighbours->free_batches));
    sem_destroy(&neighbours->free_batches);
    free(neighbours);
}
