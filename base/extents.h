/*
 * Divides a range of offsets into extents of any size, in constant time: free extents are kept in
 * lists by size and merge with their neighbours. It never touches the memory that the offsets
 * stand for. Not thread-safe.
 */
#pragma once

#include <stdint.h>
#include <sys/queue.h>

/* Offsets and sizes are multiples of this. */
#define EXTENT_GRAIN 512

/* Read-only for callers. */
struct extent {
    uint64_t offset;
    uint64_t size;
    struct extent *before; /* the neighbours by offset; NULL at the ends */
    struct extent *after;
    void *owner; /* NULL while free */
    LIST_ENTRY(extent) free_link;
};

struct extents;

/* NULL if out of memory. */
struct extents *extents_create(uint64_t size);
struct extents *extents_create_at(uint64_t offset, uint64_t size);
void extents_destroy(struct extents *extents);

/* At least `size` bytes for `owner`, which is not NULL. NULL if no free extent is found. */
struct extent *extents_take(struct extents *extents, uint64_t size, void *owner);

/* As extents_take(), from the start of `hole`: a free extent that is large enough. */
struct extent *extents_take_from(struct extents *extents, struct extent *hole, uint64_t size,
                                 void *owner);

/* As extents_take(), at `offset`, where `hole` has room for it. */
struct extent *extents_take_at(struct extents *extents, struct extent *hole, uint64_t offset,
                               uint64_t size, void *owner);

/* Frees `extent`, and returns the free extent that its space is now part of. */
struct extent *extents_give(struct extents *extents, struct extent *extent);

/* The extent after `hole` moves to the hole's start. Returns the hole, which now follows it. */
struct extent *extents_slide(struct extents *extents, struct extent *hole);

struct extent *extents_first(const struct extents *extents);

uint64_t extents_free_bytes(const struct extents *extents);
