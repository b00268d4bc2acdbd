#include "cli/host.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/failures.h"
#include "base/units.h"
#include "cli/command.h"
#include "cli/host_files.h"
#include "transport/rdma_host.h"
#include "transport/rdma_ports.h"

#define RELAY_BUFFER_BYTES (32 * MIB) /* a worker alone receives only replicas */
#define LEASED_SHARE_OF_CACHE 4       /* by one mount */
#define STRAGGLERS_MS 2000            /* are waited for once enough workers have answered */
#define POLL_MS 5
#define LISTEN_IN_ESTATE "listen"

/* `folders` gets their whole names, and needs freeing on failure too. */
static int configure_disk(const struct host *host, const struct state_dir *state,
                          struct strings *folders, struct disk_config *disk, struct error *err)
{
    const struct strings *given = &host->settings->disk_folders;

    for (size_t i = 0; i < given->count; i++) {
        const struct whole_path whole = daemon_whole_path(host->working_dir, given->items[i]);

        if (strings_add(folders, err, "%s", whole.text) < 0)
            return err->code;
    }
    *disk = (struct disk_config){folders->items, folders->count, .index_dir = state->path};
    return settings_disk_size(host->settings, &disk->bytes, &disk->percent, err);
}

/* `state` is NULL for a guest, which has no disk tier and does not listen. */
static int start_worker(struct host *host, const struct state_dir *state, struct error *err)
{
    const struct settings *settings = host->settings;
    struct worker_config config = {.sources = &host->edition->sources,
                                   .cache_bytes = settings->cache_bytes,
                                   .pins_dir = state ? state->path : NULL,
                                   .reserve_bytes = settings->reserve_bytes,
                                   .eviction = settings->eviction,
                                   .is_lasting = !host->mount_point && settings->arena_file,
                                   .estate = host->estate};
    char folder[PATH_MAX + 16];
    struct whole_path arena_file;

    if (!state)
        return worker_start(&config, &host->worker, err);
    if (settings->arena_file) {
        arena_file = daemon_whole_path(host->working_dir, settings->arena_file);
        config.arena_file = arena_file.text;
    }
    if (settings->listen) {
        (void)snprintf(folder, sizeof folder, "%s/worker", state->path);
        config.state_dir = folder;
        config.shares_arena = true;
        if (state_load_identity(state, host->estate, &config.id, err) < 0)
            return err->code;
    }

    struct strings disk_folders = {0};
    int rc = configure_disk(host, state, &disk_folders, &config.disk, err);
    if (rc == 0)
        rc = worker_start(&config, &host->worker, err);
    strings_free(&disk_folders);
    return rc;
}

static struct transport_config transport_of(const struct host *host, const char *address)
{
    return (struct transport_config){address, host->settings->transport, host->keys,
                                     &host->settings->rdma};
}

static void announce(const struct host *host)
{
    char offered[32] = "";

    for (enum transport_kind kind = TRANSPORT_RDMA; kind <= TRANSPORT_TCP; kind++) {
        size_t used = strlen(offered);
        if (server_offers(host->server, kind))
            (void)snprintf(offered + used, sizeof offered - used, "%s%s", used > 0 ? ", " : "",
                           transport_names[kind]);
    }
    if (host->settings->no_auth)
        log_warn(
            "with --no-auth, whoever can reach this worker can read its sources, and trace it");
    log_info("listening on %s (%s), with a cache of %s", server_address(host->server), offered,
             units_size(host->settings->cache_bytes).text);
}

/* An heir listens where its predecessor did, even if that was on a port chosen by the kernel. */
static int resolve_listen(struct host *host, struct error *err)
{
    char *bound = NULL;
    size_t size;

    (void)estate_get_bytes(host->estate, LISTEN_IN_ESTATE, &bound, &size, err);
    int rc = server_resolve(bound ?: host->settings->listen, &host->listen, err);
    free(bound);
    return rc;
}

