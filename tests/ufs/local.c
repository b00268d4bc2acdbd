/* What is special to directories: links, entries that cannot be examined, and hangs. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/metric.h"
#include "tests/ufs/store.h"

#define NOBODY 65534
#define FILE_BYTES MIB
#define DEADLINE_MS (4 * WAIT_LIMIT_MS)

Test(local, links_are_followed_within_the_source_and_modes_are_kept)
{
    const char *outside = path_in(temp_folder(), "secret");
    struct found listed[4];
    struct store store;
    struct error err;

    store_create(&store, STORE_LOCAL);
    write_text(outside, "secret");
    cr_assert_eq(chmod(path_in(store.folder, "first"), 0640), 0);
    cr_assert_eq(mkfifo(path_in(store.folder, "pipe"), 0600), 0);
    const char *const links[][2] = {{"link", "first"}, {"out", outside}, {"up", ".."},
                                    {"self", "."},     {"loop", "loop"}, {"dead", "none"}};
    for (size_t i = 0; i < ARRAY_SIZE(links); i++)
        cr_assert_eq(symlink(links[i][1], path_in(store.folder, "%s", links[i][0])), 0);

    cr_assert_eq(store_list(&store, "", listed, 4, &err), 2);
    cr_assert_eq(listed[1].mode, S_IFREG | 0640);
    assert_ok(store_read(&store, "link", &listed[1], 1, 0, 1, &err), err);
    assert_error(store_stat(&store, "out", listed, &err), err, -ENOENT, "out of the source");
    assert_error(store_read(&store, "pipe", listed, 1, 0, 1, &err), err, -ESTALE, "changed");
    store_finish(&store);
}

Test(local, a_file_gets_another_version_once_it_has_settled_and_both_are_readable)
{
    struct store store = {.kind = STORE_LOCAL, .folder = temp_folder()};
    const struct ufs_limits limits = {.settle_ms = WAIT_LIMIT_MS};
    struct found early;
    struct found late;
    struct error err;

    assert_ok(store_open(&store, store.folder, NULL, limits, &err), err);
    store_put(&store, "file", 1, 100);
    assert_ok(store_stat(&store, "file", &early, &err), err);
    clock_shift_date_ms(limits.settle_ms);
    assert_ok(store_stat(&store, "file", &late, &err), err);
    cr_assert_str_neq(late.version, early.version);
    assert_ok(store_read(&store, "file", &early, 1, 0, 100, &err), err);
    assert_ok(store_read(&store, "file", &late, 1, 0, 100, &err), err);
    store_finish(&store);
}

Test(local, a_source_that_is_replaced_shows_its_new_files)
{
    struct found found;
    struct store store;
    struct error err;

    store_create(&store, STORE_LOCAL);
    cr_assert_eq(rename(store.folder, path_in(temp_folder(), "old")), 0);
    store_put(&store, "second", 2, 2);
    cr_assert_eq(store_list(&store, "", &found, 1, &err), 1);
    cr_assert_str_eq(found.name, "second");
    store_finish(&store);
}

static void link_at(const char *folder, const char *name, const char *target)
{
    cr_assert_eq(symlink(target, path_in(folder, "%s", name)), 0);
}

/* A model as Hugging Face caches it. The source is its snapshot, and `allowed` lies in the model.
 */
static const char *open_model(struct store *store, const char *allowed)
{
    char *real = realpath(temp_folder(), NULL);
    const char *model = path_in(real, "model");
    char flag[PATH_MAX];
    struct error err;

    free(real);
    *store = (struct store){.kind = STORE_LOCAL, .folder = path_in(model, "snapshots/main")};
    write_pattern(path_in(model, "blobs/1"), 1, 100);
    write_pattern(path_in(model, "blobs-private/1"), 2, 100);
    link_at(model, "alias", "blobs");
    store_put(store, "own/file", 1, 100);
    (void)snprintf(flag, sizeof flag, "--allow-links-into=%s/%s", model, allowed ? allowed : "");
    assert_ok(store_open(store, store->folder, allowed ? flag : NULL, (struct ufs_limits){0}, &err),
              err);
    return model;
}

static void assert_readable(struct store *store, const char *name)
{
    struct found found;
    struct error err;

    assert_ok(store_stat(store, name, &found, &err), err);
    assert_ok(store_read(store, name, &found, 1, 0, 100, &err), err);
}

