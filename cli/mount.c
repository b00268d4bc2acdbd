/* warmfs mount. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "cli/command.h"
#include "cli/formats.h"
#include "cli/host.h"
#include "fs/mount_point.h"
#include "fs/premount.h"
#include "fs/readiness.h"
#include "fs/supervisor.h"

#define MOUNT_POINT_IN_ESTATE "mount-point"
#define MAKING_WAY_S 60

struct mounting {
    struct settings settings;
    struct strings operands;
    struct succession succession;
    struct launcher launcher;
    struct ward *ward;
    struct host host;
    struct state_dir staging; /* only if it takes writes */
    char mount_point[PATH_MAX];
    char label[SOURCE_URL_MAX];
};

static int check_usage(struct mounting *mounting)
{
    struct settings *settings = &mounting->settings;
    struct error err;

    if (mounting->operands.count != (settings->sources_file ? 1 : 2))
        return misused("give a SOURCE and a MOUNTPOINT, or --sources FILE and a MOUNTPOINT");
    if ((!estate_is_inherited(mounting->succession.estate) &&
         settings_read_source_flags(settings, &err) < 0) ||
        settings_check(settings, true, &err) < 0)
        return misused("%s", err.text);
    return COMMAND_CONTINUE;
}

/* Others are told the flags, so that they can mount or connect the same way from any directory. */
static int make_flags_absolute(struct settings *settings, const char *working_dir,
                               struct error *err)
{
    const struct members_settings *members = &settings->members;
    const struct {
        const char *lead, *path;
    } files[] = {
        {"--key-file=", settings->key_file},
        {"--workers=@", members->workers && *members->workers == '@' ? members->workers + 1 : NULL},
        {"--etcd-ca-file=", members->etcd_ca_file},
        {"--etcd-cert-file=", members->etcd_cert_file},
        {"--etcd-key-file=", members->etcd_key_file},
        {"--etcd-password-file=", members->etcd_password_file},
    };

    for (size_t i = 0; i < ARRAY_SIZE(files); i++)
        if (files[i].path && *files[i].path && *files[i].path != '/' &&
            strings_add(&settings->mount_flags, err, "%s%s/%s", files[i].lead, working_dir,
                        files[i].path) < 0)
            return err->code;
    return 0;
}

static bool takes_writes(const struct mounting *mounting)
{
    return mounting->host.writes && !mounting->settings.read_only;
}

static int claim_mount_point(const char *given, struct estate *estate, char real[PATH_MAX],
                             struct error *err)
{
    if (!premount_is_named(given))
        return mount_point_check(given, real, err);
    (void)snprintf(real, PATH_MAX, "%s", given);
    return premount_adopt(given, estate, err);
}

/* An heir must not look at its mount point, since nobody answers there yet. */
static int find_mount_point(struct mounting *mounting, struct error *err)
{
    const struct strings *operands = &mounting->operands;
    struct estate *estate = mounting->succession.estate;
    char *real = mounting->mount_point;
    char *kept;
    size_t size;

    if (!estate_is_inherited(estate)) {
        int rc = claim_mount_point(operands->items[operands->count - 1], estate, real, err);
        return rc < 0 ? rc
                      : estate_put_bytes(estate, MOUNT_POINT_IN_ESTATE, real, strlen(real), err);
    }
    if (estate_get_bytes(estate, MOUNT_POINT_IN_ESTATE, &kept, &size, err) < 0)
        return err->code;
    (void)snprintf(real, PATH_MAX, "%s", kept);
    free(kept);
    return 0;
}

