#include "transport/pattern.h"

#include <stdlib.h>

#define STRIDE UINT64_C(0x9e3779b97f4a7c15) /* odd, so no two words of a reply are alike */

struct pattern {
    struct lease lease;
    uint8_t bytes[];
};

static uint8_t byte_at(uint64_t seed, size_t offset)
{
    return (uint8_t)((seed + offset / 8) * STRIDE >> offset % 8 * 8);
}

void pattern_call_put(struct writer *body, uint64_t seed)
{
    put_u64(body, seed);
}

static void release(struct lease *lease)
{
    free(CONTAINER_OF(lease, struct pattern, lease));
}

void pattern_answer(struct call *call)
{
    struct reader body = reader_over(call->body, call->body_size);
    uint64_t seed = get_u64(&body);
    size_t size = call->reply_limit;
    struct pattern *pattern = NULL;

    if (body.failed || size > PATTERN_BYTES_MAX)
        error_set(&call->error, -EINVAL, "malformed PATTERN call");
    else if (!(pattern = malloc(sizeof *pattern + size)))
        error_no_memory(&call->error);
    if (!pattern) {
        call_fail(call);
        return;
    }
    pattern->lease = (struct lease){release};
    for (size_t i = 0; i < size; i++)
        pattern->bytes[i] = byte_at(seed, i);
    call_reply(call, pattern->bytes, size, &pattern->lease);
}

size_t pattern_check(const struct call *call, uint64_t seed)
{
    const uint8_t *bytes = call->data;
    size_t right = 0;

    while (right < MIN(call->size, call->reply_limit) && bytes[right] == byte_at(seed, right))
        right++;
    return right;
}
