#include "fs/readership.h"

#include <xxhash.h>

#include "base/clock.h"
#include "cache/namespace.h"

void readership_note(struct readership *readership, uint64_t ino, int64_t now_ns)
{
    uint64_t serial = namespace_serial(ino);
    size_t cell = XXH3_64bits(&serial, sizeof serial) % READERSHIP_CELLS;

    atomic_store_explicit(&readership->counts_until_ns[cell], now_ns + NS_PER_S,
                          memory_order_relaxed);
}

/* Files share cells. Each cell in use stands for the files that it takes to hit an unused one. */
uint64_t readership_count(const struct readership *readership, int64_t now_ns)
{
    unsigned unused = READERSHIP_CELLS;
    double files = 0;

    for (size_t i = 0; i < READERSHIP_CELLS; i++)
        if (atomic_load_explicit(&readership->counts_until_ns[i], memory_order_relaxed) > now_ns)
            files += (double)READERSHIP_CELLS / unused--;
    return (uint64_t)files;
}
