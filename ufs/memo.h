/*
 * What an under-store remembers about files, to save requests or to add a check. Nothing may depend
 * on it: when it reaches its bound of 96 MiB, it forgets everything. Any thread.
 */
#pragma once

#include <pthread.h>

#include "base/bytes.h"

enum memo_topic {
    MEMO_SURVEY,     /* a file's entry, and the listing's clue that it went with */
    MEMO_VALIDATORS, /* those of the first reply for an issued version */
    MEMO_MEASURED,   /* a reply without a length was seen to end at the file's size */
};

#define MEMO_VALUE_MAX 1024

/* Starts zeroed. */
struct memo {
    pthread_mutex_t lock;
    struct note **buckets;
    size_t bucket_count;
    size_t count;
    size_t bytes;
};

struct memo_key {
    uint64_t low, high;
};

struct memo_key memo_key(enum memo_topic topic, const char *path, const char *version);

/* Returns the size of the value, or 0 if there is none. */
size_t memo_get(struct memo *memo, struct memo_key key, uint8_t out[MEMO_VALUE_MAX]);

/* Replaces any earlier value. With a `size` of 0 it only forgets. */
void memo_put(struct memo *memo, struct memo_key key, const void *value, size_t size);

/* Stores the value if there is none. False if there is another. */
bool memo_agree(struct memo *memo, struct memo_key key, const void *value, size_t size);

void memo_clear(struct memo *memo);