Test(local, a_link_that_ends_inside_works_and_one_that_does_not_names_the_cure)
{
    struct store store;
    struct found found;
    struct error err;
    const char *model = open_model(&store, NULL);

    link_at(store.folder, "absolute", path_in(store.folder, "own"));
    link_at(store.folder, "round", "../main/own/file");
    link_at(store.folder, "weights", "../../blobs/1");
    link_at(store.folder, "own/top", store.folder);
    assert_readable(&store, "absolute/file");
    assert_readable(&store, "round");
    cr_assert_eq(store_list(&store, "absolute", &found, 1, &err), 1);
    assert_error(store_stat(&store, "weights", &found, &err), err, -ENOENT, "--allow-links-into");
    cr_assert_str_eq(strrchr(err.text, ' ') + 1, path_in(model, "blobs"));
    store_finish(&store);
}

Test(local, links_are_followed_into_an_allowed_folder_and_no_further)
{
    const char *const spellings[] = {"blobs", "alias/"};
    struct found listed[4];
    struct error err;

    for (size_t i = 0; i < ARRAY_SIZE(spellings); i++) {
        struct store store;
        const char *model = open_model(&store, spellings[i]);

        link_at(store.folder, "weights", "../../blobs/1");
        link_at(store.folder, "chain", "weights");
        link_at(store.folder, "folder", path_in(model, "blobs"));
        link_at(store.folder, "private", "../../blobs-private");
        link_at(model, "blobs/back", "../snapshots/main/own");
        link_at(model, "blobs/onward", "../blobs-private/1");
        link_at(model, "blobs-private/in", "../blobs/1");
        assert_readable(&store, "chain");
        assert_readable(&store, "folder/1");
        assert_readable(&store, "folder/back/file");
        cr_assert_eq(store_list(&store, "", listed, 4, &err), 4);
        cr_assert_eq(store_list(&store, "folder", listed, 4, &err), 2);
        const char *const hidden[] = {"folder/onward", "private/1", "private/in", "private/none"};
        for (size_t k = 0; k < ARRAY_SIZE(hidden); k++)
            assert_error(store_stat(&store, hidden[k], listed, &err), err, -ENOENT, "out of the");
        store_finish(&store);
    }
}

Test(local, an_allowed_folder_must_be_there)
{
    struct store store = {0};
    struct error err;

    assert_error(store_open(&store, temp_folder(), "--allow-links-into=/no/such",
                            (struct ufs_limits){0}, &err),
                 err, -ENOENT, "--allow-links-into /no/such");
    store_finish(&store);
}

Test(local, a_pipe_outside_is_never_opened)
{
    struct store store;
    struct found file;
    struct error err;
    char events[4096];
    const char *model = open_model(&store, "blobs");
    const char *const pipes[] = {path_in(model, "blobs/pipe"), path_in(model, "pipe")};
    int watch = inotify_init1(IN_NONBLOCK);

    for (size_t i = 0; i < ARRAY_SIZE(pipes); i++) {
        cr_assert_eq(mkfifo(pipes[i], 0600), 0);
        cr_assert_geq(inotify_add_watch(watch, pipes[i], IN_OPEN), 0);
    }
    close(open(pipes[0], O_PATH));
    if (read(watch, events, sizeof events) > 0)
        cr_skip_test("this kernel's inotify takes O_PATH for an open");
    assert_ok(store_stat(&store, "own/file", &file, &err), err);
    for (size_t i = 0; i < ARRAY_SIZE(pipes); i++) {
        link_at(store.folder, "link", pipes[i]);
        assert_error(store_read(&store, "link", &file, 1, 0, 1, &err), err, -ESTALE, "a file");
        cr_assert_lt(read(watch, events, sizeof events), 0);
        store_remove(&store, "link");
    }
    close(watch);
    store_finish(&store);
}

/* As Samba and the NFS server hold on files that their clients have open. */
Test(local, a_read_waits_for_a_lease_to_be_given_up)
{
    struct reading reading;
    struct store store;
    struct found file;
    struct error err;

    store_create(&store, STORE_LOCAL);
    store_put(&store, "file", 1, 100);
    assert_ok(store_stat(&store, "file", &file, &err), err);
    cr_assert_neq(signal(SIGIO, SIG_IGN), SIG_ERR);
    int holder = open(path_in(store.folder, "file"), O_RDONLY);
    if (fcntl(holder, F_SETLEASE, F_WRLCK) < 0)
        skip_unavailable("the temporary folder's filesystem has no leases");
    reading_start(&reading, &store, "file", &file, 1, 0, 100);
    wait_until(fcntl(holder, F_GETLEASE) != F_WRLCK);
    cr_assert_not(latch_wait_ms(&reading.done, 200), "%s", reading.read.error.text);
    close(holder);
    assert_ok(reading_finish(&reading, &err), err);
    store_finish(&store);
}

