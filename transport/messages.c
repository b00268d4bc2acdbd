#include "transport/messages.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"

#define RANGE_REPLICA 1U
#define RANGE_CHECK 2U
#define RANGE_CHECK_AGAIN 4U

static const char *get_path(struct reader *reader)
{
    const char *path = get_string(reader, PATH_LENGTH_MAX);

    if (!path_is_valid(path))
        reader->failed = true;
    return path;
}

static int64_t get_duration(struct reader *reader)
{
    uint64_t ms = get_u64(reader);

    return (int64_t)MIN(ms, (uint64_t)FOREVER_MS);
}

void place_put(struct writer *writer, const struct place *place)
{
    put_string(writer, place->store);
    put_string(writer, place->path);
}

bool place_get(struct reader *reader, struct place *place)
{
    place->store = get_string(reader, STORE_LENGTH_MAX);
    place->path = get_path(reader);
    return !reader->failed;
}

void offer_put(struct writer *writer, const struct offer *offer)
{
    put_string(writer, offer->store);
    put_u64(writer, (uint64_t)offer->ttl_ms);
    put_u8(writer, offer->replicas);
    put_u64(writer, offer->view);
}

bool offer_get(struct reader *reader, struct offer *offer)
{
    offer->store = get_string(reader, STORE_LENGTH_MAX);
    offer->ttl_ms = get_duration(reader);
    offer->replicas = get_u8(reader);
    offer->view = get_u64(reader);
    return !reader->failed && offer->replicas > 0;
}

void identity_put(struct writer *writer, const struct identity *identity)
{
    put_u64(writer, identity->id);
    put_u64(writer, identity->instance);
    put_u64(writer, identity->capacity_bytes);
}

bool identity_get(struct reader *reader, struct identity *identity)
{
    identity->id = get_u64(reader);
    identity->instance = get_u64(reader);
    identity->capacity_bytes = get_u64(reader);
    return !reader->failed && identity->capacity_bytes >= BLOCK_BYTES;
}

void query_put(struct writer *writer, const struct query *query)
{
    put_string(writer, query->store);
    put_string(writer, query->path);
    put_string(writer, query->cursor);
    put_u64(writer, (uint64_t)query->max_age_ms);
    put_u64(writer, (uint64_t)query->listing_ms);
}

bool query_get(struct reader *reader, struct query *query)
{
    query->store = get_string(reader, STORE_LENGTH_MAX);
    query->path = get_path(reader);
    query->cursor = get_string(reader, UINT16_MAX);
    query->max_age_ms = get_duration(reader);
    query->listing_ms = get_duration(reader);
    return !reader->failed;
}

void answer_put(struct writer *writer, const struct query *query)
{
    put_u64(writer, (uint64_t)query->age_ms);
    put_string(writer, query->next_cursor ? query->next_cursor : "");
    put_u64(writer, query->entries.size);
    put_bytes(writer, query->entries.data, query->entries.size);
}

bool answer_get(struct reader *reader, struct query *query)
{
    query->age_ms = get_duration(reader);
    const char *next_cursor = get_string(reader, UINT16_MAX);
    uint64_t size = get_u64(reader);

    if (reader->failed || size > reader->left)
        return false;
    put_bytes(&query->entries, reader->next, size);
    query->next_cursor = *next_cursor ? strdup(next_cursor) : NULL;
    return !query->entries.failed && (query->next_cursor || !*next_cursor);
}

size_t range_bytes(const struct file_ref *file)
{
    return strlen(file->store) + strlen(file->path) + strlen(file->version) +
           3 * (sizeof(uint16_t) + 1) + 4 * sizeof(uint64_t) + 1;
}

static uint8_t range_flags(bool is_replica, enum read_check check)
{
    return (is_replica ? RANGE_REPLICA : 0) | (check != CHECK_NONE ? RANGE_CHECK : 0) |
           (check == CHECK_AGAIN ? RANGE_CHECK_AGAIN : 0);
}

