#include "cli/settings.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/affinity.h"
#include "base/file_ref.h"
#include "base/text.h"
#include "base/units.h"
#include "cache/disk.h"
#include "cli/command.h"
#include "client/cluster.h"
#include "transport/address.h"

#define FIELD(member) .offset = offsetof(struct settings, member)

#define WORKER_TIMEOUT_MS_MIN 100
#define WORKER_TIMEOUT_MS_MAX 60000
#define HANG_TIMEOUT_MS_MIN 1000
#define SOURCE_FLAGS_BYTES_MAX MIB

static const char *const eviction_names[] = {"auto", "lru", NULL};
static const char *const fallback_names[] = {"on", "off", NULL};
static const char *const prefetch_names[] = {"auto", "off", NULL};

static const struct option_spec secrecy_options[] = {
    {"source-flags", OPTION_TEXT, FIELD(source_flags_file), "FILE", NULL,
     "more of these flags, a --name=value on each line, where ps does not show them",
     .is_flag_only = true},
    {0},
};

static const struct option_spec serving_options[] = {
    {"cache-size", OPTION_SIZE, FIELD(cache_bytes), "SIZE", "25%",
     "RAM for blocks: 512M, 64G, or a share of what the cgroup allows", .min = BLOCK_BYTES},
    {"cache-reserve", OPTION_SIZE, FIELD(reserve_bytes), "SIZE", "0",
     "how much of that RAM to take at the start, so that filling it is faster"},
    {"arena-file", OPTION_TEXT, FIELD(arena_file), "PATH", NULL,
     "keep that RAM in a file on tmpfs or hugetlbfs, so that the next start finds it"},
    {"eviction", OPTION_CHOICE, FIELD(eviction), "auto|lru", "auto",
     "auto keeps a steady share of data that does not fit; lru keeps the latest",
     .choices = eviction_names},
    {"disk-cache", OPTION_LIST, FIELD(disk_folders), "DIR", NULL,
     "a folder on a local disk, for a tier under RAM that outlasts restarts; may repeat"},
    {"disk-cache-size", OPTION_TEXT, FIELD(disk_size), "SIZE", NULL,
     "for all those folders together, or a share of their free space (default: 50%)"},
    {"transport", OPTION_CHOICE, FIELD(transport), "NAME", "auto",
     "auto (shm, then rdma, then tcp), rdma, shm or tcp", .choices = transport_names},
    {"key-file", OPTION_TEXT, FIELD(key_file), "FILE", NULL,
     "the key that mounts and workers share (default: this user's own)", .is_for_access = true},
    {"no-auth", OPTION_SWITCH, FIELD(no_auth), NULL, NULL, "use no key; both ends must say so",
     .is_for_access = true},
    {0},
};

static const struct option_spec cluster_options[] = {
    {"worker-timeout", OPTION_DURATION, FIELD(worker_timeout_ms), "DURATION", "2s",
     "a worker that is silent for so long is passed over"},
    {"network-threads", OPTION_COUNT, FIELD(network_threads), "N", NULL,
     "threads that talk to workers (default: one for 8 processors, up to 8)", .min = 1,
     .max = CLUSTER_THREADS_MAX},
    {0},
};

static const struct option_spec joining_options[] = {
    {"listen", OPTION_TEXT, FIELD(listen), "HOST:PORT", NULL,
     "serve other mounts too, from an embedded worker"},
    {"wait-workers", OPTION_COUNT, FIELD(wait_workers), "N", NULL,
     "hold the mount until so many workers answer", .min = 1, .max = MEMBERS_MAX},
    {"wait-timeout", OPTION_DURATION, FIELD(wait_ms), "DURATION", "10m", "and fail after so long"},
    {0},
};

static const struct option_spec advertising_options[] = {
    {"advertise", OPTION_TEXT, FIELD(advertise), "ADDRESS|INTERFACE", NULL,
     "how others reach this worker (default: as it listens)"},
    {0},
};

static const struct option_spec reading_options[] = {
    {"origin-fallback", OPTION_CHOICE, FIELD(origin_fallback), "on|off", "on",
     "read the origin from this mount while no worker is up", .choices = fallback_names},
    {"worker-patience", OPTION_DURATION, FIELD(worker_patience_ms), "DURATION", "20s",
     "otherwise reads wait for a worker until so long after the last was lost"},
    {"buffer-size", OPTION_SIZE, FIELD(buffer_bytes), "SIZE", "128M",
     "RAM for transfers from a worker", .min = POOL_BYTES_MIN},
    {"prefetch", OPTION_CHOICE, FIELD(prefetch), "auto|off", "auto",
     "off fetches only the blocks that reads touch", .choices = prefetch_names},
    {"direct-io", OPTION_SWITCH, FIELD(direct_io), NULL, NULL,
     "bypass the kernel's page cache: faster large reads, slower small ones"},
    {"verify", OPTION_SWITCH, FIELD(verify), NULL, NULL,
     "check every read against the worker's checksum, and ask again if it differs"},
    {0},
};

