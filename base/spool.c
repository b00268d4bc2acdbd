#include "base/spool.h"

#include <assert.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/scarcity.h"

#define MEMORY_NAME "warmfs-spool"

static int fault(const struct spool *spool, struct error *err)
{
    return error_sys(err, errno ? -errno : -EIO, "cannot keep a list in %s", spool->folder);
}

static void note_in_memory(struct spool *spool, int cause)
{
    spool->is_in_memory = true;
    scarcity_note(SCARCE_LIST, spool->folder, cause, "a list of files is kept in memory");
}

/* A spool is only appended to, so the copy is at the same offset. */
static bool move_into_memory(struct spool *spool, int cause)
{
    int copy = scarcity_copy_into_memory(spool->fd, MEMORY_NAME);

    if (copy < 0)
        return false;
    (void)close(spool->fd);
    spool->fd = copy;
    note_in_memory(spool, cause);
    return true;
}

static ssize_t write_bytes(void *cookie, const char *bytes, size_t size)
{
    struct spool *spool = cookie;
    size_t done = 0;

    while (done < size) {
        ssize_t written = write(spool->fd, bytes + done, size - done);

        if (written > 0)
            done += (size_t)written;
        else if (!scarcity_is_cause(errno) || spool->is_in_memory ||
                 !move_into_memory(spool, errno))
            break;
    }
    return (ssize_t)done;
}

static ssize_t read_bytes(void *cookie, char *bytes, size_t size)
{
    return read(((struct spool *)cookie)->fd, bytes, size);
}

static int seek(void *cookie, off64_t *offset, int whence)
{
    *offset = lseek(((struct spool *)cookie)->fd, *offset, whence);
    return *offset < 0 ? -1 : 0;
}

static int close_file(void *cookie)
{
    return close(((struct spool *)cookie)->fd);
}

int spool_open(struct spool *spool, const char *folder, struct error *err)
{
    static const cookie_io_functions_t functions = {read_bytes, write_bytes, seek, close_file};
    char name[PATH_MAX + 16];

    spool->folder = folder;
    spool->bytes = 0;
    spool->is_in_memory = false;
    (void)snprintf(name, sizeof name, "%s/spool-XXXXXX", folder);
    spool->fd = mkostemp(name, O_CLOEXEC);
    if (spool->fd >= 0) {
        (void)unlink(name);
    } else if (scarcity_is_cause(errno)) {
        note_in_memory(spool, errno);
        spool->fd = memfd_create(MEMORY_NAME, MFD_CLOEXEC);
    }
    if (spool->fd < 0)
        return fault(spool, err);
    spool->file = fopencookie(spool, "w+", functions);
    if (spool->file)
        return 0;
    (void)close(spool->fd);
    return error_no_memory(err);
}

void spool_close(struct spool *spool)
{
    if (spool->file)
        (void)fclose(spool->file);
    spool->file = NULL;
}

int spool_add(struct spool *spool, const struct writer *record, struct error *err)
{
    uint16_t size = (uint16_t)record->size;

    assert(!record->failed && record->size > 0 && record->size <= SPOOL_RECORD_MAX);
    if (fwrite(&size, sizeof size, 1, spool->file) != 1 ||
        fwrite(record->data, size, 1, spool->file) != 1)
        return fault(spool, err);
    spool->bytes += sizeof size + size;
    return 0;
}

int spool_rewind(struct spool *spool, struct error *err)
{
    return fseek(spool->file, 0, SEEK_SET) < 0 ? fault(spool, err) : 0;
}

int spool_next(struct spool *spool, struct reader *record, struct error *err)
{
    uint16_t size;

    errno = 0;
    if (fread(&size, sizeof size, 1, spool->file) != 1)
        return ferror(spool->file) ? fault(spool, err) : 0;
    if (size > SPOOL_RECORD_MAX || fread(spool->record, size, 1, spool->file) != 1)
        return fault(spool, err);
    *record = reader_over(spool->record, size);
    return 1;
}
