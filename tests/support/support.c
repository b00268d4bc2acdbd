#include "tests/support/support.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/stat.h>
#include <unistd.h>

#define GOLDEN_RATIO UINT64_C(0x9e3779b97f4a7c15)
#define PATTERN_WORDS 512 /* that are made at a time */
#define PATTERN_BYTES (PATTERN_WORDS * sizeof(uint64_t))
#define WAIT_PAUSE_MS_MAX 50

struct kept_path {
    SLIST_ENTRY(kept_path) link;
    char text[];
};

/* Each test is a process, and a path that stays reachable until its end is no leak. */
static SLIST_HEAD(, kept_path) kept_paths;

static char *keep_path(const char *folder, const char *name)
{
    size_t size = strlen(folder) + strlen(name) + 2;
    struct kept_path *path = malloc(sizeof *path + size);

    if (!path)
        abort();
    (void)snprintf(path->text, size, "%s/%s", folder, name);
    SLIST_INSERT_HEAD(&kept_paths, path, link);
    return path->text;
}

const char *temp_folder(void)
{
    /* The runner points TMPDIR at a folder that it removes. */
    char *folder = keep_path(require_env("TMPDIR"), "XXXXXX");

    cr_assert(mkdtemp(folder), "cannot create %s: %s", folder, strerror(errno));
    return folder;
}

const char *path_in(const char *folder, const char *format, ...)
{
    char name[PATH_MAX];
    va_list args;

    va_start(args, format);
    int length = vsnprintf(name, sizeof name, format, args);
    va_end(args);
    cr_assert(length >= 0 && length < PATH_MAX);
    return keep_path(folder, name);
}

static FILE *create(const char *path)
{
    char folder[PATH_MAX];

    for (const char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        (void)snprintf(folder, sizeof folder, "%.*s", (int)(slash - path), path);
        (void)mkdir(folder, 0755);
    }
    FILE *file = fopen(path, "we");
    cr_assert(file, "cannot create %s: %s", path, strerror(errno));
    return file;
}

void write_file(const char *path, const void *data, size_t size)
{
    FILE *file = create(path);
    bool written = size == 0 || fwrite(data, size, 1, file) == 1;

    cr_assert(fclose(file) == 0 && written, "cannot write %s", path);
}

void write_text(const char *path, const char *text)
{
    write_file(path, text, strlen(text));
}

void write_pattern(const char *path, uint64_t seed, uint64_t size)
{
    FILE *file = create(path);
    bool written = true;
    uint8_t piece[65536];

    for (uint64_t offset = 0; written && offset < size; offset += sizeof piece) {
        size_t length = MIN(sizeof piece, size - offset);

        pattern_fill(seed, offset, piece, length);
        written = fwrite(piece, length, 1, file) == 1;
    }
    cr_assert(fclose(file) == 0 && written, "cannot write %s", path);
}

