#include <pthread.h>
#include <signal.h>

#include "tests/library/rig.h"

#define THREADS 4
#define SMALL_ROOM (SMALL_FILES * 37)

/* Of every small file by its path, and then of the large one. */
struct haul {
    struct warmfs_read reads[SMALL_FILES + 1];
    char small[SMALL_FILES][SMALL_ROOM];
    char large[LARGE_BYTES];
};

struct reader_thread {
    pthread_t thread;
    struct warmfs_file *file;
    uint64_t seed;
    _Atomic unsigned reads;
    int64_t last_result;
    bool has_seen_wrong_bytes;
};

static struct haul *plan_haul(void)
{
    struct haul *haul = malloc(sizeof *haul);

    cr_assert(haul);
    for (size_t i = 0; i < SMALL_FILES; i++)
        haul->reads[i] =
            (struct warmfs_read){NULL, path_in("a/b", "%zu", i), haul->small[i], SMALL_ROOM};
    haul->reads[SMALL_FILES] = (struct warmfs_read){NULL, "large", haul->large, LARGE_BYTES};
    return haul;
}

static void check_haul(const struct haul *haul)
{
    for (size_t i = 0; i < SMALL_FILES; i++)
        cr_assert(haul->reads[i].result == (int64_t)small_bytes(i) &&
                      pattern_matches(i, 0, haul->small[i], small_bytes(i)),
                  "file %zu", i);
    cr_assert(haul->reads[SMALL_FILES].result == LARGE_BYTES &&
              pattern_matches(LARGE_SEED, 0, haul->large, LARGE_BYTES));
}

/* Until a read fails. A byte beyond each shows that nothing is written there. */
static void *read_at_random(void *arg)
{
    struct reader_thread *reader = arg;
    char *bytes = malloc(2 * MIB + 1);

    for (; bytes && reader->last_result >= 0; reader->reads++) {
        uint64_t offset = random_next(&reader->seed) % (LARGE_BYTES + MIB);
        size_t size = random_next(&reader->seed) % (reader->reads % 4 ? 5000 : 2 * MIB);
        size_t due = offset < LARGE_BYTES ? MIN(size, LARGE_BYTES - offset) : 0;

        bytes[due] = 'x';
        reader->last_result = warmfs_pread(reader->file, bytes, size, offset);
        reader->has_seen_wrong_bytes |=
            reader->last_result >= 0 && (reader->last_result != (int64_t)due || bytes[due] != 'x' ||
                                         !pattern_matches(LARGE_SEED, offset, bytes, due));
    }
    free(bytes);
    return NULL;
}

static void read_from_threads_until_disconnected(const char *transport)
{
    struct rig rig = rig_start(transport);
    struct reader_thread readers[THREADS] = {0};
    struct haul *haul = plan_haul();
    struct warmfs_batch *batch;
    struct warmfs_file *file;

    assert_works(warmfs_open(rig.fs, "large", NULL, &file));
    for (size_t i = 0; i < THREADS; i++) {
        readers[i] = (struct reader_thread){.file = file, .seed = i};
        cr_assert_eq(pthread_create(&readers[i].thread, NULL, read_at_random, &readers[i]), 0);
    }
    assert_works(warmfs_register(rig.fs, haul->small, sizeof haul->small));
    assert_works(warmfs_submit(rig.fs, haul->reads, ARRAY_SIZE(haul->reads), &batch));
    assert_works(warmfs_wait(batch, -1));
    check_haul(haul);
    for (size_t i = 0; i < THREADS; i++)
        wait_until(readers[i].reads >= 20);

    warmfs_disconnect(rig.fs);
    rig.fs = NULL;
    for (size_t i = 0; i < THREADS; i++) {
        pthread_join(readers[i].thread, NULL);
        cr_assert(!readers[i].has_seen_wrong_bytes);
        cr_assert_eq(readers[i].last_result, -ECANCELED);
    }
    warmfs_close(file);
    free(haul);
    rig_stop(&rig);
}

Test(reads, threads_and_a_batch_share_an_embedded_worker_until_it_is_disconnected)
{
    read_from_threads_until_disconnected("embedded");
}

Test(reads, threads_and_a_batch_share_a_link_over_shm_until_it_is_disconnected)
{
    read_from_threads_until_disconnected("shm");
}

Test(reads, threads_and_a_batch_share_a_link_over_tcp_until_it_is_disconnected)
{
    read_from_threads_until_disconnected("tcp");
}