static const struct option_spec process_options[] = {
    {"sources", OPTION_TEXT, FIELD(sources_file), "FILE", NULL,
     "an INI file with a section for each source"},
    {"state-dir", OPTION_TEXT, FIELD(state_dir), "DIR", NULL,
     "a local folder for the namespace and the log"},
    {"metrics", OPTION_TEXT, FIELD(metrics), "HOST:PORT", NULL,
     "serve /metrics for Prometheus, and /health, to whoever can reach it"},
    {"log-level", OPTION_TEXT, FIELD(log_levels), "LEVELS", "info",
     "error, warn, info or debug, and for a module as in warn,ufs=debug"},
    {"log-format", OPTION_CHOICE, FIELD(log_format), "text|json", "text",
     "how each line is written", .choices = log_format_names},
    {"log-file", OPTION_TEXT, FIELD(log_file), "FILE", NULL,
     "default: standard error, or in the background `log` in the state folder"},
    {"log-size", OPTION_SIZE, FIELD(log_bytes), "SIZE", "16M",
     "at this size the file becomes FILE.old", .min = 64 * KIB},
    {0},
};

static const struct option_spec mount_options[] = {
    {"foreground", OPTION_SWITCH, FIELD(foreground), NULL, NULL,
     "stay in front and log to standard error", .letter = 'f', .is_flag_only = true},
    {"hang-timeout", OPTION_DURATION, FIELD(hang_ms), "DURATION", "30s",
     "a serving process that hangs for so long is replaced; forever for a debugger"},
    {"allow-other", OPTION_SWITCH, FIELD(allow_other), NULL, NULL, "let other users use the mount"},
    {"read-only", OPTION_SWITCH, FIELD(read_only), NULL, NULL,
     "take no writes, even to a source that has rw"},
    {"noexec", OPTION_SWITCH, FIELD(noexec), NULL, NULL, "let no program be run from the mount"},
    {"fsname", OPTION_TEXT, FIELD(fsname), "NAME", NULL,
     "what df and the mount table show (default: the source)"},
    {"uid", OPTION_COUNT, FIELD(uid), "NUMBER", NULL,
     "the owner of files that have none (default: this user)", .max = UINT32_MAX - 1},
    {"gid", OPTION_COUNT, FIELD(gid), "NUMBER", NULL, "their group (default: this user's)",
     .max = UINT32_MAX - 1},
    {"file-mode", OPTION_TEXT, FIELD(file_mode), "OCTAL", "644", "the mode of such files"},
    {"dir-mode", OPTION_TEXT, FIELD(directory_mode), "OCTAL", "755", "and of such directories"},
    {"cache-salt", OPTION_COUNT, FIELD(cache_salt), "NUMBER", NULL,
     "share blocks only with mounts of this salt, to start a benchmark cold"},
    {0},
};

static const struct option_spec writing_options[] = {
    {"staging-dir", OPTION_TEXT, FIELD(staging_dir), "DIR", NULL,
     "a local folder for files until the store has them (default: in the state folder)"},
    {"staging-size", OPTION_TEXT, FIELD(staging_size), "SIZE", "80%",
     "how much may lie there at once, or a share of its free space"},
    {"warm-writes", OPTION_SWITCH, FIELD(warm_writes), NULL, NULL,
     "have the workers load what this mount publishes"},
    {0},
};

static const struct option_spec worker_options[] = {
    {"source", OPTION_LIST, FIELD(source_urls), "SOURCE", NULL, "a source to serve; may repeat"},
    {"listen", OPTION_TEXT, FIELD(listen), "HOST:PORT", "127.0.0.1:" TRANSPORT_DEFAULT_PORT,
     "where mounts reach this worker"},
    {0},
};

static size_t start(struct settings *settings, struct option_group groups[],
                    const struct option_group *chosen, size_t count)
{
    *settings =
        (struct settings){.source = SOURCE_SETTINGS_INIT, .uid = geteuid(), .gid = getegid()};
    memset(groups, 0, SETTINGS_GROUPS_MAX * sizeof *groups);
    for (size_t i = 0; i < count; i++) {
        groups[i] = chosen[i];
        options_preset(&groups[i]);
    }
    return count;
}