/* SplitMix64, whose state is a counter, so any place in its sequence is one step away. */
static inline __attribute__((always_inline)) uint64_t mix(uint64_t state)
{
    state = (state ^ state >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    state = (state ^ state >> 27) * UINT64_C(0x94d049bb133111eb);
    return state ^ state >> 31;
}

uint64_t random_next(uint64_t *state)
{
    return mix(*state += GOLDEN_RATIO);
}

/* A sanitizer would spend most of a test on these stores. It sees the copy or the comparison. */
__attribute__((no_sanitize("address", "thread", "undefined"))) static const uint8_t *
make_pattern(uint64_t seed, uint64_t offset, size_t size, uint64_t words[PATTERN_WORDS + 1])
{
    uint64_t state = mix(seed + GOLDEN_RATIO) + offset / 8 * GOLDEN_RATIO;

    for (size_t i = 0; 8 * i < offset % 8 + size; i++)
        words[i] = mix(state += GOLDEN_RATIO);
    return (const uint8_t *)words + offset % 8;
}

void pattern_fill(uint64_t seed, uint64_t offset, void *out, size_t size)
{
    uint64_t words[PATTERN_WORDS + 1];

    for (size_t done = 0; done < size; done += PATTERN_BYTES) {
        size_t length = MIN(PATTERN_BYTES, size - done);

        memcpy((uint8_t *)out + done, make_pattern(seed, offset + done, length, words), length);
    }
}

bool pattern_matches(uint64_t seed, uint64_t offset, const void *data, size_t size)
{
    uint64_t words[PATTERN_WORDS + 1];

    for (size_t done = 0; done < size; done += PATTERN_BYTES) {
        size_t length = MIN(PATTERN_BYTES, size - done);
        const uint8_t *expected = make_pattern(seed, offset + done, length, words);

        if (memcmp(expected, (const uint8_t *)data + done, length) != 0)
            return false;
    }
    return true;
}

void wait_a_little(int64_t began_ms)
{
    clock_sleep_ms(MIN(1 + (clock_true_ms() - began_ms) / 8, WAIT_PAUSE_MS_MAX));
}

static _Noreturn void skip(const char *reason)
{
    /* Criterion shows a skip's own message only when it is verbose. */
    (void)fprintf(stderr, "[SKIP] %s::%s: %s\n", criterion_current_suite->name,
                  criterion_current_test->name, reason);
    cr_skip_test("%s", reason);
    abort();
}

void skip_unavailable(const char *reason)
{
    const char *ci = getenv("CI");

    cr_assert(!ci || strcmp(ci, "true") != 0, "must not be skipped in CI: %s", reason);
    skip(reason);
}

void skip_under_tsan(const char *reason)
{
#ifdef __SANITIZE_THREAD__
    skip(reason);
#endif
}

void skip_lone_thread_under_tsan(void)
{
    skip_under_tsan("it has no threads for ThreadSanitizer to check");
}

const char *require_env(const char *name)
{
    const char *value = getenv(name);
    char reason[256];

    if (value)
        return value;
    (void)snprintf(reason, sizeof reason, "%s is not set; ./check provides it or says how", name);
    skip_unavailable(reason);
}

void check_outcome(const char *file, int line, int result, const struct error *err, int code,
                   const char *words)
{
    const char *text = result < 0 ? err->text : "";

    cr_assert(result == code && strstr(text, words), "%s:%d: wanted %d \"%s\", got %d \"%s\"", file,
              line, code, words, result, text);
}

int count_descriptors(const char *target)
{
    DIR *folder = opendir("/proc/self/fd");
    char name[256];
    int count = 0;

    cr_assert_not_null(folder);
    for (const struct dirent *entry; (entry = readdir(folder));) {
        ssize_t length = readlinkat(dirfd(folder), entry->d_name, name, sizeof name);
        count += length >= (ssize_t)strlen(target) && memcmp(name, target, strlen(target)) == 0;
    }
    closedir(folder);
    return count;
}

static bool is_awake(const char *thread)
{
    char text[256];

    (void)snprintf(text, sizeof text, "/proc/self/task/%.20s/stat", thread);
    int fd = open(text, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    ssize_t size = read(fd, text, sizeof text - 1);
    close(fd);
    text[MAX(size, 0)] = '\0';
    const char *name_end = strrchr(text, ')');
    return name_end && strncmp(name_end, ") S", 3) != 0;
}

static int count_awake_threads(void)
{
    DIR *threads = opendir("/proc/self/task");
    int count = 0;

    if (!threads)
        abort();
    for (const struct dirent *thread; (thread = readdir(threads));)
        count += thread->d_name[0] != '.' && is_awake(thread->d_name);
    closedir(threads);
    return count;
}

/* Not by wait_until(), whose assertions may wake Criterion's thread. */
pid_t fork_when_quiet(void)
{
    for (int64_t end_ms = clock_true_ms() + WAIT_LIMIT_MS;
         count_awake_threads() > 1 && clock_true_ms() < end_ms;)
        clock_sleep_ms(1);
    return fork();
}
