/*
 * Members from etcd. Everybody reads the prefix, and watches it from that revision. On each beat a
 * worker renews its lease, and everybody asks how many keys there are: that is cheap, and shows
 * both an etcd that has stopped answering and a watch that has fallen silent.
 *
 * Whatever goes wrong, the cure is to read and watch anew. An etcd that comes back may have lost
 * its rows or expired every lease, so for a while after that, rows that are gone stay members.
 */
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "client/etcd.h"
#include "client/etcd_rows.h"

#define LEASE_S 10
#define BEAT_MS 2000
#define RETRY_MS 1000
/* Each sign-in costs etcd a bcrypt, so a cluster with a wrong password must not hurry. */
#define RETRY_REFUSED_MS 5000
#define GRACE_MS 15000
/* A silent watch that misses only a change of value leaves the count right. */
#define REREAD_MS 60000
#define PARTING_MS 700
#define PREFIX_LENGTH_MAX 255

struct etcd_finder {
    struct finder base;
    const struct finder_config *config;
    struct etcd etcd;
    char prefix[PREFIX_LENGTH_MAX + 3]; /* "/PREFIX/" */
    struct etcd_rows rows;
    bool news;
    bool afresh; /* asked for, and waiting for the servers' addresses */
    int64_t beat_due_ms;
    struct error trouble; /* of the last beat, or of the watch since */

    bool watching;
    bool interrupted;  /* the next reading starts a time of grace */
    int64_t key_count; /* foreign keys too, by the reading and the watch */
    bool miscounted;   /* at the last beat, and the watch has said nothing since */
    int64_t reread_due_ms, grace_end_ms;

    int64_t lease; /* 0 if there is none */
    bool registered;
    union address address; /* as registered */
};

static struct etcd_finder *finder_of(struct finder *base)
{
    return CONTAINER_OF(base, struct etcd_finder, base);
}

/* A request about every key under the prefix, with one more field if `value` is not NULL. */
static json_t *over_prefix(const struct etcd_finder *finder, const char *field, json_t *value)
{
    char end[sizeof finder->prefix];

    memcpy(end, finder->prefix, sizeof end);
    end[strlen(end) - 1]++;
    return json_pack("{so so so*}", "key", etcd_text_to_json(finder->prefix), "range_end",
                     etcd_text_to_json(end), field, value);
}

static json_t *about_lease(const struct etcd_finder *finder)
{
    return json_pack("{so}", "ID", etcd_number_to_json(finder->lease));
}

static void interrupt(struct etcd_finder *finder)
{
    etcd_http_close_stream(finder->etcd.http);
    finder->interrupted |= finder->watching;
    finder->watching = false;
}

static int read_and_watch(struct etcd_finder *finder, struct error *err)
{
    const json_t *pair;
    json_t *reply;
    size_t i;

    int rc = etcd_call(&finder->etcd, "kv/range", over_prefix(finder, "", NULL), &reply, err);
    if (rc < 0)
        return rc;
    etcd_rows_mark_all_gone(&finder->rows);
    json_array_foreach(json_object_get(reply, "kvs"), i, pair) {
        if (rc == 0)
            rc = etcd_rows_apply(&finder->rows, pair, false, err);
    }
    json_t *start =
        etcd_number_to_json(etcd_number(json_object_get(reply, "header"), "revision") + 1);
    finder->key_count = etcd_number(reply, "count");
    json_decref(reply);

    if (finder->interrupted)
        finder->grace_end_ms = clock_now_ms() + GRACE_MS;
    finder->reread_due_ms = clock_now_ms() + REREAD_MS;
    finder->interrupted = finder->miscounted = false;
    finder->watching = finder->news = true;
    json_t *body =
        json_pack("{so}", "create_request", over_prefix(finder, "start_revision", start));
    if (rc == 0)
        return etcd_watch(&finder->etcd, body, err);
    json_decref(body);
    return rc;
}

static int apply_changes(struct etcd_finder *finder, const json_t *message, struct error *err)
{
    const char *reason = json_string_value(json_object_get(message, "cancel_reason"));
    const json_t *event;
    size_t i;

    if (json_is_true(json_object_get(message, "canceled")))
        return error_set(err, -EHOSTUNREACH, "etcd cancelled the watch: %s",
                         reason && *reason ? reason : "its history was compacted");
    json_array_foreach(json_object_get(message, "events"), i, event) {
        const char *type = json_string_value(json_object_get(event, "type"));
        const json_t *pair = json_object_get(event, "kv");
        bool deleted = type && strcmp(type, "DELETE") == 0;

        finder->key_count += deleted ? -1 : etcd_number(pair, "version") == 1;
        finder->miscounted = false;
        finder->news = true;
        if (etcd_rows_apply(&finder->rows, pair, deleted, err) < 0)
            return err->code;
    }
    return 0;
}

