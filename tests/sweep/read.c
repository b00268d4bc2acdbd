/*
 * Fails the first allocation or I/O call of a read, then the second, and so on until none is left:
 * once, and then for good. Threads make the order vary, so no test expects a given call to be the
 * nth. Whichever it is, a reader gets the right bytes or a cause, and all is well afterwards.
 * LeakSanitizer checks the heap as each test ends.
 */
#include <string.h>
#include <sys/stat.h>

#include "base/log.h"
#include "client/client.h"
#include "tests/support/metric.h"
#include "tests/sweep/faults.h"
#include "tests/ufs/store.h"
#include "transport/server.h"

#define SEED 7
#define READ_BYTES (16 * KIB)
#define SKIP_MS_MAX 1000

struct scene {
    enum store_kind kind;
    enum transport_kind transport; /* TRANSPORT_AUTO for an embedded worker */
    bool has_disk;
    uint64_t file_bytes;  /* the read is of its end */
    const char *calls[4]; /* that a run must make, which shows that they are caught */
};

static struct {
    struct scene scene;
    struct store store;
    char *disk;
    const char *index; /* of the disk */
    char label[96];    /* of this run, for messages */
    bool is_failing, lasts;

    uint64_t salt; /* new for each run, since the disk outlasts it */
    struct worker *worker;
    struct server *server;
    struct cluster *cluster;
    struct client *client;
} rig;

struct outcome {
    struct latch done;
    struct error error;
    uint64_t ino;
    bool is_right;
};

TestSuite(sweep, .timeout = 600);

static void join_worker(struct cluster_config *config)
{
    const struct server_config server = {
        {"127.0.0.1:0", rig.scene.transport}, worker_service(rig.worker), worker_arena(rig.worker)};
    struct member member = {0};
    struct error err;

    assert_ok(server_start(&server, &rig.server, &err), err);
    *config = (struct cluster_config){.has_members = true,
                                      .transport.kind = rig.scene.transport,
                                      .buffer_bytes = 8 * MIB,
                                      .threads = 1,
                                      .silence_ms = WAIT_LIMIT_MS};
    assert_ok(cluster_start(config, &rig.cluster, &err), err);
    (void)snprintf(member.name, sizeof member.name, "%s", server_address(rig.server));
    assert_ok(address_resolve(member.name, &member.addresses, &err), err);
    cluster_set_members(rig.cluster, &member, 1);
    wait_until(cluster_census(rig.cluster).up == 1);
}

static void start(void)
{
    bool is_embedded = rig.scene.transport == TRANSPORT_AUTO;
    const struct worker_config worker = {
        .sources = &rig.store.sources,
        .cache_bytes = rig.scene.file_bytes + BLOCK_BYTES,
        .state_dir = is_embedded ? NULL : temp_folder(),
        .shares_arena = rig.scene.transport == TRANSPORT_SHM,
        .disk = {&rig.disk, rig.scene.has_disk, 4 * DISK_FOLDER_BYTES_MIN, .index_dir = rig.index,
                 .deadline_ms = FOREVER_MS /* or a skip would make a hang of any write */}};
    struct error err;

    assert_ok(worker_start(&worker, &rig.worker, &err), err);
    struct cluster_config cluster = {.own = rig.worker};
    if (is_embedded)
        assert_ok(cluster_start(&cluster, &rig.cluster, &err), err);
    else
        join_worker(&cluster);
    const struct client_config client = {.cluster = rig.cluster,
                                         .sources = &rig.store.sources,
                                         .state_dir = temp_folder(),
                                         .prefetch = true,
                                         .salt = rig.salt};
    assert_ok(client_start(&client, &rig.client, &err), err);
}

static void stop(void)
{
    client_stop(rig.client);
    client_free(rig.client);
    worker_stop(rig.worker);
    cluster_free(rig.cluster);
    server_stop(rig.server);
    worker_free(rig.worker);
}

