/*
 * Against a name server of the test's own, in a network of its own. It knows "pool", which has many
 * records, and "nN", which is 127.SUBNET.0.0 plus N. It holds back its answers about "slow".
 */
#include <poll.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/thread.h"
#include "client/hostlist.h"
#include "tests/client/members_rig.h"

#define HEADER_BYTES 12
#define TYPE_A 1
#define SERVER_FAILURE 2
#define NO_SUCH_NAME 3

struct query {
    uint8_t bytes[300];
    size_t size;
    struct sockaddr_in from;
};

static struct {
    int fd;
    pthread_t thread;
    atomic_bool stopping, failing, holding;
    atomic_uint subnet, pool_size, pool_queries;
    atomic_uint quorum; /* it answers nothing until this many queries wait */
    struct query waiting[1024];
    size_t waiting_count;
} server = {.subnet = 1, .holding = true};

static bool asks_for(const struct query *query, const char *label)
{
    return memcmp(query->bytes + HEADER_BYTES, label, strlen(label)) == 0;
}

static void put_record(struct writer *reply, const char *type_to_length, const void *data,
                       size_t size)
{
    put_bytes(reply, "\xc0\x0c", 2); /* the name in the question */
    put_bytes(reply, type_to_length, 10);
    put_bytes(reply, data, size);
}

static void answer(const struct query *query)
{
    const bool v4 = query->bytes[query->size - 3] == TYPE_A;
    const bool pool = asks_for(query, "\4pool");
    const bool known = !server.failing && (pool || query->bytes[HEADER_BYTES + 1] == 'n');
    const unsigned turn = pool && v4 ? server.pool_queries++ : 0;
    const unsigned count = !known ? 0 : pool && v4 ? server.pool_size : pool || v4;
    const unsigned number = (unsigned)strtoul((char *)query->bytes + HEADER_BYTES + 2, NULL, 10);
    struct writer reply = {0};

    put_bytes(&reply, query->bytes, query->size);
    for (unsigned i = 0; i < count; i++) {
        unsigned host = pool ? 1 + (i + turn) % count : number;
        uint32_t address = htonl(127U << 24 | server.subnet << 16 | host);

        if (v4)
            put_record(&reply, "\0\1\0\1\0\0\0\0\0\4", &address, sizeof address);
        else
            put_record(&reply, "\0\x1c\0\1\0\0\0\0\0\x10", &in6addr_loopback, 16);
    }
    reply.data[2] = 0x85;
    reply.data[3] = 0x80 | (known ? 0 : server.failing ? SERVER_FAILURE : NO_SUCH_NAME);
    reply.data[6] = (uint8_t)(count >> 8);
    reply.data[7] = (uint8_t)count;
    (void)sendto(server.fd, reply.data, reply.size, 0, (const struct sockaddr *)&query->from,
                 sizeof query->from);
    writer_free(&reply);
}

static void *serve(void *unused)
{
    while (!server.stopping) {
        struct query *query = &server.waiting[server.waiting_count];
        socklen_t length = sizeof query->from;
        size_t kept = 0;

        (void)poll(&(struct pollfd){server.fd, POLLIN}, 1, 10);
        ssize_t size = recvfrom(server.fd, query->bytes, sizeof query->bytes, MSG_DONTWAIT,
                                (struct sockaddr *)&query->from, &length);
        if (size > HEADER_BYTES)
            server.waiting[server.waiting_count++].size = (size_t)size;
        if (server.waiting_count < server.quorum)
            continue;
        server.quorum = 0;
        for (size_t i = 0; i < server.waiting_count; i++) {
            if (server.holding && asks_for(&server.waiting[i], "\4slow"))
                server.waiting[kept++] = server.waiting[i];
            else
                answer(&server.waiting[i]);
        }
        server.waiting_count = kept;
    }
    return NULL;
}

static void start_name_server(void)
{
    const int buffer_bytes = 1 << 20;
    union address address;
    struct error err;

    enter_private_network();
    server.fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    (void)setsockopt(server.fd, SOL_SOCKET, SO_RCVBUF, &buffer_bytes, sizeof buffer_bytes);
    cr_assert(hostlist_is_numeric("127.0.0.1:53", &address));
    cr_assert_eq(bind(server.fd, &address.any, address_size(&address)), 0);
    assert_ok(thread_start(&server.thread, "name server", serve, NULL, &err), err);
}