Test(reads, each_read_of_a_batch_has_its_own_result_and_the_first_failure_is_told)
{
    struct rig rig = rig_start("embedded");
    struct warmfs_batch *batch;
    struct warmfs_file *file;
    char bytes[3][10];

    assert_works(warmfs_open(rig.fs, "large", NULL, &file));
    struct warmfs_read reads[] = {
        {file, NULL, bytes[0], 10, LARGE_BYTES - 4},
        {NULL, "a/none", bytes[1], 10},
        {NULL, "a", bytes[1], 10},
        {NULL, "a/b/5", bytes[2], 10, 3},
        {file, NULL, bytes[1], 10, UINT64_MAX},
        {file},
    };
    const int64_t results[] = {4, -ENOENT, -EISDIR, 10, 0, 0};
    assert_works(warmfs_submit(rig.fs, reads, ARRAY_SIZE(reads), &batch));
    assert_fails(warmfs_wait(batch, -1), -ENOENT, "read a/none: no such file");
    for (size_t i = 0; i < ARRAY_SIZE(reads); i++)
        cr_assert_eq(reads[i].result, results[i], "read %zu", i);
    cr_assert(pattern_matches(LARGE_SEED, LARGE_BYTES - 4, bytes[0], 4));
    cr_assert(pattern_matches(5, 3, bytes[2], 10));
    cr_assert_eq(warmfs_counter(rig.fs, "copied_bytes"), 14);
    cr_assert_eq(warmfs_counter(rig.fs, "direct_bytes"), 0);
    assert_fails(warmfs_counter(rig.fs, "other"), -ENOENT, "other");

    assert_works(warmfs_submit(rig.fs, NULL, 0, &batch));
    assert_works(warmfs_wait(batch, -1));
    reads[5].reserved[1] = 1;
    assert_fails(warmfs_submit(rig.fs, reads, 6, &batch), -EINVAL, "read 5 of the batch: what is");
    reads[3].buffer = NULL;
    assert_fails(warmfs_submit(rig.fs, reads, 6, &batch), -EINVAL, "no buffer");
    reads[1].file = file;
    assert_fails(warmfs_submit(rig.fs, reads, 6, &batch), -EINVAL, "not both");
    warmfs_close(file);
    rig_stop(&rig);
}

Test(reads, memory_stays_registered_while_a_batch_waits_for_its_worker)
{
    struct rig rig = rig_start("tcp");
    struct haul *haul = plan_haul();
    struct warmfs_batch *batch;

    assert_works(warmfs_register(rig.fs, haul->large, sizeof haul->large));
    assert_works(warmfs_register(rig.fs, haul->small, sizeof haul->small));
    assert_fails(warmfs_register(rig.fs, haul->large - 1, 2), -EEXIST, "registered already");
    assert_fails(warmfs_register(rig.fs, haul, 0), -EINVAL, "no memory");
    assert_fails(warmfs_unregister(rig.fs, haul->large + 1), -ENOENT, "starts there");
    rig_freeze(&rig);
    assert_works(warmfs_submit(rig.fs, haul->reads, ARRAY_SIZE(haul->reads), &batch));
    assert_fails(warmfs_wait(batch, 0), -EINPROGRESS, "under way");
    assert_fails(warmfs_unregister(rig.fs, haul->large), -EBUSY, "under way");
    assert_fails(warmfs_unregister(rig.fs, haul->small), -EBUSY, "under way");

    cr_assert_eq(kill(rig.worker, SIGCONT), 0);
    assert_works(warmfs_wait(batch, WAIT_LIMIT_MS));
    check_haul(haul);
    assert_works(warmfs_unregister(rig.fs, haul->small));
    assert_works(warmfs_unregister(rig.fs, haul->large));
    assert_fails(warmfs_unregister(rig.fs, haul->large), -ENOENT, "starts there");
    free(haul);
    rig_stop(&rig);
}

Test(reads, disconnecting_ends_what_waits_for_a_worker_and_leaves_files_and_batches_to_their_owner)
{
    struct rig rig = rig_start("tcp");
    struct haul *haul = plan_haul();
    struct warmfs_read *last = &haul->reads[SMALL_FILES];
    struct warmfs_batch *batches[2];

    last->path = NULL;
    assert_works(warmfs_open(rig.fs, "large", NULL, &last->file));
    assert_works(warmfs_register(rig.fs, haul->large, sizeof haul->large));
    rig_freeze(&rig);
    assert_works(warmfs_submit(rig.fs, haul->reads, SMALL_FILES, &batches[0]));
    assert_works(warmfs_submit(rig.fs, last, 1, &batches[1]));
    assert_fails(warmfs_wait(batches[1], 20), -EINPROGRESS, "under way");
    warmfs_disconnect(rig.fs);
    rig.fs = NULL;

    assert_fails(warmfs_wait(batches[0], 0), -ECANCELED, "read a/b/0: ");
    assert_fails(warmfs_wait(batches[1], 0), -ECANCELED, "large: ");
    for (size_t i = 0; i < ARRAY_SIZE(haul->reads); i++)
        cr_assert_eq(haul->reads[i].result, -ECANCELED);
    assert_fails(warmfs_pread(last->file, haul->large, 1, 0), -ECANCELED, "has been closed");
    warmfs_close(last->file);
    free(haul);
    rig_stop(&rig);
}
