#include <string.h>

#include "client/hostlist.h"
#include "tests/support/support.h"

static void assert_names(struct hostlist *list, const char *expected)
{
    char names[1024] = "";

    for (size_t i = 0; i < list->count; i++)
        (void)snprintf(names + strlen(names), sizeof names - strlen(names), i ? " %s" : "%s",
                       list->names[i]);
    cr_assert_str_eq(names, expected, "wanted %s, got %s", expected, names);
    hostlist_free(list);
}

Test(hostlist, ranges_expand_and_each_host_has_one_spelling)
{
    static const char *const cases[][2] = {
        {"gpu[08-10]", "gpu08:1 gpu09:1 gpu10:1"},
        {"gpu[9-10]", "gpu9:1 gpu10:1"},
        {"gpu[01-02, 09]:7461", "gpu01:7461 gpu02:7461 gpu09:7461"},
        {"r[1-2]n[1,3].x", "r1n1.x:1 r1n3.x:1 r2n1.x:1 r2n3.x:1"},
        {"10.0.0.[1-2]", "10.0.0.1:1 10.0.0.2:1"},
        {"[1-2]a,b:[5-6]", "1a:1 2a:1 b:5 b:6"},
        {"[::1]:7460,[0::1],::1,[FD00::2]:[5-6]", "[::1]:1 [::1]:7460 [fd00::2]:5 [fd00::2]:6"},
        {" b , a,A:01,, b:1, ", "a:1 b:1"},
    };
    struct hostlist list;
    struct error err;

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        assert_ok(hostlist_parse(cases[i][0], "1", &list, &err), err);
        assert_names(&list, cases[i][1]);
    }
}

Test(hostlist, a_mistake_is_refused_by_name)
{
    static const char *const cases[][2] = {
        {" , ", "no host"},
        {"gpu[1-", "bad range"},
        {"gpu[]", "bad range"},
        {"gpu[4-1]", "bad range"},
        {"gpu[1,]", "bad range"},
        {"gpu[1 2]", "bad range"},
        {"gpu[a-c]", "bad range"},
        {"gpu[1[2]]", "bad range"},
        {"gpu[1-99999999999999999999]", "bad range"},
        {"gpu[1-999999999]", "the limit is 16384"},
        {"a[1-200]b[1-200]", "the limit is 16384"},
        {"a[1-16384],b", "the limit is 16384"},
        {"a[1][1][1][1][1][1][1][1][1]", "more than 8 ranges"},
        {"gpu1]", "\"gpu1]\" is not a host"},
        {"10.0.0.[010-011]", "\"10.0.0.010\" is not a host"},
        {"10.0.0.256", "is not a host"},
        {"7460", "is not a host"},
        {"a slots=8", "is not a host"},
        {"[::g]:1", "is not a host"},
        {"[::1", "is not an address"},
        {"a:0", "a port of 1 to 65535"},
        {"a:65536", "a port of 1 to 65535"},
        {"a:", "a port of 1 to 65535"},
        {":7460", "is not an address"},
    };
    char long_name[600] = "";
    struct hostlist list;
    struct error err;

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
        assert_error(hostlist_parse(cases[i][0], "1", &list, &err), err, -EINVAL, cases[i][1]);
    memset(long_name, 'a', 255);
    assert_error(hostlist_parse(long_name, "1", &list, &err), err, -EINVAL, "not an address");
    memset(long_name, 'a', sizeof long_name - 1);
    assert_error(hostlist_parse(long_name, "1", &list, &err), err, -EINVAL, "too long");
}

Test(hostlist, repeats_do_not_count_against_the_limit)
{
    struct hostlist list;
    struct error err;

    assert_ok(hostlist_parse("a[1-16384],a[1-100]", "1", &list, &err), err);
    cr_assert_eq(list.count, MEMBERS_MAX);
    hostlist_free(&list);
}

Test(hostlist, a_file_may_hold_comments_and_the_settings_of_mpi)
{
    char good[] = "# nodes\n\na slots=8 max_slots=9\n\tb:2, c d[1-2]# e\na";
    char bad[] = "a\n# b\nslots=8\n";
    struct hostlist list;
    struct error err;

    assert_ok(hostlist_parse_lines(good, "1", &list, &err), err);
    assert_names(&list, "a:1 b:2 c:1 d1:1 d2:1");
    assert_error(hostlist_parse_lines(bad, "1", &list, &err), err, -EINVAL, "line 3: \"slots=8\"");
}
