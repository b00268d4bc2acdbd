/* Settings, lists of numbers and files: all that needs no server. */
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/hostlist.h"
#include "tests/client/members_rig.h"

#define EVENTFD "anon_inode:[eventfd]"

Test(members, wrong_settings_are_refused_and_no_password_is_quoted)
{
    static const struct {
        struct members_settings settings;
        const char *words;
    } cases[] = {
        {{""}, "--workers: it names no host"},
        {{"@"}, "file's name"},
        {{"http://me:secret@a/"}, "the schemes are"},
        {{"me:secret@a"}, "cannot hold an @"},
        {{"dns://a,b"}, "one name"},
        {{"etcd://a:2379/"}, "/PREFIX"},
        {{"etcd:///p"}, "no host"},
        {{"etcd://me:secret/x@a/p"}, "--etcd-password-file"},
        {{"a", .etcd_ca_file = "ca"}, "need --workers etcd://"},
        {{NULL, .etcd_ca_file = "ca"}, "need --workers etcd://"},
        {{"etcd://a/p", .etcd_key_file = "key"}, "needs --etcd-cert-file"},
        {{"etcd://a/p", .etcd_user = "me"}, "together"},
        {{"etcd://a/p", .etcd_user = "me:secret", .etcd_password_file = "f"}, "a name alone"},
    };
    static const char *const good[] = {NULL, "a[1-2]", "@/none", "dns://a", "etcds://a,[::1]/p/q"};
    struct error err;

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        assert_error(members_check(&cases[i].settings, &err), err, -EINVAL, cases[i].words);
        cr_assert_null(strstr(err.text, "secret"));
    }
    for (size_t i = 0; i < ARRAY_SIZE(good); i++)
        assert_ok(members_check(&(struct members_settings){good[i]}, &err), err);
}

Test(members, a_list_of_numbers_needs_no_thread)
{
    struct node node = {{"127.0.0.[1-2], [::1]:9"}};
    const int eventfds = count_descriptors(EVENTFD);
    const int threads = count_threads("");
    struct error err;

    node_start(&node);
    cr_assert_eq(count_threads(""), threads);
    cr_assert(node_sees(&node, "127.0.0.1:7460 127.0.0.2:7460 [::1]:9"));
    cr_assert(node_resolves(&node, "[::1]:9", "[::1]:9"));
    assert_ok(members_reload(node.members, &err), err);
    cr_assert(node_has_trouble(&node, NULL));
    node_stop(&node);
    cr_assert_eq(count_descriptors(EVENTFD), eventfds);
}

Test(members, a_file_is_followed_and_a_bad_one_changes_nothing)
{
    struct node node = {{"@hosts"}, temp_folder()};
    const char *path = path_in(node.working_dir, "hosts");
    struct error err;

    assert_error(node_try_start(&node, &err), err, -ENOENT, path);
    write_text(path, "127.0.0.1\r\n127.0.0.2:x\r\n");
    assert_error(node_try_start(&node, &err), err, -EINVAL, "hosts: line 2");
    write_text(path, "\xef\xbb\xbf"
                     "127.0.0.1:1 slots=8\r\n127.0.0.2:1");
    node_start(&node);
    cr_assert(node_sees(&node, "127.0.0.1:1 127.0.0.2:1"));

    write_text(path, "127.0.0.3:1\n!\n");
    wait_until(node_has_trouble(&node, "line 2"));
    write_text(path, "");
    assert_error(members_reload(node.members, &err), err, -EINVAL, "no host");
    cr_assert_eq(unlink(path), 0);
    wait_until(node_has_trouble(&node, "cannot open"));
    cr_assert_eq(node_changes(&node), 1);

    write_text(path, "127.0.0.[2-3]:1\n");
    wait_until(node_sees(&node, "127.0.0.2:1 127.0.0.3:1") && node_has_trouble(&node, NULL));
    write_file(path, "\xff\xfe:\0:\0\x31\0", 8);
    assert_ok(members_reload(node.members, &err), err);
    cr_assert(node_sees(&node, "[::1]:7460"));
    node_stop(&node);
}

Test(members, stopping_does_not_wait_for_a_file_that_hangs)
{
    struct node node = {{"@hosts"}, temp_folder()};
    const char *path = path_in(node.working_dir, "hosts");
    const int eventfds = count_descriptors(EVENTFD);

    cr_assert_eq(mkfifo(path, 0600), 0);
    int writer = open(path, O_RDWR | O_CLOEXEC);
    node_start(&node);
    const int threads = count_threads("");
    cr_assert(node_has_trouble(&node, "no answer yet"));
    node_stop(&node);
    cr_assert_eq(write(writer, "::1\n", 4), 4);
    close(writer);
    wait_until(count_threads("") < threads);
    cr_assert_eq(node_changes(&node), 0);
    cr_assert_eq(count_descriptors(EVENTFD), eventfds);
}

Test(members, advertise_takes_an_address_or_an_interface)
{
    static const char *const cases[][3] = {
        {NULL, "0.0.0.0:5", "0.0.0.0:5"},
        {"127.0.0.9", "0.0.0.0:5", "127.0.0.9:5"},
        {"127.0.0.9:6", "0.0.0.0:5", "127.0.0.9:6"},
        {"::1", "[::]:5", "[::1]:5"},
        {"[::1]:7460", "[::]:5", "[::1]:7460"},
        {"lo", "0.0.0.0:5", "127.0.0.1:5"},
        {"lo:6", "0.0.0.0:5", "127.0.0.1:6"},
    };
    union address listening;
    union address out;
    struct error err;

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        cr_assert(hostlist_is_numeric(cases[i][1], &listening));
        assert_ok(members_advertised(cases[i][0], &listening, &out, &err), err);
        cr_assert_eq(strcmp(address_format(&out).text, cases[i][2]), 0, "%s", cases[i][2]);
    }
    assert_error(members_advertised("lo:x", &listening, &out, &err), err, -EINVAL, "--advertise");
    assert_error(members_advertised("fe80::1", &listening, &out, &err), err, -EADDRNOTAVAIL,
                 "other hosts");
}