static void follow_watch(struct etcd_finder *finder)
{
    for (bool more = true; more && finder->watching;) {
        json_t *message;

        int rc = etcd_next_change(&finder->etcd, &message, &finder->trouble);
        more = message;
        if (message)
            rc = apply_changes(finder, message, &finder->trouble);
        json_decref(message);
        if (rc < 0) {
            interrupt(finder);
            finder->beat_due_ms = MIN(finder->beat_due_ms, clock_now_ms() + RETRY_MS / 4);
        }
    }
}

static int check_watch(struct etcd_finder *finder, struct error *err)
{
    json_t *request = over_prefix(finder, "count_only", json_true());
    json_t *reply;

    int rc = etcd_call(&finder->etcd, "kv/range", request, &reply, err);
    if (rc < 0)
        return rc;
    /* Once is no proof: the change may be on its way. */
    bool miscounted = etcd_number(reply, "count") != finder->key_count;
    if (miscounted && finder->miscounted)
        interrupt(finder);
    finder->miscounted = miscounted;
    json_decref(reply);
    return 0;
}

static int choose_address(struct etcd_finder *finder, struct error *err)
{
    const union address *advertised = &finder->config->advertised;
    const bool v6 = advertised->any.sa_family == AF_INET6;
    const char *host = etcd_http_local_host(finder->etcd.http);
    char name[96];

    finder->address = *advertised;
    if (!address_is_wildcard(advertised))
        return 0;
    (void)snprintf(name, sizeof name, strchr(host, ':') ? "[%s]:%u" : "%s:%u", host,
                   address_port(advertised));
    if (!hostlist_is_numeric(name, &finder->address) || (!v6 && strchr(host, ':')))
        return error_set(err, -EADDRNOTAVAIL,
                         "etcd is reached from %s, where no worker listens; give --advertise",
                         host);
    if (address_is_loopback(&finder->address))
        log_warn("registering in etcd as %s, which no other host can reach; see --advertise", name);
    return 0;
}

/* Renews the lease, or takes a new one if etcd no longer knows it. */
static int keep_lease(struct etcd_finder *finder, struct error *err)
{
    json_t *reply;

    if (finder->lease) {
        if (etcd_call(&finder->etcd, "lease/keepalive", about_lease(finder), &reply, err) < 0)
            return err->code;
        bool alive = etcd_number(reply, "TTL") > 0;
        json_decref(reply);
        if (alive)
            return 0;
    }
    finder->lease = 0;
    finder->registered = false;
    if (etcd_call(&finder->etcd, "lease/grant", json_pack("{si}", "TTL", LEASE_S), &reply, err) < 0)
        return err->code;
    finder->lease = etcd_number(reply, "ID");
    json_decref(reply);
    return 0;
}

static int stay_registered(struct etcd_finder *finder, struct error *err)
{
    const uint64_t id = finder->config->worker_id;

    int rc = keep_lease(finder, err);
    if (rc < 0)
        return rc;
    /* A row that another process has taken over is left to it, or the two would take turns. */
    const struct etcd_row *row = etcd_rows_find(&finder->rows, id);
    if (finder->registered && row && !row->gone)
        return 0;
    rc = choose_address(finder, err);
    if (rc < 0)
        return rc;
    json_t *put = etcd_rows_encode(&finder->rows, id, &finder->address);
    if (json_object_set_new(put, "lease", etcd_number_to_json(finder->lease)) < 0) {
        json_decref(put);
        return error_no_memory(err);
    }
    rc = etcd_call(&finder->etcd, "kv/put", put, NULL, err);
    finder->registered = rc == 0;
    return rc;
}

