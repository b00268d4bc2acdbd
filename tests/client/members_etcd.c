/* Against a real etcd, which members_etcd_rig.py runs for each test. */
#include <fcntl.h>
#include <spawn.h>
#include <stdarg.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/client/members_rig.h"

#define LEASE_LEFT_MS 5000 /* a row that goes so soon after a stop has not just expired */
#define KEY(digit) "/warmfs/000000000000000" #digit
#define ROW(address) "{\"version\":1,\"address\":\"" address "\"}"

static struct {
    pid_t pid;
    FILE *orders, *answers;
    const char *folder; /* of its certificates and password */
    char address[32], relay[32];
    char url[64], relayed_url[64];
    char answer[256];
} rig;

static bool hear(void)
{
    cr_assert(fgets(rig.answer, sizeof rig.answer, rig.answers), "the rig has ended");
    rig.answer[strcspn(rig.answer, "\n")] = '\0';
    return strncmp(rig.answer, "ok ", 3) == 0;
}

/* The result lasts until the next order. */
PRINTF_LIKE(1) static const char *order(const char *format, ...)
{
    va_list args;

    va_start(args, format);
    (void)vfprintf(rig.orders, format, args);
    va_end(args);
    cr_assert(fputc('\n', rig.orders) != EOF && fflush(rig.orders) == 0 && hear());
    return rig.answer + 3;
}

static void start_etcd(const char *feature, const char *another)
{
    const char *folder = temp_folder();
    const char *script = TESTS_FOLDER "/client/members_etcd_rig.py";
    posix_spawn_file_actions_t actions;
    int in[2];
    int out[2];

    const char *args[] = {"/usr/bin/python3", "-B", script, folder, feature, another, NULL};
    if (pipe2(in, O_CLOEXEC) < 0 || pipe2(out, O_CLOEXEC) < 0)
        abort();
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, in[0], STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, out[1], STDOUT_FILENO);
    cr_assert_eq(posix_spawn(&rig.pid, args[0], &actions, NULL, (char **)args, environ), 0);
    posix_spawn_file_actions_destroy(&actions);
    close(in[0]);
    close(out[1]);
    rig.orders = fdopen(in[1], "w");
    rig.answers = fdopen(out[0], "r");
    if (!hear())
        skip_unavailable(rig.answer);
    cr_assert_eq(sscanf(rig.answer, "ok %31s %31s", rig.address, rig.relay), 2);
    (void)snprintf(rig.url, sizeof rig.url, "etcd://%s/warmfs", rig.address);
    (void)snprintf(rig.relayed_url, sizeof rig.relayed_url, "etcd://%s/warmfs", rig.relay);
    rig.folder = path_in(folder, "etcd");
}

static void stop_etcd(void)
{
    if (!rig.orders)
        return;
    (void)fclose(rig.orders);
    (void)waitpid(rig.pid, NULL, 0);
    (void)fclose(rig.answers);
}

TestSuite(members_etcd, .fini = stop_etcd);

static struct node worker_of(uint64_t id, const char *advertised)
{
    return (struct node){{rig.url}, rig.folder, advertised, id};
}

static struct node with_password(struct node node)
{
    node.settings.etcd_user = "warmfs";
    node.settings.etcd_password_file = "password";
    return node;
}

/* A start goes on without an etcd that is slow, so this waits for one that etcd has answered. */
static int try_start(struct node *node, struct error *err)
{
    int rc;

    for (int64_t end_ms = clock_true_ms() + WAIT_LIMIT_MS;
         (rc = node_try_start(node, err)) == 0 && node_has_trouble(node, "no answer");
         node_stop(node))
        cr_assert_lt(clock_true_ms(), end_ms, "etcd never answers");
    return rc;
}

static void start(struct node *node)
{
    struct error err;

    assert_ok(try_start(node, &err), err);
}

static int reload(struct node *node, struct error *err)
{
    int rc;

    wait_until((rc = members_reload(node->members, err)) == 0 || !strstr(err->text, "no answer"));
    return rc;
}

Test(members_etcd, workers_join_and_leave_whatever_proxy_is_set)
{
    start_etcd(NULL, NULL);
    struct node reader = {{rig.url}};
    struct node one = worker_of(1, "127.0.0.7:1");
    struct node two = worker_of(2, "0.0.0.0:2");
    const int sockets = count_descriptors("socket:");

    cr_assert_eq(setenv("http_proxy", order("closed_port"), 1), 0);
    start(&reader);
    cr_assert_eq(node_changes(&reader), 0);
    start(&one);
    start(&two);
    cr_assert(node_sees(&two, "127.0.0.1:2 127.0.0.7:1"));
    cr_assert_str_eq(order("get " KEY(1)), ROW("127.0.0.7:1"));
    wait_until(node_sees(&reader, "127.0.0.1:2 127.0.0.7:1"));
    node_stop(&one);
    wait_within(LEASE_LEFT_MS, strcmp(order("get " KEY(1)), "none") == 0);
    wait_until(node_sees(&reader, "127.0.0.1:2"));
    node_stop(&two);
    wait_until(node_sees(&reader, ""));
    node_stop(&reader);
    wait_until(count_descriptors("socket:") == sockets);
}

