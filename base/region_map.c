/* The shim links this file alone, so it calls nothing but the kernel. */
#include <errno.h>
#include <sys/mman.h>

#include "base/region.h"

/* By way of a larger reservation. */
void *region_map_aligned(int fd, size_t size, size_t page_bytes, int protection)
{
    const int private = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    size_t alignment = MAX(page_bytes, REGION_HUGE_PAGE_BYTES);
    size_t length = round_up(size, page_bytes);
    uint8_t *room = mmap(NULL, length + alignment, PROT_NONE, private, -1, 0);

    if (room == MAP_FAILED)
        return MAP_FAILED;
    size_t before = round_up((uintptr_t)room, alignment) - (uintptr_t)room;
    void *base = mmap(room + before, length, protection,
                      MAP_FIXED | (fd < 0 ? private : MAP_SHARED | MAP_NORESERVE), fd, 0);
    int code = errno;
    if (before > 0)
        (void)munmap(room, before);
    (void)munmap(room + before + length, alignment - before);
    if (base == MAP_FAILED)
        (void)munmap(room + before, length);
    errno = code;
    return base;
}
