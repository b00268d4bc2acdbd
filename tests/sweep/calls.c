/*
 * The calls that can be made to fail. A library's own allocations are out of reach, so its
 * functions fail as they would for want of memory. libcurl's socket calls are caught where they
 * enter libc.
 */
#include <curl/curl.h>
#include <dirent.h>
#include <errno.h>
#include <event2/event.h>
#include <fcntl.h>
#include <libxml/HTMLparser.h>
#include <lmdb.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <pthread.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/util.h"
#include "tests/support/interpose.h"
#include "tests/sweep/faults.h"

/* NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses) */
/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

/* The build reads these two macros' uses, at the start of a line. */
#define WRAPPED(name) __typeof__(name) __real_##name, __wrap_##name

/* `failure` is its result, and sets errno if it should. The rest are its parameters' types. */
#define FALLIBLE(name, failure, ...)                                                          \
    WRAPPED(name);                                                                            \
    __typeof__(name(EACH(ZERO, __VA_ARGS__))) __wrap_##name(EACH(PARAMETER, __VA_ARGS__))     \
    {                                                                                         \
        return faults_strike(#name) ? (failure) : __real_##name(EACH(ARGUMENT, __VA_ARGS__)); \
    }

#define EACH(f, ...) EACH_OF(__VA_ARGS__, 7, 6, 5, 4, 3, 2, 1, 0)(f, __VA_ARGS__)
#define EACH_OF(a, b, c, d, e, f, g, count, ...) EACH_##count
#define EACH_1(f, type) f(type, a)
#define EACH_2(f, type, ...) f(type, b), EACH_1(f, __VA_ARGS__)
#define EACH_3(f, type, ...) f(type, c), EACH_2(f, __VA_ARGS__)
#define EACH_4(f, type, ...) f(type, d), EACH_3(f, __VA_ARGS__)
#define EACH_5(f, type, ...) f(type, e), EACH_4(f, __VA_ARGS__)
#define EACH_6(f, type, ...) f(type, g), EACH_5(f, __VA_ARGS__)
#define EACH_7(f, type, ...) f(type, h), EACH_6(f, __VA_ARGS__)
#define ZERO(type, name) *(__typeof__(type) *)1
#define PARAMETER(type, name) __typeof__(type) name
#define ARGUMENT(type, name) name

#define NO_MEMORY (errno = ENOMEM, NULL)
#define FAIL(code) (errno = (code), -1)

FALLIBLE(malloc, NO_MEMORY, size_t)
FALLIBLE(calloc, NO_MEMORY, size_t, size_t)
FALLIBLE(realloc, NO_MEMORY, void *, size_t)
FALLIBLE(reallocarray, NO_MEMORY, void *, size_t, size_t)
FALLIBLE(strdup, NO_MEMORY, const char *)
FALLIBLE(strndup, NO_MEMORY, const char *, size_t)
FALLIBLE(vasprintf, FAIL(ENOMEM), char **, const char *, va_list)
FALLIBLE(mmap64, (errno = ENOMEM, MAP_FAILED), void *, size_t, int, int, int, off_t)
FALLIBLE(madvise, FAIL(ENOMEM), void *, size_t, int)
FALLIBLE(pthread_create, EAGAIN, pthread_t *, const pthread_attr_t *, void *(*)(void *), void *)

FALLIBLE(pread64, FAIL(EIO), int, void *, size_t, off_t)
FALLIBLE(pwrite64, FAIL(EIO), int, const void *, size_t, off_t)
FALLIBLE(fdatasync, FAIL(EIO), int)
FALLIBLE(fallocate64, FAIL(ENOSPC), int, int, off_t, off_t)
FALLIBLE(stat64, FAIL(EIO), const char *, struct stat64 *)
FALLIBLE(fstat64, FAIL(EIO), int, struct stat64 *)
FALLIBLE(fstatat64, FAIL(EIO), int, const char *, struct stat64 *, int)
FALLIBLE(realpath, NO_MEMORY, const char *, char *)
FALLIBLE(fdopendir, NO_MEMORY, int)
FALLIBLE(readdir64, (errno = EIO, NULL), DIR *)
FALLIBLE(sendmsg, FAIL(ENOBUFS), int, const struct msghdr *, int)
FALLIBLE(recvmsg, FAIL(ENOMEM), int, struct msghdr *, int)

FALLIBLE(event_new, NULL, struct event_base *, int, short, event_callback_fn, void *)
FALLIBLE(mdb_txn_begin, ENOMEM, MDB_env *, MDB_txn *, unsigned, MDB_txn **)
FALLIBLE(mdb_txn_renew, ENOMEM, MDB_txn *)
FALLIBLE(mdb_txn_commit, (mdb_txn_abort(a), ENOMEM), MDB_txn *)
FALLIBLE(mdb_cursor_open, ENOMEM, MDB_txn *, MDB_dbi, MDB_cursor **)
FALLIBLE(mdb_put, ENOMEM, MDB_txn *, MDB_dbi, MDB_val *, MDB_val *, unsigned)
FALLIBLE(mdb_del, ENOMEM, MDB_txn *, MDB_dbi, MDB_val *, MDB_val *)
FALLIBLE(curl_multi_add_handle, CURLM_OUT_OF_MEMORY, CURLM *, CURL *)
FALLIBLE(curl_slist_append, NULL, struct curl_slist *, const char *)
FALLIBLE(curl_url_dup, NULL, CURLU *)
FALLIBLE(curl_url_set, CURLUE_OUT_OF_MEMORY, CURLU *, CURLUPart, const char *, unsigned)
FALLIBLE(curl_url_get, CURLUE_OUT_OF_MEMORY, CURLU *, CURLUPart, char **, unsigned)
FALLIBLE(HMAC, NULL, const EVP_MD *, const void *, int, const uint8_t *, size_t, uint8_t *,
         unsigned *)
FALLIBLE(SHA256, NULL, const uint8_t *, size_t, uint8_t *)

WRAPPED(curl_easy_init);
WRAPPED(curl_url);
WRAPPED(htmlNewParserCtxt);
WRAPPED(asprintf);
WRAPPED(open64);
WRAPPED(syscall);

CURL *__wrap_curl_easy_init(void)
{
    return faults_strike("curl_easy_init") ? NULL : __real_curl_easy_init();
}

CURLU *__wrap_curl_url(void)
{
    return faults_strike("curl_url") ? NULL : __real_curl_url();
}

htmlParserCtxt *__wrap_htmlNewParserCtxt(void)
{
    return faults_strike("htmlNewParserCtxt") ? NULL : __real_htmlNewParserCtxt();
}

int __wrap_asprintf(char **out, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    int length = __wrap_vasprintf(out, format, args);
    va_end(args);
    return length;
}

/* What _FORTIFY_SOURCE makes of some of those calls. */
#if __USE_FORTIFY_LEVEL > 0
FALLIBLE(__vasprintf_chk, FAIL(ENOMEM), char **, int, const char *, va_list)
FALLIBLE(__realpath_chk, NO_MEMORY, const char *, char *, size_t)
WRAPPED(__asprintf_chk);

int __wrap___asprintf_chk(char **out, int level, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    int length = __wrap___vasprintf_chk(out, level, format, args);
    va_end(args);
    return length;
}
#endif

int __wrap_open64(const char *path, int flags, ...)
{
    va_list args;

    va_start(args, flags);
    mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(args, mode_t) : 0;
    va_end(args);
    return faults_strike("open64") ? FAIL(EMFILE) : __real_open64(path, flags, mode);
}

/* None that warmfs makes has more than four arguments. */
long __wrap_syscall(long number, ...)
{
    long words[4];
    va_list args;

    va_start(args, number);
    for (size_t i = 0; i < ARRAY_SIZE(words); i++)
        words[i] = va_arg(args, long);
    va_end(args);
    if (number == SYS_openat2 && faults_strike("openat2"))
        return FAIL(ENFILE);
    return __real_syscall(number, words[0], words[1], words[2], words[3]);
}

/* What follows stands in for libc's function in every library. */
int socket(int domain, int type, int protocol)
{
    return faults_strike("socket") ? FAIL(EMFILE) : NEXT(socket)(domain, type, protocol);
}

ssize_t send(int fd, const void *bytes, size_t size, int flags)
{
    return faults_strike("send") ? FAIL(EPIPE) : NEXT(send)(fd, bytes, size, flags);
}

ssize_t recv(int fd, void *bytes, size_t size, int flags)
{
    return faults_strike("recv") ? FAIL(ECONNRESET) : NEXT(recv)(fd, bytes, size, flags);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
/* NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses) */
