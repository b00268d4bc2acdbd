#include "cache/disk_files.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/formats.h"
#include "base/log.h"

#define RUNNING_OWNER_WAIT_MS 2000 /* it may have been told to stop a moment ago */
#define STOPPING_OWNER_WAIT_MS 60000
#define LOCK_POLL_MS 10

#define SEGMENTS_WANTED 8 /* at least, if they can be small enough */

/* Left free for others, and for the table of contents: the lesser of the two. */
#define SPARED_BYTES GIB
#define SPARED_SHARE 50

struct data_name {
    char text[16];
};

static struct data_name data_name(unsigned number)
{
    struct data_name name;

    (void)snprintf(name.text, sizeof name.text, "data-%u", number);
    return name;
}

static int open_file(const struct disk_files *files, const char *name, int *fd, struct error *err)
{
    struct stat status;

    *fd = openat(files->dir, name, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (*fd < 0 || fstat(*fd, &status) < 0)
        return error_sys(err, -errno, "cannot open " DISK_SUBFOLDER "/%s", name);
    if (!S_ISREG(status.st_mode))
        return error_set(err, -EINVAL, DISK_SUBFOLDER "/%s is not a file", name);
    if (status.st_mode & (S_IRWXG | S_IRWXO))
        (void)fchmod(*fd, 0600);
    return 0;
}

static int lock(int fd, int64_t patience_ms, struct error *err)
{
    for (int64_t began_ms = clock_now_ms(); flock(fd, LOCK_EX | LOCK_NB) < 0;) {
        if (errno != EWOULDBLOCK)
            return error_sys(err, -errno, "cannot lock " DISK_SUBFOLDER);
        if (clock_now_ms() - began_ms >= patience_ms)
            return error_set(err, -EBUSY, "another worker is using it; give each its own folder");
        clock_sleep_ms(LOCK_POLL_MS);
    }
    return 0;
}

static int open_subfolder(struct disk_files *files, struct error *err)
{
    int parent = open(files->folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct stat status;

    if (parent < 0)
        return error_sys(err, -errno, "cannot open the folder");
    if (mkdirat(parent, DISK_SUBFOLDER, 0700) == 0 || errno == EEXIST)
        files->dir =
            openat(parent, DISK_SUBFOLDER, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    int rc = files->dir >= 0 && fstat(files->dir, &status) == 0
                 ? 0
                 : error_sys(err, -errno, "cannot keep " DISK_SUBFOLDER " in it");
    (void)close(parent);
    if (rc < 0)
        return rc;
    /* Whoever can write there chooses what this worker serves. */
    if (status.st_uid != geteuid())
        return error_set(err, -EPERM, "its " DISK_SUBFOLDER " belongs to another user");
    if (status.st_mode & (S_IRWXG | S_IRWXO))
        (void)fchmod(files->dir, 0700);
    return 0;
}

int disk_files_claim(struct disk_files *files, const char *folder, struct error *err)
{
    *files = (struct disk_files){.dir = -1, .label = -1, .contents = -1};
    if (snprintf(files->folder, sizeof files->folder, "%s", folder) >= (int)sizeof files->folder)
        return error_sys(err, -ENAMETOOLONG, "cannot open the folder");

    int rc = open_subfolder(files, err);
    if (rc == 0)
        rc = open_file(files, "label", &files->label, err);
    if (rc == 0)
        rc = lock(files->label, RUNNING_OWNER_WAIT_MS, err);
    return rc < 0 ? rc : lock(files->dir, STOPPING_OWNER_WAIT_MS, err);
}

int disk_files_check_format(const char *folder, struct error *err)
{
    uint8_t memory[DISK_LABEL_BYTES];
    struct disk_label label;
    char file[PATH_MAX];

    (void)snprintf(file, sizeof file, "%s/" DISK_SUBFOLDER "/label", folder);
    int fd = open(file, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return 0;
    bool is_sound =
        read(fd, memory, sizeof memory) == sizeof memory && disk_label_get(memory, &label);
    (void)close(fd);
    return is_sound ? formats_check(file, label.format, DISK_FORMAT, err) : 0;
}

static uint64_t bytes_taken(const struct disk_files *files, const char *name)
{
    struct stat status;

    return fstatat(files->dir, name, &status, AT_SYMLINK_NOFOLLOW) == 0
               ? (uint64_t)status.st_blocks * S_BLKSIZE
               : 0;
}

uint64_t disk_files_taken(const struct disk_files *files)
{
    uint64_t bytes = bytes_taken(files, "contents");

    for (unsigned i = 0; i < DISK_DATA_FILES_MAX; i++)
        bytes += bytes_taken(files, data_name(i).text);
    return bytes;
}

uint64_t disk_files_free(const struct disk_files *files)
{
    struct statvfs space;

    return fstatvfs(files->dir, &space) == 0 ? space.f_bavail * space.f_frsize : 0;
}

uint64_t disk_files_growth(const struct disk_files *files)
{
    struct statvfs space;

    /* A filesystem of no stated size has no blocks. */
    if (fstatvfs(files->dir, &space) < 0 || space.f_blocks == 0)
        return DISK_DATA_FILES_MAX * DISK_DATA_FILE_BYTES;

    uint64_t free_bytes = space.f_bavail * space.f_frsize;
    uint64_t spared_bytes = MIN(SPARED_BYTES, space.f_blocks * space.f_frsize / SPARED_SHARE);
    return free_bytes - MIN(spared_bytes, free_bytes);
}

/* Returns how many bytes there were, or a negative errno. */
static ssize_t transfer(int fd, bool is_write, void *buffer, size_t size, uint64_t offset)
{
    size_t done = 0;

    for (bool has_fallen_back = false; done < size;) {
        void *at = (char *)buffer + done;
        ssize_t moved = is_write ? pwrite(fd, at, size - done, (off_t)(offset + done))
                                 : pread(fd, at, size - done, (off_t)(offset + done));

        if (moved > 0) {
            done += (size_t)moved;
        } else if (moved == 0 || (errno == EINVAL && !is_write && done % DISK_GRAIN != 0)) {
            break; /* the file ends here */
        } else if (errno == EINVAL && !has_fallen_back) {
            has_fallen_back = true; /* the filesystem wants a larger grain for direct I/O */
            (void)fcntl(fd, F_SETFL, 0);
        } else if (errno != EINTR) {
            return -errno;
        }
    }
    return (ssize_t)done;
}

static int write_all(int fd, const void *buffer, size_t size, uint64_t offset)
{
    ssize_t done = transfer(fd, true, (void *)buffer, size, offset);

    if (done < 0)
        return (int)done;
    return (size_t)done == size ? 0 : -EIO;
}

static uint32_t segment_bytes_for(uint64_t bytes)
{
    uint32_t segment_bytes = DISK_SEGMENT_BYTES_MAX;

    while (segment_bytes > DISK_SEGMENT_BYTES_MIN && bytes / segment_bytes < SEGMENTS_WANTED)
        segment_bytes /= 2;
    return segment_bytes;
}

/* Leaves `segment_bytes` 0 unless what is stored can be kept. */
static int read_label(struct disk_files *files, uint64_t bytes, struct error *err)
{
    uint8_t memory[DISK_LABEL_BYTES] = {0};
    ssize_t size = transfer(files->label, false, memory, sizeof memory, 0);
    struct disk_label label;

    if (size < 0)
        return error_sys(err, (int)size, "cannot read its label");
    bool is_sound = disk_label_get(memory, &label);
    if (is_sound && label.format > DISK_FORMAT)
        return error_set(err, -EPROTO,
                         "it has format %u, of a later release, and this one knows %u; remove "
                         "its " DISK_SUBFOLDER " or choose another folder",
                         label.format, DISK_FORMAT);
    if (!is_sound || label.format != DISK_FORMAT || label.segment_bytes < DISK_SEGMENT_BYTES_MIN ||
        label.segment_bytes > DISK_SEGMENT_BYTES_MAX ||
        DISK_DATA_FILE_BYTES % label.segment_bytes != 0) {
        if (size > 0 || bytes_taken(files, data_name(0).text) > 0)
            log_warn("disk cache %s: its label is damaged, so it starts empty", files->folder);
    } else if (bytes / label.segment_bytes < 2 && label.segment_bytes > DISK_SEGMENT_BYTES_MIN) {
        log_warn("disk cache %s: it is laid out for a larger size, so it starts empty",
                 files->folder);
    } else {
        files->segment_bytes = label.segment_bytes;
    }
    return 0;
}

static int cut(int fd, uint64_t size, struct error *err)
{
    struct stat status;

    if (fstat(fd, &status) < 0 ||
        ((uint64_t)status.st_size > size && ftruncate(fd, (off_t)size) < 0))
        return error_sys(err, -errno, "cannot shorten its files");
    return 0;
}

static int open_data(struct disk_files *files, uint64_t bytes, bool keep, struct error *err)
{
    for (unsigned i = 0; i < DISK_DATA_FILES_MAX; i++) {
        uint64_t start = i * DISK_DATA_FILE_BYTES;

        if (start >= bytes) {
            (void)unlinkat(files->dir, data_name(i).text, 0);
            continue;
        }
        files->data_count++;
        if (open_file(files, data_name(i).text, &files->data[i], err) < 0 ||
            cut(files->data[i], keep ? bytes - start : 0, err) < 0)
            return err->code;
        if (fcntl(files->data[i], F_SETFL, O_DIRECT) < 0 && i == 0)
            log_warn("disk cache %s: its filesystem has no direct I/O, so the page cache is used",
                     files->folder);
        (void)posix_fadvise(files->data[i], 0, 0, POSIX_FADV_RANDOM);
    }
    return 0;
}

int disk_files_open(struct disk_files *files, uint64_t bytes, struct error *err)
{
    uint8_t label[DISK_LABEL_BYTES];

    bytes = MIN(bytes, DISK_DATA_FILES_MAX * DISK_DATA_FILE_BYTES);
    if (read_label(files, bytes, err) < 0)
        return err->code;
    bool keep = files->segment_bytes > 0;
    if (!keep)
        files->segment_bytes = segment_bytes_for(bytes);
    files->segment_count = (uint32_t)(bytes / files->segment_bytes);

    uint64_t contents_bytes = disk_head_offset(files->segment_bytes, files->segment_count);
    if (open_file(files, "contents", &files->contents, err) < 0 ||
        cut(files->contents, keep ? contents_bytes : 0, err) < 0 ||
        open_data(files, round_down(bytes, files->segment_bytes), keep, err) < 0)
        return err->code;
    (void)posix_fadvise(files->contents, 0, 0, POSIX_FADV_RANDOM); /* it is mostly holes */
    if (keep)
        return 0;

    disk_label_put(label, (struct disk_label){DISK_FORMAT, files->segment_bytes});
    int rc = write_all(files->label, label, sizeof label, 0);
    if (rc == 0 && fdatasync(files->label) < 0)
        rc = -errno;
    return rc < 0 ? error_sys(err, rc, "cannot write its label") : 0;
}

void disk_files_announce_stop(const struct disk_files *files)
{
    (void)flock(files->label, LOCK_UN);
}

void disk_files_close(struct disk_files *files)
{
    const int others[] = {files->contents, files->label, files->dir};

    for (unsigned i = 0; i < files->data_count; i++) {
        if (files->data[i] >= 0)
            (void)close(files->data[i]);
    }
    for (size_t i = 0; i < ARRAY_SIZE(others); i++) {
        if (others[i] >= 0)
            (void)close(others[i]);
    }
    files->data_count = 0;
    files->contents = files->label = files->dir = -1;
}

static int data_file(const struct disk_files *files, uint32_t segment)
{
    return files->data[(uint64_t)segment * files->segment_bytes / DISK_DATA_FILE_BYTES];
}

static uint64_t data_offset(const struct disk_files *files, uint32_t segment)
{
    return (uint64_t)segment * files->segment_bytes % DISK_DATA_FILE_BYTES;
}

uint32_t disk_files_extent(const struct disk_files *files, uint32_t segment)
{
    uint64_t start = data_offset(files, segment);
    struct stat status;

    if (fstat(data_file(files, segment), &status) < 0 || (uint64_t)status.st_size <= start)
        return 0;
    return (uint32_t)MIN((uint64_t)status.st_size - start, files->segment_bytes);
}

int disk_files_allocate(const struct disk_files *files, uint32_t segment)
{
    uint32_t missing = files->segment_bytes - disk_files_extent(files, segment);

    if (missing > 0 && missing > disk_files_growth(files))
        return -ENOSPC;
    if (fallocate(data_file(files, segment), 0, (off_t)data_offset(files, segment),
                  files->segment_bytes) == 0)
        return 0;
    return errno == EOPNOTSUPP || errno == EINTR ? 0 : -errno; /* the writes allocate, then */
}

int disk_files_read(const struct disk_files *files, uint32_t segment, uint32_t offset, void *buffer,
                    size_t size)
{
    ssize_t done = transfer(data_file(files, segment), false, buffer, size,
                            data_offset(files, segment) + offset);

    if (done < 0)
        return (int)done;
    return (size_t)done == size ? 0 : -ENODATA;
}

int disk_files_write(const struct disk_files *files, uint32_t segment, uint32_t offset,
                     const void *buffer, size_t size)
{
    return write_all(data_file(files, segment), buffer, size, data_offset(files, segment) + offset);
}

int disk_files_read_contents(const struct disk_files *files, uint64_t offset, void *buffer,
                             size_t size)
{
    ssize_t done = transfer(files->contents, false, buffer, size, offset);

    if (done < 0)
        return (int)done;
    memset((char *)buffer + done, 0, size - (size_t)done);
    return 0;
}

int disk_files_write_contents(const struct disk_files *files, uint64_t offset, const void *buffer,
                              size_t size)
{
    return write_all(files->contents, buffer, size, offset);
}

void disk_files_expect(const struct disk_files *files, uint32_t segment)
{
    (void)posix_fadvise(files->contents, (off_t)disk_head_offset(files->segment_bytes, segment),
                        DISK_GRAIN, POSIX_FADV_WILLNEED);
    (void)posix_fadvise(files->contents, (off_t)disk_entry_offset(files->segment_bytes, segment, 0),
                        DISK_GRAIN, POSIX_FADV_WILLNEED);
}

int disk_files_sync(const struct disk_files *files)
{
    for (unsigned i = 0; i < files->data_count; i++) {
        if (fdatasync(files->data[i]) < 0)
            return -errno;
    }
    return fdatasync(files->contents) < 0 ? -errno : 0;
}
