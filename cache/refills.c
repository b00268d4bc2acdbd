#include "cache/refills.h"

#define SAMPLES_PER_CACHE 1024
#define RECORD_SHARE_OF_CACHE 1024
#define RECORD_BYTES_MIN MIB
#define RECORD_BYTES_MAX (16 * MIB)

struct refills refills_for(uint64_t capacity)
{
    uint64_t record_bytes =
        clamp(capacity / RECORD_SHARE_OF_CACHE, RECORD_BYTES_MIN, RECORD_BYTES_MAX);

    return (struct refills){.entries = record_bytes / HISTORY_ENTRY_BYTES,
                            .grain_bytes = MAX(capacity / SAMPLES_PER_CACHE, 1)};
}

void refills_free(struct refills *refills)
{
    history_free(&refills->evicted);
}

static bool is_sampled(const struct refills *refills, const struct block_id *id, uint32_t size)
{
    return (block_id_hash(id) >> 16) % refills->grain_bytes < size;
}

void refills_note_eviction(struct refills *refills, const struct block_id *id, uint32_t size)
{
    uint64_t now = refills->evicted.notes + 1;

    if (!is_sampled(refills, id, size))
        return;
    history_grow(&refills->evicted, refills->entries);
    history_note(&refills->evicted, block_id_hash(id), (struct recollection){now}, now);
}

uint64_t refills_note_fill(struct refills *refills, const struct block_id *id, uint32_t size)
{
    struct recollection ignored;

    if (!is_sampled(refills, id, size) ||
        !history_recall(&refills->evicted, block_id_hash(id), &ignored))
        return 0;
    history_forget(&refills->evicted, block_id_hash(id));
    return MAX(size, refills->grain_bytes);
}
