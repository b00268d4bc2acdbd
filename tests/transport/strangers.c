/* Keys, versions, and peers that do not follow the protocol. */
#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/transport/rig.h"
#include "transport/address.h"
#include "transport/handshake.h"

#define OLD_KEY "the-key-of-the-rig\n"
#define NEW_KEY "a-key-that-is-newer\n"

static int connect_with(struct rig *rig, const char *key_text, struct error *err)
{
    struct keyring *keys = key_text ? keys_of(key_text) : NULL;
    const struct channel_config config = {.transport = {rig->address, TRANSPORT_AUTO, keys}};

    int rc = rig_try_connect(rig, config, err);
    if (rc == 0) {
        rig_round_trip(rig, FROM_ARENA, (struct order){0, 10});
        channel_stop(rig->channel);
        channel_free(rig->channel);
        rig->channel = NULL;
    }
    keyring_free(keys);
    return rc;
}

static void give_worker_keys(struct rig *rig, const char *key_text)
{
    rig_stop_server(rig);
    keyring_free(rig->keys);
    rig->keys = key_text ? keys_of(key_text) : NULL;
    rig_start_server(rig, TRANSPORT_AUTO);
}

Test(keys, both_ends_must_hold_a_key_or_neither)
{
    struct rig *rig = rig_start(TRANSPORT_TCP);
    struct error err;

    assert_error(connect_with(rig, NEW_KEY, &err), err, -EACCES, "wrong key");
    assert_error(connect_with(rig, NULL, &err), err, -EACCES, "it needs a key");
    give_worker_keys(rig, NULL);
    assert_error(connect_with(rig, OLD_KEY, &err), err, -EACCES, "no key to prove itself");
    assert_ok(connect_with(rig, NULL, &err), err);
    rig_finish(rig);
}

Test(keys, the_first_signs_and_all_are_accepted)
{
    struct rig *rig = rig_start(TRANSPORT_TCP);
    struct error err;

    assert_error(connect_with(rig, NEW_KEY OLD_KEY, &err), err, -EACCES, "wrong key");
    give_worker_keys(rig, NEW_KEY OLD_KEY);
    assert_ok(connect_with(rig, OLD_KEY, &err), err);
    assert_ok(connect_with(rig, NEW_KEY, &err), err);
    assert_ok(connect_with(rig, "\xef\xbb\xbf# note\r\n\r\n  a-key-that-is-newer ", &err), err);
    rig_finish(rig);
}

Test(keys, a_key_file_is_checked_and_never_replaced)
{
    const char *file = path_in(temp_folder(), "key");
    struct keyring *keys = NULL;
    struct error err;

    assert_ok(keyring_generate(file, &err), err);
    assert_error(keyring_generate(file, &err), err, -EEXIST, "exists");
    assert_ok(keyring_load(file, &keys, &err), err);
    keyring_free(keys);
    write_text(file, "# only a note\n");
    assert_error(keyring_load(file, &keys, &err), err, -EINVAL, "holds no key");
    write_text(file, OLD_KEY "hunter2\n");
    assert_error(keyring_load(file, &keys, &err), err, -EINVAL, "line 2");
    cr_assert_null(strstr(err.text, "hunter2"));
}

/* Runs a handshake up to the welcome, which it leaves for the mount to check. */
static int meet(struct handshake *mount, struct handshake *worker, struct frame *welcome,
                struct error *err)
{
    struct frame hello;
    struct frame challenge;
    struct frame proof;

    assert_ok(handshake_hello(mount, &hello, err), *err);
    assert_ok(handshake_challenge(worker, &hello, &challenge, err), *err);
    assert_ok(handshake_prove(mount, &challenge, &proof, err), *err);
    *welcome = (struct frame){.welcome.credits = 8};
    return handshake_welcome(worker, &proof, welcome, err);
}

Test(handshake, signatures_cover_the_offer_and_the_transport)
{
    struct keyring *keys = keys_of(OLD_KEY);
    struct handshake mount;
    struct handshake worker;
    struct frame welcome;
    struct error err;

    handshake_init(&mount, keys, TRANSPORT_TCP, false);
    handshake_init(&worker, keys, TRANSPORT_TCP, true);
    assert_ok(meet(&mount, &worker, &welcome, &err), err);
    welcome.welcome.offer.rail_count++;
    assert_error(handshake_finish(&mount, &welcome, &err), err, -EACCES, "could not prove");

    handshake_init(&mount, keys, TRANSPORT_SHM, false);
    handshake_init(&worker, keys, TRANSPORT_TCP, true);
    assert_error(meet(&mount, &worker, &welcome, &err), err, -EACCES, "wrong key");
    keyring_free(keys);
}

