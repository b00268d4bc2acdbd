#include "bench/files/reading.h"

#include <stdalign.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/resource.h>
#include <xxhash.h>

#include "base/array.h"
#include "base/clock.h"
#include "base/memory.h"
#include "base/units.h"
#include "bench/files/census.h"
#include "bench/files/pages.h"
#include "bench/files/served.h"
#include "bench/files/stamp.h"
#include "bench/run/result_json.h"
#include "bench/team.h"

#define KEPT_SHARE_WORTH_A_NOTE 0.01
#define CACHED_SHARE_WORTH_A_NOTE 0.1
#define BUFFERS_BYTES_MAX (16 * GIB)

struct receipt {
    struct block_of_file block;
    uint64_t hash;
};

struct lane {
    alignas(128) struct block_reader reader;
    uint64_t verified_bytes;
    const struct listed_file *failed; /* the last such file, whose other blocks are passed over */
    struct receipt *receipts;
    size_t receipt_count, receipt_capacity;
};

struct reading {
    struct trial *trial;
    struct reading_config config;
    struct reader_config reader_config;
    struct lane *lanes;
    struct served served;
    atomic_size_t unstamped_reads;
    bool is_rechecking;
    bool has_gap; /* the dataset has lost a file */
    struct error gap;

    /* Of the phase. */
    struct meter *meter;
    atomic_bool has_failed;
    int64_t dropping_ns;
};

/* Random reads come back to a file, and an open for each would be most of what is measured. */
static unsigned open_files_per_thread(const struct reading_config *config)
{
    struct rlimit limit;

    if (!config->is_random || getrlimit(RLIMIT_NOFILE, &limit) < 0)
        return 1;
    return (unsigned)clamp(limit.rlim_cur / 2 / config->threads, 1, READER_OPEN_FILES_MAX);
}

/* Every buffer is touched, so too many would end in the kernel killing some process. */
static int check_room(unsigned threads, size_t block_bytes, struct error *err)
{
    uint64_t room = MIN(memory_allowed_bytes() / 2, BUFFERS_BYTES_MAX);

    if (threads * block_bytes <= room)
        return 0;
    return error_set(err, -ENOMEM,
                     "%u buffers of %s are over the limit of %s; lower --threads or --block-size",
                     threads, units_size(block_bytes).text, units_size(room).text);
}

static int look_for_gap(struct reading *reading, struct error *err)
{
    int rc = census_take(reading->trial, reading->config.set, &reading->gap);

    reading->has_gap = rc == -ENOENT;
    return rc == 0 || reading->has_gap ? 0 : error_no_memory(err);
}

int reading_create(struct trial *trial, const struct reading_config *config, struct reading **out,
                   struct error *err)
{
    const size_t block_bytes = MIN(config->block_bytes, MAX(config->set->largest_bytes, 1));

    if (check_room(config->threads, block_bytes, err) < 0)
        return err->code;
    struct reading *reading = malloc(sizeof *reading);
    struct lane *lanes = aligned_alloc(alignof(struct lane), config->threads * sizeof *lanes);
    int rc = 0;

    if (!reading || !lanes) {
        free(reading);
        free(lanes);
        return error_no_memory(err);
    }
    memset(lanes, 0, config->threads * sizeof *lanes);
    *reading = (struct reading){trial,
                                *config,
                                {config->set, config->access, block_bytes, config->is_random,
                                 open_files_per_thread(config)},
                                lanes};
    served_init(&reading->served, config->set);
    if (config->verifies)
        rc = look_for_gap(reading, err);
    for (unsigned i = 0; rc == 0 && i < config->threads; i++)
        rc = reader_init(&lanes[i].reader, &reading->reader_config, err);
    if (rc == 0)
        *out = reading;
    else
        reading_free(reading);
    return rc;
}

void reading_free(struct reading *reading)
{
    if (!reading)
        return;
    for (unsigned i = 0; i < reading->config.threads; i++) {
        reader_free(&reading->lanes[i].reader);
        free(reading->lanes[i].receipts);
    }
    served_free(&reading->served);
    free(reading->lanes);
    free(reading);
}

