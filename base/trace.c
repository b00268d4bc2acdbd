/*
 * The ring holds records of any length, end to end. Nobody tells us that a listener has been
 * killed, so whoever takes the lock drops those that have lapsed, and with the last one the ring.
 */
#include "base/trace.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"

#define TEXT_LENGTH_MAX 4095
#define TEXTS 5

/* Behind it lie the event's strings, in the order of texts_of(). */
struct record {
    uint32_t bytes; /* with those */
    int32_t code;
    pid_t pid;
    uint64_t offset, size, file_size;
    int64_t duration_ns, ended_ns;
};

/* A place in the stream of all records. */
struct cursor {
    uint64_t bytes, events;
};

struct listener {
    uint64_t id;
    struct cursor next;
    int64_t heard_ms;
};

_Atomic bool trace_has_listeners;

static struct {
    pthread_mutex_t lock;
    char *ring; /* NULL without listeners */
    struct cursor oldest, end;
    struct listener listeners[TRACE_LISTENERS_MAX];
    unsigned listener_count;
    uint64_t last_id;
} trace = {PTHREAD_MUTEX_INITIALIZER};

struct texts {
    const char **fields[TEXTS];
};

static struct texts texts_of(struct trace_event *event)
{
    return (struct texts){
        {&event->op, &event->path, &event->process, &event->server, &event->tier}};
}

static void append(const void *bytes, size_t size)
{
    size_t at = trace.end.bytes % TRACE_RING_BYTES;
    size_t first = MIN(size, TRACE_RING_BYTES - at);

    memcpy(trace.ring + at, bytes, first);
    memcpy(trace.ring, (const char *)bytes + first, size - first);
    trace.end.bytes += size;
}

static void copy_out(uint64_t from, void *bytes, size_t size)
{
    size_t at = from % TRACE_RING_BYTES;
    size_t first = MIN(size, TRACE_RING_BYTES - at);

    memcpy(bytes, trace.ring + at, first);
    memcpy((char *)bytes + first, trace.ring, size - first);
}

static struct cursor after(struct cursor cursor)
{
    uint32_t bytes;

    copy_out(cursor.bytes, &bytes, sizeof bytes);
    return (struct cursor){cursor.bytes + bytes, cursor.events + 1};
}

static void drop_listener(struct listener *listener)
{
    *listener = trace.listeners[--trace.listener_count];
    if (trace.listener_count > 0)
        return;
    trace_has_listeners = false;
    free(trace.ring);
    trace.ring = NULL;
    trace.oldest = trace.end;
}

static void lock_and_drop_lapsed(void)
{
    int64_t now_ms = clock_now_ms();

    pthread_mutex_lock(&trace.lock);
    for (unsigned i = trace.listener_count; i-- > 0;)
        if (now_ms - trace.listeners[i].heard_ms > TRACE_LAPSE_MS)
            drop_listener(&trace.listeners[i]);
}

static struct listener *find_listener(uint64_t id)
{
    for (unsigned i = 0; i < trace.listener_count; i++)
        if (trace.listeners[i].id == id)
            return &trace.listeners[i];
    return NULL;
}

void trace_emit(const struct trace_event *event)
{
    struct trace_event copy = *event;
    const struct texts texts = texts_of(&copy);
    struct record record = {sizeof record, copy.code,      copy.pid,        copy.offset,
                            copy.size,     copy.file_size, copy.duration_ns};
    size_t lengths[TEXTS];

    for (int i = 0; i < TEXTS; i++) {
        *texts.fields[i] = *texts.fields[i] ?: "";
        lengths[i] = strnlen(*texts.fields[i], TEXT_LENGTH_MAX);
        record.bytes += (uint32_t)lengths[i] + 1;
    }
    record.ended_ns = clock_date_ns();
    lock_and_drop_lapsed();
    if (trace.ring) {
        while (trace.end.bytes + record.bytes - trace.oldest.bytes > TRACE_RING_BYTES)
            trace.oldest = after(trace.oldest);
        append(&record, sizeof record);
        for (int i = 0; i < TEXTS; i++) {
            append(*texts.fields[i], lengths[i]);
            append("", 1);
        }
        trace.end.events++;
    }
    pthread_mutex_unlock(&trace.lock);
}

