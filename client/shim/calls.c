/*
 * The functions of libc that the shim stands in for. Reads may be answered; opens, closes and
 * duplications only leave hints. On 64-bit machines each "64" form is the plain one by another
 * name.
 */
/* These would rename the functions, or define them. */
#undef _FILE_OFFSET_BITS
#undef _FORTIFY_SOURCE

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "client/shim/shim.h"

#define EXPORTED __attribute__((visibility("default")))
#define ALSO_AS(name, other) EXPORTED extern __typeof__(name)(other) __attribute__((alias(#name)))

/* NOLINTBEGIN(bugprone-reserved-identifier,readability-inconsistent-declaration-parameter-name) */

ssize_t __read_chk(int fd, void *buffer, size_t size, size_t room);
ssize_t __pread_chk(int fd, void *buffer, size_t size, off_t offset, size_t room);
int __open_2(const char *path, int flags);
int __openat_2(int directory, const char *path, int flags);

/* clang-format off */
#define EACH_CALL(DO) \
    DO(read) DO(pread) DO(readv) DO(preadv) DO(preadv2) DO(__read_chk) DO(__pread_chk) DO(isatty) \
    DO(open) DO(openat) DO(__open_2) DO(__openat_2) DO(close) DO(fclose) DO(dup2) DO(dup3)
/* clang-format on */

#define DECLARE(name) static void *_Atomic next_##name;
EACH_CALL(DECLARE)

/* Another library's constructor may call before ours has run. */
#define FIND(name) (next_##name = dlsym(RTLD_NEXT, #name));
#define NEXT(name) ((__typeof__(name) *)(next_##name ?: (find_all(), next_##name)))

/* Now, since dlsym() is not safe in a signal handler. */
__attribute__((constructor)) static void find_all(void)
{
    EACH_CALL(FIND)
}

static ssize_t try_parts(int fd, const struct iovec *parts, int count, off_t offset)
{
    return hints_is_worth_a_look(fd) ? answer_read(fd, parts, count, offset) : NOT_ANSWERED;
}

static ssize_t try_buffer(int fd, void *buffer, size_t size, off_t offset)
{
    return try_parts(fd, &(struct iovec){buffer, size}, 1, offset);
}

EXPORTED ssize_t read(int fd, void *buffer, size_t size)
{
    ssize_t rc = try_buffer(fd, buffer, size, AT_POSITION);

    return rc != NOT_ANSWERED ? rc : NEXT(read)(fd, buffer, size);
}

EXPORTED ssize_t __read_chk(int fd, void *buffer, size_t size, size_t room)
{
    ssize_t rc = size <= room ? try_buffer(fd, buffer, size, AT_POSITION) : NOT_ANSWERED;

    return rc != NOT_ANSWERED ? rc : NEXT(__read_chk)(fd, buffer, size, room);
}

EXPORTED ssize_t pread(int fd, void *buffer, size_t size, off_t offset)
{
    ssize_t rc = offset >= 0 ? try_buffer(fd, buffer, size, offset) : NOT_ANSWERED;

    return rc != NOT_ANSWERED ? rc : NEXT(pread)(fd, buffer, size, offset);
}
ALSO_AS(pread, pread64);

EXPORTED ssize_t __pread_chk(int fd, void *buffer, size_t size, off_t offset, size_t room)
{
    ssize_t rc = offset >= 0 && size <= room ? try_buffer(fd, buffer, size, offset) : NOT_ANSWERED;

    return rc != NOT_ANSWERED ? rc : NEXT(__pread_chk)(fd, buffer, size, offset, room);
}
ALSO_AS(__pread_chk, __pread64_chk);

EXPORTED ssize_t readv(int fd, const struct iovec *parts, int count)
{
    ssize_t rc = try_parts(fd, parts, count, AT_POSITION);

    return rc != NOT_ANSWERED ? rc : NEXT(readv)(fd, parts, count);
}

EXPORTED ssize_t preadv(int fd, const struct iovec *parts, int count, off_t offset)
{
    ssize_t rc = offset >= 0 ? try_parts(fd, parts, count, offset) : NOT_ANSWERED;

    return rc != NOT_ANSWERED ? rc : NEXT(preadv)(fd, parts, count, offset);
}
ALSO_AS(preadv, preadv64);

EXPORTED ssize_t preadv2(int fd, const struct iovec *parts, int count, off_t offset, int flags)
{
    ssize_t rc = flags == 0 ? try_parts(fd, parts, count, offset) : NOT_ANSWERED;

    return rc != NOT_ANSWERED ? rc : NEXT(preadv2)(fd, parts, count, offset, flags);
}
ALSO_AS(preadv2, preadv64v2);

/* Python asks this of each file that it opens, and the kernel would ask the daemon. */
EXPORTED int isatty(int fd)
{
    if (!hints_is_worth_a_look(fd) || !answer_is_ours(fd))
        return NEXT(isatty)(fd);
    errno = ENOTTY;
    return 0;
}

static int opened(int fd, int directory, const char *path, int flags)
{
    hints_note_open(fd, directory, path, flags);
    return fd;
}

static mode_t mode_among(va_list rest, int flags)
{
    return flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
}

EXPORTED int open(const char *path, int flags, ...)
{
    va_list rest;

    va_start(rest, flags);
    mode_t mode = mode_among(rest, flags);
    va_end(rest);
    return opened(NEXT(open)(path, flags, mode), AT_FDCWD, path, flags);
}
ALSO_AS(open, open64);

EXPORTED int openat(int directory, const char *path, int flags, ...)
{
    va_list rest;

    va_start(rest, flags);
    mode_t mode = mode_among(rest, flags);
    va_end(rest);
    return opened(NEXT(openat)(directory, path, flags, mode), directory, path, flags);
}
ALSO_AS(openat, openat64);

EXPORTED int __open_2(const char *path, int flags)
{
    return opened(NEXT(__open_2)(path, flags), AT_FDCWD, path, flags);
}
ALSO_AS(__open_2, __open64_2);

EXPORTED int __openat_2(int directory, const char *path, int flags)
{
    return opened(NEXT(__openat_2)(directory, path, flags), directory, path, flags);
}
ALSO_AS(__openat_2, __openat64_2);

EXPORTED int close(int fd)
{
    hints_forget(fd);
    return NEXT(close)(fd);
}

EXPORTED int fclose(FILE *stream)
{
    const int code = errno;

    hints_forget(fileno(stream));
    errno = code;
    return NEXT(fclose)(stream);
}

EXPORTED int dup2(int fd, int copy)
{
    int rc = NEXT(dup2)(fd, copy);

    hints_forget(rc);
    return rc;
}

EXPORTED int dup3(int fd, int copy, int flags)
{
    int rc = NEXT(dup3)(fd, copy, flags);

    hints_forget(rc);
    return rc;
}

/* NOLINTEND(bugprone-reserved-identifier,readability-inconsistent-declaration-parameter-name) */