/* Once a call has failed the clock runs ever faster, to bring on retries and deadlines. */
static void pass_time(int64_t waited_ms)
{
    cr_assert(waited_ms < 2 * WAIT_LIMIT_MS, "%s (%s): it hangs", rig.label, faults_first());
    if (faults_first())
        clock_skip_ms(rig.is_failing ? MIN((rig.lasts ? 100 : 4) * waited_ms, SKIP_MS_MAX) : 10);
}

static bool await(struct outcome *outcome, const char *step)
{
    const struct error *error = &outcome->error;

    for (int64_t waited_ms = 0; !latch_wait_ms(&outcome->done, 1); waited_ms++)
        pass_time(waited_ms);
    if (error->code == 0) {
        cr_assert(outcome->is_right, "%s (%s): the %s is wrong", rig.label, faults_first(), step);
        return true;
    }
    /* These codes tell a program something about the file, which a fault here cannot. */
    bool is_false = error->code == -ENOENT || error->code == -ESTALE || error->code == -EACCES;
    cr_assert(faults_first() && *error->text && !is_false, "%s (%s): the %s gives %d \"%s\"",
              rig.label, faults_first(), step, error->code, error->text);
    return false;
}

static void on_answer(void *arg, const struct catalog_answer *answer)
{
    struct outcome *outcome = arg;

    if (answer->error)
        outcome->error = *answer->error;
    else
        outcome->ino = answer->node->ino;
    outcome->is_right = answer->node && (S_ISDIR(answer->node->entry.mode) ||
                                         answer->node->entry.size == rig.scene.file_bytes);
    latch_open(&outcome->done);
}

static void on_bytes(void *arg, const struct read_result *result)
{
    struct outcome *outcome = arg;
    uint64_t offset = rig.scene.file_bytes - READ_BYTES;

    if (result->error)
        outcome->error = *result->error;
    outcome->is_right = !result->error && result->size == READ_BYTES;
    for (const struct iovec *piece = result->pieces;
         outcome->is_right && piece < result->pieces + result->piece_count; piece++) {
        outcome->is_right = pattern_matches(SEED, offset, piece->iov_base, piece->iov_len);
        offset += piece->iov_len;
    }
    latch_open(&outcome->done);
}

/* The inode, or 0. */
static uint64_t look_up(const char *name)
{
    struct outcome outcome = {LATCH_INIT};

    catalog_lookup(client_catalog(rig.client), NAMESPACE_ROOT, name, FOREVER_MS, on_answer,
                   &outcome);
    return await(&outcome, "look-up") ? outcome.ino : 0;
}

static bool read_end(uint64_t ino)
{
    struct outcome outcome = {LATCH_INIT};
    struct node_copy found;

    if (namespace_get(client_names(rig.client), ino, &found, &outcome.error) < 0)
        latch_open(&outcome.done);
    else
        client_read(rig.client, &found.node, rig.scene.file_bytes - READ_BYTES, READ_BYTES,
                    on_bytes, &outcome);
    return await(&outcome, "read");
}

static bool list(void)
{
    struct outcome outcome = {LATCH_INIT};
    struct node_copy found;
    struct error err;

    client_list(rig.client, NAMESPACE_ROOT, on_answer, &outcome);
    if (!await(&outcome, "listing"))
        return false;
    cr_assert_neq(namespace_find(client_names(rig.client), NAMESPACE_ROOT, "other", &found, &err),
                  0, "%s (%s): the listing has lost a name", rig.label, faults_first());
    return look_up("other") != 0;
}

/* Cold, and then warm. */
static bool read_twice(void)
{
    uint64_t ino = look_up("file");

    if (ino == 0)
        return false;
    bool has_read = read_end(ino);
    return read_end(ino) && has_read;
}

static void take_info(struct call *call)
{
}

/* The worker answers this at once. */
static uint64_t worker_count(const char *name)
{
    struct call call = {OP_INFO, .reply_limit = INFO_BYTES_MAX, .done = take_info};
    struct info info;

    faults_spare_thread(true);
    service_submit(worker_service(rig.worker), &call);
    faults_spare_thread(false);
    cr_assert(info_get(&(struct reader){call.data, call.size}, &info));
    lease_release(call.lease);
    return info_value(&info, name);
}

