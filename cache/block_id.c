#include "cache/block_id.h"

#include <assert.h>
#include <xxhash.h>

#include "base/bytes.h"
#include "base/path.h"

struct file_key file_key_of(const struct file_ref *file)
{
    uint8_t memory[STORE_LENGTH_MAX + PATH_LENGTH_MAX + VERSION_LENGTH_MAX + 64];
    struct writer fields = writer_over(memory, sizeof memory);
    XXH128_canonical_t digest;
    struct file_key key;

    put_string(&fields, file->store);
    put_string(&fields, file->path);
    put_string(&fields, file->version);
    put_u64(&fields, file->size);
    put_u64(&fields, BLOCK_BYTES);
    put_u64(&fields, file->salt);
    assert(!fields.failed);
    XXH128_canonicalFromHash(&digest, XXH3_128bits(fields.data, fields.size));
    memcpy(key.bytes, digest.digest, sizeof key.bytes);
    return key;
}
