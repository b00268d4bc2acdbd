/* The flags of `warmfs mount` and `warmfs worker`. fsbench takes the former too. */
#pragma once

#include "base/log.h"
#include "base/options.h"
#include "client/members.h"
#include "transport/transport.h"
#include "ufs/source.h"
#include "worker/worker.h"

enum fallback_choice { FALLBACK_ON, FALLBACK_OFF };
enum prefetch { PREFETCH_AUTO, PREFETCH_OFF };

struct settings {
    struct source_settings source;
    struct strings source_flags; /* as given, for sources_add() */
    const char *source_flags_file;
    char *source_flags_text; /* of that file, which `source` borrows from */

    /* How reads are served. */
    uint64_t cache_bytes;
    uint64_t reserve_bytes;
    const char *arena_file;
    struct strings disk_folders;
    const char *disk_size;
    enum eviction eviction;
    struct members_settings members;
    int64_t worker_timeout_ms, worker_patience_ms;
    uint64_t network_threads;
    enum fallback_choice origin_fallback;
    enum transport_kind transport;
    const char *key_file;
    bool no_auth;
    struct rdma_settings rdma;
    uint64_t buffer_bytes;
    enum prefetch prefetch;
    bool direct_io;
    bool verify;
    struct strings mount_flags; /* as given */

    /* What belongs to one process alone. */
    const char *sources_file;
    struct strings source_urls;
    const char *listen;
    const char *advertise;
    uint64_t wait_workers;
    int64_t wait_ms;
    const char *state_dir;
    const char *log_levels;
    enum log_format log_format;
    const char *log_file;
    uint64_t log_bytes;
    const char *metrics;
    bool foreground;
    int64_t hang_ms;
    bool allow_other, read_only, noexec;
    const char *fsname;
    uint64_t uid, gid;
    const char *file_mode, *directory_mode;
    const char *staging_dir, *staging_size;
    bool warm_writes;
    uint64_t cache_salt;
    struct strings process_flags; /* as given */
};

/* Room for a command's groups, one of the caller's own, and the zeroed end. */
#define SETTINGS_GROUPS_MAX 16

/* Each gives `settings` its defaults, fills `groups` with a command's, and returns how many. */
size_t settings_for_mount(struct settings *settings, struct option_group groups[]);
size_t settings_for_worker(struct settings *settings, struct option_group groups[]);

/* After the command line: adds the flags in the file that --source-flags names, if it is given. */
int settings_read_source_flags(struct settings *settings, struct error *err);

/* As sources_note_idle_flags(). Variables and the config file serve all sources, so they pass. */
void settings_note_idle_flags(const struct settings *settings, const struct sources *sources);

/* Permissions in octal, or -EINVAL. */
int settings_mode(const char *text);

/* What --disk-cache-size says: bytes or a percentage, and the other is 0. */
int settings_disk_size(const struct settings *settings, uint64_t *bytes, unsigned *percent,
                       struct error *err);

/* Likewise for --staging-size. */
int settings_staging_size(const struct settings *settings, uint64_t *bytes, unsigned *percent,
                          struct error *err);

/* Refuses flags that are malformed, or contradict each other. It reads nothing. */
int settings_check(const struct settings *settings, bool is_mount, struct error *err);

/* Whether sources have failed to be read for how they are written, which no waiting mends. */
static inline bool settings_is_mistake(int code)
{
    return code == -EINVAL || code == -ERANGE || code == -ENAMETOOLONG;
}

/* Whether the process has a cache of its own. */
static inline bool settings_have_worker(const struct settings *settings)
{
    return settings->listen || !settings->members.workers;
}

void settings_free(struct settings *settings);