static int start_server(struct host *host, struct error *err)
{
    const struct settings *settings = host->settings;
    const struct server_config config = {.transport = transport_of(host, host->listen.text),
                                         .service = &host->porter.service,
                                         .arena = worker_arena(host->worker),
                                         .leased_bytes_max =
                                             settings->cache_bytes / LEASED_SHARE_OF_CACHE};
    struct addresses bound;

    if (resolve_listen(host, err) < 0)
        return err->code;
    host->porter = (struct porter){worker_service(host->worker), host_reload, host,
                                   config.transport, host->succession};
    int rc = porter_start(&host->porter, err);
    if (rc == 0)
        rc = server_start(&config, &host->server, err);
    if (rc == 0)
        rc = estate_put_bytes(host->estate, LISTEN_IN_ESTATE, server_address(host->server),
                              strlen(server_address(host->server)), err);
    if (rc == 0)
        rc = address_resolve(server_address(host->server), &bound, err);
    return rc < 0 ? rc
                  : members_advertised(settings->advertise, bound.items, &host->advertised, err);
}

static int start_cluster(struct host *host, struct error *err)
{
    const struct settings *settings = host->settings;
    const union address *advertised = host->server ? &host->advertised : NULL;
    const bool reads = host->mount_point || host->is_guest;
    const struct cluster_config config = {.has_members = settings->members.workers,
                                          .own = host->worker,
                                          .advertised = advertised,
                                          .transport = transport_of(host, NULL),
                                          .buffer_bytes =
                                              reads ? settings->buffer_bytes : RELAY_BUFFER_BYTES,
                                          .threads = (unsigned)settings->network_threads,
                                          .silence_ms = settings->worker_timeout_ms,
                                          .patience_ms = settings->worker_patience_ms,
                                          .verifies = settings->verify,
                                          .has_berths = host->is_guest};

    int rc = cluster_start(&config, &host->cluster, err);
    if (rc < 0 || !config.has_members)
        return rc;
    if (host->worker)
        replica_relay_start(&host->relay, host->cluster);
    const struct members_config members = {.settings = &settings->members,
                                           .working_dir = host->working_dir,
                                           .advertised = advertised,
                                           .worker_id =
                                               host->worker ? worker_identity(host->worker).id : 0,
                                           .changed = cluster_set_members,
                                           .owner = host->cluster,
                                           .is_patient = estate_is_inherited(host->estate)};
    return members_start(&members, &host->members, err);
}

/* Anybody may ask, so the cause holds only counts. A worker serves without its fellows. */
static enum health judge_health(void *arg, struct error *cause)
{
    const struct host *host = arg;

    if (!host->is_running) {
        error_set(cause, -EAGAIN, "it is starting or stopping");
        return HEALTH_DOWN;
    }
    if (!host->mount_point)
        return HEALTH_OK;

    struct census census = cluster_census(host->cluster);
    if (census.up > 0 && census.down == 0)
        return HEALTH_OK;
    error_set(cause, -ENOTCONN, "%zu of %zu workers are up", census.up, census.members);
    return census.up > 0 || host->settings->origin_fallback == FALLBACK_ON ? HEALTH_DEGRADED
                                                                           : HEALTH_DOWN;
}

static int start_metrics(struct host *host, struct error *err)
{
    const struct exporter_config config = {host->settings->metrics, judge_health, host};

    vitals_note_config(&host->vitals, host->settings, &host->edition->sources);
    vitals_start(&host->vitals, host->mount_point ? "mount" : "worker",
                 estate_generation(host->estate));
    metrics_register(&host->rdma_ports, rdma_ports_collect);
    int rc = config.address ? exporter_start(&config, &host->exporter, err) : 0;
    if (rc == 0 || !estate_is_inherited(host->estate))
        return rc;
    log_warn("going on without metrics: %s", err->text);
    return 0;
}

/* Before all else, since only this process is told, and it may fail to start. */
static void note_predecessor(const char *end)
{
    if (!*end)
        return;
    log_warn("taking over, since %s", end);
    failures_note(
        &(struct failure){.op = "serve", .path = "", .code = -ECONNABORTED, .cause = end});
}

