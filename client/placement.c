#include "client/placement.h"

#include <math.h>
#include <xxhash.h>

uint64_t placement_block_key(const struct block_id *block)
{
    return XXH3_64bits_withSeed(block->file.bytes, sizeof block->file.bytes, block->index);
}

uint64_t placement_directory_key(const char *store, const char *path, size_t length)
{
    return XXH3_64bits_withSeed(path, length, XXH3_64bits(store, strlen(store)));
}

/* Evenly spread between 0 and 1, and neither. The mixing is SplitMix64's last step. */
static double draw(uint64_t key, uint64_t id)
{
    uint64_t bits = key ^ id;

    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    bits ^= bits >> 31;
    return (double)(int64_t)(bits >> 11 | 1) * 0x1p-53;
}

double placement_score(uint64_t key, const struct contender *contender)
{
    return -log1p(-draw(key, contender->id)) / (double)contender->capacity_bytes;
}

size_t placement_rank(uint64_t key, const struct contender *contenders, size_t count, double after,
                      struct rank *out, size_t wanted)
{
    double worst = INFINITY; /* of those kept, once there are enough */
    size_t kept = 0;

    for (size_t i = 0; i < count; i++) {
        /* -ln(1 - u) exceeds u, which spares nearly all the logarithms. */
        if (draw(key, contenders[i].id) > worst * (double)contenders[i].capacity_bytes)
            continue;
        double score = placement_score(key, &contenders[i]);
        if (score <= after || score >= worst)
            continue;
        size_t at = kept < wanted ? kept++ : kept - 1;
        for (; at > 0 && out[at - 1].score > score; at--)
            out[at] = out[at - 1];
        out[at] = (struct rank){i, score};
        if (kept == wanted)
            worst = out[kept - 1].score;
    }
    return kept;
}
