#include "worker/ledger.h"

#include <fcntl.h>
#include <limits.h>
#include <lmdb.h>
#include <stdio.h>
#include <unistd.h>

#include "tests/support/support.h"

#define SIZE UINT64_C(10)
#define COST UINT64_C(100)

static const struct order_head all = {UNPIN_ALL};
static struct ledger_config config;
static struct ledger *ledger;
static size_t released;
static struct error err;

static void note_release(void *owner, const struct block_id *block)
{
    released++;
}

static void start(void)
{
    config = (struct ledger_config){temp_folder(), note_release};
    assert_ok(ledger_open(&config, &ledger, &err), err);
}

static void stop(void)
{
    ledger_close(ledger);
}

TestSuite(ledger, .init = start, .fini = stop);

static struct range block_of(const char *path, const char *version, uint64_t salt)
{
    return (struct range){{"s3://b", path, version, SIZE, salt}, 0, SIZE};
}

static void add(struct range block, uint64_t ticket)
{
    ledger_begin(ledger);
    cr_assert(ledger_add(ledger, &block, COST, ticket, UINT64_MAX));
    assert_ok(ledger_end(ledger, &err), err);
}

static bool has(struct range block)
{
    const struct block_id id = block_id_at(file_key_of(&block.file), 0);

    return ledger_has(ledger, &block.file, &id, &err) > 0;
}

static uint64_t remove_under(const char *store, const char *path, const struct order_head *scope)
{
    ledger_begin(ledger);
    uint64_t bytes =
        ledger_remove_under(ledger, store ? &(struct place){store, path} : NULL, scope);
    assert_ok(ledger_end(ledger, &err), err);
    return bytes / SIZE;
}

Test(ledger, a_path_covers_every_version_below_it_and_no_neighbour)
{
    const char *const paths[] = {"a", "a/b", "a/b/c", "a.b", "ab", "b"};

    for (size_t i = 0; i < ARRAY_SIZE(paths); i++) {
        add(block_of(paths[i], "1", 0), 1);
        add(block_of(paths[i], "2", 7), 1);
    }
    cr_assert_eq(remove_under("s3://other", "", &all), 0);
    cr_assert_eq(remove_under("s3://b", "a", &all), 6);
    cr_assert(released == 6 && has(block_of("a.b", "1", 0)) && !has(block_of("a/b", "1", 0)));
    cr_assert_eq(remove_under("s3://b", "", &all), 6);
    cr_assert(ledger_bytes(ledger) == 0 && ledger_cost(ledger) == 0);
}

Test(ledger, scopes_spare_what_another_pin_has_named)
{
    add(block_of("shared", "1", 0), 1);
    add(block_of("own", "1", 0), 1);
    add(block_of("old", "1", 0), 2);
    add(block_of("salted", "1", 7), 2);
    const struct order_head older = {UNPIN_OLDER, ledger_stamp(ledger)};
    add(block_of("shared", "1", 0), 2);

    cr_assert_eq(remove_under(NULL, NULL, &(struct order_head){UNPIN_TICKET, 1}), 1);
    cr_assert_eq(remove_under("s3://b", "", &older), 1);
    cr_assert(has(block_of("shared", "1", 0)) && has(block_of("salted", "1", 7)));
    cr_assert_eq(ledger_bytes(ledger), 2 * SIZE);
}

