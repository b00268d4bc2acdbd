#include "base/bytes.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"

void writer_free(struct writer *writer)
{
    if (!writer->fixed)
        free(writer->data);
    *writer = (struct writer){0};
}

static bool grow(struct writer *writer, size_t needed)
{
    size_t capacity = MAX(needed, MAX(2 * writer->capacity, 256));
    uint8_t *data = writer->fixed ? NULL : realloc(writer->data, capacity);

    if (!data)
        return false;
    writer->data = data;
    writer->capacity = capacity;
    return true;
}

void put_bytes(struct writer *writer, const void *bytes, size_t size)
{
    if (writer->failed || size == 0)
        return;
    if (size > writer->capacity - writer->size && !grow(writer, writer->size + size)) {
        writer->failed = true;
        return;
    }
    memcpy(writer->data + writer->size, bytes, size);
    writer->size += size;
}

void put_u8(struct writer *writer, uint8_t value)
{
    put_bytes(writer, &value, sizeof value);
}

void put_u16(struct writer *writer, uint16_t value)
{
    value = htole16(value);
    put_bytes(writer, &value, sizeof value);
}

void put_u32(struct writer *writer, uint32_t value)
{
    value = htole32(value);
    put_bytes(writer, &value, sizeof value);
}

void put_u64(struct writer *writer, uint64_t value)
{
    value = htole64(value);
    put_bytes(writer, &value, sizeof value);
}

void put_string(struct writer *writer, const char *text)
{
    size_t length = strlen(text);

    if (length > UINT16_MAX)
        writer->failed = true;
    put_u16(writer, (uint16_t)length);
    put_bytes(writer, text, length + 1);
}

static const uint8_t *take(struct reader *reader, size_t size)
{
    if (reader->failed || size > reader->left) {
        reader->failed = true;
        return NULL;
    }
    reader->next += size;
    reader->left -= size;
    return reader->next - size;
}

void get_bytes(struct reader *reader, void *out, size_t size)
{
    const uint8_t *bytes = take(reader, size);

    if (bytes)
        memcpy(out, bytes, size);
    else
        memset(out, 0, size);
}

uint8_t get_u8(struct reader *reader)
{
    uint8_t value;

    get_bytes(reader, &value, sizeof value);
    return value;
}

uint16_t get_u16(struct reader *reader)
{
    uint16_t value;

    get_bytes(reader, &value, sizeof value);
    return le16toh(value);
}

uint32_t get_u32(struct reader *reader)
{
    uint32_t value;

    get_bytes(reader, &value, sizeof value);
    return le32toh(value);
}

uint64_t get_u64(struct reader *reader)
{
    uint64_t value;

    get_bytes(reader, &value, sizeof value);
    return le64toh(value);
}

const char *get_string(struct reader *reader, size_t max_length)
{
    size_t length = get_u16(reader);
    const char *text = (const char *)take(reader, length + 1);

    if (text && length <= max_length && strnlen(text, length + 1) == length)
        return text;
    reader->failed = true;
    return "";
}
