#include "base/extents.h"

#include "tests/support/support.h"

#define SPACE_BYTES (8 * MIB)

static void mark(bool *taken, const struct extent *extent, bool now_taken)
{
    bool clash = false;

    for (uint64_t at = extent->offset; at < extent->offset + extent->size; at += EXTENT_GRAIN) {
        clash |= taken[at / EXTENT_GRAIN] == now_taken;
        taken[at / EXTENT_GRAIN] = now_taken;
    }
    if (clash)
        cr_assert_fail("extents overlap");
}

Test(extents, never_overlap_and_merge_back_into_one)
{
    static bool taken[SPACE_BYTES / EXTENT_GRAIN];
    struct extents *extents = extents_create(SPACE_BYTES);
    struct extent *held[200] = {0};
    uint64_t state = 1;

    for (int round = 0; round < 20000; round++) {
        struct extent **slot = &held[random_next(&state) % ARRAY_SIZE(held)];
        if (*slot) {
            mark(taken, *slot, false);
            extents_give(extents, *slot);
        }
        *slot = extents_take(extents, 1 + random_next(&state) % (100 * KIB), slot);
        if (*slot)
            mark(taken, *slot, true);
    }
    for (size_t i = 0; i < ARRAY_SIZE(held); i++)
        if (held[i])
            extents_give(extents, held[i]);
    cr_assert_not_null(extents_take(extents, SPACE_BYTES, held));
    cr_assert_eq(extents_free_bytes(extents), 0);
    extents_destroy(extents);
}
