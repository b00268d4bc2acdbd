#include "bench/files/pages.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/clock.h"
#include "bench/files/dealer.h"
#include "bench/interrupt.h"

/* The kernel keeps a folio that a range only partly covers, so this is a multiple of any. */
#define STRETCH_BYTES (32 * MIB)
#define PAGE_BYTES_MIN 4096
#define IN_USE_MS_MAX 5000
#define IN_USE_POLL_MS 5

struct sweep {
    const struct fileset *set;
    struct trial *trial; /* only if it is thorough */
    _Atomic uint64_t swept_bytes, kept_bytes;
    uint64_t shown_bytes;
};

static void drop(int fd, struct block_of_file stretch)
{
    (void)posix_fadvise(fd, (off_t)stretch.offset, STRETCH_BYTES, POSIX_FADV_DONTNEED);
}

/* The mapping is private, since a mount with direct I/O may refuse a shared one. */
int64_t pages_resident(int fd, uint64_t offset, uint64_t size)
{
    unsigned char pages[STRETCH_BYTES / PAGE_BYTES_MIN];
    const size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE);
    uint64_t bytes = 0;

    for (uint64_t done = 0; done < size; done += STRETCH_BYTES) {
        size_t length = MIN(size - done, STRETCH_BYTES);
        void *map = mmap(NULL, length, PROT_READ, MAP_PRIVATE, fd, (off_t)(offset + done));
        if (map == MAP_FAILED)
            return -errno;
        int rc = mincore(map, length, pages) < 0 ? -errno : 0;
        munmap(map, length);
        if (rc < 0)
            return rc;
        for (size_t i = 0; i * page_bytes < length; i++)
            bytes += pages[i] & 1 ? page_bytes : 0;
    }
    return (int64_t)MIN(bytes, size);
}

static uint64_t resident_bytes(int fd, struct block_of_file stretch)
{
    struct stat status;

    if (geteuid() != 0 && (fstat(fd, &status) < 0 || status.st_uid != geteuid()))
        return 0;
    return (uint64_t)MAX(pages_resident(fd, stretch.offset, stretch.size), 0);
}

void pages_drop_surely(int fd, uint64_t size)
{
    for (int64_t end_ms = clock_now_ms() + IN_USE_MS_MAX;; clock_sleep_ms(IN_USE_POLL_MS)) {
        (void)posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
        if (resident_bytes(fd, (struct block_of_file){.size = size}) == 0 ||
            clock_now_ms() >= end_ms || interrupt_pending())
            return;
    }
}

/* On a FUSE mount of a bucket, an fsync may upload the whole file. Only the pages matter here. */
static void write_back(int fd, struct block_of_file stretch)
{
    struct statfs filesystem;

    if (fstatfs(fd, &filesystem) == 0 && filesystem.f_type != FUSE_SUPER_MAGIC)
        (void)fdatasync(fd);
    else
        (void)sync_file_range(fd, (off_t)stretch.offset, STRETCH_BYTES,
                              SYNC_FILE_RANGE_WRITE_AND_WAIT);
}

static bool drop_stretch(void *arg, unsigned lane, struct block_of_file stretch)
{
    struct sweep *sweep = arg;
    int fd = stretch.size > 0 ? fileset_open(sweep->set, stretch.file, 0) : -1;

    if (fd < 0)
        return true;
    drop(fd, stretch);
    if (sweep->trial && resident_bytes(fd, stretch) > 0) {
        write_back(fd, stretch);
        drop(fd, stretch);
        sweep->kept_bytes += resident_bytes(fd, stretch);
    }
    close(fd);
    sweep->swept_bytes += stretch.size;
    return true;
}

/* Only when there is some, since an agent takes it for a sign of life. */
static void show_progress(void *arg)
{
    struct sweep *sweep = arg;
    uint64_t bytes = sweep->swept_bytes;

    if (sweep->trial && bytes > sweep->shown_bytes)
        trial_show(sweep->trial, "dropping", (double)bytes / (double)sweep->set->bytes,
                   "the page cache");
    sweep->shown_bytes = bytes;
}

static int run_sweep(struct sweep *sweep, unsigned threads, struct error *err)
{
    const struct deal deal = {sweep->set,           threads,      STRETCH_BYTES,
                              .take = drop_stretch, .arg = sweep, .tick = show_progress};

    return dealer_run(&deal, err);
}

int pages_drop(const struct fileset *set, unsigned threads, struct error *err)
{
    return run_sweep(&(struct sweep){set}, threads, err);
}

int pages_drop_thoroughly(struct trial *trial, const struct fileset *set, unsigned threads,
                          uint64_t *kept_bytes, struct error *err)
{
    struct sweep sweep = {set, trial};
    int rc = run_sweep(&sweep, threads, err);

    *kept_bytes = sweep.kept_bytes;
    return rc;
}