int host_start(struct host *host, const struct state_dir *state, struct error *err)
{
    const struct settings *settings = host->settings;

    note_predecessor(host->succession->end);
    if (rdma_host_prepare(&settings->rdma, settings->transport, settings->listen,
                          settings->members.workers, err) < 0)
        return err->code;
    if (chdir("/") < 0) /* so as to keep no filesystem busy */
        return error_sys(err, -errno, "cannot change to /");
    if (start_metrics(host, err) < 0)
        return err->code;
    if (settings_have_worker(settings) && start_worker(host, state, err) < 0)
        return err->code;
    daemon_hold_signals();
    if (settings->listen && start_server(host, err) < 0)
        return err->code;
    if ((host->mount_point || settings->members.workers) && start_cluster(host, err) < 0)
        return err->code;
    return 0;
}

int host_fail(const struct host *host, const struct error *cause)
{
    return host->is_misused ? misused("%s", cause->text) : fail(cause);
}

int host_start_guest(struct host *host, struct error *err)
{
    if (settings_have_worker(host->settings) && start_worker(host, NULL, err) < 0)
        return err->code;
    return start_cluster(host, err) < 0 ? err->code : host_await_workers(host, NULL, err);
}

static int explain_shortfall(struct host *host, struct census census, struct error *err)
{
    const struct settings *settings = host->settings;

    if (census.refusing > 0 || members_trouble(host->members, err) == 0)
        cluster_explain(host->cluster, -ENOTCONN, err);
    if (settings->wait_workers > 0 && census.refusing == 0)
        error_wrap(err, "%zu of %ju workers answered in time", census.up,
                   (uintmax_t)settings->wait_workers);
    else if (census.members == 0)
        error_wrap(err, "no worker is known yet (--wait-workers 1 waits for one)");
    return err->code;
}

/* Mounts that begin with the same workers place alike, so the origin is read once. */
int host_await_workers(struct host *host, const struct launcher *launcher, struct error *err)
{
    const struct settings *settings = host->settings;
    size_t wanted = MAX(settings->wait_workers, host->worker ? 0U : 1U);
    int64_t began_ms = clock_now_ms();

    for (int64_t short_ms = began_ms;; clock_sleep_ms(POLL_MS)) {
        struct census census = cluster_census(host->cluster);
        int64_t now_ms = clock_now_ms();
        bool is_hopeless = settings->wait_workers == 0
                               ? census.untried == 0
                               : now_ms - began_ms >= settings->wait_ms ||
                                     (census.refusing > 0 && census.refusing == census.down &&
                                      census.up <= (host->worker ? 1U : 0U));

        if (estate_is_inherited(host->estate) &&
            (census.untried == 0 || now_ms - began_ms >= STRAGGLERS_MS))
            return 0;
        if (census.up >= wanted && (census.untried == 0 || now_ms - short_ms >= STRAGGLERS_MS))
            return 0;
        if (census.up < wanted && is_hopeless)
            return explain_shortfall(host, census, err);
        if (census.up < wanted)
            short_ms = now_ms;
        if (!host->is_guest && (daemon_stop_is_pending() || daemon_is_abandoned(launcher)))
            return error_set(err, -EINTR, "stopped while waiting for workers");
    }
}

void host_begin(struct host *host, struct fs *fs)
{
    pthread_mutex_lock(&host->lock);
    host->fs = fs;
    host->is_running = true;
    pthread_mutex_unlock(&host->lock);
    if (estate_is_inherited(host->estate) && !*host->succession->end)
        log_info("restarted as warmfs " WARMFS_VERSION);
    succession_confirm(host->succession, daemon_request_way);
    if (host->server)
        announce(host);
}

enum daemon_order host_run(struct host *host)
{
    enum daemon_order order;
    struct error logged;

    while ((order = daemon_await_order()) == DAEMON_RELOAD)
        (void)host_reload(host, &logged);
    if (order == DAEMON_STOP)
        host->succession->veto = "it is stopping";
    pthread_mutex_lock(&host->lock);
    host->is_running = false;
    pthread_mutex_unlock(&host->lock);
    return order;
}

void host_close(struct host *host)
{
    exporter_stop(host->exporter);
    metrics_unregister(&host->vitals.collector);
    metrics_unregister(&host->rdma_ports);
    members_stop(host->members);
    cluster_stop(host->cluster);
    worker_stop(host->worker);
    server_stop(host->server);
    porter_stop(&host->porter);
    cluster_free(host->cluster);
    worker_free(host->worker);
    host_forget(host);
}
