/* The disk tier on files that are damaged, and on disks that fail or hang. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cache/disk_format.h"
#include "cache/disk_state.h"
#include "tests/cache/disk_rig.h"

#define SIZE ((uint32_t)(64 * KIB))
#define SHORT_MS 300

TestSuite(disk_faults, .fini = disk_rig_end);

static void start_with(uint32_t count)
{
    disk_rig_prepare(1, 32 * MIB);
    disk_rig_start();
    store_all(0, count, SIZE, AS_MISS);
}

static void peek(const char *name, uint64_t offset, void *bytes, size_t size)
{
    int fd = open(disk_rig_file(name), O_RDONLY);

    cr_assert_eq(pread(fd, bytes, size, (off_t)offset), (ssize_t)size);
    close(fd);
}

static void poke(const char *name, uint64_t offset, const void *bytes, size_t size)
{
    int fd = open(disk_rig_file(name), O_WRONLY);

    cr_assert_eq(pwrite(fd, bytes, size, (off_t)offset), (ssize_t)size);
    close(fd);
}

static void flip(const char *name, uint64_t offset)
{
    uint8_t byte;

    peek(name, offset, &byte, 1);
    byte ^= 1;
    poke(name, offset, &byte, 1);
}

Test(disk_faults, the_stored_format_is_frozen)
{
    const struct block_id id = {{"0123456789abcde"}, 7};
    struct disk_sum sum = disk_sum_start(&id, MIB + 1);
    uint8_t *data = calloc(1, MIB + 1);
    uint8_t bytes[DISK_LABEL_BYTES + DISK_HEAD_BYTES + 1 + DISK_ENTRY_BYTES];
    char text[2 * sizeof bytes + 1];

    disk_rig_prepare(1, 0);
    disk_sum_add(&sum, data, MIB + 1, NULL);
    free(data);
    disk_label_put(bytes, (struct disk_label){DISK_FORMAT, 16 * MIB});
    disk_head_put(bytes + DISK_LABEL_BYTES, 2, &(struct disk_head){5, 1, (const uint8_t *)"\3"});
    disk_entry_put(bytes + DISK_LABEL_BYTES + DISK_HEAD_BYTES + 1, 2, 3,
                   &(struct disk_entry){id, 8192, MIB + 1, sum});
    for (size_t i = 0; i < sizeof bytes; i++)
        (void)snprintf(text + 2 * i, 3, "%02x", bytes[i]);
    cr_expect_str_eq(text,
                     "7761726d6673206469736b000000000001000000000000010b72d3e5ae7bf7ac"
                     "4eee0c1ec75330d505000000000000000100000003"
                     "303132333435363738396162636465000700000000200000010010001a8f3bbb459b06b5ac65b"
                     "f419d7e435958617e31",
                     "%s", text);
    cr_expect_eq(disk_entry_offset(16 * MIB, 2, 3), 2 * 256 * KIB + 8192 + 3 * 48);
}

Test(disk_faults, a_flipped_bit_anywhere_in_a_block_costs_that_block)
{
    const uint32_t offsets[] = {0, MIB - 1, MIB, BLOCK_BYTES - 1};

    start_with(0);
    store_all(0, 5, BLOCK_BYTES, AS_MISS);
    for (uint32_t n = 0; n < ARRAY_SIZE(offsets); n++)
        flip("data-0", n * BLOCK_BYTES + offsets[n]);
    cr_expect_eq(count_recalled(0, 4, BLOCK_BYTES), 0);
    cr_expect_eq(count_recalled(0, 5, BLOCK_BYTES), 1);
    cr_expect_eq(disk_stats(disk).errors, 4);
    store_all(0, 4, BLOCK_BYTES, AS_MISS);
    disk_rig_restart();
    cr_expect_eq(count_recalled(0, 5, BLOCK_BYTES), 5);
}

Test(disk_faults, an_entry_that_names_another_blocks_bytes_and_checksum_gives_nothing)
{
    uint8_t bytes[DISK_ENTRY_BYTES];
    struct disk_entry entry;

    start_with(1);
    peek("contents", disk_entry_offset(16 * MIB, 0, 0), bytes, sizeof bytes);
    cr_assert(disk_entry_get(bytes, 0, 0, &entry));
    entry.id = id_of(1); /* the same file's next block */
    disk_entry_put(bytes, 0, 0, &entry);
    poke("contents", disk_entry_offset(16 * MIB, 0, 0), bytes, sizeof bytes);
    disk_rig_restart();
    cr_assert_eq(disk_holding(disk, &entry.id), DISK_HELD);
    cr_expect_not(recall(1, SIZE));
}

Test(disk_faults, a_damaged_entry_costs_its_block_and_a_damaged_head_its_segment)
{
    start_with(300);
    disk_stop(disk);
    flip("contents", disk_entry_offset(16 * MIB, 0, 9) + 21);
    flip("contents", disk_head_offset(16 * MIB, 1) + DISK_HEAD_BYTES + 3);
    disk_rig_restart();
    cr_expect_eq(count_recalled(0, 300, SIZE), 255);
    cr_expect_eq(disk_stats(disk).errors, 1);
    disk_rig_restart();
    cr_expect_eq(disk_stats(disk).errors, 0, "it is reported once");
}

