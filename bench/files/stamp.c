#include "bench/files/stamp.h"

#include <endian.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/util.h"

#define WORD_BYTES sizeof(uint64_t)

void stamp_name(const struct stamp *stamp, char name[STAMP_NAME_BYTES])
{
    (void)snprintf(name, STAMP_NAME_BYTES, "%uof%u-%07juof%ju-%ju-%016jx.fsb1", stamp->node,
                   stamp->node_count, (uintmax_t)stamp->number, (uintmax_t)stamp->count,
                   (uintmax_t)stamp->size, (uintmax_t)stamp->nonce);
}

static uint64_t take_number(const char **text, int base, const char *separator)
{
    char *end;
    uint64_t number = strtoull(*text, &end, base);

    *text = end + strspn(end, separator);
    return number;
}

bool stamp_parse(const char *name, struct stamp *stamp)
{
    char expected[STAMP_NAME_BYTES];
    const char *rest = name;

    stamp->node = (unsigned)take_number(&rest, 10, "of");
    stamp->node_count = (unsigned)take_number(&rest, 10, "-");
    stamp->number = take_number(&rest, 10, "of");
    stamp->count = take_number(&rest, 10, "-");
    stamp->size = take_number(&rest, 10, "-");
    stamp->nonce = take_number(&rest, 16, "");
    stamp_name(stamp, expected);
    return strcmp(name, expected) == 0 && stamp->node < stamp->node_count &&
           stamp->number < stamp->count;
}

uint64_t stamp_key(const char *name)
{
    return XXH3_64bits(name, strlen(name));
}

/* One multiplication a word, so that making the bytes costs less than writing them. */
static uint64_t word_at(uint64_t key, uint64_t index)
{
    uint64_t state = key + index * UINT64_C(0xa0761d6478bd642f);
    __uint128_t product = (__uint128_t)state * (state ^ UINT64_C(0xe7037ed1a0b428db));

    return htole64((uint64_t)(product >> 64) ^ (uint64_t)product);
}

void stamp_fill(uint64_t key, uint64_t offset, void *out, size_t size)
{
    uint64_t index = offset / WORD_BYTES;
    uint64_t word = word_at(key, index++);
    size_t done = MIN(size, WORD_BYTES - offset % WORD_BYTES);
    uint8_t *bytes = out;

    memcpy(bytes, (const uint8_t *)&word + offset % WORD_BYTES, done);
    for (; done + WORD_BYTES <= size; done += WORD_BYTES) {
        word = word_at(key, index++);
        memcpy(bytes + done, &word, WORD_BYTES);
    }
    word = word_at(key, index);
    memcpy(bytes + done, &word, size - done);
}

size_t stamp_match(uint64_t key, uint64_t offset, const void *bytes, size_t size)
{
    const uint8_t *actual = bytes;
    uint8_t expected[4096];

    for (size_t done = 0; done < size; done += sizeof expected) {
        size_t part = MIN(size - done, sizeof expected);

        stamp_fill(key, offset + done, expected, part);
        if (memcmp(actual + done, expected, part) == 0)
            continue;
        for (size_t i = 0; i < part; i++)
            if (actual[done + i] != expected[i])
                return done + i;
    }
    return size;
}