Test(members_etcd, foreign_and_malformed_rows_are_skipped)
{
    start_etcd(NULL, NULL);
    struct node reader = {{rig.url}};

    order("put /warmfs/note " ROW("127.0.0.9:1"));
    order("put /warmfs/deeper/0000000000000001 " ROW("127.0.0.9:2"));
    order("put /warmfs2/0000000000000001 " ROW("127.0.0.9:3"));
    order("put " KEY(1) " {\"version\":2,\"address\":\"127.0.0.9:4\"}");
    order("put " KEY(2) " {\"version\":1,\"address\":\"[::1]:1\",\"later\":true}");
    start(&reader);
    cr_assert(node_sees(&reader, "[::1]:1"));
    order("put " KEY(3) " " ROW("127.0.0.9"));
    order("put " KEY(4) " {");
    order("put " KEY(5));
    order("put " KEY(6) " " ROW("[::1]:1"));
    order("put " KEY(7) " " ROW("[::1]:2"));
    wait_until(node_sees(&reader, "[::1]:1 [::1]:2"));
    cr_assert_eq(node_changes(&reader), 2);
    node_stop(&reader);
}

Test(members_etcd, a_restarted_worker_replaces_its_row_and_the_old_one_leaves_that_alone)
{
    start_etcd(NULL, NULL);
    struct node before = worker_of(1, "127.0.0.1:1");
    struct node after = worker_of(1, "127.0.0.1:2");

    start(&before);
    start(&after);
    cr_assert(node_sees(&after, "127.0.0.1:2"));
    node_stop(&before);
    cr_assert_str_eq(order("get " KEY(1)), ROW("127.0.0.1:2"));
    node_stop(&after);
}

Test(members_etcd, a_worker_registers_again_after_losing_its_lease_or_its_row)
{
    start_etcd(NULL, NULL);
    struct node worker = worker_of(1, "127.0.0.1:1");

    start(&worker);
    order("revoke %s", order("leases"));
    wait_until(strcmp(order("get " KEY(1)), ROW("127.0.0.1:1")) == 0);
    order("delete " KEY(1));
    wait_until(strcmp(order("get " KEY(1)), ROW("127.0.0.1:1")) == 0);
    node_stop(&worker);
}

Test(members_etcd, members_outlast_an_etcd_that_comes_back_empty_until_they_have_had_their_chance)
{
    start_etcd("password", NULL);
    struct node worker = with_password(worker_of(1, "127.0.0.1:1"));
    struct node reader = with_password(worker_of(0, NULL));
    char lease[32];

    order("put " KEY(2) " " ROW("127.0.0.1:2"));
    start(&worker);
    start(&reader);
    order("wipe");
    wait_until(node_has_trouble(&reader, rig.address));
    order("start");
    wait_until(node_has_trouble(&reader, NULL) && strcmp(order("get " KEY(1)), "none") != 0);
    cr_assert(node_sees(&reader, "127.0.0.1:1 127.0.0.1:2"));
    (void)snprintf(lease, sizeof lease, "%s", order("leases"));
    wait_until(node_sees(&reader, "127.0.0.1:1"));
    cr_assert_eq(node_changes(&reader), 2);
    cr_assert_str_eq(order("leases"), lease,
                     "the grace is longer than a lease that is not renewed");
    node_stop(&worker);
    node_stop(&reader);
}

Test(members_etcd, it_may_start_before_etcd_and_outlasts_its_restart)
{
    start_etcd(NULL, NULL);
    struct node worker = worker_of(1, "127.0.0.1:1");

    order("stop");
    start(&worker);
    cr_assert(node_has_trouble(&worker, rig.address));
    order("start");
    wait_until(node_sees(&worker, "127.0.0.1:1"));
    order("stop");
    order("start");
    order("put " KEY(2) " " ROW("127.0.0.1:2"));
    wait_until(node_sees(&worker, "127.0.0.1:1 127.0.0.1:2"));
    cr_assert_eq(node_changes(&worker), 2);
    node_stop(&worker);
}

Test(members_etcd, a_frozen_etcd_is_noticed_and_does_not_hold_up_stopping)
{
    start_etcd(NULL, NULL);
    struct node worker = worker_of(1, "127.0.0.1:1");

    start(&worker);
    const int threads = count_threads("");
    order("freeze");
    wait_until(node_has_trouble(&worker, "no answer"));
    cr_assert(node_sees(&worker, "127.0.0.1:1"));
    node_stop(&worker);
    wait_until(count_threads("") < threads);
}