Test(disk_faults, contents_that_are_lost_while_it_runs_do_not_stop_eviction)
{
    start_with(512);
    cr_assert_eq(truncate(disk_rig_file("contents"), 0), 0);
    disk_clock_ms++;
    store_all(1000, 256, SIZE, AS_ORDER);
    cr_expect_eq(count_recalled(0, 512, SIZE), 256);
    cr_expect_eq(count_recalled(1000, 256, SIZE), 256);
    cr_expect_eq(disk_stats(disk).used_bytes, 32 * MIB);
}

Test(disk_faults, a_kept_block_that_is_damaged_is_kept_again_with_its_next_copy)
{
    struct block_id id = id_of(0);

    start_with(512);
    cr_assert_eq(disk_touch(disk, &id, true), 0);
    flip("data-0", 0);
    cr_assert_not(recall(0, SIZE));
    cr_assert_eq(store(0, SIZE, AS_MISS), 0);
    cr_expect_eq(disk_holding(disk, &id), DISK_KEPT);
}

Test(disk_faults, a_later_format_is_refused_and_left_as_it_is)
{
    uint8_t label[DISK_LABEL_BYTES];
    struct disk *second;
    struct error err;

    start_with(1);
    disk_rig_end();
    disk_label_put(label, (struct disk_label){DISK_FORMAT + 1, 16 * MIB});
    poke("label", 0, label, sizeof label);
    assert_error(disk_start(&disk_config, &second, &err), err, -EPROTO, "of a later release");

    disk_label_put(label, (struct disk_label){DISK_FORMAT, 16 * MIB});
    poke("label", 0, label, sizeof label);
    disk_rig_start();
    cr_expect(recall(0, SIZE));
}

Test(disk_faults, a_link_in_place_of_a_file_is_not_followed)
{
    const char *precious = path_in(temp_folder(), "precious");
    struct stat status;
    struct disk *second;
    struct error err;

    start_with(0);
    disk_rig_end();
    write_text(precious, "mine");
    cr_assert(unlink(disk_rig_file("label")) == 0 && unlink(disk_rig_file("data-0")) == 0);
    cr_assert_eq(symlink(precious, disk_rig_file("data-0")), 0);
    assert_error(disk_start(&disk_config, &second, &err), err, -ELOOP, "data-0");
    cr_expect(stat(precious, &status) == 0 && status.st_size == 4);
}

/* The restart leaves nothing under way, which a skip of the clock would make a hang. */
static void start_at_rest(uint32_t count)
{
    start_with(count);
    disk_config.rest_ms = SHORT_MS;
    disk_rig_restart();
}

static void outlast_deadline(void)
{
    clock_skip_ms(disk_config.deadline_ms);
}

Test(disk_faults, a_disk_that_keeps_failing_reads_is_left_alone_and_keeps_the_rest)
{
    start_with(100);
    read_fault = FAULT_EIO;
    cr_expect_eq(count_recalled(0, 100, SIZE), 0);
    cr_expect_eq(disk_stats(disk).errors, 8);
    cr_expect_eq(store(200, SIZE, AS_ORDER), REFUSED);
    read_fault = FAULT_NONE;
    disk_rig_restart();
    cr_expect_eq(count_recalled(0, 100, SIZE), 92);
}

Test(disk_faults, a_disk_that_fails_writes_is_still_read_and_is_tried_again_later)
{
    start_at_rest(10);
    write_fault = FAULT_EIO;
    cr_expect_eq(store(10, SIZE, AS_ORDER), -EIO);
    cr_expect_eq(count_recalled(0, 11, SIZE), 10);
    write_fault = FAULT_NONE;
    wait_until(store(10, SIZE, AS_MISS) == 0);
    cr_expect_eq(count_recalled(0, 11, SIZE), 11);
}

Test(disk_faults, a_kept_block_that_cannot_be_read_does_not_stop_eviction)
{
    struct block_id id = id_of(7);

    start_with(512);
    cr_assert_eq(disk_touch(disk, &id, true), 0);
    disk_clock_ms++;
    cr_assert_eq(count_recalled(256, 256, SIZE), 256);
    read_fault = FAULT_EIO;
    cr_expect_eq(store(1000, SIZE, AS_ORDER), 0);
    read_fault = FAULT_NONE;
    cr_expect_eq(disk_holding(disk, &id), DISK_ABSENT);
    cr_expect_eq(disk_stats(disk).errors, 1);
    cr_assert_eq(store(7, SIZE, AS_MISS), 0);
    cr_expect_eq(disk_holding(disk, &id), DISK_KEPT);
    cr_expect(recall(7, SIZE) && recall(1000, SIZE));
}

Test(disk_faults, contents_that_cannot_be_read_do_not_stop_eviction)
{
    start_with(512);
    faulty_files = "/contents";
    read_fault = FAULT_EIO;
    store_all(1000, 256, SIZE, AS_ORDER);
    cr_expect_eq(count_recalled(1000, 256, SIZE), 256);
    cr_expect_eq(disk_stats(disk).errors, 1);
}

