#include "base/bits.h"

#include <stdlib.h>
#include <string.h>

#define WORD_BITS 64

static uint64_t mask_of(uint64_t number)
{
    return UINT64_C(1) << number % WORD_BITS;
}

static bool grow(struct bits *bits, uint64_t word_count)
{
    uint64_t *words = reallocarray(bits->words, word_count, sizeof *words);

    if (!words) {
        bits->failed = true;
        return false;
    }
    memset(words + bits->word_count, 0, (word_count - bits->word_count) * sizeof *words);
    bits->words = words;
    bits->word_count = word_count;
    return true;
}

bool bits_add(struct bits *bits, uint64_t number)
{
    uint64_t word = number / WORD_BITS;

    if (bits_has(bits, number))
        return false;
    if (word < bits->word_count || grow(bits, word + word / 2 + 1))
        bits->words[word] |= mask_of(number);
    return true;
}

void bits_remove(struct bits *bits, uint64_t number)
{
    if (bits_has(bits, number))
        bits->words[number / WORD_BITS] &= ~mask_of(number);
}

bool bits_has(const struct bits *bits, uint64_t number)
{
    uint64_t word = number / WORD_BITS;

    return word < bits->word_count && (bits->words[word] & mask_of(number));
}

void bits_clear(struct bits *bits)
{
    free(bits->words);
    *bits = (struct bits){0};
}
