#include "worker/resident.h"

#include "transport/reply.h"

/* Returns how many of its bytes are cached. */
static uint64_t put_span(struct tiers *tiers, const struct span *span, struct writer *blocks)
{
    uint64_t end = span->offset + span->length;
    uint64_t bytes = 0;
    struct file_key key;

    memcpy(key.bytes, span->key, sizeof key.bytes);
    for (uint64_t offset = span->offset; offset < end; offset += BLOCK_BYTES) {
        struct block_id id = block_id_at(key, offset);
        unsigned holding = tiers_holding(tiers, &id);

        put_u8(blocks, (uint8_t)holding);
        bytes += holding ? block_size(&id, end) : 0;
    }
    return bytes;
}

void resident_answer(struct tiers *tiers, struct call *call)
{
    struct reader body = reader_over(call->body, call->body_size);
    uint8_t memory[RESIDENT_REPLY_BYTES_MAX];
    struct writer reply = writer_over(memory, sizeof memory);
    struct writer head = reply;
    uint64_t bytes = 0;

    put_u64(&reply, 0);
    while (body.left > 0) {
        struct span span;

        if (!span_get(&body, &span) ||
            howmany(span.length, BLOCK_BYTES) > reply.capacity - reply.size) {
            reply_malformed(call, "RESIDENT");
            return;
        }
        bytes += put_span(tiers, &span, &reply);
    }
    put_u64(&head, bytes);
    reply_copy(call, reply.size <= call->reply_limit ? &reply : &head);
}
