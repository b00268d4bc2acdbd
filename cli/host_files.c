/* What a host reads from files, at its start and on each reload: sources, keys and members. */
#include "cli/host_files.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "cli/bequest.h"

#define REDIAL_MS 3000
#define POLL_MS 5

/* A mount that lay within its own source would wait for itself, and hold itself without end. */
static int check_not_nested(const struct host *host, const struct sources *sources,
                            struct error *err)
{
    for (size_t i = 0;
         host->mount_point && settings_have_worker(host->settings) && i < sources->count; i++) {
        const struct source *source = &sources->items[i];
        if (source->kind == SOURCE_LOCAL && path_below(source->prefix, host->mount_point + 1))
            return error_set(err, -EINVAL,
                             "the mount point %s lies in the source /%s; choose one outside it",
                             host->mount_point, source->prefix);
    }
    return 0;
}

/* Returns 1 if a mount would write to any of them. A worker passes over `rw`. */
static int check_writes(const struct host *host, const struct sources *sources, struct error *err)
{
    int rc = 0;

    for (size_t i = 0; host->mount_point && rc >= 0 && i < sources->count; i++) {
        const struct source *source = &sources->items[i];

        if (!source->settings.rw)
            continue;
        rc = 1;
        if (source->kind == SOURCE_HTTP)
            rc = error_set(err, -EINVAL,
                           "a web folder cannot be written; --rw is for buckets and directories");
        else if (source->settings.manifest)
            rc =
                error_set(err, -EINVAL,
                          "--rw does not go with --manifest, which would not show what is written");
        else if (host->is_running && !host->writes)
            rc =
                error_set(err, -EINVAL, "a read-only mount cannot become writable; mount it again");
        if (rc < 0 && source->name)
            error_wrap(err, "[%s]", source->name);
    }
    return rc;
}

static void free_editions(struct edition *edition)
{
    for (struct edition *earlier; edition; edition = earlier) {
        earlier = edition->earlier;
        sources_free(&edition->sources);
        free(edition);
    }
}

/* On failure too, `out` needs freeing. */
static int read_sources(const struct host *host, struct edition **out, struct error *err)
{
    const struct settings *settings = host->settings;
    const struct strings *flags = &settings->source_flags;

    *out = calloc(1, sizeof **out);
    if (!*out)
        return error_no_memory(err);
    struct sources *sources = &(*out)->sources;
    int rc = host->mount_source ? sources_add(sources, NULL, host->mount_source, flags, err) : 0;
    if (rc == 0 && settings->sources_file)
        rc = sources_read_file(sources, settings->sources_file, flags, err);
    for (size_t i = 0; rc == 0 && i < settings->source_urls.count; i++)
        rc = sources_add(sources, NULL, settings->source_urls.items[i], flags, err);
    return rc;
}

static struct bequest bequest_of(struct host *host)
{
    return (struct bequest){host->working_dir, &host->settings->source_flags,
                            &host->edition->sources, &host->keys, &host->writes};
}

static int leave_bequest(struct host *host, struct error *err)
{
    const struct bequest bequest = bequest_of(host);

    return bequest_leave(&bequest, host->estate, err);
}

static int take_bequest(struct host *host, struct error *err)
{
    host->edition = calloc(1, sizeof *host->edition);
    if (!host->edition)
        return error_no_memory(err);

    const struct bequest bequest = bequest_of(host);
    return bequest_take(&bequest, host->estate, err);
}

/* A guest makes no key, which no worker that runs could know. */
static int read_keys(struct host *host, struct error *err)
{
    const struct settings *settings = host->settings;

    if (host->is_guest && !settings->no_auth)
        return state_find_keys(settings->key_file, &host->keys, err);
    return state_load_keys(settings, &host->keys, err);
}

int host_read(struct host *host, struct error *err)
{
    const struct settings *settings = host->settings;

    pthread_mutex_init(&host->lock, NULL);
    if (estate_is_inherited(host->estate))
        return take_bequest(host, err);
    if (!getcwd(host->working_dir, sizeof host->working_dir))
        strcpy(host->working_dir, "/");
    int rc = read_sources(host, &host->edition, err);
    if (rc == 0)
        rc = check_writes(host, &host->edition->sources, err);
    host->writes = rc > 0;
    host->is_misused = settings_is_mistake(rc);
    rc = MIN(rc, 0);
    if (rc == 0 && (settings->members.workers || settings->listen || settings->key_file))
        rc = read_keys(host, err);
    if (rc == 0)
        settings_note_idle_flags(settings, &host->edition->sources);
    return rc < 0 ? rc : leave_bequest(host, err);
}

