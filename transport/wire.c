#include "transport/wire.h"

#include <assert.h>
#include <errno.h>
#include <string.h>

#include "transport/service.h"

#define MAGIC "warmfs\r\n"
#define MAGIC_BYTES 8
#define FLAG_BACKGROUND 1U

/* A status is an index into this, because errno values differ between machines. */
static const int statuses[] = {-EIO, -ENOENT, -ESTALE, -EACCES, -EINVAL, -ENOSYS, -ENXIO};

static uint8_t status_of(int code)
{
    for (size_t status = 0; status < ARRAY_SIZE(statuses); status++)
        if (statuses[status] == code)
            return (uint8_t)status;
    return 0;
}

static bool has_id(enum frame_type type)
{
    return type >= FRAME_CALL && type <= FRAME_RELEASE;
}

static bool is_answer(enum frame_type type)
{
    return type >= FRAME_REPLY && type <= FRAME_FAILURE;
}

static bool may_have_checksum(enum frame_type type)
{
    return type == FRAME_REPLY || type == FRAME_SHARED;
}

static void put_account(struct writer *writer, const struct account *account)
{
    put_u8(writer, (uint8_t)account->from);
    for (int part = PART_QUEUE; part < TIME_PARTS; part++)
        put_u64(writer, (uint64_t)account->ns[part]);
}

static void put_rails(struct writer *writer, const struct transport_offer *offer)
{
    put_u8(writer, offer->rail_count);
    for (const struct rail_offer *rail = offer->rails; rail < offer->rails + offer->rail_count;
         rail++) {
        size_t size;
        const void *host = address_host(&rail->address, &size);
        put_u8(writer, rail->up);
        put_u16(writer, address_port(&rail->address));
        put_u8(writer, (uint8_t)size);
        put_bytes(writer, host, size);
    }
}

void frame_put(struct writer *writer, const struct frame *frame)
{
    put_u8(writer, (uint8_t)frame->type);
    if (has_id(frame->type))
        put_u32(writer, frame->id);
    if (is_answer(frame->type))
        put_account(writer, &frame->account);
    switch (frame->type) {
    case FRAME_HELLO:
        put_bytes(writer, MAGIC, MAGIC_BYTES);
        put_u16(writer, frame->hello.version_min);
        put_u16(writer, frame->hello.version_max);
        put_bytes(writer, frame->hello.nonce, NONCE_BYTES);
        break;
    case FRAME_CHALLENGE:
        put_u16(writer, frame->challenge.version);
        put_u8(writer, frame->challenge.needs_key);
        put_bytes(writer, frame->challenge.nonce, NONCE_BYTES);
        break;
    case FRAME_PROOF:
        put_bytes(writer, frame->proof.signature, SIGNATURE_BYTES);
        break;
    case FRAME_WELCOME:
        put_u32(writer, frame->welcome.credits);
        put_u8(writer, frame->welcome.offer.kinds);
        put_rails(writer, &frame->welcome.offer);
        put_string(writer, frame->welcome.offer.shm_name);
        put_string(writer, frame->welcome.offer.rdma_absence);
        put_bytes(writer, frame->welcome.signature, SIGNATURE_BYTES);
        break;
    case FRAME_CALL:
        put_u16(writer, frame->call.op);
        put_u8(writer, frame->call.background ? FLAG_BACKGROUND : 0);
        put_u32(writer, frame->call.reply_limit);
        put_u64(writer, frame->call.target.address);
        put_u32(writer, frame->call.target.key);
        put_bytes(writer, frame->call.body, frame->call.body_size);
        break;
    case FRAME_SHARED:
        put_u64(writer, frame->shared.offset);
        put_u32(writer, frame->shared.size);
        break;
    case FRAME_REFUSAL:
    case FRAME_FAILURE:
        put_u8(writer, status_of(frame->failure.code));
        put_string(writer, frame->failure.text);
        break;
    default:
        break;
    }
    if (may_have_checksum(frame->type) && frame->checksum != 0)
        put_u64(writer, frame->checksum);
}

static void get_text(struct reader *reader, char *out, size_t size)
{
    const char *text = get_string(reader, size - 1);

    memcpy(out, text, strlen(text) + 1);
}

static void get_hello(struct reader *reader, struct frame *frame)
{
    char magic[MAGIC_BYTES];

    get_bytes(reader, magic, sizeof magic);
    frame->hello.version_min = get_u16(reader);
    frame->hello.version_max = get_u16(reader);
    get_bytes(reader, frame->hello.nonce, NONCE_BYTES);
    if (!reader->failed && memcmp(magic, MAGIC, MAGIC_BYTES) != 0)
        reader->failed = true;
}

static struct rail_offer get_rail(struct reader *reader)
{
    struct rail_offer rail = {.up = get_u8(reader)};
    uint16_t port = get_u16(reader);
    uint8_t size = get_u8(reader);
    union address address = {0};