struct swapper {
    const char *names[2];
    _Atomic bool ended;
};

static void *swap_for_ever(void *arg)
{
    struct swapper *swapper = arg;

    while (!swapper->ended)
        (void)renameat2(AT_FDCWD, swapper->names[0], AT_FDCWD, swapper->names[1], RENAME_EXCHANGE);
    return NULL;
}

Test(local, a_folder_that_is_swapped_for_a_link_never_leads_out)
{
    struct store store;
    struct found found;
    struct error err;
    pthread_t thread;
    const char *model = open_model(&store, "blobs");
    struct swapper swapper = {{path_in(model, "blobs/in"), path_in(model, "blobs/out")}};
    unsigned shown = 0;
    unsigned refused = 0;

    write_pattern(path_in(model, "blobs/in/1"), 3, 7);
    link_at(model, "blobs/out", "../blobs-private");
    link_at(store.folder, "link", "../../blobs/in/1");
    assert_ok(thread_start(&thread, "swapper", swap_for_ever, &swapper, &err), err);
    while (shown < 1000 || refused < 1000) {
        int rc = store_stat(&store, "link", &found, &err);
        cr_assert(rc < 0 || found.size == 7, "it showed the private file");
        ++*(rc == 0 ? &shown : &refused);
    }
    swapper.ended = true;
    pthread_join(thread, NULL);
    store_finish(&store);
}

Test(local, an_entry_that_cannot_be_examined_is_listed_bare_among_its_siblings)
{
    struct found listed[3];
    struct store store;
    struct error err;

    if (geteuid() == 0) {
        const char *own = temp_folder();
        cr_assert_eq(chown(own, NOBODY, NOBODY), 0);
        cr_assert_eq(chmod(require_env("TMPDIR"), 0711), 0);
        setenv("TMPDIR", own, 1);
        cr_assert_eq(seteuid(NOBODY), 0);
    }
    const char *model = open_model(&store, "blobs");
    store_put(&store, "own/folder/file", 1, 1);
    store_put(&store, "plain", 1, 100);
    link_at(store.folder, "weights", "../../blobs/1");
    cr_assert_eq(chmod(path_in(model, "blobs"), 0), 0);
    cr_assert_eq(chmod(path_in(store.folder, "own"), 0400), 0);

    cr_expect_eq(store_list(&store, "", listed, 3, &err), 3);
    cr_expect(listed[1].size == 100 && *listed[1].version && !*listed[2].version);
    cr_expect_eq(store_stat(&store, "weights", listed, &err), -EACCES);
    cr_expect_eq(store_list(&store, "own", listed, 3, &err), 2);
    cr_expect(S_ISREG(listed[0].mode) && !*listed[0].version && S_ISDIR(listed[1].mode));
    cr_assert_eq(chmod(path_in(model, "blobs"), 0700), 0);
    cr_assert_eq(chmod(path_in(store.folder, "own"), 0700), 0);
    store_finish(&store);
    cr_assert_eq(seteuid(getuid()), 0);
}

/* A FUSE server, which hangs as an NFS server would when it is sent SIGSTOP. */
static pid_t server;

static void end_server(void)
{
    if (server > 0) {
        kill(server, SIGCONT);
        kill(server, SIGTERM);
        waitpid(server, NULL, 0);
    }
}

TestSuite(hung, .fini = end_server);

/* Its file is read from the server, which is stopped. */
static void open_hung(struct store *store, struct ufs_limits limits, struct found *file)
{
    const char *program = path_in(require_env("WARMFS_TEST_BIN"), "fsbench");
    const char *behind = temp_folder();
    struct error err;

    if (access("/dev/fuse", R_OK | W_OK) < 0)
        skip_unavailable("FUSE needs access to /dev/fuse");
    *store = (struct store){.kind = STORE_LOCAL, .folder = temp_folder()};
    write_pattern(path_in(behind, "file"), 1, FILE_BYTES);
    server = fork_when_quiet();
    if (server == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        execl(program, program, "passthrough", "--foreground", behind, store->folder, NULL);
        _exit(127);
    }
    const char *path = path_in(store->folder, "file");
    wait_until(access(path, F_OK) == 0);
    assert_ok(store_open(store, store->folder, NULL, limits, &err), err);
    assert_ok(store_stat(store, "file", file, &err), err);
    cr_assert_eq(kill(server, SIGSTOP), 0);
    cr_assert_eq(waitpid(server, NULL, WUNTRACED), server);
}

