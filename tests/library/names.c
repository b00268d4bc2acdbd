#include <sys/stat.h>

#include "tests/library/rig.h"

struct census {
    struct warmfs *fs;
    size_t visits, stop_at;
    bool seen[SMALL_FILES];
};

Test(names, paths_lead_to_files_or_to_an_error_that_names_them)
{
    struct rig rig = rig_start("embedded");
    struct warmfs_file *file;
    struct warmfs_info info;
    struct stat truth;
    char long_name[300] = "";

    cr_assert_eq(stat(path_in(rig.source, "a/b/7"), &truth), 0);
    assert_works(warmfs_stat(rig.fs, "/a//./b/7", &info));
    cr_assert(info.size == small_bytes(7) && info.mode == truth.st_mode);
    cr_assert_eq(info.mtime_ns, timespec_to_ns(truth.st_mtim));
    for (const char *const *path = (const char *[]){"", "/", ".", "a/b/", NULL}; *path; path++) {
        assert_works(warmfs_stat(rig.fs, *path, &info));
        cr_assert(S_ISDIR(info.mode));
        assert_fails(warmfs_open(rig.fs, *path, NULL, &file), -EISDIR, "is a directory");
    }
    assert_fails(warmfs_stat(rig.fs, "a/c/7", &info), -ENOENT, "stat a/c/7: no such file");
    assert_fails(warmfs_open(rig.fs, "large/", NULL, &file), -ENOTDIR, "large is not a directory");
    assert_fails(warmfs_stat(rig.fs, "a/../large", &info), -EINVAL, "\"..\"");
    assert_fails(warmfs_stat(rig.fs, memset(long_name, 'x', 256), &info), -ENAMETOOLONG, "255");
    assert_fails(warmfs_stat(rig.fs, NULL, &info), -EINVAL, "NULL");
    assert_fails(warmfs_stat(NULL, "large", &info), -EINVAL, "no connection");
    rig_stop(&rig);
}

static int visit(void *arg, const char *name, const struct warmfs_info *info)
{
    struct census *census = arg;
    size_t number = strtoul(name, NULL, 10);
    struct warmfs_info again;

    cr_assert(number < SMALL_FILES && !census->seen[number] && info->size == small_bytes(number));
    census->seen[number] = true;
    assert_works(warmfs_stat(census->fs, path_in("a/b", "%s", name), &again));
    cr_assert_arr_eq(&again, info, sizeof again);
    return ++census->visits == census->stop_at ? 42 : 0;
}

Test(names, a_listing_gives_each_name_once_to_a_visitor_that_may_call_back_or_stop)
{
    struct rig rig = rig_start("embedded");
    struct census all = {rig.fs};
    struct census some = {rig.fs, .stop_at = 260};

    assert_works(warmfs_list(rig.fs, "a/b", visit, &all));
    cr_assert_eq(all.visits, SMALL_FILES);
    cr_assert_eq(warmfs_list(rig.fs, "a/b", visit, &some), 42);
    cr_assert_eq(some.visits, 260);
    assert_fails(warmfs_list(rig.fs, "large", visit, &all), -ENOTDIR, "list large");
    assert_fails(warmfs_list(rig.fs, "none", visit, &all), -ENOENT, "list none");
    rig_stop(&rig);
}

static int disconnect_once(void *arg, const char *name, const struct warmfs_info *info)
{
    struct rig *rig = arg;

    warmfs_disconnect(rig->fs);
    rig->fs = NULL;
    return 0;
}

Test(names, disconnecting_waits_for_no_visitor_and_ends_its_listing)
{
    struct rig rig = rig_start("embedded");

    assert_fails(warmfs_list(rig.fs, "a/b", disconnect_once, &rig), -ECANCELED, "has been closed");
    rig_stop(&rig);
}

Test(names, a_file_is_one_version_and_the_next_open_finds_the_new_one)
{
    struct rig rig = rig_start("embedded");
    struct warmfs_file *files[2];
    char bytes[100];

    assert_works(warmfs_open(rig.fs, "a/b/9", NULL, &files[0]));
    write_text(path_in(rig.source, "a/b/9"), "new");
    assert_fails(warmfs_pread(files[0], bytes, sizeof bytes, 0), -ESTALE, "a/b/9");
    assert_works(warmfs_open(rig.fs, "a/b/9", NULL, &files[1]));
    cr_assert(warmfs_pread(files[1], bytes, sizeof bytes, 0) == 3 && memcmp(bytes, "new", 3) == 0);
    assert_fails(warmfs_pread(files[0], bytes, sizeof bytes, 0), -ESTALE, "a/b/9");
    warmfs_close(files[0]);
    warmfs_close(files[1]);
    rig_stop(&rig);
}

Test(names, flags_that_make_no_sense_here_are_refused_by_name)
{
    static const struct {
        const char *flags[3];
        const char *words;
    } cases[] = {
        {{"--cache-sise=8M"}, "--cache-size"},  {{"--listen", "127.0.0.1:0"}, "--listen is for"},
        {{"--cpus=0"}, "--cpus is for"},        {{"--transport=tcp"}, "needs --workers"},
        {{"stray"}, "\"stray\" is not a flag"}, {{"--sources=x"}, "not both"},
        {{"--help"}, "warmfs mount --help"},
    };
    struct warmfs *fs;

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
        assert_fails(warmfs_connect(temp_folder(), cases[i].flags, &fs), -EINVAL, cases[i].words);
    assert_fails(warmfs_connect(NULL, NULL, &fs), -EINVAL, "give a source");
    assert_fails(warmfs_connect(path_in(temp_folder(), "none"), NULL, &fs), -ENOENT, "none");
}
