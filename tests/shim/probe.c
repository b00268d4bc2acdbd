/*
 * Reads as awkwardly as programs may, for tests/e2e/test_shim.py to run with the shim and without.
 *
 *     shim_probe SCENE FILE [OTHER]
 *
 * Each 8 bytes of FILE hold their own offset; in OTHER, of the same size, its complement.
 */
#undef _FORTIFY_SOURCE

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file_ref.h"
#include "base/util.h"

#define WORD sizeof(uint64_t)
#define RECORD_BYTES (8 * WORD)
#define REQUIRE(condition) require(condition, #condition, __LINE__)

/* NOLINTBEGIN(bugprone-reserved-identifier) */
ssize_t __read_chk(int fd, void *buffer, size_t size, size_t room);
ssize_t __pread_chk(int fd, void *buffer, size_t size, off_t offset, size_t room);
ssize_t __pread64_chk(int fd, void *buffer, size_t size, off_t offset, size_t room);
/* NOLINTEND(bugprone-reserved-identifier) */

static const char *path, *other_path;
static int file;
static off_t file_size;
static uint64_t words[3 * BLOCK_BYTES / WORD] __attribute__((aligned(64 * KIB)));

static void require(bool holds, const char *condition, int line)
{
    if (!holds) {
        dprintf(STDERR_FILENO, "line %d: %s (errno %d)\n", line, condition, errno);
        _exit(1);
    }
}

static bool are_from(const uint64_t *got, ssize_t size, uint64_t offset)
{
    for (size_t i = 0; i < (size_t)MAX(size, 0) / WORD; i++)
        if (got[i] != offset + i * WORD)
            return false;
    return size > 0;
}

static off_t position(int fd)
{
    return lseek(fd, 0, SEEK_CUR);
}

static bool succeeds(pid_t child)
{
    int status;

    return waitpid(child, &status, 0) == child && status == 0;
}

/* Across the end of a block, with an empty part and one that ends within a word. */
static void every_form(void)
{
    const off_t at = BLOCK_BYTES - 4 * WORD;
    const ssize_t size = 4096;
    const struct iovec parts[] = {{words, 13}, {NULL, 0}, {(char *)words + 13, size - 13}};

#define CHECK(call, moves)                                                 \
    memset(words, 0, size);                                                \
    REQUIRE(lseek(file, (moves) ? at : 8, SEEK_SET) >= 0);                 \
    errno = EDOM;                                                          \
    REQUIRE((call) == size && errno == EDOM && are_from(words, size, at)); \
    REQUIRE(position(file) == ((moves) ? at + size : 8))

    CHECK(read(file, words, size), true);
    CHECK(__read_chk(file, words, size, size), true);
    CHECK(readv(file, parts, 3), true);
    CHECK(preadv2(file, parts, 3, -1, 0), true);
    CHECK(pread(file, words, size, at), false);
    CHECK(__pread_chk(file, words, size, at, size), false);
    CHECK(__pread64_chk(file, words, size, at, size), false);
    CHECK(preadv(file, parts, 3, at), false);
    CHECK(preadv2(file, parts, 3, at, 0), false);

    REQUIRE(lseek(file, -16, SEEK_END) >= 0 && read(file, words, size) == 16);
    REQUIRE(read(file, words, size) == 0 && position(file) == file_size);
    REQUIRE(lseek(file, 5, SEEK_END) >= 0 && read(file, words, size) == 0);
    REQUIRE(position(file) == file_size + 5 && pread(file, words, size, file_size) == 0);
    REQUIRE(pread(file, words, sizeof words, 0) == file_size && are_from(words, file_size, 0));
}

static void refusals(void)
{
    const struct iovec part = {words, WORD};
    volatile int too_many = 1 << 20;
    void *volatile nowhere = NULL;
    int named = open(path, O_PATH);
    int status;

    REQUIRE(pread(file, words, WORD, 0) == WORD && dup2(named, named + 1) >= 0);
    REQUIRE(read(named + 1, words, WORD) < 0 && errno == EBADF);
    REQUIRE(pread(named + 1, words, WORD, 0) < 0 && errno == EBADF);
    REQUIRE(read(-1, words, WORD) < 0 && errno == EBADF);
    REQUIRE(read(AT_FDCWD, words, WORD) < 0 && errno == EBADF);
    REQUIRE(pread(file, words, WORD, -1) < 0 && errno == EINVAL);
    REQUIRE(preadv2(file, &part, 1, -2, 0) < 0 && errno == EINVAL);
    REQUIRE(pread(file, words, WORD, INT64_MAX) < 0 && errno == EINVAL);
    REQUIRE(readv(file, &part, too_many) < 0 && errno == EINVAL);
    REQUIRE(readv(file, &part, -too_many) < 0 && errno == EINVAL);
    REQUIRE(read(file, nowhere, WORD) < 0 && errno == EFAULT);
    REQUIRE(read(file, words, 0) == 0 && position(file) == 0);

    pid_t child = fork();
    if (child == 0 && close(STDERR_FILENO) == 0)
        _exit(__read_chk(file, words, 2 * WORD, WORD) < 0);
    REQUIRE(waitpid(child, &status, 0) == child && WTERMSIG(status) == SIGABRT);
}

static void read_next(int fd, uint64_t expected)
{
    uint64_t word;

    REQUIRE(read(fd, &word, WORD) == WORD && word == expected);
}

static void after_exec(void)
{
    read_next(STDIN_FILENO, 4 * WORD);
}

