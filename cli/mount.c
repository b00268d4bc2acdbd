/* warmfs mount. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "cli/command.h"
#include "cli/host.h"
#include "fs/mount_point.h"

struct mounting {
    struct settings settings;
    struct strings operands;
    struct host host;
    struct state_dir staging; /* only if the host writes */
    char mount_point[PATH_MAX];
    char label[SOURCE_URL_MAX];
};

static int check_usage(struct mounting *mounting)
{
    struct settings *settings = &mounting->settings;
    struct error err;

    if (mounting->operands.count != (settings->sources_file ? 1 : 2))
        return misused("give a SOURCE and a MOUNTPOINT, or --sources FILE and a MOUNTPOINT");
    if (settings_read_source_flags(settings, &err) < 0 || settings_check(settings, true, &err) < 0)
        return misused("%s", err.text);
    return COMMAND_CONTINUE;
}

/* Others are told the flags, so that they can mount the same way from any directory. */
static int make_key_flag_absolute(struct settings *settings, struct error *err)
{
    char real[PATH_MAX];

    if (!settings->key_file || settings->key_file[0] == '/' || !realpath(settings->key_file, real))
        return 0;
    return strings_add(&settings->mount_flags, err, "--key-file=%s", real);
}

static int prepare(struct mounting *mounting, struct error *err)
{
    const struct strings *operands = &mounting->operands;
    const char *file = mounting->settings.sources_file;
    struct host *host = &mounting->host;

    *host =
        (struct host){&mounting->settings, file ? NULL : operands->items[0], mounting->mount_point};
    int rc = host_read(host, err);
    if (rc == 0)
        rc = mount_point_check(operands->items[operands->count - 1], mounting->mount_point, err);
    if (rc < 0)
        return rc;
    const struct source *first = host->edition->sources.items;
    if (file)
        (void)snprintf(mounting->label, sizeof mounting->label, "%s", file);
    else
        source_format_url(mounting->label, first->store, first->prefix);
    return make_key_flag_absolute(&mounting->settings, err);
}

static int start_fs(struct mounting *mounting, const char *state_dir, struct fs **out,
                    struct error *err)
{
    const struct settings *settings = &mounting->settings;
    const struct client_config serving = {
        .cluster = mounting->host.cluster,
        .sources = &mounting->host.edition->sources,
        .state_dir = state_dir,
        .prefetch = settings->prefetch == PREFETCH_AUTO,
        .origin_fallback = settings->origin_fallback == FALLBACK_ON,
        .writes = mounting->host.writes,
        .salt = settings->cache_salt,
        .estate = mounting->host.estate,
    };
    struct fs_config config = {
        .estate = mounting->host.estate,
        .state_dir = state_dir,
        .mount_point = mounting->mount_point,
        .label = mounting->label,
        .allow_other = settings->allow_other,
        .direct_io = settings->direct_io,
        .staging.folder = mounting->host.writes ? mounting->staging.path : NULL,
        .warms_writes = settings->warm_writes,
        .ownership = {(uid_t)settings->uid, (gid_t)settings->gid,
                      (mode_t)settings_mode(settings->file_mode),
                      (mode_t)settings_mode(settings->directory_mode)},
        .mount_flags = &settings->mount_flags,
        .keys = mounting->host.keys,
        .ended = daemon_request_stop,
        .reload = host_reload,
        .owner = &mounting->host,
    };
    struct client *client;

    if (settings_staging_size(settings, &config.staging.bytes, &config.staging.percent, err) < 0)
        return err->code;
    int rc = client_start(&serving, &client, err);
    return rc < 0 ? rc : fs_mount(&config, client, out, err);
}

/* Scripts give one set of flags to all their mounts, so these are noted and not refused. */
static const char *note_idle_flag(const struct settings *settings)
{
    for (size_t i = 0; i < settings->mount_flags.count; i++) {
        const char *flag = settings->mount_flags.items[i];
        if (!settings_have_worker(settings) && text_starts_with(flag, "--cache-size="))
            return "; --cache-size is the worker's to set, and has no effect here";
        if (!settings->members.workers && !settings->listen &&
            text_starts_with(flag, "--buffer-size="))
            return "; --buffer-size has no effect without --workers";
    }
    return "";
}

