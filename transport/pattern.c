#include "transport/pattern.h"

#include <endian.h>
#include <string.h>

#include "transport/reply.h"

#define STRIDE UINT64_C(0x9e3779b97f4a7c15) /* odd, so no two words of a reply are alike */

static uint8_t byte_at(uint64_t seed, size_t offset)
{
    return (uint8_t)((seed + offset / 8) * STRIDE >> offset % 8 * 8);
}

void pattern_write(uint64_t seed, uint8_t *out, size_t size)
{
    size_t at = 0;

    for (; at + 8 <= size; at += 8)
        memcpy(out + at, &(uint64_t){htole64((seed + at / 8) * STRIDE)}, 8);
    for (; at < size; at++)
        out[at] = byte_at(seed, at);
}

void pattern_call_put(struct writer *body, uint64_t seed)
{
    put_u64(body, seed);
}

void pattern_answer(struct call *call)
{
    struct reader body = reader_over(call->body, call->body_size);
    uint64_t seed = get_u64(&body);
    size_t size = call->reply_limit;

    if (body.failed || size > PATTERN_BYTES_MAX) {
        reply_malformed(call, "PATTERN");
        return;
    }
    struct heap_reply *reply = heap_reply_create(size);
    if (!reply) {
        reply_no_memory(call);
        return;
    }
    pattern_write(seed, reply->data, size);
    call_reply(call, reply->data, size, &reply->lease);
}

size_t pattern_check(const struct call *call, uint64_t seed)
{
    const uint8_t *bytes = call->data;
    size_t right = 0;

    while (right < MIN(call->size, call->reply_limit) && bytes[right] == byte_at(seed, right))
        right++;
    return right;
}
