/* warmfs mount. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "cli/command.h"
#include "cli/daemon.h"
#include "cli/state.h"
#include "fs/fs.h"
#include "fs/mount_point.h"

struct mounting {
    struct settings settings;
    struct strings operands;
    struct sources sources;
    struct keyring *keys;
    char mount_point[PATH_MAX];
    char label[SOURCE_URL_MAX];
};

static int check_usage(const struct mounting *mounting)
{
    const struct settings *settings = &mounting->settings;
    struct error err;

    if (mounting->operands.count != (settings->sources_file ? 1 : 2))
        return misused("give a SOURCE and a MOUNTPOINT, or --sources FILE and a MOUNTPOINT");
    if (settings_check(settings, true, &err) < 0)
        return misused("%s", err.text);
    return COMMAND_CONTINUE;
}

static int find_sources(struct mounting *mounting, struct error *err)
{
    const struct settings *settings = &mounting->settings;
    struct sources *sources = &mounting->sources;

    if (settings->sources_file) {
        (void)snprintf(mounting->label, sizeof mounting->label, "%s", settings->sources_file);
        return sources_read_file(sources, settings->sources_file, &settings->source_flags, err);
    }
    int rc = sources_add(sources, NULL, mounting->operands.items[0], &settings->source_flags, err);
    if (rc == 0)
        source_format_url(mounting->label, sources->items[0].store, sources->items[0].prefix);
    return rc;
}

/* A mount that lay within its own source would wait for itself, and hold itself without end. */
static int check_not_nested(const struct mounting *mounting, struct error *err)
{
    for (size_t i = 0; !mounting->settings.workers && i < mounting->sources.count; i++) {
        const struct source *source = &mounting->sources.items[i];
        if (source->kind == SOURCE_LOCAL && path_below(source->prefix, mounting->mount_point + 1))
            return error_set(err, -EINVAL,
                             "the mount point %s lies in the source /%s; choose one outside it",
                             mounting->mount_point, source->prefix);
    }
    return 0;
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

    int rc = find_sources(mounting, err);
    if (rc == 0)
        rc = mount_point_check(operands->items[operands->count - 1], mounting->mount_point, err);
    if (rc == 0)
        rc = check_not_nested(mounting, err);
    if (rc == 0 && mounting->settings.workers)
        rc = state_load_keys(&mounting->settings, &mounting->keys, err);
    if (rc == 0)
        sources_note_idle_flags(&mounting->sources, &mounting->settings.source_flags);
    return rc < 0 ? rc : make_key_flag_absolute(&mounting->settings, err);
}

static int start(const struct mounting *mounting, const char *state_dir, struct fs **out,
                 struct error *err)
{
    const struct settings *settings = &mounting->settings;
    const struct client_config serving = {
        .peer = {.transport = {settings->workers, settings->transport, mounting->keys,
                               &settings->rdma},
                 .buffer_bytes = settings->buffer_bytes,
                 .sources = &mounting->sources,
                 .cache_bytes = settings->cache_bytes,
                 .reserve_bytes = settings->reserve_bytes},
        .state_dir = state_dir,
        .prefetch = settings->prefetch == PREFETCH_AUTO,
        .salt = settings->cache_salt,
    };
    const struct fs_config config = {
        .state_dir = state_dir,
        .mount_point = mounting->mount_point,
        .label = mounting->label,
        .allow_other = settings->allow_other,
        .direct_io = settings->direct_io,
        .ownership = {(uid_t)settings->uid, (gid_t)settings->gid,
                      (mode_t)settings_mode(settings->file_mode),
                      (mode_t)settings_mode(settings->directory_mode)},
        .mount_flags = &settings->mount_flags,
        .ended = daemon_request_stop,
    };
    struct client *client;

    if (chdir("/") < 0) /* so as to keep no filesystem busy */
        return error_sys(err, -errno, "cannot change to /");
    int rc = client_start(&serving, &client, err);
    if (rc < 0)
        return rc;
    daemon_hold_signals();
    return fs_mount(&config, client, out, err);
}

/* Scripts give one set of flags to all their mounts, so these are noted and not refused. */
static const char *note_idle_flag(const struct settings *settings)
{
    for (size_t i = 0; i < settings->mount_flags.count; i++) {
        const char *flag = settings->mount_flags.items[i];
        if (settings->workers && text_starts_with(flag, "--cache-size="))
            return "; --cache-size is the worker's to set, and has no effect here";
        if (!settings->workers &&
            (text_starts_with(flag, "--key-file=") || text_starts_with(flag, "--buffer-size=")))
            return "; --key-file and --buffer-size have no effect without --workers";
    }
    return "";
}

static bool announce(const struct mounting *mounting, const struct fs *fs,
                     struct launcher *launcher)
{
    struct peer_route route = fs_route(fs);
    char through[1024] = "an embedded worker";
    char message[2048];

    if (mounting->settings.workers)
        (void)snprintf(through, sizeof through, "worker %s over %s (%s)", route.address,
                       route.transport, route.reason);
    (void)snprintf(message, sizeof message, "mounted %.400s on %.400s, through %s%s",
                   mounting->label, mounting->mount_point, through,
                   note_idle_flag(&mounting->settings));
    return daemon_report(launcher, EXIT_DONE, message);
}

static int serve(const struct mounting *mounting, struct launcher *launcher)
{
    struct state_dir state;
    struct fs *fs = NULL;
    struct error err;

    daemon_prepare();
    log_set_level(mounting->settings.log_level);
    int rc =
        state_dir_claim(mounting->settings.state_dir, "mount", mounting->mount_point, &state, &err);
    if (rc == 0)
        rc = daemon_log_to(launcher, state.path, &err);
    if (rc == 0)
        rc = start(mounting, state.path, &fs, &err);
    if (rc < 0) {
        daemon_report(launcher, EXIT_FAILED, err.text);
    } else {
        if (announce(mounting, fs, launcher))
            daemon_await_stop();
        fs_stop(fs);
        log_info("unmounted %s", mounting->mount_point);
    }
    state_dir_release(&state);
    return rc < 0 ? EXIT_FAILED : EXIT_DONE;
}

static int run(const struct command *command, char *const *args)
{
    struct option_group groups[SETTINGS_GROUPS_MAX];
    struct launcher launcher = LAUNCHER_NONE;
    struct mounting mounting = {0};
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

    keyring_free(mounting.keys);
    sources_free(&mounting.sources);
    strings_free(&mounting.operands);
    settings_free(&mounting.settings);
    return status;
}

const struct command mount_command = {
    .name = "mount",
    .usage = "  warmfs mount SOURCE MOUNTPOINT\n"
             "  warmfs mount --sources FILE MOUNTPOINT\n",
    .summary = "Mounts a source read-only, and returns once the mount answers.",
    .run = run,
};