/* Waits for the look-ups that were left behind, so that a leak of theirs shows. */
static void stop_name_server(int threads_at_start)
{
    server.holding = false;
    wait_until(count_threads("") <= threads_at_start);
    server.stopping = true;
    pthread_join(server.thread, NULL);
    close(server.fd);
}

/* The node's own thread ends, so it has not been left behind with the look-up. */
static void stop_during_a_look_up(struct node *node)
{
    cr_assert_eq(count_threads("members"), 1);
    node_stop(node);
    wait_until(count_threads("members") == 0);
    cr_assert_gt(count_threads("resolver"), 0);
}

Test(members_dns, names_are_looked_up_together_and_a_dead_one_holds_up_nothing)
{
    struct node node = {{"slow,n[1-1000]"}};

    server.quorum = 100;
    start_name_server();
    const int threads = count_threads("");
    node_start(&node);
    wait_until(node_count_resolved(&node) == 1000);
    cr_assert(node_resolves(&node, "n258:7460", "127.1.1.2:7460"));
    cr_assert(node_resolves(&node, "slow:7460", ""));
    wait_until(node_has_trouble(&node, "cannot find the host \"slow\""));
    stop_during_a_look_up(&node);
    stop_name_server(threads);
}

Test(members_dns, a_name_is_tried_until_it_is_found_and_then_keeps_its_address)
{
    struct node node = {{"n1:5"}};
    struct error err;

    server.failing = true;
    start_name_server();
    const int threads = count_threads("");
    node_start(&node);
    cr_assert(node_resolves(&node, "n1:5", "") && node_has_trouble(&node, "\"n1\""));
    server.failing = false;
    wait_until(node_resolves(&node, "n1:5", "127.1.0.1:5") && node_has_trouble(&node, NULL));

    server.failing = true;
    assert_ok(members_reload(node.members, &err), err);
    cr_assert(node_resolves(&node, "n1:5", "127.1.0.1:5") && node_has_trouble(&node, "\"n1\""));
    server.subnet = 2;
    server.failing = false;
    wait_until(node_resolves(&node, "n1:5", "127.2.0.1:5"));
    node_stop(&node);
    stop_name_server(threads);
}

Test(members_dns, every_record_is_a_member_and_a_failure_keeps_them)
{
    struct node node = {{"dns://pool:5"}};
    struct error err;

    clock_hold(true); /* so that no look-up is overdue, and none is made unasked */
    server.pool_size = 1000;
    start_name_server();
    const int threads = count_threads("");
    node_start(&node);
    wait_until(node_count_resolved(&node) == 1001);
    assert_ok(members_reload(node.members, &err), err);
    cr_assert_geq(server.pool_queries, 2);
    server.failing = true;
    assert_error(members_reload(node.members, &err), err, -EHOSTUNREACH, "\"pool\"");
    cr_assert_eq(node_changes(&node), 1, "neither a new order nor a failure is a change");

    server.pool_size = 2;
    server.failing = false;
    clock_hold(false);
    wait_until(node_sees(&node, "127.1.0.1:5 127.1.0.2:5 [::1]:5"));
    server.pool_size = 1;
    wait_until(node_sees(&node, "127.1.0.1:5 [::1]:5"));
    node_stop(&node);
    stop_name_server(threads);
}

Test(members_dns, the_names_of_etcd_are_looked_up_without_holding_anything_up)
{
    struct node node = {{"etcd://slow/p"}};
    struct node found = {{"etcd://n1/p"}};

    start_name_server();
    const int threads = count_threads("");
    node_start(&node);
    cr_assert(node_has_trouble(&node, "etcd: cannot find the host \"slow\""));
    stop_during_a_look_up(&node);
    node_start(&found);
    cr_assert(node_has_trouble(&found, "etcd n1:2379: Failed to connect to 127.1.0.1"));
    node_stop(&found);
    stop_name_server(threads);
}

Test(members_dns, advertise_takes_a_name)
{
    union address listening;
    union address out;
    struct error err;

    start_name_server();
    cr_assert(hostlist_is_numeric("0.0.0.0:5", &listening));
    assert_ok(members_advertised("n7", &listening, &out, &err), err);
    cr_assert_eq(strcmp(address_format(&out).text, "127.1.0.7:5"), 0);
    assert_error(members_advertised("ib9", &listening, &out, &err), err, -EHOSTUNREACH,
                 "--advertise ib9");
    stop_name_server(count_threads(""));
}
