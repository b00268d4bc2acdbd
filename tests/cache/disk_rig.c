#include "tests/cache/disk_rig.h"

#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/log.h"
#include "base/proc.h"

struct disk *disk;
struct disk_config disk_config;
_Atomic int64_t disk_clock_ms;
_Atomic enum fault read_fault;
_Atomic enum fault write_fault;
_Atomic unsigned hanging_calls;
const char *_Atomic faulty_files = "warmfs-disk/data-";

static char *folders[4];

struct pending_read {
    struct disk_read read;
    struct latch latch;
    bool is_good;
    bool is_prepared;
};

static bool is_faulty(int fd)
{
    char target[512] = "";

    return readlink(proc_fd_path(fd).text, target, sizeof target - 1) > 0 &&
           strstr(target, faulty_files);
}

static bool fails(int fd, _Atomic enum fault *fault)
{
    if (*fault == FAULT_NONE || !is_faulty(fd))
        return false;
    hanging_calls++;
    while (*fault == FAULT_HANG)
        clock_sleep_ms(1);
    hanging_calls--;
    errno = EIO;
    return *fault == FAULT_EIO;
}

/* These take the place of the C library's in this program. */
/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
ssize_t pread(int fd, void *buffer, size_t size, off_t offset)
{
    return fails(fd, &read_fault) ? -1 : syscall(SYS_pread64, fd, buffer, size, offset);
}

ssize_t pwrite(int fd, const void *buffer, size_t size, off_t offset)
{
    return fails(fd, &write_fault) ? -1 : syscall(SYS_pwrite64, fd, buffer, size, offset);
}

/* No test can cut the power, and a real flush waits for whatever other suites have written. */
int fdatasync(int fd)
{
    return 0;
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

static int64_t read_clock(void)
{
    return disk_clock_ms;
}

void disk_rig_prepare(size_t folder_count, uint64_t bytes)
{
    cr_assert_eq(log_set_levels("error", &(struct error){0}), 0);
    for (size_t i = 0; i < folder_count; i++)
        folders[i] = (char *)temp_folder();
    disk_config = (struct disk_config){.folders = folders,
                                       .folder_count = folder_count,
                                       .bytes = bytes,
                                       .index_dir = temp_folder(),
                                       .backlog_bytes = 16 * MIB,
                                       .deadline_ms = 4 * WAIT_LIMIT_MS,
                                       .clock_ms = read_clock};
}

void disk_rig_start(void)
{
    struct error err;

    assert_ok(disk_start(&disk_config, &disk, &err), err);
}

static void stop(void)
{
    disk_stop(disk);
    disk_free(disk);
    disk = NULL;
}

void disk_rig_restart(void)
{
    stop();
    disk_rig_start();
}

void disk_rig_end(void)
{
    stop();
    cr_expect_eq(count_descriptors(folders[0]) + count_descriptors(disk_config.index_dir), 0);
}

const char *disk_rig_file(const char *name)
{
    return path_in(folders[0], "warmfs-disk/%s", name);
}

struct block_id id_of(uint32_t n)
{
    struct block_id id = {.index = n % 2};

    pattern_fill(n / 2, 0, &id.file, sizeof id.file);
    return id;
}

static void written(struct disk_write *write, int result)
{
    struct pending_write *pending = CONTAINER_OF(write, struct pending_write, write);

    free((void *)write->data); /* so that a later use of it shows */
    pending->result = result;
    latch_open(&pending->latch);
}

enum disk_write_answer begin_write(struct pending_write *pending, uint32_t n, uint32_t size,
                                   enum how how)
{
    void *data = malloc(size);

    pattern_fill(n, 0, data, size);
    *pending = (struct pending_write){
        {id_of(n), size, data, how != AS_MISS, how == AS_PIN, .done = written}, LATCH_INIT};

    enum disk_write_answer answer = disk_write(disk, &pending->write);
    if (answer == DISK_WRITE_REFUSED)
        written(&pending->write, REFUSED);
    return answer;
}

int end_write(struct pending_write *pending)
{
    latch_wait(&pending->latch);
    return pending->result;
}

int store(uint32_t n, uint32_t size, enum how how)
{
    struct pending_write pending;

    begin_write(&pending, n, size, how);
    return end_write(&pending);
}

static void recalled(struct disk_read *read, bool is_good)
{
    struct pending_read *pending = CONTAINER_OF(read, struct pending_read, read);

    pending->is_good = is_good;
    latch_open(&pending->latch);
}

/* Had this come after a write, the bytes would be wrong. */
static void prepare(struct disk_read *read)
{
    memset(read->buffer, 0, read->size);
    CONTAINER_OF(read, struct pending_read, read)->is_prepared = true;
}

bool recall(uint32_t n, uint32_t size)
{
    void *buffer = malloc(size);
    struct pending_read pending = {{id_of(n), size, buffer, recalled, prepare}, LATCH_INIT};

    if (disk_read(disk, &pending.read))
        latch_wait(&pending.latch);
    if (pending.is_good && !(pending.is_prepared && pattern_matches(n, 0, buffer, size)))
        abort();
    free(buffer);
    return pending.is_good;
}

void store_all(uint32_t first, uint32_t count, uint32_t size, enum how how)
{
    for (uint32_t n = first; n < first + count; n++)
        cr_assert_eq(store(n, size, how), 0, "block %u", n);
}

uint32_t count_recalled(uint32_t first, uint32_t count, uint32_t size)
{
    uint32_t good = 0;

    for (uint32_t n = first; n < first + count; n++)
        good += recall(n, size);
    return good;
}
