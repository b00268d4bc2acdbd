/*
 * A file is never shrunk while a mount maps it, and no page of one is touched before it has been
 * allocated, since either would end a process with SIGBUS. Nothing uses write(), which hugetlbfs
 * lacks.
 */
#include "cache/vault.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/units.h"
#include "cache/block.h"
#include "cache/roster.h"

#define OWNER_PATIENCE_MS 2000 /* one that was killed takes a moment to unmap it */
#define OWNER_POLL_MS 10
#define OPENINGS_MAX 3
#define RECORDS_STEP 8192
#define ALLOCATION_STEP_BYTES (64 * MIB) /* a signal undoes the step that it interrupts */

enum contents { CONTENTS_NONE, CONTENTS_USABLE, CONTENTS_OF_ANOTHER_SHAPE };

static struct vault_shape shape_for(const struct vault_config *config)
{
    uint64_t blocks_end = VAULT_LABEL_BYTES + config->capacity;

    return (struct vault_shape){BLOCK_BYTES, config->capacity, ROSTER_VERSION,
                                blocks_end + roster_bytes(blocks_end),
                                MIN(config->capacity / block_cost(1) + 1, (uint64_t)INT32_MAX)};
}

static uint64_t records_end(const struct vault_shape *shape, uint64_t count)
{
    return shape->records_offset + count * sizeof(struct record);
}

static uint64_t file_bytes(const struct vault_shape *shape, int fd)
{
    return round_up(records_end(shape, shape->records_max), region_page_bytes(fd));
}

static int allocate(int fd, uint64_t offset, uint64_t end)
{
    while (offset < end) {
        uint64_t size = MIN(end - offset, ALLOCATION_STEP_BYTES);

        if (fallocate(fd, FALLOC_FL_KEEP_SIZE, (off_t)offset, (off_t)size) == 0)
            offset += size;
        else if (errno != EINTR)
            return -errno;
    }
    return 0;
}

/*
 * On tmpfs, allocate() gives small pages, which the runway would have to copy into huge ones in the
 * way of the first fills. So a new file gets huge ones first, where it can. Advice only.
 */
static void allocate_huge(int fd, uint64_t size)
{
    struct statfs filesystem;
    struct region blocks;
    struct error ignored;

    if (fstatfs(fd, &filesystem) < 0 || filesystem.f_type != TMPFS_MAGIC ||
        (filesystem.f_blocks > 0 && filesystem.f_bavail < size / (uint64_t)filesystem.f_bsize))
        return;
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (copy < 0 || region_map(&blocks, copy, size, &ignored) < 0)
        return;
    region_commit(&blocks, 0, size);
    region_destroy(&blocks);
}

int vault_prepare_records(struct vault *vault, uint64_t count)
{
    const struct vault_shape *shape = &vault->shape;

    if (count <= vault->records_ready)
        return 0;
    if (count > shape->records_max)
        return -ENOSPC;
    count = MIN(round_up(count, RECORDS_STEP), shape->records_max);
    int rc = allocate(vault->region.fd, records_end(shape, vault->records_ready),
                      records_end(shape, count));
    if (rc == 0)
        vault->records_ready = count;
    return rc;
}

static int take_ownership(int fd, struct error *err)
{
    struct flock lock = {.l_type = F_WRLCK, .l_len = 1};

    for (int waited_ms = 0; fcntl(fd, F_OFD_SETLK, &lock) < 0; waited_ms += OWNER_POLL_MS) {
        if (errno != EAGAIN && errno != EACCES)
            return error_sys(err, -errno, "cannot lock it");
        if (waited_ms >= OWNER_PATIENCE_MS)
            return error_set(err, -EBUSY, "another worker is using it");
        clock_sleep_ms(OWNER_POLL_MS);
    }
    return 0;
}

/* One page of zeros is what a process leaves that is killed within mark(). */
static bool is_blank(int fd, uint64_t size)
{
    static const uint8_t zeros[4 * KIB];
    uint8_t bytes[sizeof zeros];

    if (size != region_page_bytes(fd))
        return size == 0;
    for (uint64_t at = 0; at < size; at += sizeof bytes)
        if (pread(fd, bytes, sizeof bytes, (off_t)at) != sizeof bytes ||
            memcmp(bytes, zeros, sizeof bytes) != 0)
            return false;
    return true;
}

