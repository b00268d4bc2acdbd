/* A worker over a real directory, called as a channel would call it. */
#include "worker/worker.h"

#include <errno.h>
#include <string.h>

#include "base/thread.h"
#include "tests/support/support.h"
#include "transport/orders.h"

#define FILE_BYTES (2 * BLOCK_BYTES + 5)

struct awaited {
    struct call call;
    struct latch done;
};

static struct sources sources;
static struct worker *worker;
static const char *folder;
static struct writer body;
static struct writer reply;
static struct error err;
static char version[VERSION_LENGTH_MAX + 1];

static void start(void)
{
    folder = temp_folder();
    write_pattern(path_in(folder, "served/file"), 1, FILE_BYTES);
    write_text(path_in(folder, "served-not/file"), "private");
    assert_ok(sources_add(&sources, NULL, path_in(folder, "served"), NULL, &err), err);
    assert_ok(
        worker_start(&(struct worker_config){&sources, 64 * MIB, temp_folder()}, &worker, &err),
        err);
}

static void stop(void)
{
    worker_stop(worker);
    worker_free(worker);
    sources_free(&sources);
    writer_free(&reply);
}

TestSuite(worker, .init = start, .fini = stop);

static void on_done(struct call *call)
{
    latch_open(&CONTAINER_OF(call, struct awaited, call)->done);
}

/* Sends and frees `body`, and fills `reply` or `err`. */
static int call_with(uint16_t op, size_t reply_limit)
{
    struct awaited awaited = {{op, CALL_PROMPT, body.data, body.size, reply_limit, on_done},
                              LATCH_INIT};

    service_submit(worker_service(worker), &awaited.call);
    cr_assert(latch_wait_ms(&awaited.done, WAIT_LIMIT_MS));
    writer_free(&body);
    writer_free(&reply);
    put_bytes(&reply, awaited.call.data, awaited.call.size);
    lease_release(awaited.call.lease);
    cr_assert_leq(reply.size, reply_limit);
    err = awaited.call.error;
    return err.code;
}

static const char *path_of(const char *name)
{
    return path_in(folder, "%s", name) + 1;
}

static uint64_t counter(const char *name)
{
    struct info info;

    assert_ok(call_with(OP_INFO, INFO_BYTES_MAX), err);
    struct reader reader = reader_over(reply.data, reply.size);
    cr_assert(info_get(&reader, &info));
    return info_value(&info, name);
}

static struct query ask(uint16_t op, const char *name, const char *cursor)
{
    struct query query = {
        .store = "file://", .path = path_of(name), .cursor = cursor, .max_age_ms = FOREVER_MS};

    query_put(&body, &query);
    assert_ok(call_with(op, 2 * (size_t)ANSWER_BYTES_MIN), err);
    struct reader reader = reader_over(reply.data, reply.size);
    cr_assert(answer_get(&reader, &query));
    return query;
}

static struct file_ref served_file(void)
{
    struct query query = ask(OP_STAT, "served/file", "");
    struct reader reader = reader_over(query.entries.data, query.entries.size);
    struct entry entry;

    cr_assert(entry_get(&reader, &entry));
    (void)snprintf(version, sizeof version, "%s", entry.version);
    query_clear(&query);
    return (struct file_ref){"file://", path_of("served/file"), version, FILE_BYTES};
}

static int read_as(enum read_mode mode, struct file_ref file, uint64_t offset, uint64_t length)
{
    range_put(&body, &(struct range){file, offset, length});
    put_u8(&body, (uint8_t)mode);
    return call_with(OP_READ, CALL_REPLY_MAX);
}

static int read_range(struct file_ref file, uint64_t offset, uint64_t length)
{
    return read_as(READ_PLAIN, file, offset, length);
}

Test(worker, a_miss_can_be_awaited_without_a_buffer_and_counts_once)
{
    struct file_ref file = served_file();

    cr_assert(read_as(READ_IF_CACHED, file, 5, 10) == 0 && reply.size == 0);
    cr_assert(read_as(READ_AWAIT, file, 5, 10) == 0 && reply.size == 0);
    cr_assert(read_as(READ_AWAITED, file, 5, 10) == 0 && reply.size == 10);
    cr_assert(read_as(READ_IF_CACHED, file, 5, 10) == 0 && reply.size == 10);
    cr_assert(pattern_matches(1, 5, reply.data, 10));
    cr_assert(counter("misses") == 1 && counter("hits") == 1);
    cr_assert_eq(read_as(READ_AWAITED + 1, file, 5, 10), -EINVAL);
}

Test(worker, a_block_is_fetched_once)
{
    struct file_ref file = served_file();

    assert_ok(read_range(file, 2 * BLOCK_BYTES - 100, 100), err);
    cr_assert(pattern_matches(1, 2 * BLOCK_BYTES - 100, reply.data, 100));
    assert_ok(read_range(file, BLOCK_BYTES, MIB), err);
    cr_assert(pattern_matches(1, BLOCK_BYTES, reply.data, MIB));
    cr_assert_eq(counter("origin_bytes"), BLOCK_BYTES);
}

Test(worker, a_load_fills_the_cache_for_later_reads)
{
    struct file_ref file = served_file();

    range_put(&body, &(struct range){file, 0, FILE_BYTES});
    assert_ok(call_with(OP_LOAD, 0), err);
    wait_until(counter("blocks") == 3 && counter("busy_blocks") == 0);
    assert_ok(read_range(file, FILE_BYTES - 1, 1), err);
    cr_assert(counter("origin_bytes") == FILE_BYTES && counter("misses") == 0);
}

