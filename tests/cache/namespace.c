/* A namespace that is taken over, damaged, of a later format, or larger than its map. */
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/log.h"
#include "cache/amend.h"
#include "cache/names.h"
#include "tests/support/support.h"

#define FEW 60 /* and so all are audited, however slow the machine */
#define MANY (5 * BATCH_ROWS)
#define FLIPS 150

enum verdict { WHOLE, CONDEMNED, REBUILT, WRONG };

static struct namespace_config config;
static struct names *names;
static struct node directory;
static const char *file;
static struct error err;

static void start(void)
{
    config = (struct namespace_config){temp_folder(), true, estate_create()};
    file = path_in(config.dir, "namespace-1.mdb");
    estate_begin_passing(config.estate);
}

static void stop(void)
{
    namespace_close(names);
    estate_free(config.estate);
}

TestSuite(namespace, .init = start, .fini = stop);

static void reopen(void)
{
    namespace_close(names);
    names = NULL;
    assert_ok(namespace_open(&config, &names, &err), err);
}

static int list(unsigned count)
{
    struct writer entries = {0};
    char name[NAME_LENGTH_MAX];

    for (unsigned i = 0; i < count; i++) {
        (void)snprintf(name, sizeof name, "%0*u", count == FEW ? 200 : 8, i);
        entry_put(&entries, &(struct entry){name, "v", i, .mode = S_IFREG});
    }
    int rc = namespace_record(names,
                              &(struct sighting){&directory, "store", 0, 1,
                                                 reader_over(entries.data, entries.size), true},
                              NULL, &err);
    writer_free(&entries);
    return rc;
}

static void plant(unsigned count)
{
    struct node root = {NAMESPACE_ROOT, .entry = {"", "", .mode = S_IFDIR}, .path = ""};

    directory = (struct node){0, root.ino, .entry = {"d", "", .mode = S_IFDIR}, .path = "d"};
    reopen();
    assert_ok(namespace_graft(names, &root, &err), err);
    assert_ok(namespace_graft(names, &directory, &err), err);
    assert_ok(list(count), err);
}

struct tally {
    const char *folder;
    unsigned right, wrong;
};

static bool tally_node(void *arg, const struct node *node)
{
    struct tally *tally = arg;
    const char *name = path_below(tally->folder, node->path);
    bool is_right = name && strcmp(name, node->entry.name) == 0 &&
                    node->entry.size == strtoull(name, NULL, 10) &&
                    strcmp(node->entry.version, "v") == 0;

    tally->right += is_right;
    tally->wrong += !is_right;
    return true;
}

static struct tally tally_under(const char *folder)
{
    struct tally tally = {folder};
    struct error fault;

    tally.wrong += namespace_scan(names, directory.ino, "", tally_node, &tally, &fault) < 0;
    return tally;
}

static int in_child(int (*work)(void))
{
    int status;
    pid_t child = fork_when_quiet();

    cr_assert(child >= 0);
    if (child == 0)
        _exit(work());
    cr_assert(waitpid(child, &status, 0) == child && WIFEXITED(status), "status %d", status);
    return WEXITSTATUS(status);
}

static int take_over_and_judge(void)
{
    struct lost_inodes lost;
    struct node_copy found;

    if (namespace_open(&config, &names, &err) < 0)
        return WRONG;
    struct tally tally = tally_under("d");
    int rc = namespace_get(names, directory.ino, &found, &err);
    if (!namespace_next_lost(names, &lost))
        return rc == 0 && tally.right == FEW && tally.wrong == 0 ? WHOLE : WRONG;
    return rc == -ESTALE && tally.right + tally.wrong == 0 ? REBUILT : WRONG;
}

static void start_over(void)
{
    estate_free(config.estate);
    config.estate = estate_create();
    estate_begin_passing(config.estate);
    plant(FEW);
    namespace_close(names);
    names = NULL;
}

static void flip(off_t offset, unsigned bit)
{
    int fd = open(file, O_RDWR | O_CLOEXEC);
    uint8_t byte;

    cr_assert(pread(fd, &byte, 1, offset) == 1);
    byte ^= (uint8_t)(1U << bit);
    cr_assert(pwrite(fd, &byte, 1, offset) == 1 && close(fd) == 0);
}

static off_t file_pages(void)
{
    struct stat status;

    cr_assert(stat(file, &status) == 0);
    return status.st_size / getpagesize();
}

/* Half of the flips are in a page's first bytes, where LMDB has what steers it. */
Test(namespace, after_a_flipped_bit_it_is_whole_or_rebuilt)
{
    unsigned verdicts[WRONG + 1] = {0};
    uint64_t random = 1;

    skip_lone_thread_under_tsan();
    assert_ok(log_set_levels("error", &err), err);
    for (int i = 0; i < FLIPS; i++) {
        start_over();
        off_t offset = (off_t)(random_next(&random) % (uint64_t)file_pages()) * getpagesize();
        offset += (off_t)(random_next(&random) % (i % 2 ? 160U : (unsigned)getpagesize()));
        flip(offset, random_next(&random) % 8);
        int verdict = in_child(take_over_and_judge);
        cr_assert(verdict == WHOLE || verdict == REBUILT, "%d at %jd", verdict, (intmax_t)offset);
        verdicts[verdict]++;
    }
    cr_assert(verdicts[WHOLE] > 0 && verdicts[REBUILT] > 0);
}

