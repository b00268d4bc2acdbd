#include "base/log.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log_file.h"
#include "base/text.h"
#include "tests/support/support.h"

#define SMALL_LOG_BYTES (64 * KIB)
#define LINE_BYTES_MAX 200

static const char *start_log(uint64_t max_bytes)
{
    const char *path = path_in(temp_folder(), "log");
    struct error err;

    assert_ok(log_open_file(path, max_bytes, false, &err), err);
    return path;
}

static int occurrences(const char *path, const char *words)
{
    struct error err;
    char *text;
    int count = 0;

    assert_ok(text_read_file(path, GIB, &text, &err), err);
    for (const char *next = text; (next = strstr(next, words)); next++)
        count++;
    free(text);
    return count;
}

static uint64_t size_of(const char *path)
{
    struct stat status;

    cr_assert_eq(stat(path, &status), 0, "there is no %s", path);
    return (uint64_t)status.st_size;
}

static void flood_with_debug(int lines)
{
    struct error err;

    assert_ok(log_set_levels("debug", &err), err);
    for (int i = 0; i < lines; i++)
        log_debug("line %d, with enough words in it to fill a small log soon", i);
}

Test(log, levels_apply_in_turn_as_people_type_them)
{
    struct error err;

    cr_assert_eq(log_level_of(LOG_MODULE_FS), LOG_LEVEL_INFO);
    assert_ok(log_set_levels("fs=error, WARN ,Ufs = debug", &err), err);
    cr_assert_eq(log_level_of(LOG_MODULE_FS), LOG_LEVEL_WARN);
    cr_assert_eq(log_level_of(LOG_MODULE_UFS), LOG_LEVEL_DEBUG);
}

Test(log, bad_levels_change_nothing)
{
    struct error err;

    assert_error(log_set_levels("debug,usf=warn", &err), err, -EINVAL, "no module \"usf\"");
    assert_error(log_set_levels("debug,ufs=loud", &err), err, -EINVAL, "no level \"loud\"");
    assert_error(log_set_levels("", &err), err, -EINVAL, "no level");
    cr_assert_eq(log_level_of(LOG_MODULE_UFS), LOG_LEVEL_INFO);
}

Test(log, a_flood_is_cut_short_and_silences_nothing_else)
{
    const char *path = start_log(GIB);

    for (int i = 0; i < 10 * LOG_BURST; i++)
        log_warn("flood %d", i);
    log_warn("news");
    cr_assert_eq(occurrences(path, "warn: flood"), LOG_BURST);
    cr_assert_eq(occurrences(path, "are left out"), 1);
    cr_assert_eq(occurrences(path, "warn: news"), 1);
    cr_assert_eq(log_suppressed(), (uint64_t)9 * LOG_BURST);
}

Test(log, the_next_period_tells_how_many_were_left_out)
{
    const char *path = start_log(GIB);
    struct log_site site = {LOG_MODULE_FS};

    for (int i = 0; i < LOG_BURST + 7; i++)
        log_emit(&site, LOG_LEVEL_ERROR, "flood");
    site.usual.period_end_ms = 0;
    log_emit(&site, LOG_LEVEL_ERROR, "again");
    log_emit(&site, LOG_LEVEL_ERROR, "again");
    cr_assert_eq(occurrences(path, "fs error: again (after 7 like it that were left out)\n"), 1);
    cr_assert_eq(occurrences(path, "fs error: again\n"), 1);
}

Test(log, two_files_of_bounded_size_hold_the_latest_lines)
{
    const char *path = start_log(SMALL_LOG_BYTES);
    const char *older = path_in("", "%s.old", path);

    flood_with_debug(5000);
    cr_assert_leq(size_of(path), SMALL_LOG_BYTES + LINE_BYTES_MAX);
    cr_assert_leq(size_of(older), SMALL_LOG_BYTES + LINE_BYTES_MAX);
    cr_assert_geq(size_of(older), SMALL_LOG_BYTES);
    cr_assert_eq(occurrences(path, "line 4999,"), 1);
}

/* Returns NULL if neither file has been seen beyond its bound. */
static void *write_and_watch(void *paths)
{
    char line[LINE_BYTES_MAX];
    struct stat status;

    memset(line, '\n', sizeof line);
    for (int i = 0; i < 5000; i++) {
        log_file_write(line, sizeof line);
        if (stat(((const char **)paths)[i % 2], &status) == 0 &&
            (uint64_t)status.st_size > SMALL_LOG_BYTES + LINE_BYTES_MAX)
            return paths;
    }
    return NULL;
}

Test(log, threads_do_not_outrun_the_one_that_turns_it_over)
{
    const char *path = start_log(SMALL_LOG_BYTES);
    const char *paths[] = {path, path_in("", "%s.old", path)};
    pthread_t threads[8];
    int outrun = 0;

    for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
        cr_assert_eq(pthread_create(&threads[i], NULL, write_and_watch, paths), 0);
    for (size_t i = 0; i < ARRAY_SIZE(threads); i++) {
        void *result;

        pthread_join(threads[i], &result);
        outrun += result != NULL;
    }
    cr_assert_eq(outrun, 0);
}

Test(log, it_stays_bounded_where_it_cannot_be_renamed)
{
    const char *path = start_log(SMALL_LOG_BYTES);

    write_text(path_in("", "%s.old/in the way", path), "");
    flood_with_debug(5000);
    cr_assert_leq(size_of(path), SMALL_LOG_BYTES + LINE_BYTES_MAX);
    cr_assert_eq(occurrences(path, "line 4999,"), 1);
}

Test(log, a_file_that_was_removed_comes_back)
{
    const char *path = start_log(SMALL_LOG_BYTES);

    cr_assert_eq(unlink(path), 0);
    flood_with_debug(1000);
    cr_assert_eq(occurrences(path, "line 999,"), 1);
}