void range_put(struct writer *writer, const struct range *range)
{
    put_string(writer, range->file.store);
    put_string(writer, range->file.path);
    put_string(writer, range->file.version);
    put_u64(writer, range->file.size);
    put_u64(writer, range->file.salt);
    put_u64(writer, range->offset);
    put_u64(writer, range->length);
    put_u8(writer, range_flags(range->is_replica, range->check));
}

static bool lies_within(uint64_t offset, uint64_t length, uint64_t size)
{
    return length > 0 && offset < size && length <= size - offset;
}

bool range_get(struct reader *reader, struct range *range)
{
    struct file_ref *file = &range->file;

    file->store = get_string(reader, STORE_LENGTH_MAX);
    file->path = get_path(reader);
    file->version = get_string(reader, VERSION_LENGTH_MAX);
    file->size = get_u64(reader);
    file->salt = get_u64(reader);
    range->offset = get_u64(reader);
    range->length = get_u64(reader);
    uint8_t flags = get_u8(reader);
    range->is_replica = flags & RANGE_REPLICA;
    range->check = flags & RANGE_CHECK_AGAIN ? CHECK_AGAIN
                   : flags & RANGE_CHECK     ? CHECK_SUM
                                             : CHECK_NONE;
    return !reader->failed && file->size <= FILE_BYTES_MAX &&
           lies_within(range->offset, range->length, file->size);
}

void read_set(uint8_t *body, size_t body_size, bool is_replica, enum read_check check,
              enum read_mode mode)
{
    body[body_size - 2] = range_flags(is_replica, check);
    body[body_size - 1] = (uint8_t)mode;
}

bool read_get(const struct call *call, struct range *range, enum read_mode *mode)
{
    struct reader body = reader_over(call->body, call->body_size);

    bool valid = range_get(&body, range);
    *mode = get_u8(&body);
    return valid && !body.failed && *mode <= READ_AWAITED &&
           range->offset % BLOCK_BYTES + range->length <= BLOCK_BYTES &&
           (*mode == READ_AWAIT || range->length <= call->reply_limit);
}

void span_put(struct writer *writer, const struct span *span)
{
    put_bytes(writer, span->key, sizeof span->key);
    put_u64(writer, span->offset);
    put_u64(writer, span->length);
}

bool span_get(struct reader *reader, struct span *span)
{
    get_bytes(reader, span->key, sizeof span->key);
    span->offset = get_u64(reader);
    span->length = get_u64(reader);
    return !reader->failed && span->offset % BLOCK_BYTES == 0 &&
           lies_within(span->offset, span->length, FILE_BYTES_MAX);
}

void info_add(struct info *info, const char *name, uint64_t value)
{
    assert(info->count < INFO_COUNTERS_MAX && strlen(name) <= INFO_WORD_MAX);
    struct counter *counter = &info->counters[info->count++];

    (void)snprintf(counter->name, sizeof counter->name, "%s", name);
    counter->value = value;
}

uint64_t info_value(const struct info *info, const char *name)
{
    for (size_t i = 0; i < info->count; i++) {
        if (strcmp(info->counters[i].name, name) == 0)
            return info->counters[i].value;
    }
    return 0;
}

void info_put(struct writer *writer, const struct info *info)
{
    put_string(writer, info->version);
    put_u16(writer, (uint16_t)info->count);
    for (size_t i = 0; i < info->count; i++) {
        put_string(writer, info->counters[i].name);
        put_u64(writer, info->counters[i].value);
    }
}

bool info_get(struct reader *reader, struct info *info)
{
    (void)snprintf(info->version, sizeof info->version, "%s", get_string(reader, INFO_WORD_MAX));
    info->count = 0;
    for (unsigned left = get_u16(reader); left > 0 && info->count < INFO_COUNTERS_MAX; left--) {
        const char *name = get_string(reader, INFO_WORD_MAX);

        info_add(info, name, get_u64(reader));
    }
    return !reader->failed;
}
