/* All that a peer sends: frames, the stream that carries them, the handshake, and calls' bodies. */
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/fuzz/support/fuzz.h"
#include "transport/handshake.h"
#include "transport/orders.h"
#include "transport/stream.h"
#include "transport/testbed.h"

#define STREAM_BYTES_MAX (32 * KIB) /* a socket holds as much */
#define KEY "0123456789abcdef\n"

static struct event_base *events;
static struct keyring *keys;

static bool recode_frame(struct reader *in, struct writer *out)
{
    struct frame frame;

    if (!frame_get(in->next, in->left, &frame))
        return false;
    frame_put(out, &frame);
    require(out->size == in->left);
    return true;
}

static bool try_frame(struct input input)
{
    return check_lenient_codec(input, recode_frame);
}

/* All that a link has told its owner. */
struct hearing {
    struct writer told;
    void *payload;
    bool is_down;
};

static void *on_landing(struct link *link, const struct frame *frame, size_t payload_size)
{
    struct hearing *hearing = link->owner;

    require(payload_size <= CALL_REPLY_MAX && !hearing->payload);
    return hearing->payload = malloc(payload_size);
}

static int on_frame(struct link *link, const struct frame *frame, size_t payload_size,
                    struct error *err)
{
    struct hearing *hearing = link->owner;

    frame_put(&hearing->told, frame);
    put_bytes(&hearing->told, hearing->payload, payload_size);
    free(hearing->payload);
    hearing->payload = NULL;
    return 0;
}