int trace_join(uint64_t *listener, struct error *err)
{
    int rc = 0;

    lock_and_drop_lapsed();
    if (trace.listener_count == TRACE_LISTENERS_MAX) {
        rc = error_set(err, -EBUSY, "it has %d traces running; end one", TRACE_LISTENERS_MAX);
    } else if (!trace.ring && !(trace.ring = malloc(TRACE_RING_BYTES))) {
        rc = error_no_memory(err);
    } else {
        /* By the date, so that a listener of an earlier process is not taken for one of ours. */
        *listener = trace.last_id = MAX(trace.last_id + 1, (uint64_t)clock_date_ns());
        trace.listeners[trace.listener_count++] =
            (struct listener){*listener, trace.end, clock_now_ms()};
        trace_has_listeners = true;
    }
    pthread_mutex_unlock(&trace.lock);
    return rc;
}

void trace_leave(uint64_t listener)
{
    lock_and_drop_lapsed();
    struct listener *found = find_listener(listener);
    if (found)
        drop_listener(found);
    pthread_mutex_unlock(&trace.lock);
}

/* Returns how many bytes of whole records it has copied. */
static size_t take_batch(struct listener *listener, char *batch, struct trace_progress *progress)
{
    struct cursor start = listener->next.bytes < trace.oldest.bytes ? trace.oldest : listener->next;
    struct cursor stop = start;

    while (stop.bytes < trace.end.bytes && after(stop).bytes - start.bytes <= TRACE_BATCH_BYTES)
        stop = after(stop);
    copy_out(start.bytes, batch, stop.bytes - start.bytes);
    *progress =
        (struct trace_progress){start.events - listener->next.events, stop.bytes < trace.end.bytes};
    listener->next = stop;
    listener->heard_ms = clock_now_ms();
    return stop.bytes - start.bytes;
}

/* Returns the next record. */
static const char *decode(const char *bytes, struct trace_event *event)
{
    struct record record;

    memcpy(&record, bytes, sizeof record);
    bytes += sizeof record;
    *event = (struct trace_event){.pid = record.pid,
                                  .offset = record.offset,
                                  .size = record.size,
                                  .file_size = record.file_size,
                                  .duration_ns = record.duration_ns,
                                  .code = record.code,
                                  .ended_ns = record.ended_ns};
    const struct texts texts = texts_of(event);
    for (int i = 0; i < TEXTS; i++) {
        *texts.fields[i] = bytes;
        bytes += strlen(bytes) + 1;
    }
    return bytes;
}

int trace_read(uint64_t listener, void (*visit)(void *arg, const struct trace_event *event),
               void *arg, struct trace_progress *progress, struct error *err)
{
    char *batch = malloc(TRACE_BATCH_BYTES);
    struct trace_event event;

    if (!batch)
        return error_no_memory(err);
    lock_and_drop_lapsed();
    struct listener *found = find_listener(listener);
    size_t bytes = found ? take_batch(found, batch, progress) : 0;
    pthread_mutex_unlock(&trace.lock);

    for (const char *next = batch; next < batch + bytes;) {
        next = decode(next, &event);
        visit(arg, &event);
    }
    free(batch);
    return found ? 0 : error_set(err, -ESRCH, "the trace has lapsed");
}

void trace_collect(struct sheet *sheet)
{
    static const struct metric listeners = {"warmfs_trace_listeners", METRIC_GAUGE,
                                            "Traces that are running."};

    lock_and_drop_lapsed();
    unsigned count = trace.listener_count;
    pthread_mutex_unlock(&trace.lock);
    sheet_put_count(sheet, &listeners, NULL, count);
}