static void record_failure(struct reading *reading, const struct error *cause, bool is_mismatch)
{
    reading->has_failed = true;
    meter_fail(reading->meter, cause, is_mismatch);
}

/* A recheck from the page cache would compare the bytes with themselves. */
static bool drops_pages(const struct reading *reading)
{
    return (!reading->config.keeps_page_cache || reading->is_rechecking) &&
           reading->served.backing != BACKING_MEMORY;
}

static int empty_page_cache(struct reading *reading, struct error *err)
{
    const struct fileset *set = reading->config.set;
    uint64_t kept_bytes = 0;

    if (reading->served.backing == BACKING_MEMORY)
        trial_note(reading->trial, "The files are on a filesystem in memory, so the page cache "
                                   "cannot be kept out.");
    if (!drops_pages(reading))
        return 0;
    int rc = pages_drop_thoroughly(reading->trial, set, reading->config.threads, &kept_bytes, err);
    if ((double)kept_bytes > KEPT_SHARE_WORTH_A_NOTE * (double)set->bytes)
        trial_note(reading->trial, "Some pages stayed in the page cache. Another process may be "
                                   "reading or mapping the files.");
    return rc;
}

static void take_first_counters(void *arg)
{
    served_begin(&((struct reading *)arg)->served);
}

static void check_listing(struct reading *reading)
{
    const struct fileset *set = reading->config.set;
    struct error cause;

    if (reading->has_gap)
        record_failure(reading, &reading->gap, true);
    for (const struct listed_file *file = set->files; file < set->files + set->count; file++) {
        if (file->is_stamped && file->size != file->written_size) {
            error_set(&cause, -EIO, "%s has %ju bytes, but was written with %ju", file->path,
                      (uintmax_t)file->size, (uintmax_t)file->written_size);
            record_failure(reading, &cause, true);
        }
    }
}

int reading_begin(struct reading *reading, struct meter_config config, struct meter **meter,
                  struct error *err)
{
    config.threads = reading->config.threads;
    config.began = take_first_counters;
    config.arg = reading;
    reading->has_failed = false;
    reading->dropping_ns = 0;
    if (empty_page_cache(reading, err) < 0 ||
        meter_start(reading->trial, &config, &reading->meter, err) < 0)
        return err->code;
    if (reading->config.verifies)
        check_listing(reading);
    *meter = reading->meter;
    return 0;
}

static int keep_receipt(struct reading *reading, struct lane *lane, struct block_of_file block,
                        struct error *err)
{
    if (reading->unstamped_reads++ >= READING_RECHECKS_MAX)
        return 0;
    struct receipt *receipts = array_make_room(lane->receipts, lane->receipt_count,
                                               &lane->receipt_capacity, sizeof *receipts);
    if (!receipts)
        return error_no_memory(err);
    lane->receipts = receipts;
    receipts[lane->receipt_count++] =
        (struct receipt){block, XXH3_64bits(lane->reader.buffer, block.size)};
    return 0;
}

/* -EILSEQ is a wrong byte. */
static int check(struct reading *reading, struct lane *lane, struct block_of_file block,
                 struct error *err)
{
    if (!block.file->is_stamped)
        return keep_receipt(reading, lane, block, err);
    size_t right = stamp_match(block.file->key, block.offset, lane->reader.buffer, block.size);
    if (right < block.size)
        return error_set(err, -EILSEQ, "%s has a wrong byte at %ju", block.file->path,
                         (uintmax_t)(block.offset + right));
    lane->verified_bytes += block.size;
    return 0;
}

/* With a `receipt`, that is what the block is checked against. */
static int64_t take(struct reading *reading, unsigned number, struct block_of_file block,
                    const struct receipt *receipt)
{
    struct lane *lane = &reading->lanes[number];
    struct error cause;

    if (lane->failed == block.file)
        return -1;
    int64_t start_ns = clock_now_ns();
    int rc = reader_read(&lane->reader, block, &cause);
    int64_t duration_ns = clock_now_ns() - start_ns;

    if (rc == 0 && receipt && XXH3_64bits(lane->reader.buffer, block.size) != receipt->hash)
        rc = error_set(&cause, -EILSEQ, "%s gave other bytes the second time, in the %zu at %ju",
                       block.file->path, block.size, (uintmax_t)block.offset);
    else if (rc == 0 && !receipt && reading->config.verifies)
        rc = check(reading, lane, block, &cause);
    if (rc < 0) {
        lane->failed = block.file;
        record_failure(reading, &cause, rc == -EILSEQ);
        return -1;
    }
    meter_add_bytes(reading->meter, number, block.size);
    if (!reading->config.is_random && block.offset + block.size == block.file->size)
        meter_add_file(reading->meter, number);
    return duration_ns;
}