static void shared_position(void)
{
    int copy = dup(file);

    read_next(file, 0);
    read_next(copy, WORD);
    REQUIRE(syscall(SYS_read, file, words, WORD) == WORD && words[0] == 2 * WORD);
    pid_t child = fork();
    if (child == 0) {
        read_next(copy, 3 * WORD);
        REQUIRE(dup2(file, STDIN_FILENO) == STDIN_FILENO);
        execl("/proc/self/exe", "shim_probe", "after_exec", path, NULL);
        _exit(1);
    }
    REQUIRE(succeeds(child));
    read_next(file, 5 * WORD);
    REQUIRE(dup(file) == copy + 1); /* the shim has kept no descriptor */
}

/* Behind libc's back. */
static void reused_number(void)
{
    int ends[2];

    read_next(file, 0);
    REQUIRE(syscall(SYS_close, file) == 0);
    REQUIRE(syscall(SYS_openat, AT_FDCWD, other_path, O_RDONLY) == file);
    read_next(file, ~UINT64_C(0));
    REQUIRE(pipe(ends) == 0 && write(ends[1], &(uint64_t){7}, WORD) == WORD);
    REQUIRE(syscall(SYS_dup3, ends[0], file, 0) == file);
    read_next(file, 7);
    REQUIRE(syscall(SYS_close, file) == 0 && open(path, O_RDONLY) == file);
    read_next(file, 0);
}

/* With room for the shim's socket and the key table, and none for the arena. */
static void few_descriptors(void)
{
    const rlim_t limit = (rlim_t)file + 3;

    closefrom(file + 1);
    REQUIRE(setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit, limit}) == 0);
    read_next(file, 0);
    REQUIRE(dup(file) == file + 1 && dup(file) == file + 2);
}

static _Atomic uint8_t *times_read; /* of each record, in shared memory */

static bool take_a_record(void)
{
    uint64_t record[RECORD_BYTES / WORD];
    ssize_t size = read(file, record, sizeof record);

    if (size == 0)
        return false;
    REQUIRE(are_from(record, size, record[0]) && record[0] % RECORD_BYTES == 0);
    REQUIRE((uint64_t)size == MIN(RECORD_BYTES, (uint64_t)file_size - record[0]));
    times_read[record[0] / RECORD_BYTES]++;
    return true;
}

static void *take_records(void *unused)
{
    while (take_a_record())
        continue;
    return NULL;
}

static void on_alarm(int number)
{
    const int code = errno;

    (void)take_a_record();
    errno = code;
}

/* Two processes, their threads and their signal handlers all read from one position. */
static void crowd(void)
{
    const size_t records = howmany((size_t)file_size, RECORD_BYTES);
    const struct sigaction handler = {.sa_handler = on_alarm, .sa_flags = SA_RESTART};
    pthread_t thread;

    times_read = mmap(NULL, records, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    REQUIRE(times_read != MAP_FAILED && sigaction(SIGALRM, &handler, NULL) == 0);
    pid_t child = fork();
    REQUIRE(setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, NULL) == 0);
    REQUIRE(pthread_create(&thread, NULL, take_records, NULL) == 0);
    take_records(NULL);
    REQUIRE(setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL) == 0);
    REQUIRE(pthread_join(thread, NULL) == 0);
    if (child == 0)
        _exit(0);
    REQUIRE(succeeds(child) && position(file) == file_size);
    for (size_t i = 0; i < records; i++)
        REQUIRE(times_read[i] == 1);
}

static void *read_for_ever(void *unused)
{
    for (uint64_t word; pread(file, &word, WORD, 0) == WORD;)
        continue;
    return NULL;
}

static void cancelled(void)
{
    pthread_t thread;
    void *result;

    read_next(file, 0);
    REQUIRE(pthread_create(&thread, NULL, read_for_ever, NULL) == 0);
    REQUIRE(pthread_cancel(thread) == 0 && pthread_join(thread, &result) == 0);
    REQUIRE(result == PTHREAD_CANCELED);
}

static void *const trap = (char *)words + BLOCK_BYTES / 2;

static void wait_for_the_test(int number)
{
    char line;

    REQUIRE(write(STDOUT_FILENO, "copying\n", 8) == 8 && read(STDIN_FILENO, &line, 1) == 1);
    REQUIRE(mprotect(trap, 64 * KIB, PROT_READ | PROT_WRITE) == 0);
}

/* It stops in the middle of its copy of the first block, until it is sent a byte. */
static void interrupted_copy(void)
{
    REQUIRE(sigaction(SIGSEGV, &(struct sigaction){.sa_handler = wait_for_the_test}, NULL) == 0);
    REQUIRE(mprotect(trap, 64 * KIB, PROT_NONE) == 0);
    REQUIRE(read(file, words, BLOCK_BYTES) == BLOCK_BYTES && are_from(words, BLOCK_BYTES, 0));
    REQUIRE(position(file) == BLOCK_BYTES);
}

#define SCENE(name) \
    {               \
#name, name \
    }

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*play)(void);
    } scenes[] = {SCENE(every_form), SCENE(refusals),         SCENE(shared_position),
                  SCENE(after_exec), SCENE(reused_number),    SCENE(crowd),
                  SCENE(cancelled),  SCENE(interrupted_copy), SCENE(few_descriptors)};
    struct stat status;

    REQUIRE(argc >= 3);
    path = argv[2];
    other_path = argv[3];
    file = open(path, O_RDONLY);
    REQUIRE(fstat(file, &status) == 0);
    file_size = status.st_size;
    for (size_t i = 0; i < ARRAY_SIZE(scenes); i++) {
        if (strcmp(scenes[i].name, argv[1]) == 0) {
            scenes[i].play();
            return 0;
        }
    }
    return 2;
}