static int prepare(struct mounting *mounting, struct error *err)
{
    const struct strings *operands = &mounting->operands;
    const char *file = mounting->settings.sources_file;
    struct host *host = &mounting->host;

    *host =
        (struct host){&mounting->settings, file ? NULL : operands->items[0], mounting->mount_point,
                      &mounting->succession, mounting->succession.estate};
    host->show_sources = fs_set_sources;
    int rc = host_read(host, err);
    if (rc == 0)
        rc = find_mount_point(mounting, err);
    if (rc == 0)
        rc = host_check_mount_point(host, err);
    if (rc < 0)
        return rc;
    const struct source *first = host->edition->sources.items;
    if (file)
        (void)snprintf(mounting->label, sizeof mounting->label, "%s", file);
    else
        source_format_url(mounting->label, first->store, first->prefix);
    return make_flags_absolute(&mounting->settings, host->working_dir, err);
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
        .writes = takes_writes(mounting),
        .salt = settings->cache_salt,
        .estate = mounting->host.estate,
    };
    struct fs_config config = {
        .estate = mounting->host.estate,
        .succession = &mounting->succession,
        .ward = mounting->ward,
        .hang_ms = settings->hang_ms,
        .state_dir = state_dir,
        .mount_point = mounting->mount_point,
        .label = settings->fsname ?: mounting->label,
        .allow_other = settings->allow_other,
        .noexec = settings->noexec,
        .direct_io = settings->direct_io,
        .staging.folder = takes_writes(mounting) ? mounting->staging.path : NULL,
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

static bool announce(struct mounting *mounting)
{
    char through[1024];
    char message[2048];

    describe_workers(mounting->host.cluster, through, sizeof through);
    (void)snprintf(message, sizeof message, "mounted %.400s on %.400s, through %s%s",
                   mounting->label, mounting->mount_point, through,
                   note_idle_flag(&mounting->settings));
    return daemon_report(&mounting->launcher, EXIT_DONE, message);
}

static int start_log(const struct mounting *mounting, const struct state_dir *state,
                     struct error *err)
{
    return daemon_start_log(&mounting->settings, mounting->host.working_dir,
                            mounting->settings.foreground ? NULL : state->path, err);
}

static int claim_folders(struct mounting *mounting, struct state_dir *state, struct error *err)
{
    const struct settings *settings = &mounting->settings;
    struct estate *estate = mounting->host.estate;
    struct state_dir *staging = &mounting->staging;
    bool is_heir = estate_is_inherited(estate);

    int rc = is_heir
                 ? state_dir_take(estate, STATE_IN_ESTATE, state, err)
                 : state_dir_claim(settings->state_dir, "mount", mounting->mount_point, state, err);
    if (rc == 0)
        rc = state_dir_keep(state, estate, STATE_IN_ESTATE, err);
    if (rc == 0)
        rc = formats_check_state(&mounting->host, state, err);
    if (rc < 0 || !takes_writes(mounting))
        return rc;
    rc = is_heir ? state_dir_take(estate, STAGING_IN_ESTATE, staging, err)
                 : state_claim_staging(settings->staging_dir, state, mounting->mount_point, staging,
                                       err);
    if (rc == 0)
        rc = formats_check_staging(staging->path, err);
    return rc < 0 ? rc : state_dir_keep(staging, estate, STAGING_IN_ESTATE, err);
}

/* It ends as a crash would, so that there is one way to take over and it is always in use. */
static void make_way(struct mounting *mounting, struct fs *fs)
{
    ward_tell(mounting->ward, NOTE_PASSING, "");
    alarm(MAKING_WAY_S);
    fs_make_way(fs);
    if (!ward_is_orphan(mounting->ward))
        _exit(EXIT_DONE);
    alarm(0);
}

static void reign(struct mounting *mounting, struct fs *fs)
{
    ward_tell(mounting->ward, NOTE_SERVING, "");
    host_begin(&mounting->host, fs);
    ward_tell(mounting->ward, NOTE_READY, "");
    if (!estate_is_inherited(mounting->host.estate) && !announce(mounting))
        daemon_request_stop();
    if (host_run(&mounting->host) == DAEMON_MAKE_WAY)
        make_way(mounting, fs);
    ward_tell(mounting->ward, NOTE_STOPPING, "");
    fs_stop(fs);
    log_info("unmounted %s", mounting->mount_point);
}

/* Cleaning up would remove what the next heir needs. */
static _Noreturn void decline(struct mounting *mounting, const struct error *cause)
{
    log_error("cannot take over: %s", cause->text);
    if (mounting->ward)
        ward_tell(mounting->ward, NOTE_FAILED, cause->text);
    _exit(EXIT_FAILED);
}

static int start_serving(struct mounting *mounting, struct state_dir *state, struct fs **fs,
                         struct error *err)
{
    int rc = estate_is_inherited(mounting->succession.estate) ? prepare(mounting, err) : 0;

    if (rc == 0)
        rc = claim_folders(mounting, state, err);
    if (rc == 0)
        rc = start_log(mounting, state, err);
    if (rc == 0)
        rc = host_start(&mounting->host, state, err);
    if (rc == 0)
        rc = host_await_workers(&mounting->host, &mounting->launcher, err);
    return rc < 0 ? rc : start_fs(mounting, state->path, fs, err);
}

/* Whoever started it in front takes the supervisor for the mount, and may start another. */
static void on_orphaned(void *arg)
{
    struct mounting *mounting = arg;

    mounting->succession.veto = "its supervisor has gone";
    if (mounting->succession.has_served)
        log_warn("the supervisor has gone, so this process will have no heir");
    if (mounting->settings.foreground)
        daemon_request_stop();
}

static int serve(struct mounting *mounting)
{
    const struct ward_config config = {mounting->succession.estate, on_orphaned, mounting};
    struct state_dir state = {.lock = -1};
    struct fs *fs = NULL;
    struct error err;

    daemon_prepare();
    int rc = ward_start(&config, &mounting->ward, &err);
    if (rc == 0)
        rc = start_serving(mounting, &state, &fs, &err);
    if (rc == 0)
        reign(mounting, fs);
    else if (estate_is_inherited(config.estate))
        decline(mounting, &err);
    else
        daemon_report(&mounting->launcher, EXIT_FAILED, err.text);
    host_close(&mounting->host);
    state_dir_release(&mounting->staging);
    state_dir_release(&state);
    ward_stop(mounting->ward);
    return rc < 0 ? EXIT_FAILED : EXIT_DONE;
}

static void on_serving(void *launcher)
{
    daemon_forget_launcher(launcher);
}

/* The log is the serving process's for as long as there is one. */
static void report_last_words(struct mounting *mounting, const struct error *cause)
{
    struct state_dir state;
    struct error ignored; /* there is nowhere else to say it */

    if (state_dir_take(mounting->succession.estate, STATE_IN_ESTATE, &state, &ignored) == 0 &&
        (!mounting->settings.foreground || mounting->settings.log_file) &&
        start_log(mounting, &state, &ignored) == 0 && mounting->launcher.pipe < 0)
        log_error("%s", cause->text);
    if (mounting->settings.foreground || mounting->launcher.pipe >= 0)
        daemon_report(&mounting->launcher, EXIT_FAILED, cause->text);
    state_dir_release(&state);
}

static int start(struct mounting *mounting)
{
    const struct supervisor_config config = {&mounting->succession, mounting->mount_point,
                                             mounting->settings.hang_ms, on_serving,
                                             &mounting->launcher};
    struct error err = {0};

    /* One that goes into the background is a part of somebody's job, and not the service. */
    int rc =
        readiness_adopt(mounting->settings.foreground ? config.succession->estate : NULL, &err);
    int status =
        rc < 0 || prepare(mounting, &err) < 0 ? host_fail(&mounting->host, &err) : COMMAND_CONTINUE;
    if (status == COMMAND_CONTINUE && !mounting->settings.foreground)
        status = daemon_fork(&mounting->launcher, mounting->succession.estate);
    if (status == COMMAND_CONTINUE) {
        err.code = 0;
        status = supervisor_run(&config, &err);
        if (status == SUPERVISOR_IN_WARD)
            return serve(mounting);
        if (err.code < 0)
            report_last_words(mounting, &err);
    }
    host_close(&mounting->host);
    return status;
}

/* An heir has no log yet, and perhaps no standard error. */
static void decline_flags(struct estate *estate)
{
    int cord = estate_get(estate, CORD_IN_ESTATE);

    if (cord < 0)
        return;
    (void)cord_send(cord, NOTE_FAILED, "it does not take the same flags", -1);
    close(cord);
}

static int run(const struct command *command, char *const *args)
{
    struct option_group groups[SETTINGS_GROUPS_MAX];
    struct mounting mounting = {.launcher = LAUNCHER_NONE, .staging.lock = -1};

    settings_for_mount(&mounting.settings, groups);
    int status =
        command_parse_for_heirs(command, groups, args, &mounting.operands, &mounting.succession);
    if (status == COMMAND_CONTINUE)
        status = check_usage(&mounting);
    if (status == COMMAND_CONTINUE)
        status = (estate_is_inherited(mounting.succession.estate) ? serve : start)(&mounting);
    else
        decline_flags(mounting.succession.estate);

    succession_end(&mounting.succession);
    strings_free(&mounting.operands);
    settings_free(&mounting.settings);
    return status;
}

const struct command mount_command = {
    .name = "mount",
    .purpose = "mount a bucket, web folder or directory",
    .usage = "  warmfs mount SOURCE MOUNTPOINT\n"
             "  warmfs mount --sources FILE MOUNTPOINT\n",
    .summary = "Mounts a source, read-only unless it has --rw, and returns once the mount answers.",
    .examples =
        "  # A public bucket, with a cache in this process\n"
        "  warmfs mount s3://datasets/imagenet /mnt/data --no-sign-request --cache-size 64G\n"
        "  # Through a cluster's workers\n"
        "  warmfs mount s3://datasets/imagenet /mnt/data --workers 'gpu[01-16]' --key-file "
        "cluster.key\n"
        "  # For checkpoints, on another S3 server\n"
        "  warmfs mount s3://runs/exp7 /mnt/runs --rw --endpoint https://s3.example.com\n",
    .run = run,
    .other_operands = 1,
};