Test(worker, a_caller_cannot_file_bytes_under_a_wrong_version_or_size)
{
    struct file_ref file = served_file();

    file.size--;
    assert_error(read_range(file, 0, 1), err, -ESTALE, "changed");
    file.size++;
    file.version = "other";
    assert_error(read_range(file, 0, 1), err, -ESTALE, "changed");
    wait_until(counter("blocks") == 0);
}

Test(worker, nothing_outside_its_sources_is_served)
{
    const char *const names[] = {"served-not/file", "served/../served-not/file", "."};
    const uint16_t ops[] = {OP_RESOLVE, OP_STAT, OP_LIST, OP_READ, OP_LOAD, OP_DOUBT};

    for (size_t i = 0; i < ARRAY_SIZE(names) * ARRAY_SIZE(ops); i++) {
        const char *path = path_of(names[i / ARRAY_SIZE(ops)]);
        uint16_t op = ops[i % ARRAY_SIZE(ops)];
        if (op == OP_RESOLVE || op == OP_DOUBT)
            place_put(&body, &(struct place){"file://", path});
        else if (op == OP_STAT || op == OP_LIST)
            query_put(&body, &(struct query){.store = "file://", .path = path, .cursor = ""});
        else
            range_put(&body, &(struct range){{"file://", path, "v", 7}, 0, 7});
        if (op == OP_READ)
            put_u8(&body, READ_PLAIN);
        int rc = call_with(op, CALL_REPLY_MAX);
        cr_assert(rc == -ENXIO || rc == -EINVAL, "%u on %s gave %d", op, path, rc);
    }
    cr_assert_eq(counter("origin_requests"), 0);
}

Test(worker, malformed_calls_are_refused)
{
    struct file_ref file = served_file();

    cr_assert_eq(read_range(file, BLOCK_BYTES - 1, 2), -EINVAL);
    cr_assert_eq(read_range(file, FILE_BYTES, 1), -EINVAL);
    cr_assert_eq(read_range(file, UINT64_MAX, 2), -EINVAL);
    cr_assert_eq(read_range(file, 0, 2 * MIB), -EINVAL);
    cr_assert_eq(call_with(999, 0), -ENOSYS);
    for (enum op op = OP_RESOLVE; op <= OP_RESIDENT; op++) {
        put_bytes(&body, "\xff\xff\xff", 3);
        cr_assert_eq(call_with(op, CALL_REPLY_MAX), -EINVAL, "op %u", op);
    }
}

static int count_entries(const char *name)
{
    struct query page = ask(OP_LIST, name, "");
    int count = 0;

    for (;;) {
        struct reader reader = reader_over(page.entries.data, page.entries.size);
        for (struct entry entry; entry_get(&reader, &entry);)
            count++;
        struct query last = page;
        if (last.next_cursor)
            page = ask(OP_LIST, name, last.next_cursor);
        bool was_last = !last.next_cursor;
        query_clear(&last);
        if (was_last)
            return count;
    }
}

Test(worker, a_directory_is_listed_once_for_all_and_paged_to_fit)
{
    for (int i = 0; i < 300; i++)
        write_text(path_in(folder, "served/many/%d", i), "x");
    cr_assert_eq(count_entries("served/many"), 300);
    cr_assert_eq(count_entries("served/many"), 300);
    cr_assert_eq(counter("origin_requests"), 1);
}

/* As when the first pages came from a worker that has since been lost. */
Test(worker, a_listing_is_not_continued_from_one_that_is_too_old)
{
    struct query page = ask(OP_LIST, "served", "");

    query_clear(&page);
    write_text(path_in(folder, "served/later"), "");
    clock_sleep_ms(400);
    page = ask(OP_LIST, "served", "file");
    cr_assert_eq(page.entries.size, 0);
    query_clear(&page);

    page.max_age_ms = 1;
    query_put(&body, &page);
    assert_ok(call_with(OP_LIST, CALL_REPLY_MAX), err);
    cr_assert_not_null(memmem(reply.data, reply.size, "later", strlen("later")));
}

static int order_range(uint16_t op, struct file_ref file, uint64_t offset, uint64_t length)
{
    order_head_put(&body, &(struct order_head){0});
    range_put(&body, &(struct range){file, offset, length});
    return call_with(op, ORDER_REPLY_BYTES);
}

static struct outcome only_outcome(void)
{
    struct reader reader = reader_over(reply.data, reply.size);
    struct outcome outcome;

    cr_assert(outcome_get(&reader, &outcome) && reader.left == 0);
    return outcome;
}

Test(worker, orders_are_for_whole_blocks_under_its_sources)
{
    struct file_ref file = served_file();

    assert_error(order_range(OP_FETCH, file, 1, 4), err, -EINVAL, "malformed");
    assert_error(order_range(OP_FETCH, file, 0, 4), err, -EINVAL, "malformed");
    assert_error(order_range(OP_SURVEY, file, 0, FILE_BYTES), err, -EINVAL, "malformed");
    assert_error(call_with(OP_FREE, ORDER_REPLY_BYTES), err, -EINVAL, "malformed");
    assert_error(order_range(OP_PIN, file, 0, BLOCK_BYTES), err, -ENOSYS, "no folder");

    assert_ok(order_range(OP_FETCH, file, 2 * BLOCK_BYTES, 5), err);
    cr_assert_eq(only_outcome().flags, OUTCOME_RESIDENT | OUTCOME_FETCHED);
    file.path = path_of("served-not/file");
    assert_ok(order_range(OP_FETCH, file, 0, BLOCK_BYTES), err);
    cr_assert_eq(only_outcome().code, -ENXIO);
    cr_assert_eq(counter("origin_bytes"), 5);

    worker_stop(worker);
    assert_ok(order_range(OP_SURVEY, file, 0, BLOCK_BYTES), err);
    cr_assert_eq(only_outcome().code, -ENOTCONN);
}