Test(hung, requests_end_by_the_deadline_and_their_threads_leave_them_alone)
{
    const struct ufs_limits limits = {.transfers = 2, .deadline_ms = DEADLINE_MS};
    struct reading readings[5];
    struct store store;
    struct found file;
    struct error err;

    open_hung(&store, limits, &file);
    for (size_t i = 0; i < ARRAY_SIZE(readings); i++)
        reading_start(&readings[i], &store, "file", &file, 1, 0, FILE_BYTES);
    wait_until(metric_total("origin_requests_in_flight", NULL) == limits.transfers);
    clock_skip_ms(DEADLINE_MS - WAIT_LIMIT_MS);
    cr_assert_not(latch_wait_ms(&readings[0].done, 100), "it was given up early");
    clock_skip_ms(WAIT_LIMIT_MS);
    for (size_t i = 0; i < ARRAY_SIZE(readings); i++)
        assert_error(reading_finish(&readings[i], &err), err, -EIO, "no answer for 120 s");
    assert_error(store_read(&store, "file", &file, 1, 0, 1, &err), err, -EIO, "2 earlier requests");

    cr_assert_eq(kill(server, SIGCONT), 0);
    wait_until(store_read(&store, "file", &file, 1, 0, FILE_BYTES, &err) == 0);
    wait_until(count_descriptors(store.folder) == 0);
    for (size_t i = 0; i < ARRAY_SIZE(readings); i++)
        cr_assert_eq(readings[i].received, 0);
    store_finish(&store);
}

Test(hung, it_holds_up_neither_another_source_nor_a_stop)
{
    const struct ufs_limits limits = {.transfers = 2, .deadline_ms = FOREVER_MS};
    struct reading readings[3];
    struct store store;
    struct found file;
    struct error err;

    open_hung(&store, limits, &file);
    for (size_t i = 0; i < ARRAY_SIZE(readings); i++)
        reading_start(&readings[i], &store, "file", &file, 1, 0, FILE_BYTES);
    struct store other = {.kind = STORE_LOCAL, .folder = temp_folder()};
    store_put(&other, "file", 1, 100);
    assert_ok(sources_add(&other.sources, NULL, other.folder, NULL, &err), err);
    assert_ok(ufs_open(store.engine, other.sources.items, &other.ufs, &err), err);
    assert_readable(&other, "file");
    ufs_close(other.ufs);
    sources_free(&other.sources);

    store_finish(&store);
    for (size_t i = 0; i < ARRAY_SIZE(readings); i++)
        assert_error(reading_finish(&readings[i], &err), err, -ECANCELED, "shutting down");
    cr_assert_eq(kill(server, SIGCONT), 0);
    wait_until(count_descriptors(store.folder) == 0);
}

static struct latch is_followed = LATCH_INIT;

static void dawdle(struct ufs_read *read, const void *bytes, size_t size)
{
    latch_wait(&is_followed);
    clock_skip_ms(DEADLINE_MS / 7);
    clock_sleep_ms(10); /* so that whoever watches the deadline has a look */
}

static void open_latch(struct ufs_read *read)
{
    latch_open(&CONTAINER_OF(read, struct reading, read)->done);
}

Test(local, neither_a_slow_read_nor_one_that_waits_behind_it_is_given_up)
{
    const struct ufs_limits limits = {.transfers = 1, .deadline_ms = DEADLINE_MS};
    struct reading behind;
    struct store store = {.kind = STORE_LOCAL, .folder = temp_folder()};
    struct found file;
    struct error err;

    store_put(&store, "file", 1, 3 * MIB);
    assert_ok(store_open(&store, store.folder, NULL, limits, &err), err);
    assert_ok(store_stat(&store, "file", &file, &err), err);
    const struct source *source = store.sources.items;
    struct reading slow = {
        .read = {.file = {source->store, path_in(source->prefix, "file"), file.version, file.size},
                 .length = file.size,
                 .progress = dawdle,
                 .done = open_latch},
        .done = LATCH_INIT};
    int64_t start_ms = clock_now_ms();
    ufs_read(store.ufs, &slow.read);
    reading_start(&behind, &store, "file", &file, 1, 0, 100);
    latch_open(&is_followed);
    assert_ok(reading_finish(&behind, &err), err);
    cr_assert_gt(clock_now_ms() - start_ms, limits.deadline_ms);
    latch_wait(&slow.done);
    assert_ok(slow.read.error.code, slow.read.error);
    store_finish(&store);
}
