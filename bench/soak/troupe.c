#include "bench/soak/troupe.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "bench/cloud/plan.h"
#include "bench/interrupt.h"
#include "bench/mount_counters.h"
#include "fs/control.h"

#define LARGE_FILES 8
#define SMALL_FILE_BYTES 50001

/* Three parts are shards that end within a block, and one is small files. */
static struct dataset_shape shape_of(const struct terms *terms)
{
    uint64_t part_bytes = terms->settings.cache_bytes * TERMS_DATA_PER_CACHE / 4;

    return (struct dataset_shape){
        terms->schedule.seed,
        {{"large", LARGE_FILES, 3 * part_bytes / LARGE_FILES + 12345, 100},
         {"small", part_bytes / SMALL_FILE_BYTES, SMALL_FILE_BYTES, 100}}};
}

/* The TTL is short, so that listings too go on coming from the origin. */
static int write_sources(const struct troupe *troupe, bool writes, struct error *err)
{
    char path[PATH_MAX];

    (void)snprintf(path, sizeof path, "%s/%s.ini", troupe->bulletin->folder, writes ? "rw" : "ro");
    FILE *file = fopen(path, "we");
    if (!file)
        return error_sys(err, -errno, "cannot make %s", path);
    (void)fprintf(file,
                  "metadata-ttl = 5s\n"
                  "[data]\nurl = s3://" ORIGIN_BUCKET "\nendpoint = %s\nregion = us-east-1\n"
                  "no-sign-request = true\nproxy = none\n"
                  "[out]\nurl = store\nrw = %s\n",
                  origin_url(troupe->origin), writes ? "true" : "false");
    if (writes)
        memcpy(troupe->bulletin->sources_file, path, sizeof path);
    return fclose(file) == 0 ? 0 : error_sys(err, -errno, "cannot write %s", path);
}

static int furnish(struct troupe *troupe, struct error *err)
{
    const struct dataset_shape shape = shape_of(troupe->terms);
    char path[PATH_MAX];

    (void)snprintf(path, sizeof path, "%s/store", troupe->bulletin->folder);
    if (mkdir(path, 0700) < 0)
        return error_sys(err, -errno, "cannot make %s", path);
    (void)snprintf(path, sizeof path, "%s/key", troupe->bulletin->folder);
    return keyring_generate(path, err)
               ?: strings_add(&troupe->key_flag, err, "--key-file=%s", path)
               ?: dataset_create(&shape, &troupe->dataset, err)
               ?: origin_start(troupe->dataset, cast_origin_pace, &troupe->origin, err)
               ?: write_sources(troupe, false, err) ?: write_sources(troupe, true, err);
}

static int add_cluster_args(const struct troupe *troupe, struct actor *actor, struct error *err)
{
    const struct role *role = actor->role;
    enum transport_kind chosen = troupe->terms->settings.transport;
    char list[CAST_WORKERS * 128] = "";

    for (size_t i = 0; i < CAST_WORKERS; i++)
        if (role->workers & 1U << i)
            (void)snprintf(list + strlen(list), sizeof list - strlen(list), "%s%.120s",
                           *list ? "," : "", troupe->actors[i].child.point);
    return strings_add(&actor->args, err, "--workers=%s", list)
               ?: strings_add(&actor->args, err, "--transport=%s",
                              chosen == TRANSPORT_AUTO ? role->transport : transport_names[chosen])
               ?: strings_add(&actor->args, err, "--origin-fallback=%s",
                              role->falls_back ? "on" : "off")
               ?: strings_add(&actor->args, err, "--buffer-size=16M")
 ?: strings_add(&actor->args, err, "--wait-workers=%d", __builtin_popcount(role->workers))
 ?: strings_add(&actor->args, err, "--wait-timeout=30s");
}

