/*
 * The watch ends before the reply. So a program finds its request counted and its failure recorded,
 * and the time is ours alone: the reply wakes the program, which may take this processor.
 */
#define RESPOND_OWN_FILE
#include "fs/respond.h"

#include "base/log.h"
#include "fs/internal.h"

/* A line less than the smallest page, since lines that lie a page apart compete in every cache. */
#define TOUCH_STEP_BYTES (4096 - 64)

static void end(fuse_req_t request, struct outcome outcome)
{
    watch_end(fs_of(request)->watch, request, &outcome);
}

void respond_code(fuse_req_t request, int code)
{
    end(request, (struct outcome){.code = code});
    fuse_reply_err(request, -code);
}

void respond_failure(fuse_req_t request, int code, const struct error *cause)
{
    end(request, (struct outcome){.code = code, .cause = cause});
    fuse_reply_err(request, -code);
}

void respond_no_memory(fuse_req_t request)
{
    static const struct error cause = {-ENOMEM, "out of memory"};

    respond_failure(request, cause.code, &cause);
}

void respond_fault(fuse_req_t request, const char *action, const struct error *cause)
{
    int code = cause->code;

    if (code != -ECANCELED)
        log_error("%s failed: %s", action, cause->text);
    respond_failure(request, code == -ESTALE || code == -EACCES ? code : -EIO, cause);
}

void respond_entry(fuse_req_t request, const struct fuse_entry_param *entry)
{
    end(request, (struct outcome){.code = entry->ino == 0 ? -ENOENT : 0});
    fuse_reply_entry(request, entry);
}

void respond_attributes(fuse_req_t request, const struct stat *attributes, double valid_s)
{
    end(request, (struct outcome){0});
    fuse_reply_attr(request, attributes, valid_s);
}

void respond_listing(fuse_req_t request, const char *bytes, size_t size)
{
    end(request, (struct outcome){0});
    fuse_reply_buf(request, bytes, size);
}

void respond_space(fuse_req_t request, const struct statvfs *space)
{
    end(request, (struct outcome){0});
    fuse_reply_statfs(request, space);
}

/*
 * If the kernel has to map a page of a reply while this process is being killed, it fails the
 * request with EIO, and no heir is sent it. A shared arena's pages are mapped only on first use.
 */
static void map_pages(const struct iovec *piece)
{
    const volatile char *bytes = piece->iov_base;

    for (size_t at = 0; at < piece->iov_len; at += TOUCH_STEP_BYTES)
        (void)bytes[at];
    if (piece->iov_len > 0)
        (void)bytes[piece->iov_len - 1];
}

void respond_read(fuse_req_t request, const struct read_result *result)
{
    for (int i = 0; i < result->piece_count; i++)
        map_pages(&result->pieces[i]);
    end(request, (struct outcome){.has_bytes = true,
                                  .bytes = result->size,
                                  .server = result->server,
                                  .tier = result->tier});
    fuse_reply_iov(request, result->pieces, result->piece_count);
}

void respond_written(fuse_req_t request, size_t size)
{
    end(request, (struct outcome){.has_bytes = true, .bytes = size, .tier = "staging"});
    fuse_reply_write(request, size);
}

int respond_opened(fuse_req_t request, const struct fuse_file_info *file)
{
    end(request, (struct outcome){0});
    return fuse_reply_open(request, file);
}

int respond_created(fuse_req_t request, const struct fuse_entry_param *entry,
                    const struct fuse_file_info *file)
{
    end(request, (struct outcome){0});
    return fuse_reply_create(request, entry, file);
}

void respond_opens_are_needless(fuse_req_t request)
{
    end(request, (struct outcome){0});
    fuse_reply_err(request, ENOSYS);
}
