#include "base/spool.h"

#include <assert.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

static int fault(const struct spool *spool, struct error *err)
{
    return error_sys(err, errno ? -errno : -EIO, "cannot keep a list in %s", spool->folder);
}

int spool_open(struct spool *spool, const char *folder, struct error *err)
{
    char name[PATH_MAX + 16];

    spool->folder = folder;
    spool->bytes = 0;
    (void)snprintf(name, sizeof name, "%s/spool-XXXXXX", folder);
    int fd = mkostemp(name, O_CLOEXEC);
    if (fd < 0)
        return fault(spool, err);
    (void)unlink(name);
    spool->file = fdopen(fd, "w+");
    if (spool->file)
        return 0;
    (void)close(fd);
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