    if (size == sizeof address.v4.sin_addr) {
        address.v4.sin_family = AF_INET;
        get_bytes(reader, &address.v4.sin_addr, size);
    } else if (size == sizeof address.v6.sin6_addr) {
        address.v6.sin6_family = AF_INET6;
        get_bytes(reader, &address.v6.sin6_addr, size);
    } else {
        reader->failed = true;
    }
    rail.address = address_with_port(&address, port);
    return rail;
}

static void get_welcome(struct reader *reader, struct frame *frame)
{
    struct transport_offer *offer = &frame->welcome.offer;

    frame->welcome.credits = get_u32(reader);
    offer->kinds = get_u8(reader);
    offer->rail_count = get_u8(reader);
    if (offer->rail_count > RAILS_MAX)
        reader->failed = true;
    for (unsigned i = 0; i < offer->rail_count && !reader->failed; i++)
        offer->rails[i] = get_rail(reader);
    get_text(reader, offer->shm_name, sizeof offer->shm_name);
    get_text(reader, offer->rdma_absence, sizeof offer->rdma_absence);
    get_bytes(reader, frame->welcome.signature, SIGNATURE_BYTES);
}

static void get_call(struct reader *reader, struct frame *frame)
{
    frame->call.op = get_u16(reader);
    frame->call.background = get_u8(reader) & FLAG_BACKGROUND;
    frame->call.reply_limit = get_u32(reader);
    frame->call.target.address = get_u64(reader);
    frame->call.target.key = get_u32(reader);
    frame->call.body = reader->next;
    frame->call.body_size = reader->left;
    if (reader->left > CALL_BODY_MAX || frame->call.reply_limit > CALL_REPLY_MAX)
        reader->failed = true;
    reader->left = 0;
}

static struct account get_account(struct reader *reader)
{
    uint8_t from = get_u8(reader);
    struct account account = {.from = from < PROVENANCES ? from : FROM_NOWHERE};

    for (int part = PART_QUEUE; part < TIME_PARTS; part++)
        account.ns[part] = (int64_t)clamp(get_u64(reader), 0, INT64_MAX);
    return account;
}

static void get_failure(struct reader *reader, struct frame *frame)
{
    uint8_t status = get_u8(reader);

    frame->failure.code = status < ARRAY_SIZE(statuses) ? statuses[status] : -EIO;
    frame->failure.text = get_string(reader, WIRE_FRAME_MAX);
}

bool frame_get(const void *bytes, size_t size, struct frame *out)
{
    struct reader reader = reader_over(bytes, size);

    out->type = get_u8(&reader);
    out->id = has_id(out->type) ? get_u32(&reader) : 0;
    if (is_answer(out->type))
        out->account = get_account(&reader);
    switch (out->type) {
    case FRAME_HELLO:
        get_hello(&reader, out);
        break;
    case FRAME_CHALLENGE:
        out->challenge.version = get_u16(&reader);
        out->challenge.needs_key = get_u8(&reader);
        get_bytes(&reader, out->challenge.nonce, NONCE_BYTES);
        break;
    case FRAME_PROOF:
        get_bytes(&reader, out->proof.signature, SIGNATURE_BYTES);
        break;
    case FRAME_WELCOME:
        get_welcome(&reader, out);
        break;
    case FRAME_CALL:
        get_call(&reader, out);
        break;
    case FRAME_SHARED:
        out->shared.offset = get_u64(&reader);
        out->shared.size = get_u32(&reader);
        break;
    case FRAME_REFUSAL:
    case FRAME_FAILURE:
        get_failure(&reader, out);
        break;
    case FRAME_REPLY:
    case FRAME_RELEASE:
    case FRAME_PING:
    case FRAME_PONG:
        break;
    default:
        return false;
    }
    out->checksum = 0;
    if (may_have_checksum(out->type) && reader.left > 0 && (out->checksum = get_u64(&reader)) == 0)
        return false;
    return !reader.failed && reader.left == 0;
}

size_t wire_pack(uint8_t out[WIRE_PREFIX_BYTES + WIRE_FRAME_MAX], const struct frame *frame,
                 size_t payload_size)
{
    struct writer prefix = writer_over(out, WIRE_PREFIX_BYTES);
    struct writer rest = writer_over(out + WIRE_PREFIX_BYTES, WIRE_FRAME_MAX);

    frame_put(&rest, frame);
    assert(!rest.failed);
    put_u32(&prefix, (uint32_t)rest.size);
    put_u32(&prefix, (uint32_t)payload_size);
    return WIRE_PREFIX_BYTES + rest.size;
}

bool wire_read_prefix(const uint8_t prefix[WIRE_PREFIX_BYTES], size_t *frame_size,
                      size_t *payload_size)
{
    struct reader reader = reader_over(prefix, WIRE_PREFIX_BYTES);

    *frame_size = get_u32(&reader);
    *payload_size = get_u32(&reader);
    return *frame_size > 0 && *frame_size <= WIRE_FRAME_MAX && *payload_size <= CALL_REPLY_MAX;
}
