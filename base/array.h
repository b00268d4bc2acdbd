/* Arrays that grow on the heap. */
#pragma once

#include <stdlib.h>

/* Returns `items`, perhaps moved, with room for one more; or NULL, and leaves them as they were. */
static inline void *array_make_room(void *items, size_t count, size_t *capacity, size_t item_size)
{
    if (count < *capacity)
        return items;
    size_t larger = count > 0 ? 2 * count : 64;
    void *moved = reallocarray(items, larger, item_size);
    if (moved)
        *capacity = larger;
    return moved;
}
