#include "transport/keyring.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"

#define KEYS_MAX 16
#define KEY_LENGTH_MIN 16
#define FILE_BYTES_LIMIT (64 * KIB)
#define GENERATED_BYTES 32

struct keys {
    char *text;
    size_t text_size;
    unsigned count;
    const char *keys[KEYS_MAX]; /* in `text` */
};

struct keyring {
    pthread_mutex_t lock;
    struct keys held;
};

static int find_keys(struct keys *ring, struct error *err)
{
    char *rest = ring->text;
    unsigned number = 0;

    for (char *line; (line = strsep(&rest, "\n"));) {
        number++;
        line = text_trim(line);
        if (*line == '\0' || *line == '#')
            continue;
        if (strlen(line) < KEY_LENGTH_MIN)
            return error_set(
                err, -EINVAL,
                "the key on line %u is under %d characters; make one with warmfs keygen", number,
                KEY_LENGTH_MIN);
        if (ring->count == KEYS_MAX)
            return error_set(err, -EINVAL, "it has over %d keys; remove the old ones", KEYS_MAX);
        ring->keys[ring->count++] = line;
    }
    if (ring->count == 0)
        return error_set(err, -EINVAL, "it holds no key; make one with warmfs keygen");
    return 0;
}

int keyring_load(const char *file, struct keyring **out, struct error *err)
{
    struct keyring *ring = calloc(1, sizeof *ring);

    if (!ring)
        return error_no_memory(err);
    pthread_mutex_init(&ring->lock, NULL);
    if (text_read_file(file, FILE_BYTES_LIMIT, &ring->held.text, err) < 0) {
        free(ring);
        return error_wrap(err, "key file (make one with warmfs keygen)");
    }
    ring->held.text_size = strlen(ring->held.text);
    if (find_keys(&ring->held, err) < 0) {
        keyring_free(ring);
        return error_wrap(err, "key file %s", file);
    }
    *out = ring;
    return 0;
}

void keyring_put(struct writer *writer, const struct keyring *keys)
{
    size_t size = 0;

    for (unsigned i = 0; keys && i < keys->held.count; i++)
        size += strlen(keys->held.keys[i]) + 1;
    put_u32(writer, (uint32_t)size);
    for (unsigned i = 0; keys && i < keys->held.count; i++) {
        put_bytes(writer, keys->held.keys[i], strlen(keys->held.keys[i]));
        put_u8(writer, '\n');
    }
}

int keyring_get(struct reader *reader, struct keyring **out, struct error *err)
{
    size_t size = get_u32(reader);

    *out = NULL;
    if (size == 0)
        return 0;
    if (size > reader->left)
        return error_set(err, -EPROTO, "the keys are cut short");
    struct keyring *ring = malloc(sizeof *ring);
    char *text = calloc(1, size + 1);
    if (!ring || !text) {
        free(ring);
        free(text);
        return error_no_memory(err);
    }
    get_bytes(reader, text, size);
    *ring = (struct keyring){PTHREAD_MUTEX_INITIALIZER, {text, size}};
    if (find_keys(&ring->held, err) < 0) {
        keyring_free(ring);
        return err->code;
    }
    *out = ring;
    return 0;
}

void keyring_free(struct keyring *keys)
{
    if (!keys)
        return;
    explicit_bzero(keys->held.text, keys->held.text_size);
    free(keys->held.text);
    pthread_mutex_destroy(&keys->lock);
    free(keys);
}

void keyring_swap(struct keyring *keys, struct keyring *other)
{
    pthread_mutex_lock(&keys->lock);
    struct keys old = keys->held;
    keys->held = other->held;
    pthread_mutex_unlock(&keys->lock);
    other->held = old;
}

bool keyring_sign(const struct keyring *keys, unsigned index, const void *bytes, size_t size,
                  uint8_t signature[SIGNATURE_BYTES])
{
    pthread_mutex_t *lock = (pthread_mutex_t *)&keys->lock;

    pthread_mutex_lock(lock);
    const char *key = index < keys->held.count ? keys->held.keys[index] : NULL;
    bool is_signed = key && HMAC(EVP_sha256(), key, (int)strlen(key), bytes, size, signature, NULL);
    pthread_mutex_unlock(lock);
    return is_signed;
}

int keyring_verify(const struct keyring *keys, const void *bytes, size_t size,
                   const uint8_t signature[SIGNATURE_BYTES])
{
    uint8_t expected[SIGNATURE_BYTES];

    for (unsigned i = 0; keyring_sign(keys, i, bytes, size, expected); i++)
        if (CRYPTO_memcmp(expected, signature, sizeof expected) == 0)
            return (int)i;
    return -1;
}

static int write_new_key(int fd)
{
    uint8_t key[GENERATED_BYTES];
    char line[2 * GENERATED_BYTES + 1];

    if (RAND_bytes(key, sizeof key) != 1)
        return -EIO;
    text_hex(line, key, sizeof key);
    line[sizeof line - 1] = '\n';
    errno = ENOSPC; /* what a short write means */
    int rc = write(fd, line, sizeof line) == sizeof line && fsync(fd) == 0 ? 0 : -errno;
    explicit_bzero(key, sizeof key);
    explicit_bzero(line, sizeof line);
    return rc;
}

int keyring_generate(const char *file, struct error *err)
{
    char draft[PATH_MAX];

    if (snprintf(draft, sizeof draft, "%s.XXXXXX", file) >= (int)sizeof draft)
        return error_sys(err, -ENAMETOOLONG, "cannot create the key file");
    int fd = mkostemp(draft, O_CLOEXEC);
    if (fd < 0)
        return error_sys(err, -errno, "cannot create %s", file);
    int rc = write_new_key(fd);
    close(fd);
    /* Neither call replaces a file. Some filesystems have only one of them. */
    if (rc == 0 && renameat2(AT_FDCWD, draft, AT_FDCWD, file, RENAME_NOREPLACE) == 0)
        return 0;
    if (rc == 0 && link(draft, file) < 0)
        rc = -errno;
    unlink(draft);
    if (rc == -EEXIST)
        return error_set(err, rc, "%s exists; remove it first, or name a new file", file);
    return rc < 0 ? error_sys(err, rc, "cannot create %s", file) : 0;
}
