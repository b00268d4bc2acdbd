#include "transport/orders.h"

#include <string.h>

#define BARE_OUTCOME_BYTES 13

/* The indexes are part of the wire format. */
static const int outcome_codes[] = {0, -EIO, -ESTALE, -EACCES, -ENOSPC, -ENXIO, -ENOTCONN};

void order_head_put(struct writer *writer, const struct order_head *head)
{
    put_u8(writer, (uint8_t)head->scope);
    put_u64(writer, head->mark);
    put_u64(writer, head->salt);
}

bool order_head_get(struct reader *reader, struct order_head *head)
{
    head->scope = get_u8(reader);
    head->mark = get_u64(reader);
    head->salt = get_u64(reader);
    return !reader->failed && head->scope <= UNPIN_TICKET;
}

void outcome_put(struct writer *writer, const struct outcome *outcome)
{
    const char *cause = outcome->code < 0 && outcome->cause ? outcome->cause : "";
    size_t room = ORDER_REPLY_BYTES - ORDER_ITEMS_MAX * BARE_OUTCOME_BYTES;
    uint8_t status = 1;

    for (size_t i = 0; i < ARRAY_SIZE(outcome_codes); i++)
        if (outcome_codes[i] == outcome->code)
            status = (uint8_t)i;
    put_u8(writer, status);
    put_u8(writer, outcome->flags);
    put_u64(writer, outcome->bytes);
    put_string(writer, writer->size + strlen(cause) < room ? cause : "");
}

bool outcome_get(struct reader *reader, struct outcome *outcome)
{
    uint8_t status = get_u8(reader);

    outcome->code = status < ARRAY_SIZE(outcome_codes) ? outcome_codes[status] : -EIO;
    outcome->flags = get_u8(reader);
    outcome->bytes = get_u64(reader);
    outcome->cause = get_string(reader, ERROR_TEXT_MAX);
    return !reader->failed;
}

void room_put(struct writer *writer, const struct room *room)
{
    put_u64(writer, room->capacity_bytes);
    put_u64(writer, room->pin_bytes_max);
    put_u64(writer, room->pinned_bytes);
    put_u64(writer, room->stamp);
}

bool room_get(struct reader *reader, struct room *room)
{
    room->capacity_bytes = get_u64(reader);
    room->pin_bytes_max = get_u64(reader);
    room->pinned_bytes = get_u64(reader);
    room->stamp = get_u64(reader);
    return !reader->failed;
}
