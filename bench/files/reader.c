#include "bench/files/reader.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "bench/files/mapped.h"

#define BUFFER_ALIGNMENT (64 * KIB) /* the largest page */

int reader_init(struct block_reader *reader, const struct reader_config *config, struct error *err)
{
    size_t size = round_up(config->block_bytes, BUFFER_ALIGNMENT);

    *reader = (struct block_reader){config, aligned_alloc(BUFFER_ALIGNMENT, size)};
    if (!reader->buffer)
        return error_no_memory(err);
    memset(reader->buffer, 0, size); /* so that no read meets the faults */
    return 0;
}

static void close_slot(struct open_file *slot)
{
    if (slot->map)
        munmap(slot->map, slot->file->size);
    if (slot->file)
        close(slot->fd);
    *slot = (struct open_file){0};
}

void reader_close_files(struct block_reader *reader)
{
    for (size_t i = 0; i < ARRAY_SIZE(reader->slots); i++)
        close_slot(&reader->slots[i]);
}

void reader_free(struct block_reader *reader)
{
    reader_close_files(reader);
    free(reader->buffer);
    reader->buffer = NULL;
}

static int open_slot(const struct reader_config *config, struct open_file *slot,
                     const struct listed_file *file, struct error *err)
{
    bool is_direct = config->access == ACCESS_DIRECT;

    close_slot(slot);
    int fd = fileset_open(config->set, file, is_direct ? O_DIRECT : 0);
    if (fd < 0)
        return error_sys(err, fd, "cannot open %s%s", file->path,
                         is_direct ? " with O_DIRECT" : "");
    *slot = (struct open_file){file, fd};
    if (config->is_random)
        (void)posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
    if (config->access < ACCESS_TOUCH || file->size == 0)
        return 0;
    void *map = mmap(NULL, file->size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (map == MAP_FAILED)
        return error_sys(err, -errno, "cannot map %s", file->path);
    slot->map = map;
    return 0;
}

static int has_shrunk(const struct listed_file *file, uint64_t size, struct error *err)
{
    return error_set(err, -ENODATA, "%s has shrunk: it had %ju bytes, and has none at %ju",
                     file->path, (uintmax_t)file->size, (uintmax_t)size);
}

static int read_plainly(struct block_reader *reader, const struct open_file *slot,
                        struct block_of_file block, struct error *err)
{
    size_t asked = reader->config->access == ACCESS_DIRECT
                       ? round_up(block.size, READER_DIRECT_ALIGNMENT)
                       : block.size;

    for (size_t done = 0; done < block.size;) {
        uint64_t offset = block.offset + done;
        ssize_t got = pread(slot->fd, reader->buffer + done, asked - done, (off_t)offset);

        if (got < 0 && errno != EINTR)
            return error_sys(err, -errno, "cannot read %s at byte %ju", block.file->path,
                             (uintmax_t)offset);
        if (got == 0)
            return has_shrunk(block.file, offset, err);
        done += (size_t)MAX(got, 0);
    }
    return 0;
}

/* A file that has lost only a part of its last page gives zeros there, and no fault. */
static int read_mapped(struct block_reader *reader, const struct open_file *slot,
                       struct block_of_file block, struct error *err)
{
    const struct listed_file *file = block.file;
    struct stat status;

    int rc = mapped_read(reader->config->access == ACCESS_COPY ? reader->buffer : NULL,
                         (const uint8_t *)slot->map + block.offset, block.size);
    if ((rc < 0 || block.offset + block.size == file->size) && fstat(slot->fd, &status) == 0 &&
        (uint64_t)status.st_size < file->size)
        return has_shrunk(file, (uint64_t)status.st_size, err);
    return rc < 0 ? error_set(err, -EIO, "cannot read the mapping of %s after byte %ju: bus error",
                              file->path, (uintmax_t)block.offset)
                  : 0;
}

int reader_read(struct block_reader *reader, struct block_of_file block, struct error *err)
{
    const struct reader_config *config = reader->config;
    struct open_file *slot =
        &reader->slots[(size_t)(block.file - config->set->files) % config->open_files];

    int rc = slot->file == block.file ? 0 : open_slot(config, slot, block.file, err);
    if (rc == 0)
        rc = slot->map ? read_mapped(reader, slot, block, err)
                       : read_plainly(reader, slot, block, err);
    if (rc < 0 || (config->is_random ? 0 : block.offset) + block.size == block.file->size)
        close_slot(slot);
    return rc;
}
