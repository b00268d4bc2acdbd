#include "ufs/memo.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/util.h"

#define BYTES_MAX (96 * MIB)
#define NOTE_OVERHEAD_BYTES (sizeof(struct note) + 32) /* with the allocator's, and a bucket */
#define FIRST_BUCKET_COUNT 256

struct note {
    struct note *next;
    struct memo_key key;
    size_t size;
    uint8_t value[];
};

struct memo_key memo_key(enum memo_topic topic, const char *path, const char *version)
{
    XXH128_hash_t hash = XXH3_128bits_withSeed(
        path, strlen(path), XXH3_64bits_withSeed(version, strlen(version), topic));

    return (struct memo_key){hash.low64, hash.high64};
}

void memo_clear(struct memo *memo)
{
    for (size_t i = 0; i < memo->bucket_count; i++) {
        for (struct note *note = memo->buckets[i], *next; note; note = next) {
            next = note->next;
            free(note);
        }
    }
    free(memo->buckets);
    memo->buckets = NULL;
    memo->bucket_count = memo->count = memo->bytes = 0;
}

/* The link to the key's note, or NULL. */
static struct note **find(const struct memo *memo, struct memo_key key)
{
    if (memo->count == 0)
        return NULL;
    struct note **link = &memo->buckets[key.low % memo->bucket_count];
    while (*link && ((*link)->key.low != key.low || (*link)->key.high != key.high))
        link = &(*link)->next;
    return *link ? link : NULL;
}

static void link_note(struct note **buckets, size_t count, struct note *note)
{
    note->next = buckets[note->key.low % count];
    buckets[note->key.low % count] = note;
}

static bool make_room(struct memo *memo)
{
    if (memo->bytes >= BYTES_MAX)
        memo_clear(memo);
    if (memo->count < memo->bucket_count)
        return true;
    size_t count = MAX(2 * memo->bucket_count, FIRST_BUCKET_COUNT);
    struct note **buckets = calloc(count, sizeof(struct note *));
    if (!buckets)
        return false;
    for (size_t i = 0; i < memo->bucket_count; i++) {
        for (struct note *note = memo->buckets[i], *next; note; note = next) {
            next = note->next;
            link_note(buckets, count, note);
        }
    }
    free(memo->buckets);
    memo->buckets = buckets;
    memo->bucket_count = count;
    return true;
}

static void add(struct memo *memo, struct memo_key key, const void *value, size_t size)
{
    struct note *note = make_room(memo) ? malloc(sizeof *note + size) : NULL;

    assert(size <= MEMO_VALUE_MAX);
    if (!note)
        return;
    *note = (struct note){.key = key, .size = size};
    memcpy(note->value, value, size);
    link_note(memo->buckets, memo->bucket_count, note);
    memo->count++;
    memo->bytes += NOTE_OVERHEAD_BYTES + size;
}

size_t memo_get(struct memo *memo, struct memo_key key, uint8_t out[MEMO_VALUE_MAX])
{
    pthread_mutex_lock(&memo->lock);
    struct note **link = find(memo, key);
    size_t size = link ? (*link)->size : 0;
    if (link)
        memcpy(out, (*link)->value, size);
    pthread_mutex_unlock(&memo->lock);
    return size;
}

void memo_put(struct memo *memo, struct memo_key key, const void *value, size_t size)
{
    pthread_mutex_lock(&memo->lock);
    struct note **link = find(memo, key);
    if (link) {
        struct note *old = *link;
        *link = old->next;
        memo->count--;
        memo->bytes -= NOTE_OVERHEAD_BYTES + old->size;
        free(old);
    }
    if (size > 0)
        add(memo, key, value, size);
    pthread_mutex_unlock(&memo->lock);
}

bool memo_agree(struct memo *memo, struct memo_key key, const void *value, size_t size)
{
    pthread_mutex_lock(&memo->lock);
    struct note **link = find(memo, key);
    bool agrees = !link || ((*link)->size == size && memcmp((*link)->value, value, size) == 0);
    if (!link)
        add(memo, key, value, size);
    pthread_mutex_unlock(&memo->lock);
    return agrees;
}