/* The user's come last, and so count. A process gets those that its command has. */
static int add_users_args(const struct troupe *troupe, struct actor *actor, struct error *err)
{
    struct option_group worker_groups[SETTINGS_GROUPS_MAX] = {0};
    struct strings flags = {0};
    struct settings unused;

    settings_for_worker(&unused, worker_groups);
    int rc = plan_mount_flags(&troupe->terms->settings, &flags, err);
    for (size_t i = 0; rc == 0 && i < flags.count; i++) {
        bool is_known = !actor->role->is_worker;
        char name[64];

        (void)snprintf(name, sizeof name, "%.*s", (int)strcspn(flags.items[i] + 2, "="),
                       flags.items[i] + 2);
        for (const struct option_group *group = worker_groups; !is_known && group->specs; group++)
            is_known = options_find(group->specs, name);
        if (is_known && strcmp(name, "transport") != 0 && strcmp(name, "cache-size") != 0)
            rc = strings_add(&actor->args, err, "%s", flags.items[i]);
    }
    settings_free(&unused);
    strings_free(&flags);
    return rc;
}

static int make_own_args(const struct troupe *troupe, struct actor *actor, struct error *err)
{
    const struct bulletin *bulletin = troupe->bulletin;
    const struct role *role = actor->role;
    struct strings *args = &actor->args;

    int rc =
        strings_add(args, err, "--sources=%s/%s.ini", bulletin->folder, role->writes ? "rw" : "ro")
            ?: strings_add(args, err, "%s", troupe->key_flag.items[0]);
    if (rc == 0)
        rc = role->workers ? add_cluster_args(troupe, actor, err)
                           : strings_add(args, err, "--cache-size=%ju",
                                         (uintmax_t)troupe->terms->settings.cache_bytes);
    if (rc == 0 && role->is_hit)
        rc = role->is_worker
                 ? strings_add(args, err, "--arena-file=%s/arena", bulletin->memory_folder)
                 : strings_add(args, err, "--hang-timeout=10s");
    return rc ?: add_users_args(troupe, actor, err);
}

/* Falling back on the origin would hide that the cluster has failed. */
static int make_guest_args(const struct terms *terms, struct strings *args, struct error *err)
{
    int rc = strings_add(args, err, "--origin-fallback=off")
                 ?: plan_mount_flags(&terms->settings, args, err);

    if (rc == 0 && terms->source)
        rc = strings_add(args, err, "--") ?: strings_add(args, err, "%s", terms->source);
    return rc;
}

static int start_actor(struct troupe *troupe, size_t index, struct error *err)
{
    const struct terms *terms = troupe->terms;
    struct actor *actor = &troupe->actors[index];
    struct mount_counters counters = {0};

    *actor = (struct actor){&terms->roles[index], .pidfd = -1};
    int rc = terms->is_guest ? make_guest_args(terms, &actor->args, err)
                             : make_own_args(troupe, actor, err);
    if (rc == 0)
        rc = actor->role->is_worker
                 ? own_worker_start(&actor->child, terms->address, &actor->args, err)
                 : own_mount_start(&actor->child, &actor->args, err)
                       ?: mount_counters_read(actor->child.point, &counters, err);
    if (rc == 0)
        rc = actor_find_process(actor, err);
    if (rc < 0)
        return terms->is_guest ? rc : error_wrap(err, "cannot start %s", actor->role->name);
    memcpy(troupe->bulletin->places[index].point, actor->child.point, PATH_MAX);
    memcpy(troupe->bulletin->places[index].transport, counters.transport,
           sizeof counters.transport);
    return 0;
}

int troupe_start(struct troupe *troupe, struct error *err)
{
    const struct terms *terms = troupe->terms;

    pthread_mutex_init(&troupe->lock, NULL);
    if (terms->logs && mkdir(terms->logs, 0777) < 0)
        return error_sys(err, -errno, "--keep-logs: cannot make %s", terms->logs);
    if (setenv("TMPDIR", troupe->bulletin->folder, 1) < 0)
        return error_no_memory(err);
    int rc = terms->is_guest ? 0 : furnish(troupe, err);
    while (rc == 0 && troupe->count < terms->role_count)
        rc = interrupt_check(err) ?: start_actor(troupe, troupe->count++, err);
    return rc;
}

/* Takes `log`. */
static void keep_log(const char *folder, const char *name, int log)
{
    char path[PATH_MAX];

    (void)snprintf(path, sizeof path, "%s/%s.log", folder, name);
    int copy = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    ssize_t sent = copy;
    while (sent > 0)
        sent = sendfile(copy, log, NULL, GIB);
    if (sent < 0)
        say("cannot write %s: %s", path, strerror(errno));
    if (copy >= 0)
        close(copy);
    close(log);
}

