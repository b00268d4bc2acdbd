/* The format: a 32-bit magic number, a 16-bit version, and three strings. */
#include "ufs/journal.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/log.h"

#define MAGIC 0x4a554657U /* "WFUJ" */
#define FORMAT_VERSION 1
#define FILE_BYTES (sizeof(struct journal) + 16)

void journal_write(const char *file, const char *store, const char *path, const char *token)
{
    uint8_t bytes[FILE_BYTES];
    struct writer out = writer_over(bytes, sizeof bytes);

    put_u32(&out, MAGIC);
    put_u16(&out, FORMAT_VERSION);
    put_string(&out, store);
    put_string(&out, path);
    put_string(&out, token);

    int fd = open(file, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
    ssize_t written = fd < 0 ? -1 : write(fd, bytes, out.size);
    int code = written < 0 ? -errno : -ENOSPC;
    if (fd >= 0)
        close(fd);
    if (written == (ssize_t)out.size)
        return;
    (void)unlink(file);
    log_warn("cannot write %s, so a crash would leave an unfinished upload: %s", file,
             strerror(-code));
}

int journal_check_format(const char *file, struct error *err)
{
    struct journal journal;

    if (journal_read(file, &journal, err) != -ENXIO)
        return 0;
    return err->code = -EPROTO;
}

int journal_read(const char *file, struct journal *out, struct error *err)
{
    uint8_t bytes[FILE_BYTES];
    int fd = open(file, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    ssize_t size = fd < 0 ? -1 : read(fd, bytes, sizeof bytes);
    int code = -errno;

    if (fd >= 0)
        close(fd);
    if (size < 0)
        return error_sys(err, code, "cannot read %s", file);

    struct reader in = reader_over(bytes, (size_t)size);
    bool is_journal = get_u32(&in) == MAGIC;
    unsigned version = get_u16(&in);
    if (is_journal && !in.failed && version != FORMAT_VERSION)
        return error_set(err, -ENXIO, "%s is of format %u, which this release cannot read", file,
                         version);
    (void)snprintf(out->store, sizeof out->store, "%s", get_string(&in, STORE_LENGTH_MAX));
    (void)snprintf(out->path, sizeof out->path, "%s", get_string(&in, PATH_LENGTH_MAX));
    (void)snprintf(out->token, sizeof out->token, "%s", get_string(&in, JOURNAL_TOKEN_MAX));
    return is_journal && !in.failed ? 0 : error_set(err, -ENODATA, "%s is damaged", file);
}