static void describe_workers(struct cluster *cluster, char *out, size_t size)
{
    struct census census = cluster_census(cluster);
    struct peer *peer = cluster_worker(cluster, 0);
    struct error trouble;

    if (!cluster_config(cluster)->has_members) {
        (void)snprintf(out, size, "an embedded worker");
    } else if (census.members == 1 && peer) {
        struct peer_route route = peer_route(peer);
        (void)snprintf(out, size, "worker %s over %s (%s)", peer_member(peer)->name,
                       route.transport, route.reason);
    } else if (census.down == 0 && peer) {
        (void)snprintf(out, size, "%zu workers", census.up);
    } else {
        cluster_explain(cluster, -ENOTCONN, &trouble);
        (void)snprintf(out, size, "%zu of %zu workers; %.800s", census.up, census.members,
                       trouble.text);
    }
    peer_let_go(peer);
}

static bool announce(const struct mounting *mounting, struct launcher *launcher)
{
    char through[1024];
    char message[2048];

    describe_workers(mounting->host.cluster, through, sizeof through);
    (void)snprintf(message, sizeof message, "mounted %.400s on %.400s, through %s%s",
                   mounting->label, mounting->mount_point, through,
                   note_idle_flag(&mounting->settings));
    return daemon_report(launcher, EXIT_DONE, message);
}

static int serve(struct mounting *mounting, struct launcher *launcher)
{
    struct state_dir state;
    struct fs *fs = NULL;
    struct error err;

    daemon_prepare();
    int rc =
        state_dir_claim(mounting->settings.state_dir, "mount", mounting->mount_point, &state, &err);
    if (rc == 0)
        rc = daemon_start_log(launcher, &mounting->settings, state.path, &err);
    if (rc == 0 && mounting->host.writes)
        rc = state_claim_staging(mounting->settings.staging_dir, &state, mounting->mount_point,
                                 &mounting->staging, &err);
    if (rc == 0)
        rc = host_start(&mounting->host, &state, &err);
    if (rc == 0)
        rc = host_await_workers(&mounting->host, launcher, &err);
    if (rc == 0)
        rc = start_fs(mounting, state.path, &fs, &err);
    if (rc < 0) {
        daemon_report(launcher, EXIT_FAILED, err.text);
    } else {
        host_begin(&mounting->host, fs);
        if (!announce(mounting, launcher))
            daemon_request_stop();
        host_run(&mounting->host);
        fs_stop(fs);
        log_info("unmounted %s", mounting->mount_point);
    }
    host_close(&mounting->host);
    state_dir_release(&mounting->staging);
    state_dir_release(&state);
    return rc < 0 ? EXIT_FAILED : EXIT_DONE;
}

static int run(const struct command *command, char *const *args)
{
    struct option_group groups[SETTINGS_GROUPS_MAX];
    struct launcher launcher = LAUNCHER_NONE;
    struct mounting mounting = {.staging.lock = -1};
    struct error err;

    settings_for_mount(&mounting.settings, groups);
    int status = command_parse(command, groups, args, &mounting.operands);
    if (status == COMMAND_CONTINUE)
        status = check_usage(&mounting);
    if (status == COMMAND_CONTINUE && prepare(&mounting, &err) < 0)
        status = fail(&err);
    if (status == COMMAND_CONTINUE && !mounting.settings.foreground)
        status = daemon_fork(&launcher);
    if (status == COMMAND_CONTINUE)
        status = serve(&mounting, &launcher);
    else
        host_close(&mounting.host);

    strings_free(&mounting.operands);
    settings_free(&mounting.settings);
    return status;
}

const struct command mount_command = {
    .name = "mount",
    .usage = "  warmfs mount SOURCE MOUNTPOINT\n"
             "  warmfs mount --sources FILE MOUNTPOINT\n",
    .summary = "Mounts a source, read-only unless it has --rw, and returns once the mount answers.",
    .run = run,
};
