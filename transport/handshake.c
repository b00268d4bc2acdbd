#include "transport/handshake.h"

#include <assert.h>
#include <errno.h>
#include <string.h>
#include <sys/random.h>

void handshake_init(struct handshake *handshake, const struct keyring *keys,
                    enum transport_kind kind, bool is_worker)
{
    *handshake = (struct handshake){.keys = keys,
                                    .expected = is_worker ? FRAME_HELLO : FRAME_CHALLENGE,
                                    .said_size = 1,
                                    .said = {(uint8_t)kind}};
}

/* The two ends sign texts of different lengths, so neither signature can stand for the other. */
static void record(struct handshake *handshake, const struct frame *frame)
{
    struct writer writer = writer_over(handshake->said + handshake->said_size,
                                       sizeof handshake->said - handshake->said_size);
    bool is_signed = frame->type == FRAME_PROOF || frame->type == FRAME_WELCOME;

    frame_put(&writer, frame);
    assert(!writer.failed);
    handshake->said_size += writer.size - (is_signed ? SIGNATURE_BYTES : 0);
}

static int hear(struct handshake *handshake, const struct frame *frame, struct error *err)
{
    bool is_mount = handshake->expected == FRAME_CHALLENGE || handshake->expected == FRAME_WELCOME;

    if (frame->type == FRAME_REFUSAL && is_mount)
        return error_set(err, frame->failure.code, "%s", frame->failure.text);
    if (frame->type != handshake->expected)
        return error_set(err, -EPROTO, "it did not follow the handshake, so it may not be warmfs");
    record(handshake, frame);
    return 0;
}

static int make_nonce(uint8_t nonce[NONCE_BYTES], struct error *err)
{
    if (getrandom(nonce, NONCE_BYTES, 0) != NONCE_BYTES)
        return error_sys(err, -errno, "cannot get random bytes");
    return 0;
}

static int sign(const struct handshake *handshake, unsigned key, uint8_t signature[SIGNATURE_BYTES],
                struct error *err)
{
    if (handshake->keys &&
        !keyring_sign(handshake->keys, key, handshake->said, handshake->said_size, signature))
        return error_set(err, -EIO, "libcrypto cannot compute an HMAC");
    return 0;
}

/* The index of the key, or -1. */
static int verify(const struct handshake *handshake, const uint8_t signature[SIGNATURE_BYTES])
{
    if (!handshake->keys)
        return 0;
    return keyring_verify(handshake->keys, handshake->said, handshake->said_size, signature);
}

int handshake_hello(struct handshake *handshake, struct frame *hello, struct error *err)
{
    *hello =
        (struct frame){.type = FRAME_HELLO,
                       .hello = {.version_min = WIRE_VERSION_MIN, .version_max = WIRE_VERSION_MAX}};
    int rc = make_nonce(hello->hello.nonce, err);
    record(handshake, hello);
    return rc;
}

int handshake_challenge(struct handshake *handshake, const struct frame *hello,
                        struct frame *challenge, struct error *err)
{
    int rc = hear(handshake, hello, err);
    if (rc < 0)
        return rc;

    uint16_t version = MIN(hello->hello.version_max, (uint16_t)WIRE_VERSION_MAX);
    if (version < hello->hello.version_min || version < WIRE_VERSION_MIN)
        return error_set(err, -ENOSYS,
                         "the mount speaks protocol %u to %u and the worker %d to %d; upgrade the "
                         "older one",
                         hello->hello.version_min, hello->hello.version_max, WIRE_VERSION_MIN,
                         WIRE_VERSION_MAX);
    *challenge = (struct frame){.type = FRAME_CHALLENGE,
                                .challenge = {.version = version, .needs_key = handshake->keys}};
    rc = make_nonce(challenge->challenge.nonce, err);
    record(handshake, challenge);
    handshake->expected = FRAME_PROOF;
    return rc;
}

int handshake_prove(struct handshake *handshake, const struct frame *challenge, struct frame *proof,
                    struct error *err)
{
    int rc = hear(handshake, challenge, err);
    if (rc < 0)
        return rc;

    uint16_t version = challenge->challenge.version;
    if (version < WIRE_VERSION_MIN || version > WIRE_VERSION_MAX)
        return error_set(err, -EPROTO, "it chose protocol %u, which was not offered", version);
    if (challenge->challenge.needs_key && !handshake->keys)
        return error_set(err, -EACCES, "it needs a key; give its --key-file instead of --no-auth");
    if (!challenge->challenge.needs_key && handshake->keys)
        return error_set(err, -EACCES,
                         "it has no key to prove itself with; give it a --key-file, or give the "
                         "mount --no-auth too");
    *proof = (struct frame){.type = FRAME_PROOF};
    record(handshake, proof);
    handshake->expected = FRAME_WELCOME;
    return sign(handshake, 0, proof->proof.signature, err);
}

/* The worker answers under the key that the mount used, so that keys can be rotated in any order.
 */
int handshake_welcome(struct handshake *handshake, const struct frame *proof, struct frame *welcome,
                      struct error *err)
{
    int rc = hear(handshake, proof, err);
    if (rc < 0)
        return rc;

    int key = verify(handshake, proof->proof.signature);
    if (key < 0)
        return error_set(err, -EACCES,
                         "wrong key; give the mount and the worker the same --key-file");
    welcome->type = FRAME_WELCOME;
    record(handshake, welcome);
    return sign(handshake, (unsigned)key, welcome->welcome.signature, err);
}

int handshake_finish(struct handshake *handshake, const struct frame *welcome, struct error *err)
{
    int rc = hear(handshake, welcome, err);

    if (rc == 0 && verify(handshake, welcome->welcome.signature) < 0)
        return error_set(err, -EACCES,
                         "it could not prove that it holds the key, so it is not used");
    return rc;
}
