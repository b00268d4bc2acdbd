#include "base/failures.h"

#include <stdio.h>
#include <string.h>

#include "tests/support/support.h"

struct seen {
    size_t count;
    char lines[FAILURES_MAX][64];
};

static void see(void *arg, const struct failure *failure)
{
    struct seen *seen = arg;

    cr_assert_leq(failure->first_ns, failure->last_ns);
    (void)snprintf(seen->lines[seen->count++], sizeof seen->lines[0], "%s %s %s x%d", failure->op,
                   failure->path, failure->cause, (int)failure->count);
}

static void note(const char *op, const char *path, int code, const char *cause)
{
    failures_note(&(struct failure){.op = op, .path = path, .code = code, .cause = cause});
}

Test(failures, a_repeat_is_folded_and_comes_last_with_its_own_cause)
{
    struct seen seen = {0};

    note("read", "/a", -EIO, "first");
    note("read", "/a", -EACCES, "code");
    note("lookup", "/a", -EIO, "op");
    note("read", "/b", -EIO, "path");
    note("read", "/a", -EIO, "again");
    cr_assert_eq(failures_visit(see, &seen), 0);
    cr_assert_eq(seen.count, 4);
    cr_assert_str_eq(seen.lines[0], "read /a code x1");
    cr_assert_str_eq(seen.lines[3], "read /a again x2");
}

Test(failures, the_one_seen_longest_ago_makes_room)
{
    struct seen seen = {0};
    char path[16];

    for (int i = 0; i < FAILURES_MAX + 9; i++) {
        (void)snprintf(path, sizeof path, "/%d", i);
        note("read", path, -EIO, "once");
        note("read", "/steady", -EIO, "often");
    }
    cr_assert_eq(failures_visit(see, &seen), 10);
    cr_assert_eq(seen.count, FAILURES_MAX);
    cr_assert_str_eq(seen.lines[0], "read /10 once x1");
    cr_assert_str_eq(seen.lines[FAILURES_MAX - 1], "read /steady often x265");
}

static void replace_and_see(void *seen, const struct failure *failure)
{
    note(failure->op, failure->path, failure->code, "newer");
    see(seen, failure);
}

Test(failures, one_that_is_being_visited_outlasts_its_replacement)
{
    struct seen seen = {0};

    note("read", "/a", -EIO, "older");
    failures_visit(replace_and_see, &seen);
    failures_visit(see, &seen);
    cr_assert_str_eq(seen.lines[0], "read /a older x1");
    cr_assert_str_eq(seen.lines[1], "read /a newer x2");
}