int host_check_mount_point(struct host *host, struct error *err)
{
    int rc = check_not_nested(host, &host->edition->sources, err);

    host->is_misused = rc < 0;
    return rc;
}

/* A mount's one SOURCE is the top of its tree, and cannot change. */
static int read_again(struct host *host, struct keyring **keys, struct edition **edition,
                      struct error *err)
{
    int rc = chdir(host->working_dir) < 0 && errno != ENOENT
                 ? error_sys(err, -errno, "cannot change to %s", host->working_dir)
                 : 0;

    if (rc == 0 && host->keys)
        rc = state_load_keys(host->settings, keys, err);
    if (rc == 0 && !host->mount_source)
        rc = read_sources(host, edition, err);
    if (chdir("/") < 0)
        log_warn("cannot change to /");
    if (rc < 0 || !*edition)
        return rc;
    if (check_writes(host, &(*edition)->sources, err) < 0)
        return err->code;
    return check_not_nested(host, &(*edition)->sources, err);
}

/* The worker goes first, since the mount may ask it about a new source. */
static int serve_sources(struct host *host, const struct sources *sources, struct error *err)
{
    struct error ignored; /* the old under-stores are still open */

    if (host->worker && worker_set_sources(host->worker, sources, err) < 0)
        return err->code;
    int rc = host->fs ? host->show_sources(host->fs, sources, err) : 0;
    if (rc < 0 && host->worker)
        (void)worker_set_sources(host->worker, &host->edition->sources, &ignored);
    return rc;
}

static int change_sources(struct host *host, struct edition *edition, struct error *err)
{
    if (!edition || sources_equal(&edition->sources, &host->edition->sources)) {
        free_editions(edition);
        return serve_sources(host, &host->edition->sources, err);
    }
    int rc = serve_sources(host, &edition->sources, err);
    struct edition **place = rc == 0 ? &host->edition : &host->edition->earlier;
    edition->earlier = *place;
    *place = edition;
    return rc;
}

/* An etcd or a name server that is out of reach is no fault of a file. */
static int reload_members(struct host *host, struct error *err)
{
    int rc = host->members ? members_reload(host->members, err) : 0;

    return rc == -EHOSTUNREACH ? 0 : rc;
}

/* The workers may take only the new key, and may have to be asked about a new source. */
static void await_redials(struct host *host)
{
    int64_t end_ms = clock_now_ms() + REDIAL_MS;

    while (cluster_census(host->cluster).refusing > 0 && clock_now_ms() < end_ms)
        clock_sleep_ms(POLL_MS);
}

static int reload(struct host *host, struct error *err)
{
    struct edition *edition = NULL;
    struct keyring *keys = NULL;

    int rc = read_again(host, &keys, &edition, err);
    if (rc == 0)
        rc = reload_members(host, err);
    if (rc < 0) {
        free_editions(edition);
        keyring_free(keys);
        return rc;
    }
    bool needs_keys_first = keys && host->fs && cluster_census(host->cluster).refusing > 0;
    if (needs_keys_first) {
        keyring_swap(host->keys, keys);
        await_redials(host);
    }
    rc = change_sources(host, edition, err);
    if (keys && needs_keys_first == (rc < 0)) /* to take them back, or else to take them on */
        keyring_swap(host->keys, keys);
    keyring_free(keys);
    vitals_note_config(&host->vitals, host->settings, &host->edition->sources);
    if (rc == 0 && leave_bequest(host, err) < 0)
        log_warn("a restart would undo this reload: %s", err->text);
    return rc;
}

int host_reload(void *arg, struct error *err)
{
    struct host *host = arg;

    pthread_mutex_lock(&host->lock);
    int rc =
        host->is_running ? reload(host, err) : error_set(err, -EIO, "it is starting or stopping");
    pthread_mutex_unlock(&host->lock);
    if (rc == 0) {
        log_info("reloaded");
        return 0;
    }
    error_wrap(err, "not reloaded");
    log_error("%s", err->text);
    return err->code = -EINVAL;
}

void host_forget(struct host *host)
{
    keyring_free(host->keys);
    free_editions(host->edition);
}
