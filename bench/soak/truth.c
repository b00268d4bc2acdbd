#include "bench/soak/truth.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "bench/interrupt.h"
#include "bench/sorted.h"
#include "bench/team.h"

#define THREADS 16

struct lesson {
    struct truth *truth;
    struct trial *trial;
    atomic_flag has_failed;
    struct error *err;
};

struct hasher {
    uint64_t *next;
    size_t filled;
    uint8_t chunk[TRUTH_CHUNK_BYTES];
};

static void end_chunk(struct hasher *hasher)
{
    if (hasher->filled > 0)
        *hasher->next++ = XXH3_64bits(hasher->chunk, hasher->filled);
    hasher->filled = 0;
}

static void take(void *arg, const void *bytes, size_t size)
{
    struct hasher *hasher = arg;

    for (size_t done = 0, part; done < size; done += part) {
        part = MIN(size - done, sizeof hasher->chunk - hasher->filled);
        memcpy(hasher->chunk + hasher->filled, (const uint8_t *)bytes + done, part);
        hasher->filled += part;
        if (hasher->filled == sizeof hasher->chunk)
            end_chunk(hasher);
    }
}

static bool learn_file(void *arg, unsigned thread, size_t index)
{
    struct lesson *lesson = arg;
    const struct truth *truth = lesson->truth;
    const struct cloud_file *file = &truth->cloud->files[index];
    struct hasher hasher = {truth->hashes + truth->first_chunks[index]};
    struct error err;

    if (file->length == 0 || cloud_read(truth->cloud, file, take, &hasher, &err) == 0) {
        end_chunk(&hasher);
        return true;
    }
    if (!atomic_flag_test_and_set(&lesson->has_failed))
        *lesson->err = err;
    return false;
}

static void show(void *arg, size_t taken)
{
    const struct lesson *lesson = arg;

    trial_show(lesson->trial, "reading the origin",
               (double)taken / (double)lesson->truth->cloud->file_count, "");
}

int truth_learn(struct truth *truth, const struct cloud *cloud, struct trial *trial,
                struct error *err)
{
    struct lesson lesson = {truth, trial, ATOMIC_FLAG_INIT, err};
    uint64_t *firsts = calloc(cloud->file_count + 1, sizeof *firsts);

    *truth = (struct truth){cloud, firsts};
    if (!firsts)
        return error_no_memory(err);
    for (size_t i = 0; i < cloud->file_count; i++)
        firsts[i + 1] =
            firsts[i] + round_up(cloud->files[i].length, TRUTH_CHUNK_BYTES) / TRUTH_CHUNK_BYTES;
    truth->hashes = calloc(firsts[cloud->file_count] + 1, sizeof *truth->hashes);
    if (!truth->hashes)
        return error_no_memory(err);
    err->code = 0;
    team_run(&(struct team){THREADS, cloud->file_count, learn_file, show, &lesson}, err);
    trial_show(trial, NULL, 0, "");
    return err->code ?: interrupt_check(err);
}

void truth_free(struct truth *truth)
{
    free(truth->first_chunks);
    free(truth->hashes);
}

const struct cloud_file *truth_pick(const struct truth *truth, uint64_t random)
{
    const struct cloud *cloud = truth->cloud;

    if (random % 2)
        return &cloud->files[random / 2 % cloud->file_count];
    uint64_t chunk = random / 2 % truth->first_chunks[cloud->file_count];
    return &cloud->files[sorted_find_last(truth->first_chunks, cloud->file_count, chunk)];
}

int truth_check(const struct truth *truth, const struct cloud_file *file, uint64_t offset,
                const uint8_t *bytes, size_t size, struct error *err)
{
    const uint64_t *hashes = truth->hashes + truth->first_chunks[file - truth->cloud->files];

    for (size_t done = 0; done < size; done += TRUTH_CHUNK_BYTES) {
        size_t part = MIN(size - done, TRUTH_CHUNK_BYTES);

        if (XXH3_64bits(bytes + done, part) != hashes[(offset + done) / TRUTH_CHUNK_BYTES])
            return error_set(err, -EILSEQ, "the %zu bytes from %ju are not the origin's", part,
                             (uintmax_t)(offset + done));
    }
    return 0;
}

void roll_add(struct roll *roll, const char *name)
{
    roll->count++;
    roll->digest += XXH3_64bits(name, strlen(name));
}

static bool are_siblings(const struct cloud_file *one, const struct cloud_file *other)
{
    size_t length = (size_t)(path_name(one->path) - one->path);

    return one->source == other->source && strncmp(one->path, other->path, length) == 0 &&
           !strchr(other->path + length, '/');
}

/* A folder's files lie together in the cloud. */
bool truth_roll(const struct truth *truth, const struct cloud_file *file, struct roll *out)
{
    const struct cloud_file *end = truth->cloud->files + truth->cloud->file_count;
    const struct cloud_file *at = file;

    *out = (struct roll){0};
    while (at > truth->cloud->files && are_siblings(file, at - 1))
        at--;
    for (; at < end && are_siblings(file, at); at++)
        roll_add(out, path_name(at->path));
    return at < end || !truth->cloud->limited;
}
