/*
 * warmfs_connect(): a host and a client as a mount has them, from the same flags, with the library
 * (client/library/) in place of FUSE.
 */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "cli/host.h"
#include "client/library/internal.h"
#include "fs/control.h"

/* Many processes of a node each have these, and RDMA pins them. */
#define BUFFER_BYTES (32 * MIB)
#define NAMES_FOLDER "/var/tmp"

/* Each would have the process serve others, or change it, or leave something behind. */
static const char *const refused_flags[] = {
    "--listen=",     "--metrics=", "--disk-cache=", "--disk-cache-size=",
    "--arena-file=", "--cpus=",    "--log-file=",
};

struct guest {
    struct strings words; /* which the settings borrow */
    char *source;
    struct settings settings;
    struct host host;
};

struct attempt {
    const char *source;
    const char *const *flags;
    struct warmfs **out;
    struct error *err;
    int rc;
};

static bool is_refused(const char *flag)
{
    for (size_t i = 0; i < ARRAY_SIZE(refused_flags); i++)
        if (text_starts_with(flag, refused_flags[i]))
            return true;
    return false;
}

static bool has_flag(const struct settings *settings, const char *lead)
{
    const struct strings *lists[] = {&settings->mount_flags, &settings->process_flags};

    for (size_t i = 0; i < ARRAY_SIZE(lists); i++)
        for (size_t k = 0; k < lists[i]->count; k++)
            if (text_starts_with(lists[i]->items[k], lead))
                return true;
    return false;
}

/* Appends the caller's flags to the words, where they overrule the others, and reads them all. */
static int parse(struct guest *guest, const char *const *flags, struct error *err)
{
    struct option_group groups[SETTINGS_GROUPS_MAX];
    struct strings operands = {0};
    int rc = 0;

    settings_free(&guest->settings);
    settings_for_mount(&guest->settings, groups);
    guest->settings.buffer_bytes = BUFFER_BYTES;
    for (; rc == 0 && flags && *flags; flags++)
        rc = strings_add(&guest->words, err, "%s", *flags);
    if (rc == 0 && guest->words.count > 0)
        rc = options_parse(groups, guest->words.items, &operands, err);
    if (rc == OPTIONS_HELP)
        rc = error_set(err, -EINVAL, "`warmfs mount --help` lists the flags");
    else if (rc == 0 && operands.count > 0)
        rc = error_set(err, -EINVAL, "\"%s\" is not a flag", operands.items[0]);
    strings_free(&operands);
    return rc < 0 && rc != -ENOMEM ? (err->code = -EINVAL) : rc;
}

static int add_told_flags(struct strings *words, const json_t *flags, bool keeps_etcd,
                          struct error *err)
{
    for (size_t i = 0; i < json_array_size(flags); i++) {
        const char *flag = json_string_value(json_array_get(flags, i)) ?: "";
        bool is_kept = !is_refused(flag) && !text_starts_with(flag, "--buffer-size=") &&
                       !text_starts_with(flag, "--cache-reserve=") &&
                       (keeps_etcd || !text_starts_with(flag, "--etcd-"));

        if (is_kept && strings_add(words, err, "%s", flag) < 0)
            return err->code;
    }
    return 0;
}

/* The settings are the caller's own so far. A cache for each process must be asked for. */
static int adopt_mount(struct guest *guest, const struct attempt *attempt, const json_t *mount)
{
    const char *source = json_string_value(json_object_get(mount, "source"));
    const char *worker = json_string_value(json_object_get(mount, "worker"));
    const bool names_workers = guest->settings.members.workers;
    const bool wants_cache = has_flag(&guest->settings, "--cache-size=");
    struct strings *words = &guest->words;
    struct error *err = attempt->err;

    if (!source)
        return error_set(err, -EINVAL, "%s holds several sources; name one of its folders",
                         attempt->source);
    if (!(guest->source = strdup(source)))
        return error_no_memory(err);
    strings_free(words);
    if ((worker && strings_add(words, err, "--workers=%s", worker) < 0) ||
        add_told_flags(words, json_object_get(mount, "source_flags"), true, err) < 0 ||
        add_told_flags(words, json_object_get(mount, "mount_flags"), !names_workers, err) < 0 ||
        parse(guest, attempt->flags, err) < 0)
        return err->code;
    if (guest->settings.members.workers || wants_cache)
        return 0;
    return error_set(err, -ENOTSUP,
                     "the cache of %s serves only that mount; mount it with --listen, or give "
                     "--cache-size for a cache of this process's own",
                     attempt->source);
}