static void on_down(struct link *link)
{
    ((struct hearing *)link->owner)->is_down = true;
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses the name. */
__typeof__(loop_base) __wrap_loop_base;

/* So a link needs no thread. */
struct event_base *__wrap_loop_base(const struct loop *loop)
{
    return events;
}
/* NOLINTEND(bugprone-reserved-identifier) */

static struct hearing hear_stream(const uint8_t *bytes, size_t size, size_t piece)
{
    static const struct link_events link_events = {on_landing, on_frame, on_down};
    struct hearing hearing = {0};
    struct stream *stream;
    struct error err;
    int ends[2];

    require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    require(stream_create(ends[0], TRANSPORT_TCP, NULL, &stream, &err) == 0);
    stream->link.events = &link_events;
    stream->link.owner = &hearing;
    for (size_t at = 0; at < size && !hearing.is_down; at += piece) {
        require(write(ends[1], bytes + at, MIN(piece, size - at)) > 0);
        event_base_loop(events, EVLOOP_NONBLOCK);
    }
    link_free(&stream->link);
    close(ends[1]);
    free(hearing.payload);
    return hearing;
}

/* The first byte is the size of the pieces. */
static bool try_stream(struct input input)
{
    if (input.size < 2 || input.size > STREAM_BYTES_MAX)
        return false;
    size_t size = input.size - 1;
    struct hearing whole = hear_stream(input.bytes + 1, size, size);
    struct hearing split = hear_stream(input.bytes + 1, size, *input.bytes + 1 + size / 32);
    bool is_taken = !whole.is_down && whole.told.size > 0;

    require(whole.is_down == split.is_down && writers_equal(&whole.told, &split.told));
    writer_free(&whole.told);
    writer_free(&split.told);
    return is_taken;
}

/* A handshake in which one frame is changed on its way: bytes are flipped, or else replaced. */
struct meddling {
    struct reader change;
    uint8_t victim;
    bool replaces;
    bool has_mattered;
    uint8_t bytes[WIRE_FRAME_MAX];
};

static int carry(struct meddling *meddling, struct frame *frame, struct error *err)
{
    struct writer sent = {0};
    struct writer heard = {0};
    size_t size = MIN(meddling->change.left, sizeof meddling->bytes);

    if (frame->type != meddling->victim)
        return 0;
    frame_put(&sent, frame);
    get_bytes(&meddling->change, meddling->bytes, size);
    for (size_t i = 0; !meddling->replaces && i < sent.size; i++)
        meddling->bytes[i] ^= sent.data[i];
    bool is_frame = frame_get(meddling->bytes, meddling->replaces ? size : sent.size, frame);
    if (is_frame)
        frame_put(&heard, frame);
    meddling->has_mattered = !writers_equal(&sent, &heard);
    writer_free(&sent);
    writer_free(&heard);
    return is_frame ? 0 : error_set(err, -EPROTO, "it is no frame");
}

static struct frame sample_welcome(void)
{
    const union address v4 = {.v4 = {AF_INET, htons(7460), {htonl(INADDR_LOOPBACK)}}};
    const union address v6 = {.v6 = {AF_INET6, htons(7460), 0, IN6ADDR_LOOPBACK_INIT}};

    return (struct frame){FRAME_WELCOME,
                          .welcome = {64, {14, 2, {{v4, true}, {v6}}, "warmfs-1", "no card"}}};
}

static bool try_handshake(struct input input)
{
    struct meddling meddling = {reader_over(input.bytes, input.size)};
    struct frame hello, challenge, proof, welcome = sample_welcome();
    struct handshake mount, worker;
    struct error err;

    meddling.victim = get_u8(&meddling.change);
    meddling.replaces = get_u8(&meddling.change) & 1;
    handshake_init(&mount, keys, TRANSPORT_TCP, false);
    handshake_init(&worker, keys, TRANSPORT_TCP, true);
    int rc = handshake_hello(&mount, &hello, &err) ?: carry(&meddling, &hello, &err);
    rc = rc ?: handshake_challenge(&worker, &hello, &challenge, &err);
    rc = rc ?: carry(&meddling, &challenge, &err);
    rc = rc ?: handshake_prove(&mount, &challenge, &proof, &err) ?: carry(&meddling, &proof, &err);
    rc = rc ?: handshake_welcome(&worker, &proof, &welcome, &err);
    require(rc < 0 || !meddling.has_mattered);
    rc = rc ?: carry(&meddling, &welcome, &err) ?: handshake_finish(&mount, &welcome, &err);
    require((rc < 0) == meddling.has_mattered);
    return rc == 0;
}

/* Defines try_NAME() for a record with NAME_get() and NAME_put(), of which `promise` must hold. */
#define MESSAGE(name, check, promise)                                \
    static bool recode_##name(struct reader *in, struct writer *out) \
    {                                                                \
        struct name it = {0};                                        \
        if (!name##_get(in, &it))                                    \
            return false;                                            \
        require(promise);                                            \
        name##_put(out, &it);                                        \
        return true;                                                 \
    }                                                                \
    static bool try_##name(struct input input)                       \
    {                                                                \
        return check(input, recode_##name);                          \
    }

static bool lies_within(uint64_t offset, uint64_t length, uint64_t size)
{
    return length > 0 && offset + length > offset && offset + length <= size;
}

MESSAGE(place, check_exact_codec, path_is_valid(it.path) && strlen(it.store) <= STORE_LENGTH_MAX)
MESSAGE(offer, check_lenient_codec, it.ttl_ms >= 0 && it.replicas > 0)
MESSAGE(identity, check_exact_codec, it.capacity_bytes >= BLOCK_BYTES)
MESSAGE(query, check_lenient_codec, path_is_valid(it.path) && (it.max_age_ms | it.listing_ms) >= 0)
MESSAGE(entry, check_exact_codec, it.size <= INT64_MAX && (S_ISREG(it.mode) || S_ISDIR(it.mode)))
MESSAGE(range, check_lenient_codec,
        path_is_valid(it.file.path) &&
            lies_within(it.offset, it.length, MIN(it.file.size, FILE_BYTES_MAX)))
MESSAGE(span, check_exact_codec,
        it.offset % BLOCK_BYTES == 0 && lies_within(it.offset, it.length, FILE_BYTES_MAX))
MESSAGE(info, check_lenient_codec, it.count <= INFO_COUNTERS_MAX)
MESSAGE(order_head, check_exact_codec, it.scope <= UNPIN_TICKET)
MESSAGE(outcome, check_lenient_codec, it.code <= 0)
MESSAGE(room, check_exact_codec, !in->failed)
MESSAGE(testbed_terms, check_lenient_codec, it.kind != TRANSPORT_AUTO && it.rdma.queue_depth > 0)
MESSAGE(testbed_usage, check_exact_codec, !in->failed)

static bool recode_answer(struct reader *in, struct writer *out)
{
    struct query query = {0};

    bool is_taken = answer_get(in, &query);
    require(query.age_ms >= 0);
    answer_put(out, &query);
    query_clear(&query);
    return is_taken;
}

static bool try_answer(struct input input)
{
    return check_lenient_codec(input, recode_answer);
}

static bool try_read(struct input input)
{
    const struct call call = {OP_READ, CALL_PROMPT, input.bytes, input.size, MIB};
    enum read_mode mode;
    struct range range;

    if (!read_get(&call, &range, &mode))
        return false;
    require(range.offset / BLOCK_BYTES == (range.offset + range.length - 1) / BLOCK_BYTES);
    require(mode == READ_AWAIT || range.length <= call.reply_limit);
    return true;
}

fuzz_part *const fuzz_parts[] = {
    try_frame,         try_stream,     try_handshake, try_place, try_offer,
    try_identity,      try_query,      try_entry,     try_range, try_span,
    try_info,          try_order_head, try_outcome,   try_room,  try_testbed_terms,
    try_testbed_usage, try_read,       try_answer,    NULL};

static void sow_frames(void)
{
    const struct frame frames[] = {
        {FRAME_HELLO, .hello = {WIRE_VERSION_MIN, WIRE_VERSION_MAX}},
        {FRAME_CHALLENGE, .challenge = {WIRE_VERSION_MAX, true}},
        {FRAME_PROOF},
        sample_welcome(),
        {FRAME_REFUSAL, .failure = {-EACCES, "wrong key"}},
        {FRAME_CALL, 1, .call = {.op = OP_READ, .reply_limit = 4096, .body = "a", .body_size = 1}},
        {FRAME_REPLY, 1, .checksum = 1},
        {FRAME_SHARED, 2, .shared = {4096, 512}},
        {FRAME_FAILURE, 3, .failure = {-ESTALE, "it has changed"}},
        {FRAME_RELEASE, 2},
        {FRAME_PING},
    };
    uint8_t packed[WIRE_PREFIX_BYTES + WIRE_FRAME_MAX];
    struct writer stream = {0};
    struct writer bytes = {0};

    put_u8(&stream, 6);
    for (const struct frame *frame = frames; frame < frames + ARRAY_SIZE(frames); frame++) {
        const char *payload = frame->type == FRAME_REPLY ? "the bytes of a file, in pieces" : "";

        frame_put(&bytes, frame);
        seed(try_frame, &bytes);
        put_bytes(&stream, packed, wire_pack(packed, frame, strlen(payload)));
        put_bytes(&stream, payload, strlen(payload));
    }
    seed(try_stream, &stream);
    for (int victim = FRAME_HELLO; victim <= FRAME_WELCOME; victim++) {
        put_u8(&bytes, (uint8_t)victim);
        put_bytes(&bytes, (uint8_t[96]){0}, 96);
        seed(try_handshake, &bytes);
    }
}

#define SOW(name, ...) (name##_put(&bytes, &(struct name){__VA_ARGS__}), seed(try_##name, &bytes))

static void sow_messages(void)
{
    const struct file_ref file = {"s3://bucket", "top/a", "v1", BLOCK_BYTES + 4096};
    const struct entry entry = {"a", "v1", 100, 1, S_IFREG | 0644};
    struct query answer = {.next_cursor = strdup("b"), .age_ms = 5};
    struct rdma_settings rdma = {0};
    struct writer bytes = {0};

    options_preset(&(struct option_group){.specs = rdma_options, .values = &rdma});
    SOW(place, "s3://bucket", "top/a");
    SOW(offer, "s3://bucket", 300000, 1);
    SOW(identity, 1, 2, GIB);
    SOW(query, QUERY_LIST, "s3://bucket", "top", "cursor", 1000);
    SOW(entry, "a", "v1", 100, 1, S_IFREG | 0644);
    SOW(range, file, BLOCK_BYTES, 4096);
    SOW(span, {1}, BLOCK_BYTES, 4096);
    SOW(info, "0.1.0", 2, {{"hits", 1}, {"misses", 2}});
    SOW(order_head, UNPIN_OLDER, 1);
    SOW(outcome, -ENOSPC, OUTCOME_PINNED, 512, "no room");
    SOW(room, GIB, MIB, KIB, 1);
    SOW(testbed_terms, TRANSPORT_RDMA, 0, rdma);
    SOW(testbed_usage, 1, 2);
    range_put(&bytes, &(struct range){file, BLOCK_BYTES, 4096});
    put_u8(&bytes, READ_IF_CACHED);
    seed(try_read, &bytes);
    entry_put(&answer.entries, &entry);
    answer_put(&bytes, &answer);
    seed(try_answer, &bytes);
    query_clear(&answer);
}

void fuzz_sow(void)
{
    struct error err;

    events = event_base_new();
    require(events && keyring_load(fuzz_file("key", KEY, strlen(KEY)), &keys, &err) == 0);
    sow_frames();
    sow_messages();
}
