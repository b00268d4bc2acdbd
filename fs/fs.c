/* Brings a mount up and takes it down. */
#include <stdlib.h>

#include "base/clock.h"
#include "fs/control.h"
#include "fs/device.h"
#include "fs/internal.h"
#include "fs/premount.h"
#include "fs/refusals.h"

#define CHORE_THREADS 8
#define WALKER_THREADS 8
#define INQUIRER_THREADS 4
#define READER_THREADS 64

#define LOST_READ_HANGS 20 /* a read's own deadlines add up to far less, at the default */

/* Nobody is served meanwhile, so the wait is long only where the requests would fail. */
#define DRAIN_MS 1000
#define DRAIN_WITHOUT_RESEND_MS 35000
#define DRAIN_POLL_MS 10

static int start_writing(struct fs *fs, struct error *err)
{
    const struct fs_config *config = &fs->config;
    const struct desk_config desk = {.client = fs->client,
                                     .staging = config->staging,
                                     .state_dir = config->state_dir,
                                     .top_name = config->mount_point,
                                     .warms = config->warms_writes,
                                     .estate = config->estate,
                                     .calls_are_repeated =
                                         device_has_kept_requests(config->estate)};

    int rc = crew_start("warmfs-read", READER_THREADS, &fs->readers, err);
    if (rc == 0)
        rc = bookmarks_start(config->estate, &fs->bookmarks, err);
    return rc < 0 ? rc : changes_start(fs, &desk, err);
}

static void collect(struct collector *collector, struct sheet *sheet)
{
    const struct fs *fs = CONTAINER_OF(collector, struct fs, collector);

    watch_collect(fs->watch, fs->config.staging.folder, sheet);
}

static void take_over(void *arg)
{
    struct fs *fs = arg;

    losses_report(fs);
    changes_resume(fs->changes);
}

static int start(struct fs *fs, struct error *err)
{
    bool writes = fs->config.staging.folder;
    const struct gateway_config gateway = {
        .operations = &fs->watched_operations,
        .userdata = fs,
        .type = "warmfs",
        .label = fs->config.label,
        .mount_point = fs->config.mount_point,
        .allow_other = fs->config.allow_other,
        .noexec = fs->config.noexec,
        .writes = writes,
        .taken_over = take_over,
        .estate = fs->config.estate,
        .intake = {.polls = true,
                   .loop = cluster_reply_loop(client_cluster(fs->client)),
                   .ended = fs->config.ended,
                   .write_bytes = writes ? GATEWAY_READ_BYTES_MAX : 0}};

    fs->operations = fs_operations(writes);
    if (!writes && premount_is_named(fs->config.mount_point))
        refusals_add_operations(&fs->operations);
    fs->watched_operations = watched_operations(&fs->operations);
    fs->watch = watch_create(fs->client);
    if (!fs->watch)
        return error_no_memory(err);
    metrics_register(&fs->collector, collect);

    fs->shims = shims_start(&(struct shims_config){fs->client, fs->config.estate, writes});
    if (!fs->shims)
        return error_no_memory(err);
    fs->key_table = shims_key_table(fs->shims);

    int rc = crew_start("warmfs-notify", 1, &fs->notifier, err);
    if (rc == 0)
        rc = crew_start("warmfs-chore", CHORE_THREADS, &fs->chores, err);
    if (rc == 0)
        rc = crew_start("warmfs-walk", WALKER_THREADS, &fs->walkers, err);
    if (rc == 0)
        rc = crew_start("warmfs-inquire", INQUIRER_THREADS, &fs->inquirers, err);
    if (rc == 0)
        rc = jobs_start(fs, &fs->jobs, err);
    if (rc == 0 && writes)
        rc = start_writing(fs, err);
    return rc < 0 ? rc : gateway_open(&gateway, &fs->gateway, err);
}

static bool is_well(void *arg)
{
    struct fs *fs = arg;

    return !gateway_is_stuck(fs->gateway) &&
           watch_flight(fs->watch).oldest_read_ns / NS_PER_MS / LOST_READ_HANGS <
               fs->config.hang_ms;
}

int fs_mount(const struct fs_config *config, struct client *client, struct fs **out,
             struct error *err)
{
    struct fs *fs = calloc(1, sizeof *fs);

    if (!fs) {
        client_stop(client);
        client_free(client);
        return error_no_memory(err);
    }
    fs->client = client;
    fs->config = *config;
    shelf_init(&fs->shelf);
    challenges_init(&fs->challenges);
    int rc = start(fs, err);
    if (rc < 0 && !estate_is_inherited(config->estate))
        fs_stop(fs);
    if (rc < 0)
        return rc;
    if (config->ward)
        ward_set_check(config->ward, is_well, fs);
    if (config->succession && !gateway_is_kept(fs->gateway))
        config->succession->veto = "its connection to the kernel cannot be cloned";
    *out = fs;
    return 0;
}

void fs_drop_attributes(void *fs, uint64_t ino)
{
    fuse_lowlevel_notify_inval_inode(gateway_session(((struct fs *)fs)->gateway), ino, -1, 0);
}

void fs_wait_out_absences(int64_t absent_until_ms)
{
    clock_sleep_ms(MAX(absent_until_ms + CONTROL_KERNEL_TICK_MS - clock_now_ms(), 0));
}

int fs_set_sources(struct fs *fs, const struct sources *sources, struct error *err)
{
    int rc =
        client_change_tree(fs->client, &(struct tree_change){sources, fs_drop_attributes, fs}, err);

    if (rc == 0)
        fs_wait_out_absences(fs->absent_until_ms);
    return rc;
}

/* A request leaves the watch just before its reply, hence the last sleep. */
void fs_make_way(struct fs *fs)
{
    gateway_stop(fs->gateway);

    int64_t end_ms =
        clock_now_ms() + (gateway_can_resend(fs->gateway) ? DRAIN_MS : DRAIN_WITHOUT_RESEND_MS);
    while (watch_flight(fs->watch).count > 0 && clock_now_ms() < end_ms)
        clock_sleep_ms(DRAIN_POLL_MS);
    clock_sleep_ms(DRAIN_POLL_MS);
    changes_pause(fs->changes);
}

/* Every request that was taken gets its reply before the session closes. */
void fs_stop(struct fs *fs)
{
    if (fs->config.ward)
        ward_set_check(fs->config.ward, NULL, NULL);
    fs->stopping = true;
    shims_stop(fs->shims);
    jobs_stop(fs->jobs);
    gateway_stop(fs->gateway);
    changes_stop(fs->changes, gateway_is_cut_off(fs->gateway));
    client_stop(fs->client);
    jobs_free(fs->jobs);
    crew_stop(fs->walkers);
    crew_stop(fs->chores);
    crew_stop(fs->inquirers);
    crew_stop(fs->readers);
    crew_stop(fs->notifier);
    changes_free(fs->changes);
    client_free(fs->client);
    gateway_close(fs->gateway);
    metrics_unregister(&fs->collector);
    watch_free(fs->watch);
    shims_free(fs->shims);
    shelf_clear(&fs->shelf);
    bookmarks_free(fs->bookmarks);
    free(fs);
}
