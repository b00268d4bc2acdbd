#include "bench/files/passes.h"

#include <stdlib.h>
#include <unistd.h>

#include "bench/files/reading.h"
#include "bench/files/shuffle.h"
#include "bench/interrupt.h"
#include "bench/run/result_json.h"
#include "bench/sorted.h"
#include "bench/team.h"

struct passes {
    struct trial *trial;
    const struct read_choices *choices;
    struct fileset set;
    struct reading *reading;
    struct meter *meter;
    uint64_t seed; /* of the pass */

    /* For random reads, the blocks of all files are numbered in a row. */
    uint64_t *first_blocks; /* of each file */
    uint64_t blocks;
    uint64_t stride_bytes; /* a page at least, or the page cache would serve the neighbours */
};

static int number_blocks(struct passes *passes, struct error *err)
{
    const uint64_t stride = MAX(passes->choices->block_bytes, (uint64_t)sysconf(_SC_PAGESIZE));

    passes->stride_bytes = stride;
    passes->first_blocks = calloc(passes->set.count, sizeof *passes->first_blocks);
    if (!passes->first_blocks)
        return error_no_memory(err);
    for (size_t i = 0; i < passes->set.count; i++) {
        passes->first_blocks[i] = passes->blocks;
        passes->blocks += round_up(passes->set.files[i].size, stride) / stride;
    }
    return passes->blocks > 0
               ? 0
               : error_set(err, -ENODATA, "every file is empty, so none can be read at random");
}

/* The last file that starts at or before it, since an empty one starts where the next does. */
static struct block_of_file find_block(const struct passes *passes, uint64_t number)
{
    size_t block_bytes = passes->choices->block_bytes;
    size_t index = sorted_find_last(passes->first_blocks, passes->set.count, number);
    const struct listed_file *file = &passes->set.files[index];
    uint64_t offset = (number - passes->first_blocks[index]) * passes->stride_bytes;
    return (struct block_of_file){file, offset, MIN(file->size - offset, block_bytes)};
}

static bool read_block(void *arg, unsigned lane, struct block_of_file block)
{
    struct passes *passes = arg;
    int64_t duration_ns = reading_take(passes->reading, lane, block);

    if (duration_ns >= 0)
        meter_add_operation(passes->meter, lane, duration_ns);
    return meter_goes_on(passes->meter);
}

/* No block comes twice in a pass, for the page cache would serve it the second time. */
static bool read_random_block(void *arg, unsigned lane, size_t place)
{
    const struct passes *passes = arg;

    return read_block(arg, lane,
                      find_block(passes, shuffle_at(passes->seed, passes->blocks, place)));
}

/* Nodes begin at different files, so that they do not all wait for the same one. */
static int pass_once(struct passes *passes, uint64_t random_reads, struct error *err)
{
    const struct read_choices *choices = passes->choices;
    const struct trial *trial = passes->trial;
    const unsigned threads = (unsigned)choices->threads;

    passes->seed = shuffle_seed(passes->seed, 0);
    if (choices->order == ORDER_RANDOM)
        return team_run(&(struct team){threads, random_reads, read_random_block, NULL, passes},
                        err);
    return dealer_run(&(struct deal){&passes->set, threads, choices->block_bytes,
                                     choices->order == ORDER_SHUFFLED, passes->seed,
                                     passes->set.count * trial->node / trial->node_count,
                                     read_block, passes},
                      err);
}

/* One pass ends before the next begins: two that overlapped would share their pages. */
static int measure(struct passes *passes, bool is_warm_up, struct error *err)
{
    const struct read_choices *choices = passes->choices;
    const bool is_random = choices->order == ORDER_RANDOM;
    const int64_t duration_ms = is_warm_up ? choices->warmup_ms : choices->duration_ms;
    const uint64_t reads = duration_ms > 0 ? passes->blocks : MIN(choices->reads, passes->blocks);
    const struct meter_config config = {is_warm_up ? "warm-up" : "read",
                                        "read",
                                        is_random ? "operations_per_s" : "mb_per_s",
                                        .duration_ms = duration_ms,
                                        .total_bytes = is_random ? 0 : passes->set.bytes,
                                        .total_operations = reads};
    uint64_t count = 1;

    if (reading_begin(passes->reading, config, &passes->meter, err) < 0)
        return err->code;
    int rc = pass_once(passes, reads, err);
    while (rc == 0 && duration_ms > 0 && meter_goes_on(passes->meter) &&
           !reading_has_failed(passes->reading)) {
        rc = reading_drop_pages(passes->reading, err);
        if (rc == 0 && meter_goes_on(passes->meter)) {
            rc = pass_once(passes, reads, err);
            count++;
        }
    }
    bool ends_early = duration_ms > 0 && meter_goes_on(passes->meter);
    json_t *phase = reading_end(passes->reading);
    json_object_set_new(phase, "passes", result_count(count));
    if (ends_early || rc < 0)
        json_object_set_new(phase, "complete", json_false());
    if (!is_warm_up || reading_has_failed(passes->reading) || interrupt_pending())
        trial_add_phase(passes->trial, phase);
    else
        json_decref(phase);
    return rc < 0 ? rc : interrupt_check(err);
}

static enum access choose_access(const struct read_choices *choices)
{
    if (choices->order == ORDER_MMAP)
        return choices->verify ? ACCESS_COPY : ACCESS_TOUCH;
    return choices->direct ? ACCESS_DIRECT : ACCESS_READ;
}

int passes_run(struct trial *trial, const char *folder, const struct read_choices *choices,
               struct error *err)
{
    struct passes passes = {
        trial, choices,
        .seed = shuffle_seed(shuffle_seed(choices->seed, trial->node), trial->repeat)};
    const struct reading_config config = {.set = &passes.set,
                                          .threads = (unsigned)choices->threads,
                                          .block_bytes = choices->block_bytes,
                                          .access = choose_access(choices),
                                          .is_random = choices->order == ORDER_RANDOM,
                                          .verifies = choices->verify,
                                          .keeps_page_cache = choices->keep_page_cache};

    int rc = fileset_list(&passes.set, trial, folder, choices->scope, err);
    if (rc == 0 && config.is_random)
        rc = number_blocks(&passes, err);
    if (rc == 0)
        rc = reading_create(trial, &config, &passes.reading, err);
    if (rc == 0 && choices->warmup_ms > 0)
        rc = measure(&passes, true, err);
    if (rc == 0 && !trial->has_failures)
        rc = measure(&passes, false, err);
    if (rc == 0)
        rc = reading_recheck(passes.reading, err);
    reading_free(passes.reading);
    free(passes.first_blocks);
    fileset_free(&passes.set);
    return rc;
}
