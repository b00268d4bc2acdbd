/*
 * The byte codec under every wire and stored format. Integers are little-endian. A string is a
 * 16-bit length, the bytes and a NUL, so that decoding needs no copy.
 *
 * Failure is sticky: encode or decode everything, then test `failed` once.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Zeroed, a writer grows on the heap and needs writer_free(). */
struct writer {
    uint8_t *data;
    size_t size;
    size_t capacity;
    bool fixed;
    bool failed; /* out of memory, or out of room if fixed */
};

struct reader {
    const uint8_t *next;
    size_t left;
    bool failed; /* input was short or malformed; every get since has given 0 or "" */
};

static inline struct writer writer_over(void *memory, size_t capacity)
{
    return (struct writer){.data = memory, .capacity = capacity, .fixed = true};
}

static inline struct reader reader_over(const void *memory, size_t size)
{
    return (struct reader){.next = memory, .left = size};
}

void writer_free(struct writer *writer);

void put_bytes(struct writer *writer, const void *bytes, size_t size);
void put_u8(struct writer *writer, uint8_t value);
void put_u16(struct writer *writer, uint16_t value);
void put_u32(struct writer *writer, uint32_t value);
void put_u64(struct writer *writer, uint64_t value);
void put_string(struct writer *writer, const char *text);

void get_bytes(struct reader *reader, void *out, size_t size);
uint8_t get_u8(struct reader *reader);
uint16_t get_u16(struct reader *reader);
uint32_t get_u32(struct reader *reader);
uint64_t get_u64(struct reader *reader);

/* Points into the reader's memory. Fails on more than `max_length` bytes, or an inner NUL. */
const char *get_string(struct reader *reader, size_t max_length);
