#include "base/error.h"

#include <string.h>

#include "base/text.h"
#include "tests/support/support.h"

Test(error, a_long_one_loses_its_middle_between_characters)
{
    char name[3 * ERROR_TEXT_MAX + 1];
    struct error err;

    for (char *at = name; at < name + sizeof name - 1;)
        at = stpcpy(at, "€");
    for (int shift = 0; shift < 3; shift++) {
        error_set(&err, -EIO, "%.*s%s%.*s", shift, "aa", name, shift, "zz");
        cr_assert(text_is_utf8(err.text), "%s", err.text);
        cr_assert_not_null(strstr(err.text, "€...€"));
    }
}
