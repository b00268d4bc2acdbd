/* The finders that start from host names: a list, a file that holds one, and a name in DNS. */
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "client/hosts.h"
#include "client/members_finder.h"
#include "transport/transport.h"

#define LIST_PERIOD_MS 60000
#define DNS_PERIOD_MS 3000
/* The file is polled, since inotify sees no change that another host makes over NFS. */
#define FILE_PERIOD_MS 1000
#define FILE_SETTLING_MS 250
#define FILE_BYTES_MAX (8 * MIB)

struct hosts_finder {
    struct finder base;
    struct hosts hosts;
    /* Only for a file: */
    const char *path;
    char *text;  /* as it was last read */
    bool parsed; /* that text has had its turn */
    int64_t read_due_ms;
    struct error file_trouble;
};

static struct hosts_finder *finder_of(struct finder *base)
{
    return CONTAINER_OF(base, struct hosts_finder, base);
}

static void close_finder(struct finder *base)
{
    struct hosts_finder *finder = finder_of(base);

    hosts_free(&finder->hosts);
    free(finder->text);
    free(finder);
}

/* `names` may be NULL. */
static int create(const struct finder_config *config, const char *names, int64_t period_ms,
                  struct finder **out, struct error *err)
{
    struct hosts_finder *finder = calloc(1, sizeof *finder);
    struct hostlist list;

    if (!finder)
        return error_no_memory(err);
    int rc = hosts_init(&finder->hosts, period_ms, config->wake_fd, err);
    if (rc == 0 && names)
        rc = hostlist_parse(names, TRANSPORT_DEFAULT_PORT, &list, err);
    if (rc == 0 && names)
        rc = hosts_set(&finder->hosts, &list, err);
    if (rc < 0) {
        close_finder(&finder->base);
        return rc;
    }
    finder->base.constant = names && finder->hosts.due_ms == FOREVER_MS;
    *out = &finder->base;
    return 0;
}

static int open_list(const struct finder_config *config, struct finder **out, struct error *err)
{
    return create(config, config->place, LIST_PERIOD_MS, out, err);
}

static void tend_list(struct finder *base, bool afresh, struct findings *out)
{
    struct hosts *hosts = &finder_of(base)->hosts;

    out->news |= hosts_tend(hosts, afresh) || afresh;
    out->asking = hosts->asking;
    out->due_ms = hosts->due_ms;
    (void)hosts_trouble(hosts, &out->trouble);
}

static bool list_hosts(struct finder *base, struct member_list *out)
{
    const struct hosts *hosts = &finder_of(base)->hosts;

    *out = (struct member_list){calloc(hosts->count + 1, sizeof *out->items), hosts->count};
    for (size_t i = 0; out->items && i < hosts->count; i++) {
        const struct host *host = &hosts->items[i];
        struct addresses *addresses = &out->items[i].addresses;

        (void)snprintf(out->items[i].name, sizeof out->items[i].name, "%s", host->name);
        addresses->count = (unsigned)MIN(host->count, ARRAY_SIZE(addresses->items));
        if (addresses->count > 0)
            memcpy(addresses->items, host->addresses, addresses->count * sizeof *host->addresses);
    }
    return out->items;
}

const struct finder_ops list_finder = {
    .open = open_list, .tend = tend_list, .list = list_hosts, .close = close_finder};

static int open_file(const struct finder_config *config, struct finder **out, struct error *err)
{
    if (!*config->place)
        return error_set(err, -EINVAL, "write the file's name after the @");
    int rc = create(config, NULL, LIST_PERIOD_MS, out, err);
    if (rc == 0)
        finder_of(*out)->path = config->place;
    return rc;
}

/* Returns whether it has taken up a new list. */
static bool read_file(struct hosts_finder *finder, bool afresh)
{
    struct error *trouble = &finder->file_trouble;
    struct hostlist list;
    char *text;

    finder->read_due_ms = clock_now_ms() + FILE_PERIOD_MS;
    if (text_read_file(finder->path, FILE_BYTES_MAX, &text, trouble) < 0) {
        finder->parsed = false;
        return false;
    }
    if (!finder->text || strcmp(text, finder->text) != 0) {
        free(finder->text);
        finder->text = strdup(text);
        finder->parsed = false;
        /* It may be half written, so it counts only once it has read the same twice. */
        if (!afresh) {
            finder->read_due_ms = clock_now_ms() + FILE_SETTLING_MS;
            free(text);
            return false;
        }
    }
    bool wanted = afresh || !finder->parsed;
    if (wanted) {
        trouble->code = 0;
        if (hostlist_parse_lines(text, TRANSPORT_DEFAULT_PORT, &list, trouble) < 0 ||
            hosts_set(&finder->hosts, &list, trouble) < 0)
            (void)error_wrap(trouble, "%s", finder->path);
    }
    finder->parsed = true;
    free(text);
    return wanted && trouble->code == 0;
}

static void tend_file(struct finder *base, bool afresh, struct findings *out)
{
    struct hosts_finder *finder = finder_of(base);

    if (afresh || clock_now_ms() >= finder->read_due_ms)
        out->news = read_file(finder, afresh);
    tend_list(base, afresh, out);
    out->due_ms = MIN(out->due_ms, finder->read_due_ms);
    out->failed = finder->file_trouble.code < 0;
    if (out->failed)
        out->trouble = finder->file_trouble;
}

const struct finder_ops file_finder = {
    .open = open_file, .tend = tend_file, .list = list_hosts, .close = close_finder};

static int open_dns(const struct finder_config *config, struct finder **out, struct error *err)
{
    int rc = create(config, config->place, DNS_PERIOD_MS, out, err);

    if (rc == 0 && finder_of(*out)->hosts.count > 1) {
        close_finder(*out);
        return error_set(err, -EINVAL, "give one name, as dns://NAME:PORT");
    }
    return rc;
}

static void tend_dns(struct finder *base, bool afresh, struct findings *out)
{
    tend_list(base, afresh, out);
    out->failed = out->trouble.code < 0;
}

static bool list_records(struct finder *base, struct member_list *out)
{
    const struct host *host = finder_of(base)->hosts.items;

    *out = (struct member_list){calloc(host->count + 1, sizeof *out->items), host->count};
    for (size_t i = 0; out->items && i < host->count; i++)
        member_set_address(&out->items[i], &host->addresses[i]);
    return out->items;
}

const struct finder_ops dns_finder = {
    .open = open_dns, .tend = tend_dns, .list = list_records, .close = close_finder};