static int examine(int fd, const struct vault_shape *wanted, enum contents *out, struct error *err)
{
    struct vault_label label = {0};
    struct stat status;

    *out = CONTENTS_NONE;
    if (fstat(fd, &status) < 0 || pread(fd, &label, sizeof label, 0) < 0)
        return error_sys(err, -errno, "cannot read it");
    if (is_blank(fd, (uint64_t)status.st_size))
        return 0;
    if (memcmp(label.magic, VAULT_MAGIC, sizeof label.magic) != 0)
        return error_set(err, -EINVAL, "it is not a warmfs arena; name a new file");
    if (label.format > VAULT_FORMAT)
        return error_set(err, -EPROTO,
                         "it has format %u, and this release knows only %d; remove it, or upgrade",
                         label.format, VAULT_FORMAT);
    bool is_usable = label.format == VAULT_FORMAT &&
                     memcmp(&label.shape, wanted, sizeof *wanted) == 0 &&
                     (uint64_t)status.st_size == file_bytes(wanted, fd) &&
                     label.record_count <= wanted->records_max && label.generation < INT32_MAX;
    *out = is_usable ? CONTENTS_USABLE : CONTENTS_OF_ANOTHER_SHAPE;
    return 0;
}

/* Empties the file and makes it known as ours, before it is given a size at which it would not be.
 */
