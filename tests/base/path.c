#include "base/path.h"

#include <string.h>

#include "tests/support/support.h"

/* `length` bytes with a slash after every `part_length` others. */
static const char *long_path(size_t length, size_t part_length)
{
    static char path[2 * PATH_LENGTH_MAX];

    for (size_t i = 0; i < length; i++)
        path[i] = i % (part_length + 1) == part_length ? '/' : 'x';
    path[length] = '\0';
    return path;
}

Test(path, names_exclude_dots_slashes_and_excess_length)
{
    const char *const valid[] = {"a", "...", ".a", "..a", "a b", "\xff\n"};
    const char *const invalid[] = {"", ".", "..", "/", "a/b", "a/"};

    for (size_t i = 0; i < ARRAY_SIZE(valid); i++)
        cr_expect(path_name_is_valid(valid[i]), "'%s'", valid[i]);
    for (size_t i = 0; i < ARRAY_SIZE(invalid); i++)
        cr_expect(!path_name_is_valid(invalid[i]), "'%s'", invalid[i]);
    cr_expect(path_name_is_valid(long_path(NAME_LENGTH_MAX, 1000)));
    cr_expect(!path_name_is_valid(long_path(NAME_LENGTH_MAX + 1, 1000)));
}

Test(path, a_valid_path_cannot_leave_its_store)
{
    const char *const valid[] = {"", "a", "a/b", "a/.../b", "a/..b"};
    const char *const invalid[] = {"/", "/a", "a/", "a//b", "..", "../a", "a/..", "a/./b"};

    for (size_t i = 0; i < ARRAY_SIZE(valid); i++)
        cr_expect(path_is_valid(valid[i]), "'%s'", valid[i]);
    for (size_t i = 0; i < ARRAY_SIZE(invalid); i++)
        cr_expect(!path_is_valid(invalid[i]), "'%s'", invalid[i]);
    cr_expect(path_is_valid(long_path(PATH_LENGTH_MAX, 100)));
    cr_expect(!path_is_valid(long_path(PATH_LENGTH_MAX + 1, 100)));
    cr_expect(!path_is_valid(long_path(1000, NAME_LENGTH_MAX + 1)));
}

Test(path, below_matches_whole_names_only)
{
    cr_expect_str_eq(path_below("train", "train/a/b"), "a/b");
    cr_expect_str_eq(path_below("train", "train"), "");
    cr_expect_str_eq(path_below("", "train/a"), "train/a");
    cr_expect_null(path_below("train", "train-secret/a"));
    cr_expect_null(path_below("train/a", "train"));
}

Test(path, name_is_the_last_part)
{
    cr_expect_str_eq(path_name("a/b/c"), "c");
    cr_expect_str_eq(path_name("a"), "a");
    cr_expect_str_eq(path_name(""), "");
}

Test(path, join_puts_a_slash_only_between_two_parts)
{
    const char *const cases[][3] = {
        {"a", "b", "a/b"}, {"", "b", "b"}, {"a", "", "a"}, {"", "", ""}};
    char joined[PATH_LENGTH_MAX + 1];

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        cr_assert_eq(path_join(joined, cases[i][0], cases[i][1]), 0);
        cr_expect_str_eq(joined, cases[i][2]);
    }
}

Test(path, join_fills_its_buffer_and_no_more)
{
    char joined[PATH_LENGTH_MAX + 1];

    cr_assert_eq(path_join(joined, long_path(PATH_LENGTH_MAX - 2, 100), "x"), 0);
    cr_expect_eq(strlen(joined), PATH_LENGTH_MAX);
    cr_expect_eq(path_join(joined, long_path(PATH_LENGTH_MAX - 2, 100), "xy"), -ENAMETOOLONG);
}