static void await_none(const char *counter)
{
    for (int64_t waited_ms = 0; worker_count(counter) > 0; clock_sleep_ms(1)) {
        cr_assert(waited_ms < WAIT_LIMIT_MS, "%s (%s): %s are left", rig.label, faults_first(),
                  counter);
        pass_time(waited_ms++);
    }
}

/* What is under way when the faults end may still fail, so this asks until it is served. */
static void check_recovery(void)
{
    for (int tries = 0; !read_twice() || !list(); tries++) {
        cr_assert(tries < 100, "%s (%s): it does not recover", rig.label, faults_first());
        clock_skip_ms(SKIP_MS_MAX);
        clock_sleep_ms(1 + tries);
    }
    await_none("filling_blocks");
    await_none("busy_blocks");
    await_none("origin_in_flight");
    if (rig.server)
        wait_until(metric_total("memory_used_bytes", "buffers") == 0);
}

static void live_once(bool lists)
{
    start();
    faults_switch(rig.is_failing = true);
    if (read_twice() && lists)
        list();
    await_none("filling_blocks");
    await_none("disk_queued_bytes");
    faults_switch(rig.is_failing = false);
    check_recovery();
    stop();
}

/* Returns whether a call has failed. With a disk, a second worker reads what the first wrote. */
static bool run(unsigned nth, bool lasts)
{
    int descriptors = count_descriptors("");

    (void)snprintf(rig.label, sizeof rig.label, "call %u fails %s", nth,
                   lasts ? "for good" : "once");
    rig.salt++;
    rig.lasts = lasts;
    faults_plan(nth, lasts);
    live_once(!rig.scene.has_disk);
    if (rig.scene.has_disk)
        live_once(false);
    wait_until(count_descriptors("") <= descriptors);
    return faults_first();
}

static void sweep(struct scene scene)
{
    struct error err;

    clock_expect_skips();
    rig.scene = scene;
    rig.disk = (char *)temp_folder();
    rig.index = temp_folder();
    assert_ok(log_set_levels("error", &err), err);
    store_create(&rig.store, scene.kind);
    store_put(&rig.store, "file", SEED, scene.file_bytes);
    store_put(&rig.store, "other", SEED, scene.file_bytes);
    for (int lasts = 0; lasts <= 1; lasts++) {
        unsigned nth = 1;

        while (run(nth, lasts))
            nth++;
        cr_log_info("%u calls have failed in turn", nth - 1);
        for (size_t i = 0; i < ARRAY_SIZE(scene.calls) && scene.calls[i]; i++)
            cr_assert(faults_have_met(scene.calls[i]), "%s is never called", scene.calls[i]);
    }
    store_finish(&rig.store);
}

Test(sweep, embedded_from_a_directory_across_two_blocks)
{
    sweep((struct scene){STORE_LOCAL, .file_bytes = BLOCK_BYTES + READ_BYTES / 2,
                         .calls = {"malloc", "openat2", "pread64", "mdb_put"}});
}

Test(sweep, embedded_from_s3)
{
    sweep((struct scene){STORE_S3, .file_bytes = READ_BYTES, .calls = {"HMAC", "send", "recv"}});
}

Test(sweep, over_tcp_from_a_web_folder)
{
    sweep((struct scene){STORE_HTML, TRANSPORT_TCP, .file_bytes = READ_BYTES,
                         .calls = {"sendmsg", "recvmsg", "curl_url_dup"}});
}

Test(sweep, over_shm_from_a_directory)
{
    sweep((struct scene){STORE_LOCAL, TRANSPORT_SHM, .file_bytes = READ_BYTES,
                         .calls = {"sendmsg", "recvmsg", "readdir64"}});
}

Test(sweep, through_the_disk_tier)
{
    sweep((struct scene){STORE_JSON, .has_disk = true, .file_bytes = READ_BYTES,
                         .calls = {"pwrite64", "pread64"}});
}