Test(handshake, the_highest_common_version_is_chosen)
{
    struct frame hello = {.type = FRAME_HELLO, .hello = {1, WIRE_VERSION_MAX + 5}};
    struct handshake worker;
    struct frame challenge;
    struct error err;

    handshake_init(&worker, NULL, TRANSPORT_TCP, true);
    assert_ok(handshake_challenge(&worker, &hello, &challenge, &err), err);
    cr_assert_eq(challenge.challenge.version, WIRE_VERSION_MAX);
    hello.hello.version_min = WIRE_VERSION_MAX + 1;
    handshake_init(&worker, NULL, TRANSPORT_TCP, true);
    assert_error(handshake_challenge(&worker, &hello, &challenge, &err), err, -ENOSYS, "upgrade");
}

struct raw_peer {
    int fd;
    uint8_t input[WIRE_PREFIX_BYTES + WIRE_FRAME_MAX];
};

static void raw_open(struct raw_peer *peer, const struct rig *rig)
{
    const struct timeval limit = timeval_from_ms(WAIT_LIMIT_MS);
    struct addresses found;
    struct error err;

    assert_ok(address_resolve(rig->address, &found, &err), err);
    peer->fd = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(peer->fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
    cr_assert_eq(connect(peer->fd, &found.items[0].any, address_size(found.items)), 0);
}

static void raw_send(const struct raw_peer *peer, const struct frame *frame, size_t payload_size)
{
    uint8_t packed[WIRE_PREFIX_BYTES + WIRE_FRAME_MAX];

    send(peer->fd, packed, wire_pack(packed, frame, payload_size), MSG_NOSIGNAL);
}

static struct frame raw_receive(struct raw_peer *peer)
{
    struct frame frame;
    size_t payload_size;
    size_t size;

    cr_assert_eq(recv(peer->fd, peer->input, WIRE_PREFIX_BYTES, MSG_WAITALL), WIRE_PREFIX_BYTES);
    cr_assert(wire_read_prefix(peer->input, &size, &payload_size));
    cr_assert_eq(recv(peer->fd, peer->input, size, MSG_WAITALL), (ssize_t)size);
    cr_assert(frame_get(peer->input, size, &frame));
    return frame;
}

static void raw_log_in(struct raw_peer *peer, const struct rig *rig)
{
    struct handshake handshake;
    struct frame sent;
    struct error err;

    raw_open(peer, rig);
    handshake_init(&handshake, rig->keys, TRANSPORT_TCP, false);
    assert_ok(handshake_hello(&handshake, &sent, &err), err);
    raw_send(peer, &sent, 0);
    struct frame got = raw_receive(peer);
    assert_ok(handshake_prove(&handshake, &got, &sent, &err), err);
    raw_send(peer, &sent, 0);
    cr_assert_eq(raw_receive(peer).type, FRAME_WELCOME);
}

static void expect_hang_up(struct raw_peer *peer)
{
    cr_assert_eq(raw_receive(peer).type, FRAME_REFUSAL);
    ssize_t size = recv(peer->fd, peer->input, 1, 0);

    cr_assert(size == 0 || (size < 0 && errno == ECONNRESET));
    close(peer->fd);
}

Test(malformed, a_call_before_the_handshake_is_not_served)
{
    static const struct order order = {0, 10};
    const struct frame call = {.type = FRAME_CALL,
                               .call = {.op = HOLD, .body = &order, .body_size = sizeof order}};
    struct rig *rig = rig_start(TRANSPORT_TCP);
    struct raw_peer peer;

    raw_open(&peer, rig);
    raw_send(&peer, &call, 0);
    cr_assert_eq(raw_receive(&peer).type, FRAME_REFUSAL);
    raw_send(&peer, &call, 0);
    expect_hang_up(&peer);
    cr_assert_eq(rig->held_count, 0);
    rig_finish(rig);
}

Test(malformed, a_bad_frame_ends_only_its_own_connection)
{
    static const struct order order = {0, 10};
    const struct frame hold = {.type = FRAME_CALL,
                               .call = {.op = HOLD, .body = &order, .body_size = sizeof order}};
    const struct {
        struct frame frame;
        size_t payload_size;
    } cases[] = {
        {hold}, /* its credit is taken */
        {{.type = FRAME_CALL, .id = 1U << 20}},
        {{.type = FRAME_CALL, .id = 1, .call.reply_limit = CALL_REPLY_MAX + 1}},
        {{.type = FRAME_RELEASE, .id = 0}},
        {{.type = FRAME_RELEASE, .id = UINT32_MAX}},
        {{.type = FRAME_REPLY}, 10},
        {{.type = FRAME_PING}, 10},
        {{.type = FRAME_HELLO}},
        {{.type = 200}},
    };
    struct rig *rig = rig_start(TRANSPORT_TCP);
    struct raw_peer peer;

    rig_connect(rig, 0, 0);
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        raw_log_in(&peer, rig);
        raw_send(&peer, &hold, 0);
        raw_send(&peer, &cases[i].frame, cases[i].payload_size);
        expect_hang_up(&peer);
        rig_round_trip(rig, FROM_ARENA, order);
    }
    raw_open(&peer, rig);
    send(peer.fd, "GET / HTTP/1.1\r\n\r\n", 18, MSG_NOSIGNAL);
    expect_hang_up(&peer);
    rig_finish(rig);
}

