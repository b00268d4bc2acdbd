#include "base/extents.h"

#include <assert.h>
#include <stdlib.h>

#include "base/util.h"

/* Each doubling of size is split into 2^STEP_BITS classes, so a class spans at most 6%. */
#define STEP_BITS 4
#define CLASS_WORDS 16
#define CLASS_COUNT (CLASS_WORDS * 64)

struct extents {
    struct extent *first; /* never changes: splits and merges keep the lower extent */
    uint64_t free_bytes;
    uint64_t occupied[CLASS_WORDS]; /* a bit for each class that has a free extent */
    LIST_HEAD(, extent) classes[CLASS_COUNT];
};

static unsigned class_of(uint64_t size)
{
    uint64_t grains = size / EXTENT_GRAIN;
    unsigned top_bit = 63 - (unsigned)__builtin_clzll(grains);
    unsigned shift = top_bit > STEP_BITS ? top_bit - STEP_BITS : 0;

    return (shift << STEP_BITS) + (unsigned)(grains >> shift);
}

static void list_free(struct extents *extents, struct extent *extent)
{
    unsigned size_class = class_of(extent->size);

    extent->owner = NULL;
    LIST_INSERT_HEAD(&extents->classes[size_class], extent, free_link);
    extents->occupied[size_class / 64] |= UINT64_C(1) << (size_class % 64);
    extents->free_bytes += extent->size;
}

static void unlist_free(struct extents *extents, struct extent *extent)
{
    unsigned size_class = class_of(extent->size);

    LIST_REMOVE(extent, free_link);
    if (LIST_EMPTY(&extents->classes[size_class]))
        extents->occupied[size_class / 64] &= ~(UINT64_C(1) << (size_class % 64));
    extents->free_bytes -= extent->size;
}

static struct extent *find_hole(const struct extents *extents, uint64_t size)
{
    unsigned size_class = class_of(size);
    struct extent *near_fit = LIST_FIRST(&extents->classes[size_class]);

    if (near_fit && near_fit->size >= size)
        return near_fit;
    for (size_class++; size_class < CLASS_COUNT; size_class = (size_class / 64 + 1) * 64) {
        uint64_t larger = extents->occupied[size_class / 64] >> (size_class % 64);

        if (larger)
            return LIST_FIRST(&extents->classes[size_class + (unsigned)__builtin_ctzll(larger)]);
    }
    return NULL;
}

struct extents *extents_create(uint64_t size)
{
    return extents_create_at(0, size);
}

struct extents *extents_create_at(uint64_t offset, uint64_t size)
{
    struct extents *extents = calloc(1, sizeof *extents);
    struct extent *whole = calloc(1, sizeof *whole);

    assert(size >= EXTENT_GRAIN);
    if (!extents || !whole) {
        free(extents);
        free(whole);
        return NULL;
    }
    whole->offset = offset;
    whole->size = round_down(size, EXTENT_GRAIN);
    extents->first = whole;
    list_free(extents, whole);
    return extents;
}

void extents_destroy(struct extents *extents)
{
    if (!extents)
        return;
    for (struct extent *extent = extents->first, *after; extent; extent = after) {
        after = extent->after;
        free(extent);
    }
    free(extents);
}

struct extent *extents_take(struct extents *extents, uint64_t size, void *owner)
{
    struct extent *hole = find_hole(extents, round_up(MAX(size, 1), EXTENT_GRAIN));

    return hole ? extents_take_from(extents, hole, size, owner) : NULL;
}

struct extent *extents_take_from(struct extents *extents, struct extent *hole, uint64_t size,
                                 void *owner)
{
    struct extent *rest = NULL;

    size = round_up(MAX(size, 1), EXTENT_GRAIN);
    assert(owner && !hole->owner && hole->size >= size);
    if (hole->size > size) {
        rest = malloc(sizeof *rest);
        if (!rest)
            return NULL;
    }
    unlist_free(extents, hole);
    hole->owner = owner;
    if (rest) {
        *rest = (struct extent){.offset = hole->offset + size,
                                .size = hole->size - size,
                                .before = hole,
                                .after = hole->after};
        if (rest->after)
            rest->after->before = rest;
        hole->after = rest;
        hole->size = size;
        list_free(extents, rest);
    }
    return hole;
}

struct extent *extents_take_at(struct extents *extents, struct extent *hole, uint64_t offset,
                               uint64_t size, void *owner)
{
    if (offset == hole->offset)
        return extents_take_from(extents, hole, size, owner);
    struct extent *gap = extents_take_from(extents, hole, offset - hole->offset, owner);
    if (!gap)
        return NULL;
    struct extent *taken = extents_take_from(extents, gap->after, size, owner);
    (void)extents_give(extents, gap);
    return taken;
}

static void absorb_next(struct extent *extent)
{
    struct extent *next = extent->after;

    extent->size += next->size;
    extent->after = next->after;
    if (extent->after)
        extent->after->before = extent;
    free(next);
}

struct extent *extents_give(struct extents *extents, struct extent *extent)
{
    assert(extent->owner);
    if (extent->after && !extent->after->owner) {
        unlist_free(extents, extent->after);
        absorb_next(extent);
    }
    if (extent->before && !extent->before->owner) {
        extent = extent->before;
        unlist_free(extents, extent);
        absorb_next(extent);
    }
    list_free(extents, extent);
    return extent;
}

struct extent *extents_slide(struct extents *extents, struct extent *hole)
{
    struct extent *moved = hole->after;

    assert(!hole->owner && moved && moved->owner);
    unlist_free(extents, hole);
    moved->offset = hole->offset;
    hole->offset += moved->size;
    moved->before = hole->before;
    hole->after = moved->after;
    *(moved->before ? &moved->before->after : &extents->first) = moved;
    if (hole->after)
        hole->after->before = hole;
    moved->after = hole;
    hole->before = moved;
    if (hole->after && !hole->after->owner) {
        unlist_free(extents, hole->after);
        absorb_next(hole);
    }
    list_free(extents, hole);
    return hole;
}

struct extent *extents_first(const struct extents *extents)
{
    return extents->first;
}

uint64_t extents_free_bytes(const struct extents *extents)
{
    return extents->free_bytes;
}