Test(members_etcd, members_outlast_an_etcd_that_thaws_with_its_leases_expired)
{
    start_etcd(NULL, NULL);
    struct node reader = {{rig.url}};

    order("put_briefly " KEY(1) " " ROW("[::1]:1"));
    start(&reader);
    order("freeze");
    wait_until(node_has_trouble(&reader, "no answer"));
    order("thaw");
    wait_until(strcmp(order("get " KEY(1)), "none") == 0);
    order("put " KEY(2) " " ROW("[::1]:2"));
    wait_until(node_changes(&reader) > 1);
    cr_assert(node_sees(&reader, "[::1]:1 [::1]:2"));
    node_stop(&reader);
}

Test(members_etcd, a_watch_that_is_compacted_cut_or_silent_is_replaced)
{
    start_etcd(NULL, NULL);
    struct node reader = {{rig.relayed_url}};

    order("put_and_compact_before_watch " KEY(1) " " ROW("[::1]:1"));
    order("put " KEY(1) " " ROW("[::1]:9"));
    start(&reader);
    wait_until(node_sees(&reader, "[::1]:1") && strcmp(order("count_watches"), "2") == 0);
    order("cut_watches");
    order("put " KEY(1) " " ROW("[::1]:2"));
    wait_until(node_sees(&reader, "[::1]:2") && strcmp(order("count_watches"), "3") == 0);
    order("mute_watches");
    order("put " KEY(2) " " ROW("[::1]:3"));
    wait_until(node_sees(&reader, "[::1]:2 [::1]:3"));
    node_stop(&reader);
}

Test(members_etcd, a_server_that_is_down_is_passed_over)
{
    start_etcd(NULL, NULL);
    struct node worker = worker_of(1, "127.0.0.1:1");
    char url[128];

    /* The first in order is a port that the rig holds closed. */
    (void)snprintf(url, sizeof url, "etcd://%s,[::ffff:127.0.0.1]%s/warmfs", order("closed_port"),
                   strchr(rig.address, ':'));
    worker.settings.workers = url;
    start(&worker);
    cr_assert(node_sees(&worker, "127.0.0.1:1") && node_has_trouble(&worker, NULL));
    node_stop(&worker);
}

Test(members_etcd, a_password_is_checked_and_read_again_when_the_token_ends)
{
    start_etcd("password", NULL);
    struct node worker = worker_of(1, "127.0.0.1:1");
    const char *path = path_in(rig.folder, "password");
    struct error err;

    assert_error(try_start(&worker, &err), err, -EACCES, "it wants --etcd-user");
    worker = with_password(worker);
    worker.settings.workers = path_in("etcd:/", "%s/other", rig.address);
    assert_error(try_start(&worker, &err), err, -EACCES, "permission denied");
    worker.settings.workers = rig.url;
    start(&worker);

    write_text(path, "sec ret\r\n");
    assert_error(reload(&worker, &err), err, -EACCES, "invalid user ID or password");
    cr_assert_null(strstr(err.text, "sec ret"));
    wait_until(node_has_trouble(&worker, NULL)); /* on the old token */
    order("change_password second");
    wait_until(node_has_trouble(&worker, "invalid user ID or password"));
    write_text(path, "second\r\n");
    order("put " KEY(2) " " ROW("127.0.0.1:2"));
    wait_until(node_sees(&worker, "127.0.0.1:1 127.0.0.1:2") && node_has_trouble(&worker, NULL));
    node_stop(&worker);

    write_text(path, "\n");
    assert_error(try_start(&worker, &err), err, -EINVAL, "is not a password");
}

Test(members_etcd, certificates_are_checked_both_ways)
{
    static const struct {
        const char *ca, *cert, *key;
        int code;
        const char *words;
    } cases[] = {
        {"stranger.pem", "client.pem", "client.key", -EACCES, "its certificate is not trusted"},
        {"ca.pem", NULL, NULL, -EACCES, "wants a client certificate"},
        {"ca.pem", "stranger.pem", "stranger.key", -EACCES, "wants a client certificate"},
        {"none.pem", "client.pem", "client.key", -EINVAL, "--etcd-ca-file"},
        {"ca.pem", "client.pem", "stranger.key", -EINVAL, "--etcd-cert-file"},
        {"ca.pem", "client.pem", "client.key", 0, ""},
    };
    start_etcd("tls", "password");
    struct node worker = with_password(worker_of(1, "127.0.0.1:1"));
    struct node plain = {{rig.url}};
    struct error err;

    order("make_stranger");
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        worker.settings.etcd_ca_file = cases[i].ca;
        worker.settings.etcd_cert_file = cases[i].cert;
        worker.settings.etcd_key_file = cases[i].key;
        assert_error(try_start(&worker, &err), err, cases[i].code, cases[i].words);
    }
    order("put " KEY(2) " " ROW("127.0.0.1:2"));
    wait_until(node_sees(&worker, "127.0.0.1:1 127.0.0.1:2"));
    assert_ok(reload(&worker, &err), err);
    node_stop(&worker);

    start(&plain);
    cr_assert(node_has_trouble(&plain, "write etcds://"));
    node_stop(&plain);
    plain.settings.workers = path_in("etcds:/", "%s/warmfs", rig.address);
    assert_error(try_start(&plain, &err), err, -EACCES, "certificate");
}