int64_t reading_take(struct reading *reading, unsigned lane, struct block_of_file block)
{
    return take(reading, lane, block, NULL);
}

bool reading_has_failed(const struct reading *reading)
{
    return reading->has_failed;
}

static void close_files(struct reading *reading)
{
    for (unsigned i = 0; i < reading->config.threads; i++)
        reader_close_files(&reading->lanes[i].reader);
}

int reading_drop_pages(struct reading *reading, struct error *err)
{
    int64_t start_ns = clock_now_ns();

    if (!drops_pages(reading))
        return 0;
    close_files(reading);
    int rc = pages_drop(reading->config.set, reading->config.threads, err);
    reading->dropping_ns += clock_now_ns() - start_ns;
    return rc;
}

static void note_cached_bytes(const struct reading *reading, const json_t *phase)
{
    double cached = result_number(json_object_get(phase, "served"), "page_cache");

    if (drops_pages(reading) && !reading->is_rechecking &&
        cached > CACHED_SHARE_WORTH_A_NOTE * result_number(phase, "bytes"))
        trial_note(
            reading->trial,
            "The kernel gave many of the bytes without asking the storage. The files may have "
            "holes, or other readers.");
}

json_t *reading_end(struct reading *reading)
{
    json_t *phase = meter_end(reading->meter);
    uint64_t verified_bytes = 0;

    reading->meter = NULL;
    close_files(reading);
    for (unsigned i = 0; i < reading->config.threads; i++) {
        verified_bytes += reading->lanes[i].verified_bytes;
        reading->lanes[i].verified_bytes = 0;
    }
    served_end(&reading->served, reading->trial, phase);
    note_cached_bytes(reading, phase);
    json_object_set_new(phase, "verified_bytes", result_count(verified_bytes));
    json_object_set_new(phase, "dropping_seconds",
                        json_real((double)reading->dropping_ns / NS_PER_S));
    return phase;
}

static bool recheck_lane(void *arg, unsigned thread, size_t number)
{
    struct reading *reading = arg;
    const struct lane *lane = &reading->lanes[number];

    for (size_t i = 0; i < lane->receipt_count && meter_goes_on(reading->meter); i++) {
        int64_t duration_ns =
            take(reading, (unsigned)number, lane->receipts[i].block, &lane->receipts[i]);

        if (duration_ns >= 0)
            meter_add_operation(reading->meter, (unsigned)number, duration_ns);
    }
    return true;
}

int reading_recheck(struct reading *reading, struct error *err)
{
    const unsigned threads = reading->config.threads;
    const size_t reads = reading->unstamped_reads;
    struct trial *trial = reading->trial;
    struct meter *meter;
    bool is_needed = reads > 0;

    if (!reading->config.verifies || trial->has_failures)
        return 0;
    if (trial_meet_any(trial, &is_needed, err) < 0)
        return err->code;
    if (!is_needed)
        return 0;
    trial_note(trial, "Files that fsbench did not write have no known bytes. The recheck phase "
                      "reads them again, and shows only that both reads agree.");
    if (reads > READING_RECHECKS_MAX)
        trial_note(trial, "It covers only the first %u reads.", READING_RECHECKS_MAX);
    reading->is_rechecking = true;
    const struct meter_config config = {"recheck", "read", "mb_per_s",
                                        .total_operations = MIN(reads, READING_RECHECKS_MAX)};
    if (reading_begin(reading, config, &meter, err) < 0)
        return err->code;
    int rc = team_run(&(struct team){threads, threads, recheck_lane, NULL, reading}, err);
    trial_add_phase(trial, reading_end(reading));
    return rc;
}