/* The mounts go before their workers. */
void troupe_stop(struct troupe *troupe)
{
    const char *logs = troupe->terms->logs;

    while (troupe->count > 0) {
        struct actor *actor = &troupe->actors[--troupe->count];
        int log = logs && *actor->child.folder ? own_mount_open_log(&actor->child, O_RDONLY) : -1;

        own_mount_stop(&actor->child);
        if (log >= 0)
            keep_log(logs, actor->role->name, log);
        if (actor->pidfd >= 0)
            close(actor->pidfd);
        strings_free(&actor->args);
    }
    if (troupe->origin)
        troupe->bulletin->origin = origin_counters(troupe->origin);
    origin_stop(troupe->origin);
    dataset_free(troupe->dataset);
    strings_free(&troupe->key_flag);
}

static int sample_actor(struct troupe *troupe, size_t index, int64_t at_ms, struct error *err)
{
    const struct actor *actor = &troupe->actors[index];
    uint64_t values[GAUGES];
    char words[512];

    bool is_read = gauges_read(actor->pid, values);
    if (actor_has_ended(actor)) {
        own_mount_last_error(&actor->child, words, sizeof words);
        return error_set(err, -ECHILD, "the process of %s has ended by itself%s%s",
                         actor->role->name, *words ? "; the last complaint in its log: " : "",
                         words);
    }
    if (is_read)
        history_add(&troupe->bulletin->served[index], at_ms, values);
    if (!actor->role->is_worker && gauges_read(actor->child.pid, values))
        history_add(&troupe->bulletin->supervisors[index], at_ms, values);
    return 0;
}

int troupe_sample(struct troupe *troupe, int64_t at_ms, struct error *err)
{
    int rc = 0;

    for (size_t i = 0; rc == 0 && i < troupe->count; i++) {
        pthread_mutex_lock(&troupe->lock);
        if (!troupe->actors[i].is_held)
            rc = sample_actor(troupe, i, at_ms, err);
        pthread_mutex_unlock(&troupe->lock);
    }
    return rc;
}

/* No holder changes a mount's `child`. */
void troupe_kill_mounts(const struct troupe *troupe)
{
    for (size_t i = 0; i < troupe->count; i++)
        if (!troupe->actors[i].role->is_worker)
            own_mount_kill(&troupe->actors[i].child);
}

struct actor *troupe_hold(struct troupe *troupe, const struct role *role)
{
    struct actor *actor = &troupe->actors[role - troupe->terms->roles];

    pthread_mutex_lock(&troupe->lock);
    actor->is_held = true;
    pthread_mutex_unlock(&troupe->lock);
    return actor;
}

void troupe_release(struct troupe *troupe, struct actor *actor)
{
    pthread_mutex_lock(&troupe->lock);
    actor->is_held = false;
    pthread_mutex_unlock(&troupe->lock);
}

int actor_signal(const struct actor *actor, int signal, struct error *err)
{
    if (syscall(SYS_pidfd_send_signal, actor->pidfd, signal, NULL, 0) < 0)
        return error_sys(err, -errno, "cannot signal process %d", actor->pid);
    return 0;
}

bool actor_has_ended(const struct actor *actor)
{
    return poll(&(struct pollfd){actor->pidfd, POLLIN}, 1, 0) > 0;
}

/* The child's process group is looked at after the pidfd is open, so both are of one process. */
int actor_find_process(struct actor *actor, struct error *err)
{
    pid_t pid = actor->child.pid;
    json_t *description;

    if (!actor->role->is_worker) {
        if (control_ask(actor->child.point, CONTROL_DESCRIBE, &description, err) < 0)
            return err->code;
        pid = (pid_t)control_count(description, "pid");
        actor->generation = control_count(description, "generation");
        json_decref(description);
    }
    int pidfd = (int)syscall(SYS_pidfd_open, pid, 0);
    if (pidfd < 0)
        return error_sys(err, -errno, "cannot follow process %d", pid);
    if (getpgid(pid) != actor->child.pid) {
        close(pidfd);
        return error_set(err, -ESRCH, "process %d is not one that this run has started", pid);
    }
    if (actor->pidfd >= 0)
        close(actor->pidfd);
    actor->pid = pid;
    actor->pidfd = pidfd;
    return 0;
}