static int mark(int fd)
{
    size_t page_bytes = region_page_bytes(fd);
    uint64_t magic;

    if (ftruncate(fd, 0) < 0 || ftruncate(fd, (off_t)page_bytes) < 0)
        return -errno;
    int rc = allocate(fd, 0, page_bytes);
    if (rc < 0)
        return rc;
    _Atomic uint64_t *page = mmap(NULL, page_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (page == MAP_FAILED)
        return -errno;
    memcpy(&magic, VAULT_MAGIC, sizeof magic);
    *page = magic;
    (void)munmap((void *)page, page_bytes);
    return 0;
}

/* Once the region is mapped. */
static int begin_generation(struct vault *vault, enum contents contents, struct error *err)
{
    struct vault_label *label = (void *)vault->region.base;

    if (contents != CONTENTS_USABLE) {
        memcpy(label->magic, VAULT_MAGIC, sizeof label->magic);
        label->shape = vault->shape;
        label->format = VAULT_FORMAT;
    }
    vault->label = label;
    vault->region.lock_byte = ++label->generation;
    int rc = vault_prepare_records(vault, label->record_count);
    return rc < 0 ? error_sys(err, rc, "cannot get memory for its records") : 0;
}

static int check_file(int fd, struct error *err)
{
    struct statfs filesystem;
    struct stat status;

    if (fstat(fd, &status) < 0 || fstatfs(fd, &filesystem) < 0)
        return error_sys(err, -errno, "cannot examine it");
    if (!S_ISREG(status.st_mode))
        return error_set(err, -EINVAL, "it is not a regular file");
    if (filesystem.f_type != TMPFS_MAGIC && (uint32_t)filesystem.f_type != HUGETLBFS_MAGIC)
        return error_set(err, -EINVAL,
                         "it must be on tmpfs or hugetlbfs; for a disk, use --disk-cache");
    if (status.st_uid != geteuid())
        return error_set(err, -EACCES, "it belongs to another user");
    if (status.st_mode & (S_IRWXG | S_IRWXO))
        return error_set(err, -EACCES,
                         "other users could read or change what it caches; name a new file, or "
                         "give it mode 600");
    return 0;
}

static int open_or_create(const char *path, bool *is_new, struct error *err)
{
    const int flags = O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY;
    int fd = open(path, flags | O_CREAT | O_EXCL, S_IRUSR | S_IWUSR);

    *is_new = fd >= 0;
    if (fd < 0 && errno == EEXIST)
        fd = open(path, flags);
    if (fd < 0)
        return errno == ELOOP ? error_set(err, -ELOOP, "it is a symbolic link")
                              : error_sys(err, -errno, "cannot open it");
    return fd;
}

static bool is_at(int fd, const char *path)
{
    struct stat opened;
    struct stat named;

    return fstat(fd, &opened) == 0 && lstat(path, &named) == 0 && opened.st_dev == named.st_dev &&
           opened.st_ino == named.st_ino;
}

/* -EAGAIN if the path has to be opened again. */
static int claim_file(int fd, const char *path, const struct vault_shape *shape,
                      enum contents *contents, struct error *err)
{
    if (take_ownership(fd, err) < 0)
        return err->code;
    if (!is_at(fd, path))
        return error_set(err, -EAGAIN, "it keeps being replaced");
    if (examine(fd, shape, contents, err) < 0)
        return err->code;
    if (*contents == CONTENTS_OF_ANOTHER_SHAPE)
        log_warn("%s was made for another --cache-size or release, so the cache starts empty",
                 path);
    if (*contents == CONTENTS_USABLE || !region_is_borrowed(fd, 1, UINT32_MAX))
        return 0;
    if (unlink(path) < 0) /* the mounts keep the old file until they let go */
        return error_sys(err, -errno, "mounts still read from it, and it cannot be replaced");
    return error_set(err, -EAGAIN, "mounts still read from it");
}

static int renew_file(int fd, const struct vault_shape *shape)
{
    int rc = mark(fd);

    if (rc < 0)
        return rc;
    if (ftruncate(fd, (off_t)file_bytes(shape, fd)) < 0)
        return -errno;
    allocate_huge(fd, VAULT_LABEL_BYTES + shape->capacity);
    return 0;
}

static int furnish_file(int fd, const struct vault_shape *shape, enum contents contents,
                        struct error *err)
{
    uint64_t needed_bytes = records_end(shape, MIN(shape->records_max, (uint64_t)RECORDS_STEP));
    int rc = region_check_size(file_bytes(shape, fd));
    struct stat status;

    if (rc == 0 && contents != CONTENTS_USABLE)
        rc = renew_file(fd, shape);
    if (rc == 0 &&
        (fstat(fd, &status) < 0 || (uint64_t)status.st_blocks * S_BLKSIZE < needed_bytes))
        rc = allocate(fd, 0, needed_bytes);
    if (rc == 0)
        return 0;
    if (contents != CONTENTS_USABLE && ftruncate(fd, 0) < 0)
        log_warn("cannot give back the room that the arena has taken: %s", strerror(errno));
    if (rc == -ENOSPC)
        return error_set(err, rc,
                         "its filesystem has no room for %s; enlarge that, or lower --cache-size",
                         units_size(round_up(needed_bytes, region_page_bytes(fd))).text);
    return error_sys(err, rc, "cannot give it %s", units_size(needed_bytes).text);
}

static int open_file(struct vault *vault, const char *path, struct error *err)
{
    enum contents contents = CONTENTS_NONE;
    bool is_new;

    int fd = open_or_create(path, &is_new, err);
    if (fd < 0)
        return fd;
    int rc = check_file(fd, err);
    if (rc == 0)
        rc = claim_file(fd, path, &vault->shape, &contents, err);
    if (rc == 0)
        rc = furnish_file(fd, &vault->shape, contents, err);
    if (rc < 0) {
        if (is_new && rc != -EBUSY && rc != -EAGAIN)
            (void)unlink(path);
        close(fd);
        return rc;
    }
    rc = region_map(&vault->region, fd, file_bytes(&vault->shape, fd), err);
    return rc < 0 ? rc : begin_generation(vault, contents, err);
}

/* No other process can have it, and nobody could remove one that is refused. So it is just let go.
 */
static int open_inherited(struct vault *vault, struct estate *estate, struct error *err)
{
    enum contents contents;
    int fd = estate_get(estate, ESTATE_ARENA);

    if (fd < 0)
        return error_sys(err, fd, "cannot take over the cache's memory");
    if (examine(fd, &vault->shape, &contents, err) < 0 || contents != CONTENTS_USABLE) {
        log_warn("the cache was made for another --cache-size or release, so it starts empty");
        close(fd);
        return -ENOENT;
    }
    int rc = region_map(&vault->region, fd, file_bytes(&vault->shape, fd), err);
    return rc < 0 ? rc : begin_generation(vault, contents, err);
}

static int open_memfd(struct vault *vault, struct estate *estate, struct error *err)
{
    int rc = open_inherited(vault, estate, err);

    if (rc != -ENOENT)
        return rc;
    rc = region_create(&vault->region, "warmfs-arena", file_bytes(&vault->shape, -1), true, err);
    if (rc == 0)
        rc = begin_generation(vault, CONTENTS_NONE, err);
    return rc < 0 ? rc : estate_put(estate, ESTATE_ARENA, vault->region.fd, err);
}

/* A file whose folder has gone takes no room any more, and is no reason for an heir to give up. */
static int open_named(struct vault *vault, const struct vault_config *config, struct error *err)
{
    int rc = -EAGAIN;

    for (int i = 0; rc == -EAGAIN && i < OPENINGS_MAX; i++)
        rc = open_file(vault, config->path, err);
    if (rc == 0) {
        estate_remove(config->estate, ESTATE_ARENA);
        return 0;
    }
    error_wrap(err, "--arena-file %s", config->path);
    if (rc != -ENOENT || !estate_is_inherited(config->estate))
        return rc;
    log_warn("going on without a file: %s", err->text);
    return open_memfd(vault, config->estate, err);
}

int vault_open(struct vault *vault, const struct vault_config *config, struct error *err)
{
    *vault = (struct vault){.shape = shape_for(config)};
    int rc = config->path ? open_named(vault, config, err) : open_memfd(vault, config->estate, err);

    if (rc < 0)
        vault_close(vault);
    return rc;
}

void vault_close(struct vault *vault)
{
    region_destroy(&vault->region);
    *vault = (struct vault){0};
}

bool vault_is_borrowed(const struct vault *vault, uint32_t since)
{
    return since > 0 && since < vault_generation(vault) &&
           region_is_borrowed(vault->region.fd, since, vault_generation(vault));
}
