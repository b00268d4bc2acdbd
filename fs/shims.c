#include "fs/shims.h"

#include <stdlib.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/unix_socket.h"
#include "client/local_arenas.h"
#include "fs/control.h"

#define REST_MS 100

struct shims {
    struct cluster *cluster;
    struct error trouble; /* why it serves none */
    struct key_table *table;
    struct shim_invitation invitation;
    int listener;
    struct loop *loop;
    struct event *incoming, *changed;
    bool is_serving;
};

/* The local arenas as they are now, each with a descriptor of its own. */
struct stock {
    struct arena_loan loans[SHIM_ARENAS_MAX];
    size_t count;
};

static struct stock take_stock(const struct shims *shims)
{
    struct stock stock;

    stock.count = local_arenas_lend(shims->cluster, stock.loans, ARRAY_SIZE(stock.loans));
    return stock;
}

static void close_stock(const struct stock *stock)
{
    for (size_t i = 0; i < stock->count; i++)
        close(stock->loans[i].fd);
}

/* On the loop, or before it has work. */
static uint64_t publish_mark(struct shims *shims, const struct stock *stock)
{
    uint64_t mark = 0;

    for (size_t i = 0; i < stock->count; i++)
        mark += stock->loans[i].identity;
    key_table_set_arenas_mark(shims->table, mark);
    return mark;
}

static void follow_arenas(evutil_socket_t none, short what, void *shims)
{
    const struct stock stock = take_stock(shims);

    (void)publish_mark(shims, &stock);
    close_stock(&stock);
}

static void note_change(void *shims)
{
    event_active(((struct shims *)shims)->changed, 0, 0);
}

static bool may_have(const struct arena_loan *loan, uid_t user)
{
    return user == 0 || user == loan->owner;
}

/* A new socket has room for it, so this never waits. If it fails, the shim asks again later. */
static void send_with(int line, struct shim_handover *handover, const int *fds, size_t count)
{
    struct msghdr message = {.msg_iov = &(struct iovec){handover, sizeof *handover},
                             .msg_iovlen = 1};
    union enclosure enclosure;

    enclosure_put(&message, &enclosure, fds, count);
    (void)sendmsg(line, &message, MSG_NOSIGNAL | MSG_DONTWAIT);
}

static void hand_over(struct shims *shims, int line, uid_t user)
{
    const struct stock stock = take_stock(shims);
    struct shim_handover handover = {.arenas_mark = publish_mark(shims, &stock)};
    int fds[1 + SHIM_ARENAS_MAX] = {key_table_lend(shims->table)};

    memcpy(handover.token, shims->invitation.token, sizeof handover.token);
    for (const struct arena_loan *loan = stock.loans; loan < stock.loans + stock.count; loan++) {
        if (may_have(loan, user)) {
            handover.plans[handover.arena_count++] = loan->plan;
            fds[handover.arena_count] = loan->fd;
        }
    }
    if (fds[0] >= 0 && handover.arena_count > 0)
        send_with(line, &handover, fds, 1 + handover.arena_count);
    if (fds[0] >= 0)
        close(fds[0]);
    close_stock(&stock);
}

static void on_incoming(evutil_socket_t listener, short what, void *shims)
{
    int line = accept4(listener, NULL, NULL, SOCK_CLOEXEC);

    if (line < 0) {
        if (errno != EAGAIN) /* it stays in the backlog, and this loop has nothing more urgent */
            clock_sleep_ms(REST_MS);
        return;
    }
    hand_over(shims, line, unix_peer(line).uid);
    close(line);
}

static int open_listener(struct shims *shims, struct error *err)
{
    struct shim_invitation *invitation = &shims->invitation;

    if (getentropy(invitation->token, sizeof invitation->token) < 0)
        return error_sys(err, -errno, "cannot get random bytes");
    invitation->version = SHIM_VERSION;
    shims->listener = unix_bind_anywhere(SOCK_SEQPACKET, invitation->socket, err);
    if (shims->listener < 0)
        return err->code;
    if (listen(shims->listener, SOMAXCONN) < 0)
        return error_sys(err, -errno, "cannot listen on a Unix socket");
    return 0;
}

static int start(struct shims *shims, const struct shims_config *config, struct error *err)
{
    if (cluster_config(shims->cluster)->verifies)
        return error_set(err, -ENOTSUP, "the mount checks every read, for --verify");
    if (open_listener(shims, err) < 0 || loop_start("warmfs-shims", &shims->loop, err) < 0 ||
        key_table_open(config->estate, config->writes ? client_names(config->client) : NULL,
                       &shims->table, err) < 0)
        return err->code;
    struct event_base *base = loop_base(shims->loop);
    shims->changed = event_new(base, -1, 0, follow_arenas, shims);
    shims->incoming = event_new(base, shims->listener, EV_READ | EV_PERSIST, on_incoming, shims);
    if (!shims->changed || !shims->incoming)
        return error_no_memory(err);
    follow_arenas(-1, 0, shims);
    return event_add(shims->incoming, NULL) < 0 ? error_no_memory(err) : 0;
}

struct shims *shims_start(const struct shims_config *config)
{
    struct shims *shims = malloc(sizeof *shims);

    if (!shims)
        return NULL;
    *shims = (struct shims){client_cluster(config->client), .listener = -1};
    shims->is_serving = start(shims, config, &shims->trouble) == 0;
    if (!shims->is_serving) {
        log_debug("`warmfs run` will read through FUSE: %s", shims->trouble.text);
        return shims;
    }
    key_table_begin_serving(shims->table);
    cluster_watch(shims->cluster, note_change, shims);
    note_change(shims);
    return shims;
}

static void free_events(void *arg)
{
    struct shims *shims = arg;

    if (shims->incoming)
        event_free(shims->incoming);
    if (shims->changed)
        event_free(shims->changed);
}

void shims_stop(struct shims *shims)
{
    if (!shims)
        return;
    if (shims->is_serving) {
        key_table_end_serving(shims->table);
        cluster_watch(shims->cluster, NULL, NULL);
    }
    if (shims->loop)
        loop_call(shims->loop, free_events, shims);
    loop_stop(shims->loop);
    if (shims->listener >= 0)
        close(shims->listener);
}

void shims_free(struct shims *shims)
{
    if (shims)
        key_table_close(shims->table);
    free(shims);
}

struct key_table *shims_key_table(const struct shims *shims)
{
    return shims->is_serving ? shims->table : NULL;
}

/* NULL if there is none. */
static const char *obstacle(const struct shims *shims, uid_t user)
{
    if (!shims->is_serving)
        return shims->trouble.text;
    const struct stock stock = take_stock(shims);
    const char *reason = stock.count == 0
                             ? "no worker shares its memory with the mount"
                             : "the worker shares its memory only with its own user and root";

    for (size_t i = 0; i < stock.count; i++)
        if (may_have(&stock.loans[i], user))
            reason = NULL;
    close_stock(&stock);
    return reason;
}

bool shims_invite(struct shims *shims, uid_t user, struct shim_invitation *out)
{
    *out = shims->invitation;
    return !obstacle(shims, user);
}

json_t *shims_explain(struct shims *shims, uid_t user)
{
    const char *reason = obstacle(shims, user);

    return json_pack("{s:b, s:o}", "served", !reason, "reason", control_text(reason ?: ""));
}