static int find_source(struct guest *guest, const struct attempt *attempt)
{
    struct error *err = attempt->err;
    json_t *mount;

    if (!attempt->source == !guest->settings.sources_file)
        return error_set(err, -EINVAL, "give a source or --sources, and not both");
    if (!attempt->source)
        return 0;
    int rc = strstr(attempt->source, "://")
                 ? -ENOTTY
                 : control_ask(attempt->source, CONTROL_DESCRIBE, &mount, err);
    if (rc == -ENOTCONN || rc == -ECONNABORTED)
        return rc;
    if (rc < 0) /* whatever else it is, opening it as a source will tell */
        return (guest->source = strdup(attempt->source)) ? 0 : error_no_memory(err);
    rc = adopt_mount(guest, attempt, mount);
    json_decref(mount);
    return rc;
}

static int configure(struct guest *guest, const struct attempt *attempt)
{
    struct settings *settings = &guest->settings;
    struct error *err = attempt->err;

    if (parse(guest, attempt->flags, err) < 0)
        return err->code;
    for (size_t i = 0; i < ARRAY_SIZE(refused_flags); i++)
        if (has_flag(settings, refused_flags[i]))
            return error_set(err, -EINVAL, "%.*s is for a mount or a worker, and not the library",
                             (int)strlen(refused_flags[i]) - 1, refused_flags[i]);
    if (find_source(guest, attempt) < 0 || settings_read_source_flags(settings, err) < 0 ||
        settings_check(settings, true, err) < 0)
        return err->code;
    if (settings->state_dir && access(settings->state_dir, W_OK) < 0)
        return error_sys(err, -errno, "cannot use %s as --state-dir", settings->state_dir);
    /* RDMA in a process denies it to the children, and a job's first process often only lists. */
    settings->rdma.is_put_off = forks_count() == 0;
    if (!has_flag(settings, "--log-level="))
        return 0;
    log_set_format(settings->log_format);
    log_set_muted(false);
    return log_set_levels(settings->log_levels, err);
}

static void release(void *arg)
{
    struct guest *guest = arg;

    host_close(&guest->host);
    settings_free(&guest->settings);
    strings_free(&guest->words);
    free(guest->source);
    free(guest);
}

static int start_client(struct guest *guest, struct warmfs **out, struct error *err)
{
    struct settings *settings = &guest->settings;
    const struct client_config config = {
        .cluster = guest->host.cluster,
        .sources = &guest->host.edition->sources,
        .state_dir = settings->state_dir ?: NAMES_FOLDER,
        .prefetch = settings->prefetch == PREFETCH_AUTO,
        .origin_fallback = settings->origin_fallback == FALLBACK_ON,
        .salt = settings->cache_salt,
        .is_stateless = true,
    };
    struct client *client;

    if (client_start(&config, &client, err) < 0)
        return err->code;
    if (library_create(client, out, err) < 0) {
        client_stop(client);
        client_free(client);
        return err->code;
    }
    (*out)->rdma_is_put_off = &settings->rdma.is_put_off;
    (*out)->release = release;
    (*out)->owner = guest;
    return 0;
}

static void try_connecting(void *arg)
{
    struct attempt *attempt = arg;
    struct error *err = attempt->err;
    struct guest *guest = calloc(1, sizeof *guest);

    if (!guest) {
        attempt->rc = error_no_memory(err);
        return;
    }
    int rc = configure(guest, attempt);
    guest->host = (struct host){&guest->settings, guest->source, .is_guest = true};
    if (rc == 0)
        rc = host_read(&guest->host, err);
    if (rc == 0)
        rc = host_start_guest(&guest->host, err);
    if (rc == 0)
        rc = start_client(guest, attempt->out, err);
    if (rc < 0)
        release(guest);
    attempt->rc = rc;
}

int warmfs_connect(const char *source, const char *const *flags, struct warmfs **out)
{
    struct attempt attempt = {source, flags, out, library_error()};

    if (!out)
        return error_set(attempt.err, -EINVAL, "an argument is NULL");
    if (forks_prepare(attempt.err) < 0)
        return attempt.err->code;
    forks_run_apart(try_connecting, &attempt);
    return attempt.rc;
}