struct watched_read {
    struct disk_read read;
    _Atomic int calls;
    _Atomic bool is_good;
    uint8_t buffer[SIZE];
};

static void count_call(struct disk_read *read, bool is_good)
{
    struct watched_read *watched = CONTAINER_OF(read, struct watched_read, read);

    watched->is_good = is_good;
    watched->calls++;
}

Test(disk_faults, hung_reads_are_misses_and_a_late_answer_touches_no_buffer)
{
    static struct watched_read reads[DISK_READERS + 8];
    static const uint8_t zeros[SIZE];

    start_at_rest(ARRAY_SIZE(reads));
    read_fault = FAULT_HANG;
    for (uint32_t n = 0; n < ARRAY_SIZE(reads); n++) {
        reads[n].read = (struct disk_read){id_of(n), SIZE, reads[n].buffer, count_call};
        if (!disk_read(disk, &reads[n].read))
            count_call(&reads[n].read, false);
    }
    wait_until(hanging_calls == DISK_READERS);
    outlast_deadline();
    for (uint32_t n = 0; n < ARRAY_SIZE(reads); n++)
        wait_until(reads[n].calls > 0);
    cr_expect_not(disk_read(disk, &reads[0].read));

    read_fault = FAULT_NONE;
    wait_until(count_recalled(0, ARRAY_SIZE(reads), SIZE) == ARRAY_SIZE(reads));
    for (uint32_t n = 0; n < ARRAY_SIZE(reads); n++)
        cr_expect(reads[n].calls == 1 && !reads[n].is_good &&
                  memcmp(reads[n].buffer, zeros, SIZE) == 0);
}

Test(disk_faults, hung_writes_let_go_of_their_blocks_while_reads_go_on)
{
    struct pending_write pending[3];

    start_at_rest(1);
    write_fault = FAULT_HANG;
    begin_write(&pending[0], 1, SIZE, AS_MISS);
    wait_until(hanging_calls > 0);
    begin_write(&pending[1], 2, SIZE, AS_MISS);
    begin_write(&pending[2], 3, SIZE, AS_ORDER);
    outlast_deadline();
    for (size_t i = 0; i < ARRAY_SIZE(pending); i++)
        cr_expect_neq(end_write(&pending[i]), 0);
    cr_expect_eq(store(4, SIZE, AS_ORDER), REFUSED);
    wait_until(recall(0, SIZE));

    write_fault = FAULT_NONE;
    wait_until(store(4, SIZE, AS_MISS) == 0);
    wait_until(count_recalled(0, 5, SIZE) == 2 && disk_stats(disk).failed_folders == 0);
}

Test(disk_faults, a_late_write_does_not_take_a_block_from_the_folder_that_stood_in)
{
    struct pending_write pending;

    disk_rig_prepare(2, 32 * MIB);
    disk_rig_start();
    faulty_files = disk_rig_file("data-");
    write_fault = FAULT_HANG;
    begin_write(&pending, 0, SIZE, AS_ORDER);
    wait_until(hanging_calls > 0);
    outlast_deadline();
    cr_assert_eq(end_write(&pending), 0);
    cr_assert_eq(hanging_calls, 1);

    write_fault = FAULT_NONE;
    wait_until(disk_stats(disk).errors == 2 || disk_stats(disk).written_bytes > SIZE);
    cr_expect(recall(0, SIZE));
}

Test(disk_faults, a_slow_disk_skips_what_is_beyond_the_backlog_but_never_an_order)
{
    struct pending_write backlog;
    struct pending_write beyond;
    struct pending_write order;

    disk_rig_prepare(1, 32 * MIB);
    disk_config.backlog_bytes = SIZE;
    disk_rig_start();
    write_fault = FAULT_HANG;
    cr_expect_eq(begin_write(&backlog, 0, SIZE, AS_MISS), DISK_WRITE_QUEUED);
    wait_until(hanging_calls > 0);
    cr_expect_eq(begin_write(&order, 1, SIZE, AS_ORDER), DISK_WRITE_URGENT);
    cr_expect_neq(begin_write(&beyond, 2, SIZE, AS_MISS), DISK_WRITE_QUEUED);
    cr_expect_neq(end_write(&beyond), 0);
    cr_expect_eq(store(3, SIZE, AS_MISS), REFUSED);
    write_fault = FAULT_NONE;
    cr_expect(end_write(&backlog) == 0 && end_write(&order) == 0);
    cr_expect_eq(disk_stats(disk).skipped_writes, 2);
}

/* A suite of its own, since the thread that hangs keeps its descriptors. */
Test(disk_abandoned, a_stop_does_not_wait_for_a_hung_disk)
{
    struct pending_write pending;

    start_at_rest(0);
    write_fault = FAULT_HANG;
    begin_write(&pending, 0, SIZE, AS_MISS);
    wait_until(hanging_calls > 0);
    outlast_deadline();
    disk_stop(disk);
    disk_free(disk);
    cr_expect_eq(end_write(&pending), -EIO);
    cr_expect_eq(hanging_calls, 1);
}
