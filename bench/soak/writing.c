#include "bench/soak/writing.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "bench/files/stamp.h"
#include "bench/run/result_json.h"
#include "fs/control.h"

#define FILES 4
#define CALL_BYTES_MAX (256 * KIB)
#define SMALL_BYTES_MAX (512 * KIB)
#define LARGE_BYTES_MAX (24 * MIB) /* beyond one part of an upload */
#define LARGE_ONE_IN 64
#define BYTES_PER_MS 4000 /* so that a day of it does not wear out a disk */
#define REST_MS 20
#define TURNS_PER_SWEEP 64

/* The bytes follow from the key, as those of a stamped file do. Zeroed, it is no file. */
struct version {
    bool exists;
    uint64_t key, size;
};

struct slot {
    char in_store[PATH_LENGTH_MAX + 16];
    char in_mount[CLOUD_PATH_BYTES + 16];
    struct version stored; /* as the store was last seen to have it */
    struct version other;  /* that it may have instead, since a change has failed */
};

struct soak_writer {
    struct hand *hand;
    const struct scratch *scratch;
    struct slot slots[FILES];
    uint8_t buffer[CALL_BYTES_MAX];
};

struct comparison {
    const struct slot *slot;
    uint64_t offset;
    bool is_stored, is_other;
};

static void compare(void *arg, const void *bytes, size_t size)
{
    struct comparison *so_far = arg;
    const struct slot *slot = so_far->slot;

    so_far->is_stored &= stamp_match(slot->stored.key, so_far->offset, bytes, size) == size;
    so_far->is_other &= stamp_match(slot->other.key, so_far->offset, bytes, size) == size;
    so_far->offset += size;
}

/* The store must have one of the slot's two versions, whole. */
static int check_store(struct soak_writer *writer, struct slot *slot, struct error *err)
{
    const struct scratch *scratch = writer->scratch;
    struct cloud_file file = {0};

    int rc = cloud_stat(scratch->cloud, scratch->source, slot->in_store, &file, err);
    if (rc < 0 && rc != -ENOENT)
        return error_wrap(err, "cannot ask the store");
    bool exists = rc == 0;
    struct comparison found = {slot, 0,
                               slot->stored.exists == exists && slot->stored.size == file.size,
                               slot->other.exists == exists && slot->other.size == file.size};
    rc = file.size > 0 ? cloud_read(scratch->cloud, &file, compare, &found, err) : 0;
    free(file.path);
    if (rc < 0)
        return error_wrap(err, "cannot read it from the store");
    if (found.is_stored)
        return 0;
    if (found.is_other) {
        slot->stored = slot->other;
        return 0;
    }
    if (!exists)
        return error_set(err, -EILSEQ, "the store has lost %s", path_name(slot->in_store));
    if (!slot->stored.exists && !slot->other.exists)
        return error_set(err, -EILSEQ, "the store has %s, of %ju bytes, which should be absent",
                         path_name(slot->in_store), (uintmax_t)file.size);
    return error_set(err, -EILSEQ,
                     "the store's %s, of %ju bytes, is not the file of %ju that is due",
                     path_name(slot->in_store), (uintmax_t)file.size,
                     (uintmax_t)MAX(slot->stored.size, slot->other.size));
}

/* After a change that has ended with `rc`, and that leaves `wanted` if it has taken effect. */
static void expect(struct slot *slot, int rc, struct version wanted)
{
    slot->other = wanted;
    if (rc == 0)
        slot->stored = wanted;
}

/* What is wrong in the store counts before a call's failure, which may be excused. */
static int blame_store(int rc, struct error *wrong, struct error *err)
{
    if (rc < 0)
        error_wrap(wrong, "after \"%s\"", err->text);
    *err = *wrong;
    return err->code;
}

static int settle(struct soak_writer *writer, struct slot *slot, int rc, struct error *err)
{
    struct error wrong;

    return check_store(writer, slot, &wrong) == 0 ? rc : blame_store(rc, &wrong, err);
}

/* The file stays open for most of the time, so that most faults meet one. */
static int fill(struct soak_writer *writer, int fd, struct version version, struct error *err)
{
    for (uint64_t offset = 0; offset < version.size;) {
        size_t size = MIN(1 + hand_draw(writer->hand, CALL_BYTES_MAX), version.size - offset);

        stamp_fill(version.key, offset, writer->buffer, size);
        ssize_t written = write(fd, writer->buffer, size);
        if (written < 0)
            return error_sys(err, -errno, "cannot write at byte %ju", (uintmax_t)offset);
        hand_step(writer->hand, 0, (uint64_t)written);
        offset += (uint64_t)written;
        hand_rest(writer->hand, written / BYTES_PER_MS);
    }
    return 0;
}

