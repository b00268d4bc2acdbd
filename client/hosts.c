#include "client/hosts.h"

#include <netdb.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"

/* A look-up that takes longer counts as failed, though its answer is still taken. */
#define PATIENCE_MS 2000
#define RETRY_FIRST_MS 500
#define RETRY_LONGEST_MS 5000

int hosts_init(struct hosts *hosts, int64_t period_ms, int wake_fd, struct error *err)
{
    *hosts = (struct hosts){.period_ms = period_ms, .due_ms = FOREVER_MS};
    return resolver_create(wake_fd, &hosts->resolver, err);
}

static void free_items(struct hosts *hosts)
{
    for (size_t i = 0; i < hosts->count; i++) {
        resolver_drop(hosts->resolver, hosts->items[i].lookup);
        free(hosts->items[i].addresses);
        free(hosts->items[i].name);
    }
    free(hosts->items);
}

void hosts_free(struct hosts *hosts)
{
    free_items(hosts);
    if (hosts->resolver)
        resolver_destroy(hosts->resolver);
    *hosts = (struct hosts){0};
}

static struct host new_host(const char *name)
{
    struct host host = {0};
    union address address;

    /* Without the memory, it is looked up as names are. */
    if (hostlist_is_numeric(name, &address) && (host.addresses = malloc(sizeof address))) {
        host.addresses[host.count++] = address;
        host.due_ms = FOREVER_MS;
    }
    return host;
}

int hosts_set(struct hosts *hosts, struct hostlist *list, struct error *err)
{
    struct host *items = calloc(list->count, sizeof *items);
    size_t old = 0;

    if (!items) {
        hostlist_free(list);
        return error_no_memory(err);
    }
    hosts->due_ms = FOREVER_MS;
    for (size_t i = 0; i < list->count; i++) {
        char *name = list->names[i];

        while (old < hosts->count && hostlist_order(hosts->items[old].name, name) < 0)
            old++;
        if (old < hosts->count && strcmp(hosts->items[old].name, name) == 0) {
            items[i] = hosts->items[old];
            hosts->items[old] = (struct host){.name = items[i].name};
        } else {
            items[i] = new_host(name);
        }
        items[i].name = name;
        list->names[i] = NULL;
        hosts->due_ms = MIN(hosts->due_ms, items[i].due_ms);
    }
    free_items(hosts);
    hosts->items = items;
    hosts->count = list->count;
    hostlist_free(list);
    return 0;
}

/* Name servers rotate their records, which is no change. */
static bool has_the_same(const struct host *host, const struct resolution *answer)
{
    const size_t size = sizeof *host->addresses;
    const size_t total = host->count * size;

    if (host->count != answer->count)
        return false;
    for (size_t i = 0; i < host->count; i++) {
        if (!memmem(host->addresses, total, &answer->addresses[i], size) ||
            !memmem(answer->addresses, total, &host->addresses[i], size))
            return false;
    }
    return true;
}

/* Returns whether the addresses have changed. */
static bool note_answer(const struct hosts *hosts, struct host *host, struct resolution answer)
{
    int64_t longest_ms = MIN(RETRY_LONGEST_MS, hosts->period_ms);

    host->lookup = NULL;
    host->failure = answer.failure;
    host->retry_ms = answer.failure ? MIN(MAX(2 * host->retry_ms, RETRY_FIRST_MS), longest_ms) : 0;
    host->due_ms = clock_now_ms() + (answer.failure ? host->retry_ms : hosts->period_ms);
    if (answer.failure || has_the_same(host, &answer)) {
        free(answer.addresses);
        return false;
    }
    free(host->addresses);
    host->addresses = answer.addresses;
    host->count = answer.count;
    return true;
}

static void ask(const struct hosts *hosts, struct host *host)
{
    host->lookup = resolver_ask(hosts->resolver, host->name);
    host->due_ms = clock_now_ms() + PATIENCE_MS;
    if (!host->lookup)
        host->failure = EAI_MEMORY;
}

bool hosts_tend(struct hosts *hosts, bool all)
{
    const int64_t now_ms = clock_now_ms();
    bool changed = false;

    hosts->due_ms = FOREVER_MS;
    hosts->asking = false;
    for (size_t i = 0; i < hosts->count; i++) {
        struct host *host = &hosts->items[i];
        struct resolution answer;

        if (host->lookup && resolver_take(hosts->resolver, host->lookup, &answer))
            changed |= note_answer(hosts, host, answer);
        if (!host->lookup && host->due_ms != FOREVER_MS && (all || now_ms >= host->due_ms))
            ask(hosts, host);
        if (host->lookup && now_ms >= host->due_ms) {
            host->failure = EAI_AGAIN;
            continue;
        }
        hosts->asking |= host->lookup != NULL;
        hosts->due_ms = MIN(hosts->due_ms, host->due_ms);
    }
    return changed;
}

int hosts_trouble(const struct hosts *hosts, struct error *err)
{
    const struct host *first = NULL;
    char others[48] = "";
    size_t failed = 0;

    for (size_t i = 0; i < hosts->count; i++) {
        if (hosts->items[i].failure && failed++ == 0)
            first = &hosts->items[i];
    }
    if (!first)
        return 0;
    if (failed > 1)
        (void)snprintf(others, sizeof others, ", or %zu more", failed - 1);
    return error_set(err, -EHOSTUNREACH, "cannot find the host \"%.*s\" (%s)%s",
                     (int)(strrchr(first->name, ':') - first->name), first->name,
                     gai_strerror(first->failure), others);
}
