/* A connection's life from when it has a client, and what every call shares. */
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "client/library/internal.h"

#define BATCHES_AT_ONCE 64 /* the rest wait in order */

struct error *library_error(void)
{
    static _Thread_local struct error last;

    return &last;
}

const char *warmfs_error(void)
{
    return library_error()->text;
}

int library_blame(struct error *err, const char *action, const char *path)
{
    static const int promised[] = {ENOENT, ENOTDIR, EISDIR, ENAMETOOLONG, EINVAL,
                                   ESTALE, EACCES,  ENOMEM, ECANCELED};
    bool is_promised = false;

    for (size_t i = 0; i < ARRAY_SIZE(promised); i++)
        is_promised |= err->code == -promised[i];
    if (!is_promised)
        err->code = -EIO;
    return error_wrap(err, "%s %s", action, *path ? path : "/");
}

int library_create(struct client *client, struct warmfs **out, struct error *err)
{
    struct warmfs *fs = calloc(1, sizeof *fs);

    if (!fs)
        return error_no_memory(err);
    if (crew_start("warmfs-batch", BATCHES_AT_ONCE, &fs->batchers, err) < 0) {
        free(fs);
        return err->code;
    }
    fs->client = client;
    fs->forks = forks_count();
    fs->holds = 1;
    pthread_mutex_init(&fs->tracts_lock, NULL);
    forks_add_connections(1);
    *out = fs;
    return 0;
}

/* The call counts itself before it looks, and a disconnection does the opposite. */
int library_enter(struct warmfs *fs)
{
    if (!fs)
        return error_set(library_error(), -EINVAL, "there is no connection");
    int rc = forks_check(fs->forks);
    if (rc < 0)
        return rc;
    fs->shards[metrics_shard()].calls++;
    if (!fs->is_closed)
        return 0;
    library_leave(fs);
    return error_set(library_error(), -ECANCELED, "the connection has been closed");
}

void library_leave(struct warmfs *fs)
{
    fs->shards[metrics_shard()].calls--;
}

void library_let_go(struct warmfs *fs)
{
    if (--fs->holds == 0)
        free(fs);
}

static void await_calls(const struct warmfs *fs)
{
    for (size_t i = 0; i < ARRAY_SIZE(fs->shards); i++)
        while (fs->shards[i].calls > 0)
            clock_sleep_ms(1);
}

/* Until they have all left, calls may start trips, which fail at once. */
static void take_apart(void *arg)
{
    struct warmfs *fs = arg;

    client_stop(fs->client);
    await_calls(fs);
    crew_stop(fs->batchers);
    cluster_drain(client_cluster(fs->client));
    tracts_clear(fs);
    client_free(fs->client);
    fs->release(fs->owner);
    forks_add_connections(-1);
}

/* A child has none of the threads that could take it apart, and must leave its parent's links. */
void warmfs_disconnect(struct warmfs *fs)
{
    if (!fs || fs->forks != forks_count())
        return;
    fs->is_closed = true;
    forks_run_apart(take_apart, fs);
    library_let_go(fs);
}

int64_t warmfs_counter(struct warmfs *fs, const char *name)
{
    bool is_direct = name && strcmp(name, "direct_bytes") == 0;
    uint64_t sum = 0;

    if (!is_direct && !(name && strcmp(name, "copied_bytes") == 0))
        return error_set(library_error(), -ENOENT, "there is no counter \"%s\"", name ?: "");
    int rc = library_enter(fs);
    if (rc < 0)
        return rc;
    for (size_t i = 0; i < ARRAY_SIZE(fs->shards); i++)
        sum += is_direct ? fs->shards[i].direct_bytes : fs->shards[i].copied_bytes;
    library_leave(fs);
    return (int64_t)sum;
}