static int read_back(struct soak_writer *writer, const struct slot *slot, struct error *err)
{
    struct comparison found = {slot, 0, true};
    ssize_t got;

    int fd = open(slot->in_mount, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_sys(err, -errno, "cannot open it again");
    (void)posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
    while ((got = read(fd, writer->buffer, sizeof writer->buffer)) > 0) {
        compare(&found, writer->buffer, (size_t)got);
        hand_step(writer->hand, (uint64_t)got, 0);
    }
    int rc = got < 0 ? error_sys(err, -errno, "cannot read it back") : 0;
    close(fd);
    if (!found.is_stored || (rc == 0 && found.offset != slot->stored.size))
        return error_set(err, -EILSEQ, "the %ju bytes that it reads back are not the %ju written",
                         (uintmax_t)found.offset, (uintmax_t)slot->stored.size);
    return rc;
}

/* After a failed write the old version stays. After a failed close, either may. */
static int write_file(struct soak_writer *writer, struct slot *slot, struct error *err)
{
    struct hand *hand = writer->hand;
    uint64_t bytes_max = hand_draw(hand, LARGE_ONE_IN) == 0 ? LARGE_BYTES_MAX : SMALL_BYTES_MAX;
    uint64_t size = 1 + hand_draw(hand, bytes_max);
    const struct version version = {true, hand_draw(hand, UINT64_MAX), size};

    int fd = open(slot->in_mount, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd < 0)
        return settle(writer, slot, error_sys(err, -errno, "cannot open it"), err);
    hand_step(hand, 0, 0);
    int rc = fill(writer, fd, version, err);
    bool is_written = rc == 0;
    if (is_written && hand_draw(hand, 4) == 0) {
        rc = fsync(fd) < 0 ? error_sys(err, -errno, "cannot sync it") : 0;
        expect(slot, rc, version);
    }
    if (close(fd) < 0 && rc == 0)
        rc = error_sys(err, -errno, "cannot close it");
    hand_step(hand, 0, 0);
    if (is_written)
        expect(slot, rc, version);
    return settle(writer, slot, rc, err) ?: read_back(writer, slot, err);
}

static int rename_file(struct soak_writer *writer, struct slot *from, struct slot *to,
                       struct error *err)
{
    int rc =
        rename(from->in_mount, to->in_mount) < 0 ? error_sys(err, -errno, "cannot rename it") : 0;
    struct error wrong;

    hand_step(writer->hand, 0, 0);
    expect(to, rc, from->stored);
    expect(from, rc, (struct version){0});
    const struct version moved = to->other;
    if (check_store(writer, to, &wrong) < 0 || check_store(writer, from, &wrong) < 0)
        return blame_store(rc, &wrong, err);
    if (!from->stored.exists && to->stored.key != moved.key)
        return error_set(err, -EILSEQ, "the store has it under neither name");
    return rc ?: read_back(writer, to, err);
}

static int remove_file(struct soak_writer *writer, struct slot *slot, struct error *err)
{
    int rc = unlink(slot->in_mount) < 0 ? error_sys(err, -errno, "cannot remove it") : 0;

    hand_step(writer->hand, 0, 0);
    expect(slot, rc, (struct version){0});
    return settle(writer, slot, rc, err);
}

/*
 * What could not be published stays in staging, and would fill it in the end. A --state-dir may
 * also hold the only copy of what an earlier mount could not publish.
 */
static void sweep_kept(const struct soak_writer *writer)
{
    const char *folder = path_name(writer->scratch->in_store);
    struct error ignored;
    const json_t *kept;
    json_t *counters;
    size_t i;

    if (control_ask(hand_point(writer->hand), CONTROL_COUNTERS, &counters, &ignored) < 0)
        return;
    json_array_foreach(json_object_get(json_object_get(counters, "writes"), "kept"), i, kept) {
        if (strstr(result_string(kept, "destination"), folder))
            (void)unlink(result_string(kept, "file"));
    }
    json_decref(counters);
}

/* It looks at the store first too, in case something has landed there late. */
static void take_turn(struct soak_writer *writer, bool sweeps)
{
    struct hand *hand = writer->hand;
    uint64_t index = hand_draw(hand, FILES);
    struct slot *slot = &writer->slots[index];
    struct slot *next = &writer->slots[(index + 1) % FILES];
    uint64_t choice = hand_draw(hand, 5);
    struct error err;

    enum turn turn = !slot->stored.exists || choice > 1 ? TURN_WRITE
                     : choice == 1                      ? TURN_RENAME
                                                        : TURN_REMOVE;
    hand_begin_turn(hand, turn);
    if (sweeps)
        sweep_kept(writer);
    int rc = check_store(writer, slot, &err);
    if (rc == 0)
        rc = turn == TURN_WRITE    ? write_file(writer, slot, &err)
             : turn == TURN_RENAME ? rename_file(writer, slot, next, &err)
                                   : remove_file(writer, slot, &err);
    hand_end_turn(hand, rc, slot->in_mount, &err);
}

int soak_write(struct hand *hand, const struct scratch *scratch, struct error *err)
{
    struct soak_writer *writer = calloc(1, sizeof *writer);

    if (!writer)
        return error_no_memory(err);
    writer->hand = hand;
    writer->scratch = scratch;
    for (unsigned i = 0; i < FILES; i++) {
        struct slot *slot = &writer->slots[i];

        (void)snprintf(slot->in_store, sizeof slot->in_store, "%s/%u", scratch->in_store, i);
        (void)snprintf(slot->in_mount, sizeof slot->in_mount, "%s/%u", scratch->in_mount, i);
    }
    for (uint64_t turns = 0; tally_goes_on(hand->tally); turns++) {
        take_turn(writer, turns % TURNS_PER_SWEEP == 0);
        hand_rest(hand, REST_MS + hand->tally->terms->rest_ms);
    }
    free(writer);
    return 0;
}