Test(namespace, one_that_is_cut_anywhere_is_rebuilt)
{
    start_over();
    for (off_t pages = file_pages() - 2; pages >= 0; pages--) {
        start_over();
        cr_assert(truncate(file, pages * getpagesize()) == 0);
        cr_assert_eq(in_child(take_over_and_judge), REBUILT, "at %jd pages", (intmax_t)pages);
        cr_assert(access(path_in(config.dir, "namespace-damaged.mdb"), F_OK) == 0);
    }
}

static int meet_a_cut(void)
{
    if (namespace_open(&config, &names, &err) < 0 || truncate(file, 2L * getpagesize()) < 0)
        return WRONG;
    (void)tally_under("d");
    return WRONG;
}

Test(namespace, a_fault_while_it_serves_ends_the_process_and_the_heir_has_other_inodes)
{
    struct lost_inodes lost;

    start_over();
    const uint64_t old = directory.ino;
    cr_assert_eq(in_child(meet_a_cut), CONDEMNED);
    plant(FEW);
    cr_assert_neq(directory.ino >> NAMESPACE_SERIAL_BITS, old >> NAMESPACE_SERIAL_BITS);
    reopen();
    cr_assert(namespace_next_lost(names, &lost));
    cr_assert(lost.first <= old && old + FEW < lost.first + lost.count);
    namespace_pass_lost(names);
    reopen();
    cr_assert_not(namespace_next_lost(names, &lost));
    cr_assert_eq(tally_under("d").right, FEW);
}

static int put_header(struct names *own, MDB_txn *txn, void *header)
{
    return tables_put_header(&own->database, txn, header);
}

static void reopen_lasting_with(struct tables_header *header)
{
    if (header)
        assert_ok(names_write(names, put_header, header, &err), err);
    namespace_close(names);
    names = NULL;
    estate_free(config.estate);
    config.estate = NULL;
    (void)namespace_open(&config, &names, &err);
}

Test(namespace, a_lasting_one_serves_the_next_process_unless_the_clock_is_another)
{
    config.is_lasting = true;
    plant(FEW);
    reopen_lasting_with(NULL);
    cr_assert_eq(tally_under("d").right, FEW);
    reopen_lasting_with(&(struct tables_header){NAMESPACE_FORMAT, .clock = 1});
    cr_assert_eq(tally_under("d").right, 0);
    cr_assert(access(path_in(config.dir, "namespace-damaged.mdb"), F_OK) < 0);
}

/* In an epoch of its own, a process could not tell which serials an earlier one has used in it. */
Test(namespace, a_lasting_one_goes_on_with_its_inode_numbers)
{
    config.is_lasting = true;
    plant(FEW);
    uint64_t last = directory.ino + FEW;
    for (int i = 0; i < 3; i++) {
        reopen_lasting_with(NULL);
        assert_ok(namespace_graft(names, &directory, &err), err);
        cr_assert_eq(directory.ino, ++last);
    }
}

Test(namespace, a_fresh_start_does_not_use_what_was_left)
{
    start_over();
    reopen_lasting_with(NULL);
    cr_assert_eq(tally_under("d").right, 0);
}

Test(namespace, a_later_format_is_refused_and_left)
{
    config.is_lasting = true;
    plant(FEW);
    reopen_lasting_with(&(struct tables_header){NAMESPACE_FORMAT + 1});
    cr_assert_null(names);
    assert_error(err.code, err, -EPROTO, "format 2, of a later release");
    cr_assert(access(file, W_OK) == 0);
}

static int rename_directory(void)
{
    return namespace_open(&config, &names, &err) < 0 ||
           namespace_rename(names, &(struct renaming){directory.ino, NAMESPACE_ROOT, "e", "store"},
                            &err) < 0;
}

/* There is room for the first commit, in a file or in memory, but not for all. */
static int rename_halfway(void)
{
    const rlim_t bytes = (rlim_t)file_pages() * (rlim_t)getpagesize() + 512 * KIB;

    (void)setrlimit(RLIMIT_FSIZE, &(struct rlimit){bytes, bytes});
    (void)signal(SIGXFSZ, SIG_IGN);
    return rename_directory();
}

Test(namespace, an_heir_finishes_the_paths_of_a_directory_that_was_being_renamed)
{
    plant(MANY);
    namespace_close(names);
    names = NULL;
    cr_assert_eq(in_child(rename_halfway), 1);
    reopen();
    cr_assert_eq(tally_under("e").right, MANY);
}

static void *read_on(void *is_done)
{
    uintptr_t wrong = 0;

    while (!*(_Atomic bool *)is_done)
        wrong += tally_under("d").wrong;
    return wrong > 0 ? is_done : NULL;
}

Test(namespace, a_full_map_grows_under_its_readers)
{
    _Atomic bool is_done = false;
    pthread_t reader;
    void *fault;

    config.map_bytes = 64 * KIB;
    plant(1);
    cr_assert_eq(pthread_create(&reader, NULL, read_on, &is_done), 0);
    assert_ok(list(MANY), err);
    is_done = true;
    cr_assert(pthread_join(reader, &fault) == 0 && !fault);
    cr_assert_eq(tally_under("d").right, MANY);
}