Test(ledger, many_rows_outlast_it_within_their_bound)
{
    const size_t count = 20000; /* their removal takes several commits */
    struct ledger_cursor cursor = {0};
    uint8_t room[CALL_BODY_MAX];
    struct range block;
    char path[32];

    ledger_begin(ledger);
    for (size_t i = 0; i <= count; i++) {
        (void)snprintf(path, sizeof path, "d/%05zu", i);
        block = block_of(path, "1", 0);
        cr_assert_eq(ledger_add(ledger, &block, COST, 1, count * COST), i < count);
    }
    assert_ok(ledger_end(ledger, &err), err);
    ledger_close(ledger);
    assert_ok(ledger_open(&config, &ledger, &err), err);

    cr_assert(ledger_bytes(ledger) == count * SIZE && ledger_cost(ledger) == count * COST);
    for (size_t i = 0; i < count; i++) {
        (void)snprintf(path, sizeof path, "d/%05zu", i);
        cr_assert_eq(ledger_next(ledger, &cursor, &block, room, &err), 1);
        cr_assert_str_eq(block.file.path, path);
    }
    cr_assert_eq(ledger_next(ledger, &cursor, &block, room, &err), 0);
    cr_assert_eq(remove_under("s3://b", "d", &all), count);
    cr_assert_eq(released, count);
}

Test(ledger, a_later_format_is_refused)
{
    uint8_t summary[28] = {LEDGER_FORMAT + 1};
    struct ledger *later = NULL;
    MDB_env *env;
    MDB_txn *txn;
    MDB_dbi table;

    cr_assert_eq(mdb_env_create(&env), 0);
    cr_assert_eq(mdb_env_open(env, path_in(config.folder, "pins.mdb"), MDB_NOSUBDIR, 0600), 0);
    cr_assert_eq(mdb_txn_begin(env, NULL, 0, &txn), 0);
    cr_assert_eq(mdb_dbi_open(txn, NULL, 0, &table), 0);
    cr_assert_eq(
        mdb_put(txn, table, &(MDB_val){7, "summary"}, &(MDB_val){sizeof summary, summary}, 0), 0);
    cr_assert_eq(mdb_txn_commit(txn), 0);
    mdb_env_close(env);
    assert_error(ledger_open(&config, &later, &err), err, -EIO, "another release");
}

/* Returns whether it was refused. If not, it has every row. */
static bool is_refused_with(const char *file, const uint8_t *bytes, size_t size, size_t rows)
{
    struct ledger_cursor cursor = {0};
    uint8_t room[CALL_BODY_MAX];
    struct range block;
    int fd = open(file, O_WRONLY | O_TRUNC);

    cr_assert(write(fd, bytes, size) == (ssize_t)size && close(fd) == 0);
    if (ledger_open(&config, &ledger, &err) < 0)
        return true;
    for (size_t i = 0; i < rows; i++)
        cr_assert_eq(ledger_next(ledger, &cursor, &block, room, &err), 1);
    ledger_close(ledger);
    ledger = NULL;
    return false;
}

Test(ledger, a_file_that_is_cut_or_has_a_bad_page_is_refused_or_whole)
{
    const size_t rows = 1000;
    const size_t page = (size_t)getpagesize();
    static uint8_t good[2 * MIB];
    static uint8_t bad[sizeof good];
    char file[PATH_MAX];
    size_t refusals = 0;

    ledger_begin(ledger);
    for (size_t i = 0; i < rows; i++) {
        (void)snprintf(file, sizeof file, "d/%05zu", i);
        const struct range block = block_of(file, "1", 0);
        cr_assert(ledger_add(ledger, &block, COST, 1, UINT64_MAX));
    }
    assert_ok(ledger_end(ledger, &err), err);
    add(block_of("last", "1", 0), 1);
    ledger_close(ledger);
    ledger = NULL;
    (void)snprintf(file, sizeof file, "%s/pins.mdb", config.folder);
    int fd = open(file, O_RDONLY);
    size_t size = (size_t)read(fd, good, sizeof good);
    cr_assert(size < sizeof good && close(fd) == 0);

    cr_assert_not(is_refused_with(file, good, size, rows + 1));
    for (size_t at = 2 * page; at < size; at += page) {
        cr_assert(is_refused_with(file, good, at, rows + 1));
        for (int filler = 0; filler <= 0xff; filler += 0x55) {
            memcpy(bad, good, size);
            memset(bad + at, filler, page);
            refusals += is_refused_with(file, bad, size, rows + 1);
        }
    }
    cr_assert_gt(refusals, 0);
}
