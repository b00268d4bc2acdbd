#include "base/region.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/proc.h"

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25 /* Linux 6.1, glibc 2.37 */
#endif

size_t region_page_bytes(int fd)
{
    size_t usual = (size_t)sysconf(_SC_PAGESIZE);
    struct statfs filesystem;

    return fd >= 0 && fstatfs(fd, &filesystem) == 0 ? MAX((size_t)filesystem.f_bsize, usual)
                                                    : usual;
}

/* Takes `fd` over. */
static int map(struct region *region, int fd, size_t size, int protection, struct error *err)
{
    void *base = region_map_aligned(fd, size, region_page_bytes(fd), protection);

    if (base == MAP_FAILED) {
        int rc = error_sys(err, -errno, "cannot map %zu bytes of memory", size);
        if (fd >= 0)
            (void)close(fd);
        return rc;
    }
    /* Advice only. Users' data belongs in no core dump and no child process. */
    (void)madvise(base, size, MADV_HUGEPAGE);
    (void)madvise(base, size, MADV_DONTDUMP);
    (void)madvise(base, size, MADV_DONTFORK);
    *region = (struct region){.base = base, .size = size, .fd = fd};
    return 0;
}

int region_map(struct region *region, int fd, size_t size, struct error *err)
{
    return map(region, fd, size, PROT_READ | PROT_WRITE, err);
}

int region_check_size(uint64_t size)
{
    struct rlimit limit;

    return getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur ? -EFBIG : 0;
}

int region_create(struct region *region, const char *name, size_t size, bool shareable,
                  struct error *err)
{
    int fd = -1;

    if (shareable && region_check_size(size) < 0)
        return error_set(err, -EFBIG, "`ulimit -f` forbids %zu bytes of shared memory", size);
    if (shareable) {
        fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
        if (fd < 0 || ftruncate(fd, (off_t)size) < 0 ||
            fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) < 0) {
            int rc = error_sys(err, -errno, "cannot create %zu bytes of shared memory", size);
            if (fd >= 0)
                (void)close(fd);
            return rc;
        }
    }
    return region_map(region, fd, size, err);
}

int region_lend(const struct region *region, struct error *err)
{
    struct flock lock = {.l_type = F_RDLCK, .l_start = region->lock_byte, .l_len = 1};

    /* A duplicate would share locks. */
    int fd = region->lock_byte ? open(proc_fd_path(region->fd).text, O_RDWR | O_CLOEXEC)
                               : fcntl(region->fd, F_DUPFD_CLOEXEC, 0);
    if (fd >= 0 && (!region->lock_byte || fcntl(fd, F_OFD_SETLK, &lock) == 0))
        return fd;
    int rc = error_sys(err, -errno, "cannot share the cache's memory");
    if (fd >= 0)
        (void)close(fd);
    return rc;
}

bool region_is_borrowed(int fd, uint32_t first, uint32_t end)
{
    struct flock lock = {.l_type = F_WRLCK, .l_start = first, .l_len = end - first};

    return fcntl(fd, F_OFD_GETLK, &lock) < 0 || lock.l_type != F_UNLCK;
}

int region_attach(struct region *region, int fd, struct error *err)
{
    struct stat status;

    if (fstat(fd, &status) < 0 || !region_keeps_its_size(fcntl(fd, F_GET_SEALS), status.st_mode)) {
        (void)close(fd);
        return error_set(err, -EPROTO, "the shared memory's size is not sealed");
    }
    return map(region, fd, (size_t)status.st_size, PROT_READ, err);
}

int region_allow_writes(const struct region *region, size_t offset, size_t end, struct error *err)
{
    size_t page_bytes = region_page_bytes(region->fd);

    offset = round_down(offset, page_bytes);
    if (mprotect(region->base + offset, round_up(end, page_bytes) - offset,
                 PROT_READ | PROT_WRITE) < 0)
        return error_sys(err, -errno, "cannot write to the shared memory");
    return 0;
}

void region_destroy(struct region *region)
{
    if (!region->base)
        return;
    (void)munmap(region->base, region->size);
    if (region->fd >= 0)
        (void)close(region->fd);
    *region = (struct region){0};
}

void region_commit(const struct region *region, size_t offset, size_t size)
{
    for (size_t end = offset + size; offset < end; offset += REGION_HUGE_PAGE_BYTES) {
        size_t length = MIN(end - offset, REGION_HUGE_PAGE_BYTES);
        uint8_t *start = region->base + offset;

        /* Most hosts give shared memory huge pages only this way, which needs one page there. */
        if (region->fd >= 0 && madvise(start, 1, MADV_POPULATE_WRITE) == 0)
            (void)madvise(start, length, MADV_COLLAPSE);
        (void)madvise(start, length, MADV_POPULATE_WRITE);
    }
}

bool region_contains(const struct region *region, const void *data, size_t size)
{
    uintptr_t offset = (uintptr_t)data - (uintptr_t)region->base;

    return region->base && offset <= region->size && size <= region->size - offset;
}