Test(malformed, no_frame_is_taken_cut_short_or_with_bytes_to_spare)
{
    const struct frame frames[] = {
        {.type = FRAME_HELLO},   {.type = FRAME_CHALLENGE},
        {.type = FRAME_PROOF},   {.type = FRAME_WELCOME, .welcome.offer.shm_name = "name"},
        {.type = FRAME_REPLY},   {.type = FRAME_SHARED},
        {.type = FRAME_RELEASE}, {.type = FRAME_FAILURE, .failure = {-ENOENT, "gone"}},
    };
    struct frame decoded;

    for (size_t i = 0; i < ARRAY_SIZE(frames); i++) {
        uint8_t bytes[WIRE_FRAME_MAX] = {0};
        struct writer writer = writer_over(bytes, sizeof bytes);
        frame_put(&writer, &frames[i]);
        for (size_t size = 0; size <= writer.size + 1; size++)
            cr_assert_eq(frame_get(bytes, size, &decoded), size == writer.size);
    }
}

Test(wire, version_1_of_a_call_is_frozen)
{
    static const uint8_t expected[] = {26, 0, 0, 0, 0, 0, 0, 0, 6, 1, 2, 0, 0, 4, 0, 1,   0,
                                       16, 0, 0, 8, 7, 6, 5, 4, 3, 2, 1, 9, 0, 0, 0, 'h', 'i'};
    const struct frame call = {
        .type = FRAME_CALL, .id = 0x201, .call = {4, true, 4096, {0x0102030405060708, 9}, "hi", 2}};
    uint8_t packed[WIRE_PREFIX_BYTES + WIRE_FRAME_MAX];

    cr_assert_eq(wire_pack(packed, &call, 0), sizeof expected);
    cr_assert_arr_eq(packed, expected, sizeof expected);
}

Test(wire, an_offer_holds_rails_of_both_families_and_no_more_than_fit)
{
    const char *const written[] = {"192.0.2.1:7460", "[2001:db8::1]:9"};
    struct frame welcome = {.type = FRAME_WELCOME, .welcome.offer.rail_count = RAILS_MAX};
    uint8_t bytes[WIRE_FRAME_MAX];
    struct writer writer = writer_over(bytes, sizeof bytes);
    struct addresses found;
    struct frame decoded;
    struct error err;

    for (unsigned i = 0; i < RAILS_MAX; i++) {
        assert_ok(address_resolve(written[i % 2], &found, &err), err);
        welcome.welcome.offer.rails[i] = (struct rail_offer){found.items[0], i < 3};
    }
    frame_put(&writer, &welcome);
    cr_assert(frame_get(bytes, writer.size, &decoded));
    for (unsigned i = 0; i < RAILS_MAX; i++) {
        const struct address_text text = address_format(&decoded.welcome.offer.rails[i].address);
        cr_assert_str_eq(text.text, written[i % 2]);
        cr_assert_eq(decoded.welcome.offer.rails[i].up, i < 3);
    }
    bytes[6]++; /* the count */
    cr_assert_not(frame_get(bytes, writer.size, &decoded));
}

Test(address, forms_that_people_write)
{
    const char *const good[][2] = {{"127.0.0.1", "127.0.0.1:7460"},
                                   {"127.0.0.1:80", "127.0.0.1:80"},
                                   {"[::1]:80", "[::1]:80"},
                                   {"::1", "[::1]:7460"},
                                   {":80", "0.0.0.0:80"}};
    const char *const bad[] = {"", "127.0.0.1:", "127.0.0.1:70000", "127.0.0.1:x", "[::1", "a/b"};
    struct addresses found;
    struct error err;

    for (size_t i = 0; i < ARRAY_SIZE(good); i++) {
        assert_ok(address_resolve(good[i][0], &found, &err), err);
        const struct address_text text = address_format(found.items);
        cr_assert_str_eq(text.text, good[i][1]);
    }
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
        assert_error(address_resolve(bad[i], &found, &err), err, -EINVAL, "write HOST:PORT");
}