/* Each step is tried whatever etcd has refused before it; the first refusal is the trouble. */
static void beat(struct etcd_finder *finder, bool afresh)
{
    const size_t server = finder->etcd.current;
    struct error *trouble = &finder->trouble;
    struct error err;
    int rc = 0;

    trouble->code = 0;
    if (afresh) {
        json_t *probe = over_prefix(finder, "count_only", json_true());
        if (etcd_call_afresh(&finder->etcd, "kv/range", probe, &err) < 0)
            *trouble = err;
    }
    bool reachable = trouble->code != -EHOSTUNREACH;
    if (reachable && finder->config->has_worker && stay_registered(finder, &err) < 0 &&
        trouble->code == 0) {
        (void)error_wrap(&err, "cannot register this worker");
        *trouble = err;
    }
    if (reachable && finder->watching)
        rc = check_watch(finder, &err);
    /* A server has failed, and the watch may be on it. */
    if (finder->etcd.current != server)
        interrupt(finder);
    if (reachable && rc == 0 &&
        (afresh || !finder->watching || clock_now_ms() >= finder->reread_due_ms))
        rc = read_and_watch(finder, &err);
    if (rc < 0)
        interrupt(finder);
    if (rc < 0 && trouble->code == 0)
        *trouble = err;
    int64_t retry_ms = trouble->code == -EACCES ? RETRY_REFUSED_MS : RETRY_MS;
    /* The odd milliseconds keep a cluster's nodes from coming back in step. */
    finder->beat_due_ms =
        clock_now_ms() + (finder->watching ? BEAT_MS : retry_ms) - clock_now_ns() % (RETRY_MS / 4);
}

static void tend(struct finder *base, bool afresh, struct findings *out)
{
    struct etcd_finder *finder = finder_of(base);
    struct hosts *servers = &finder->etcd.servers;

    (void)hosts_tend(servers, afresh);
    finder->afresh |= afresh;
    out->asking = finder->afresh && servers->asking;
    follow_watch(finder);
    if (!out->asking && (finder->afresh || clock_now_ms() >= finder->beat_due_ms)) {
        beat(finder, finder->afresh);
        finder->afresh = false;
        follow_watch(finder);
    }
    if (finder->watching && clock_now_ms() >= finder->grace_end_ms)
        finder->news |= etcd_rows_sweep(&finder->rows);
    out->news = finder->news;
    finder->news = false;
    out->trouble = finder->trouble;
    out->failed = finder->trouble.code < 0;
    out->due_ms = out->asking ? servers->due_ms : MIN(servers->due_ms, finder->beat_due_ms);
}

static bool list_rows(struct finder *base, struct member_list *out)
{
    const struct etcd_rows *rows = &finder_of(base)->rows;

    *out = (struct member_list){calloc(rows->count + 1, sizeof *out->items), rows->count};
    for (size_t i = 0; out->items && i < rows->count; i++)
        member_set_address(&out->items[i], &rows->items[i].address);
    return out->items;
}

static void wait_for_news(struct finder *base, int timeout_ms)
{
    etcd_http_wait(finder_of(base)->etcd.http, timeout_ms);
}

static void close_finder(struct finder *base)
{
    struct etcd_finder *finder = finder_of(base);
    struct error ignored; /* the lease runs out by itself */

    if (finder->lease) {
        etcd_begin_parting(&finder->etcd, PARTING_MS);
        (void)etcd_call(&finder->etcd, "lease/revoke", about_lease(finder), NULL, &ignored);
    }
    etcd_free(&finder->etcd);
    etcd_rows_free(&finder->rows);
    free(finder);
}

static int open_finder(const struct finder_config *config, struct finder **out, struct error *err)
{
    const char *slash = strchrnul(config->place, '/');
    const char *prefix = slash + strspn(slash, "/");
    size_t length = strlen(prefix);

    while (length > 0 && prefix[length - 1] == '/')
        length--;
    if (strchr(config->place, '@'))
        return error_set(err, -EINVAL,
                         "etcd's URL cannot hold an @; give --etcd-user and --etcd-password-file");
    if (length == 0 || length > PREFIX_LENGTH_MAX || strstr(config->place, "://"))
        return error_set(err, -EINVAL,
                         "write etcd://HOST:PORT[,HOST:PORT...]/PREFIX, with a prefix of 1 to %d "
                         "bytes",
                         PREFIX_LENGTH_MAX);
    struct etcd_finder *finder = calloc(1, sizeof *finder);
    if (!finder)
        return error_no_memory(err);
    finder->config = config;
    (void)snprintf(finder->prefix, sizeof finder->prefix, "/%.*s/", (int)length, prefix);
    finder->rows.prefix = finder->prefix;

    char *servers = strndup(config->place, (size_t)(slash - config->place));
    int rc = servers ? etcd_init(&finder->etcd, config, servers, err) : error_no_memory(err);
    free(servers);
    if (rc < 0)
        close_finder(&finder->base);
    else
        *out = &finder->base;
    return rc;
}

const struct finder_ops etcd_finder = {.open = open_finder,
                                       .tend = tend,
                                       .list = list_rows,
                                       .wait = wait_for_news,
                                       .close = close_finder};