size_t settings_for_mount(struct settings *settings, struct option_group groups[])
{
    const struct option_group chosen[] = {
        {"Source", source_options, &settings->source, &settings->source_flags},
        {NULL, secrecy_options, settings},
        {"Cache", reading_options, settings, &settings->mount_flags},
        {NULL, serving_options, settings, &settings->mount_flags},
        {"Cluster", members_options, &settings->members, &settings->mount_flags},
        {NULL, cluster_options, settings, &settings->mount_flags},
        {NULL, joining_options, settings, &settings->process_flags},
        {NULL, advertising_options, settings, &settings->process_flags},
        {"RDMA", rdma_options, &settings->rdma, &settings->mount_flags},
        {"Writing, with --rw", writing_options, settings, &settings->process_flags},
        {"Mount", mount_options, settings, &settings->process_flags},
        {NULL, process_options, settings, &settings->process_flags},
    };

    return start(settings, groups, chosen, ARRAY_SIZE(chosen));
}

size_t settings_for_worker(struct settings *settings, struct option_group groups[])
{
    const struct option_group chosen[] = {
        {"Worker", worker_options, settings, &settings->process_flags},
        {NULL, process_options, settings, &settings->process_flags},
        {NULL, serving_options, settings, &settings->process_flags},
        {"Cluster", members_options, &settings->members, &settings->process_flags},
        {NULL, cluster_options, settings, &settings->process_flags},
        {NULL, advertising_options, settings, &settings->process_flags},
        {"RDMA", rdma_options, &settings->rdma, &settings->process_flags},
        {"Source", source_options, &settings->source, &settings->source_flags},
    };

    return start(settings, groups, chosen, ARRAY_SIZE(chosen));
}

/* "--name=value", "--name value" or "--name". No shell has read it, so quotes around a value go. */
static int set_from_line(const struct option_group *groups, char *line, struct error *err)
{
    char *end = line + strcspn(line, "= \t");
    char *value = end + strspn(end, " \t");

    if (!text_starts_with(line, "--"))
        return error_set(err, -EINVAL, "a line is --name=value");
    value = *value ? text_trim(value + (*value == '=')) : NULL;
    *end = '\0';
    size_t length = value ? strlen(value) : 0;
    if (length >= 2 && strchr("'\"", *value) && value[length - 1] == *value) {
        value[length - 1] = '\0';
        value++;
    }
    return options_set(groups, line + 2, value, err);
}

int settings_read_source_flags(struct settings *settings, struct error *err)
{
    const struct option_group groups[] = {
        {NULL, source_options, &settings->source, &settings->source_flags}, {0}};
    const char *file = settings->source_flags_file;

    if (!file)
        return 0;
    if (text_read_file(file, SOURCE_FLAGS_BYTES_MAX, &settings->source_flags_text, err) < 0)
        return error_wrap(err, "--source-flags");
    char *rest = settings->source_flags_text;
    for (size_t number = 1; rest; number++) {
        char *line = text_trim(strsep(&rest, "\n"));

        if (!*line || *line == '#')
            continue;
        int rc = set_from_line(groups, line, err);
        if (rc < 0)
            return error_wrap(err, "%s:%zu", file, number);
    }
    return 0;
}

void settings_note_idle_flags(const struct settings *settings, const struct sources *sources)
{
    const struct strings *flags = &settings->source_flags;

    for (size_t i = 0; i < flags->count; i++)
        if (!command_flag_is_configured(flags->items[i]))
            sources_note_idle_flags(sources, &(struct strings){&flags->items[i], 1});
}

int settings_mode(const char *text)
{
    char *end;
    long mode = strtol(text, &end, 8);

    return *text && !*end && mode >= 0 && mode <= ACCESSPERMS ? (int)mode : -EINVAL;
}

/* A percentage here is of a disk, and not of memory. */
static int parse_disk_size(const char *flag, const char *text, uint64_t *bytes, unsigned *percent,
                           struct error *err)
{
    char *end;

    *bytes = *percent = 0;
    if (!strchr(text, '%'))
        return units_parse_size(text, bytes, err) < 0 ? error_wrap(err, "%s", flag) : 0;
    long number = strtol(text, &end, 10);
    if (strcmp(end, "%") != 0 || number < 1 || number > 100)
        return error_set(err, -EINVAL, "%s: a share is from 1%% to 100%%", flag);
    *percent = (unsigned)number;
    return 0;
}

int settings_disk_size(const struct settings *settings, uint64_t *bytes, unsigned *percent,
                       struct error *err)
{
    if (parse_disk_size("--disk-cache-size", settings->disk_size ?: "50%", bytes, percent, err) < 0)
        return err->code;
    if (*percent == 0 && *bytes < settings->disk_folders.count * DISK_FOLDER_BYTES_MIN)
        return error_set(err, -EINVAL, "--disk-cache-size must be at least %s for each folder",
                         units_size(DISK_FOLDER_BYTES_MIN).text);
    return 0;
}

