/* Starts and stops a catalog. lookup.c and listing.c answer its questions. */
#include <stdlib.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "cache/amend.h"
#include "cache/errand.h"

struct rename_call {
    struct names *names;
    const struct renaming *renaming;
    struct error *err;
    int rc;
};

int catalog_start(const struct catalog_config *config, struct catalog **out, struct error *err)
{
    struct catalog *catalog =
        calloc(1, sizeof *catalog + config->source_count * sizeof *catalog->sources);

    if (!catalog)
        return error_no_memory(err);
    catalog->config = *config;
    pthread_mutex_init(&catalog->lock, NULL);
    TAILQ_INIT(&catalog->watched);
    for (size_t i = 0; i < config->source_count; i++)
        catalog->sources[i].refreshed_ns = NODE_NEVER;

    int rc = loop_start("catalog", &catalog->recorder, err);
    if (rc == 0)
        catalog->ticker = evtimer_new(loop_base(catalog->recorder), errands_watch, catalog);
    if (rc == 0 && !catalog->ticker)
        rc = error_no_memory(err);
    if (rc < 0)
        catalog_stop(catalog);
    else
        *out = catalog;
    return rc;
}

static void free_ticker(void *arg)
{
    struct catalog *catalog = arg;

    event_free(catalog->ticker);
    catalog->ticker = NULL;
}

void catalog_stop(struct catalog *catalog)
{
    if (!catalog)
        return;
    if (catalog->ticker)
        loop_call(catalog->recorder, free_ticker, catalog);
    loop_stop(catalog->recorder);
    free(catalog);
}

void catalog_distrust_upstream(struct catalog *catalog, uint32_t source)
{
    catalog->sources[source].refreshed_ns = clock_now_ns();
}

void catalog_begin_move(struct catalog *catalog, struct catalog_move *move)
{
    STAILQ_INIT(&move->put_off);
    catalog_lock(catalog);
    LIST_INSERT_HEAD(&catalog->moves, move, link);
    catalog_unlock(catalog);
}

void catalog_end_move(struct catalog *catalog, struct catalog_move *move)
{
    catalog_lock(catalog);
    LIST_REMOVE(move, link);
    catalog_unlock(catalog);
    for (struct task *answer; (answer = STAILQ_FIRST(&move->put_off));) {
        STAILQ_REMOVE_HEAD(&move->put_off, link);
        loop_post(catalog->recorder, answer);
    }
}

static void run_rename(void *arg)
{
    struct rename_call *call = arg;

    call->rc = namespace_rename(call->names, call->renaming, call->err);
}

int catalog_rename(struct catalog *catalog, const struct renaming *renaming, struct error *err)
{
    struct rename_call call = {catalog->config.names, renaming, err};

    loop_call(catalog->recorder, run_rename, &call);
    return call.rc;
}

/* It ends early once, so that the name is asked for again while it can be renewed unnoticed. */
int64_t catalog_valid_ms(const struct catalog *catalog, const struct node *node)
{
    int64_t ttl_ms = source_of(catalog, node)->ttl_ms;
    int64_t left_ms = ttl_ms - node_age_ms(node->seen_ns);

    if (node->stale || left_ms < 0)
        return 0;
    return left_ms > renewal_lead_ms(ttl_ms) ? left_ms - renewal_lead_ms(ttl_ms) : left_ms;
}

int catalog_get_directory(struct catalog *catalog, uint64_t ino, struct node_copy *out,
                          struct error *err)
{
    int rc = namespace_get(catalog->config.names, ino, out, err);

    if (rc == 0 && !S_ISDIR(out->node.entry.mode))
        return error_set(err, -ENOTDIR, "/%s is not a directory", out->node.path);
    return rc;
}

void waiter_tell_node(const struct waiter *waiter, struct catalog *catalog, const struct node *node)
{
    waiter->done(waiter->arg,
                 &(struct catalog_answer){node, NULL, catalog_valid_ms(catalog, node)});
}

void waiter_tell_error(const struct waiter *waiter, const struct error *err)
{
    waiter->done(waiter->arg, &(struct catalog_answer){.error = err});
}
