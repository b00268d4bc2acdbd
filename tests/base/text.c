#include "base/text.h"

#include <errno.h>
#include <stdlib.h>

#include "tests/support/support.h"

Test(text, escaping_gives_one_harmless_line)
{
    char once[64];
    char twice[64];

    text_escape(once, sizeof once, "a\n\x1b[2J\xff\xc3\xa9");
    cr_assert_str_eq(once, "a\\x0a\\x1b[2J\\xff\xc3\xa9");
    text_escape(twice, sizeof twice, once);
    cr_assert_str_eq(twice, once);
    text_escape(once, 3, "a\xc3\xa9");
    cr_assert_str_eq(once, "a");
}

Test(text, a_file_reads_the_same_however_it_was_saved)
{
    const struct {
        const char *bytes;
        size_t size;
    } saved[] = {{"a\nb", 3},
                 {"\xef\xbb\xbf"
                  "a\r\nb",
                  7},
                 {"a\rb", 3},
                 {"\xff\xfe"
                  "a\0\r\0\n\0b\0",
                  10},
                 {"\xfe\xff\0a\0\n\0b", 8}};
    const char *file = path_in(temp_folder(), "text");
    struct error err;
    char *text;

    for (size_t i = 0; i < ARRAY_SIZE(saved); i++) {
        write_file(file, saved[i].bytes, saved[i].size);
        assert_ok(text_read_file(file, 100, &text, &err), err);
        cr_assert_str_eq(text, "a\nb");
        free(text);
    }
    cr_assert_lt(text_read_file("/dev/zero", 100, &text, &err), 0);
    write_file(file, "ab\0\0\1\2", 6);
    cr_assert_eq(text_read_file(file, 100, &text, &err), -EINVAL);
}