int settings_staging_size(const struct settings *settings, uint64_t *bytes, unsigned *percent,
                          struct error *err)
{
    if (parse_disk_size("--staging-size", settings->staging_size, bytes, percent, err) < 0)
        return err->code;
    return *percent == 0 && *bytes == 0 ? error_set(err, -EINVAL, "--staging-size must be above 0")
                                        : 0;
}

static int check_staging(const struct settings *settings, struct error *err)
{
    uint64_t bytes;
    unsigned percent;

    return settings_staging_size(settings, &bytes, &percent, err);
}

static int check_disk(const struct settings *settings, struct error *err)
{
    uint64_t bytes;
    unsigned percent;

    if (settings->disk_folders.count == 0)
        return settings->disk_size ? error_set(err, -EINVAL, "--disk-cache-size needs --disk-cache")
                                   : 0;
    if (!settings_have_worker(settings))
        return error_set(err, -EINVAL,
                         "--disk-cache is for a worker; give it to the workers, or add --listen");
    return settings_disk_size(settings, &bytes, &percent, err);
}

/* An address without a port would get the workers' own. */
static bool has_port(const char *address)
{
    const char *colon = strrchr(address, ':');

    return colon && colon[1] &&
           (*address == '[' ? colon[-1] == ']' : colon == strchr(address, ':'));
}

/* Only how they are written. Whether they can be had is found out as the process starts. */
static int check_places(const struct settings *settings, struct error *err)
{
    const char *cpus = settings->rdma.cpus;
    cpu_set_t parsed;

    if (settings->listen && address_check(settings->listen, err) < 0)
        return error_wrap(err, "--listen");
    if (settings->metrics && !has_port(settings->metrics))
        return error_set(err, -EINVAL, "--metrics %s: give HOST:PORT, or :PORT for every interface",
                         settings->metrics);
    if (settings->metrics && address_check(settings->metrics, err) < 0)
        return error_wrap(err, "--metrics");
    if (cpus && strcmp(cpus, "all") != 0 && affinity_parse(cpus, &parsed, err) < 0)
        return error_wrap(err, "--cpus");
    return 0;
}

int settings_check(const struct settings *settings, bool is_mount, struct error *err)
{
    if (check_places(settings, err) < 0 || check_disk(settings, err) < 0 ||
        (is_mount && check_staging(settings, err) < 0))
        return err->code;
    if (settings->arena_file && !settings_have_worker(settings))
        return error_set(err, -EINVAL,
                         "--arena-file is for a worker; give it to the workers, or add --listen");
    if (log_check_levels(settings->log_levels, err) < 0)
        return error_wrap(err, "--log-level");
    if (settings->no_auth && settings->key_file)
        return error_set(err, -EINVAL, "give --key-file or --no-auth, not both");
    if (!settings->members.workers && !settings->listen && settings->transport != TRANSPORT_AUTO)
        return error_set(
            err, -EINVAL,
            "--transport %s needs --workers or --listen; an embedded worker uses no transport",
            transport_names[settings->transport]);
    if (is_mount &&
        (settings_mode(settings->file_mode) < 0 || settings_mode(settings->directory_mode) < 0))
        return error_set(err, -EINVAL, "--file-mode and --dir-mode are octal, from 0 to 777");
    if (is_mount && settings->hang_ms < HANG_TIMEOUT_MS_MIN)
        return error_set(err, -EINVAL, "--hang-timeout must be at least 1s");
    if (settings->advertise && !settings->listen)
        return error_set(err, -EINVAL, "--advertise is for a worker; give --listen too");
    if (settings->wait_workers > 0 && !settings->members.workers)
        return error_set(err, -EINVAL, "--wait-workers needs --workers");
    if (settings->worker_timeout_ms < WORKER_TIMEOUT_MS_MIN ||
        settings->worker_timeout_ms > WORKER_TIMEOUT_MS_MAX)
        return error_set(err, -EINVAL, "--worker-timeout is from 100ms to 1m");
    return settings->members.workers ? members_check(&settings->members, err) : 0;
}

void settings_free(struct settings *settings)
{
    source_settings_free(&settings->source);
    strings_free(&settings->source_flags);
    free(settings->source_flags_text);
    strings_free(&settings->mount_flags);
    strings_free(&settings->source_urls);
    strings_free(&settings->disk_folders);
    strings_free(&settings->process_flags);
}
