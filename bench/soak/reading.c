/* A file's pages are dropped before it is read, or the kernel would answer for the mount. */
#include "bench/soak/reading.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "bench/files/mapped.h"
#include "fs/control.h"

#define STRETCH_CHUNKS_MAX 16
#define STRETCH_BYTES_MAX (STRETCH_CHUNKS_MAX * TRUTH_CHUNK_BYTES)
#define STRETCHES_PER_TURN 4U
#define NAMES_PER_STEP 256

struct opened {
    const struct cloud_file *file;
    char path[CLOUD_PATH_BYTES];
    int fd;       /* -1 until it is open */
    uint8_t *map; /* of all that is known of it, or NULL */
};

struct soak_reader {
    struct hand *hand;
    const struct truth *truth;
    struct opened held; /* for the whole run, through every restart of the mount */
    uint8_t buffer[STRETCH_BYTES_MAX];
};

static void choose_file(struct soak_reader *reader, uint64_t random, struct opened *out)
{
    out->file = truth_pick(reader->truth, random);
    out->fd = -1;
    out->map = NULL;
    cloud_locate(reader->truth->cloud, out->file, hand_point(reader->hand), out->path);
}

static void close_file(struct opened *opened)
{
    if (opened->map)
        munmap(opened->map, opened->file->length);
    if (opened->fd >= 0)
        close(opened->fd);
    opened->fd = -1;
    opened->map = NULL;
}

static int open_file(struct soak_reader *reader, struct opened *opened, bool maps,
                     struct error *err)
{
    const struct cloud_file *file = opened->file;
    struct stat status;

    opened->fd = open(opened->path, O_RDONLY | O_CLOEXEC);
    if (opened->fd < 0 || fstat(opened->fd, &status) < 0)
        return error_sys(err, -errno, "cannot open it");
    if ((uint64_t)status.st_size != file->size)
        return error_set(err, -EILSEQ, "its size is %jd, and at the origin %ju",
                         (intmax_t)status.st_size, (uintmax_t)file->size);
    if (maps && file->length > 0) {
        void *map = mmap(NULL, file->length, PROT_READ, MAP_PRIVATE, opened->fd, 0);
        if (map == MAP_FAILED)
            return error_sys(err, -errno, "cannot map it");
        opened->map = map;
    }
    hand_step(reader->hand, 0, 0);
    return 0;
}

/* In two calls, so that they begin and end anywhere. */
static int read_stretch(struct soak_reader *reader, const struct opened *opened, uint64_t offset,
                        size_t size, struct error *err)
{
    size_t part = 1 + hand_draw(reader->hand, size);

    for (size_t done = 0; done < size; done += part, part = size - done) {
        uint64_t at = offset + done;
        ssize_t got = pread(opened->fd, reader->buffer + done, part, (off_t)at);

        if (got < 0)
            return error_sys(err, -errno, "cannot read at byte %ju", (uintmax_t)at);
        if (got == 0)
            return error_set(err, -EILSEQ, "it ends early, at byte %ju", (uintmax_t)at);
        part = (size_t)got;
        hand_step(reader->hand, part, 0);
    }
    return truth_check(reader->truth, opened->file, offset, reader->buffer, size, err);
}

static int copy_stretch(struct soak_reader *reader, const struct opened *opened, uint64_t offset,
                        size_t size, struct error *err)
{
    if (mapped_read(reader->buffer, opened->map + offset, size) < 0)
        return error_set(err, -EIO, "a bus error in its mapping after byte %ju", (uintmax_t)offset);
    hand_step(reader->hand, size, 0);
    (void)madvise(opened->map, opened->file->length, MADV_DONTNEED); /* a mapped page stays */
    return truth_check(reader->truth, opened->file, offset, reader->buffer, size, err);
}

static int read_here_and_there(struct soak_reader *reader, const struct opened *opened,
                               bool by_mapping, struct error *err)
{
    uint64_t length = opened->file->length;
    uint64_t chunks = round_up(length, TRUTH_CHUNK_BYTES) / TRUTH_CHUNK_BYTES;
    int rc = 0;

    for (uint64_t left = MIN(chunks, STRETCHES_PER_TURN); rc == 0 && left > 0; left--) {
        uint64_t offset = hand_draw(reader->hand, chunks) * TRUTH_CHUNK_BYTES;
        size_t size = MIN((1 + hand_draw(reader->hand, STRETCH_CHUNKS_MAX)) * TRUTH_CHUNK_BYTES,
                          length - offset);

        (void)posix_fadvise(opened->fd, 0, 0, POSIX_FADV_DONTNEED);
        rc = (by_mapping ? copy_stretch : read_stretch)(reader, opened, offset, size, err);
    }
    return rc;
}

static int read_whole(struct soak_reader *reader, const struct opened *opened, struct error *err)
{
    const struct cloud_file *file = opened->file;

    (void)posix_fadvise(opened->fd, 0, 0, POSIX_FADV_DONTNEED);
    for (uint64_t offset = 0; offset < file->length; offset += STRETCH_BYTES_MAX) {
        if (!tally_goes_on(reader->hand->tally))
            return 0;
        if (read_stretch(reader, opened, offset, MIN(file->length - offset, STRETCH_BYTES_MAX),
                         err) < 0)
            return err->code;
    }
    ssize_t beyond = pread(opened->fd, reader->buffer, 1, (off_t)file->size);
    if (beyond < 0)
        return error_sys(err, -errno, "cannot read at its end");
    return beyond == 0 ? 0 : error_set(err, -EILSEQ, "it goes on beyond its size");
}

static int call_roll(struct soak_reader *reader, DIR *folder, struct roll *roll, struct error *err)
{
    for (uint64_t names = 1;; names++) {
        errno = 0;
        const struct dirent *entry = readdir(folder);
        if (!entry)
            return errno ? error_sys(err, -errno, "cannot list it") : 0;
        if (entry->d_type != DT_DIR)
            roll_add(roll, entry->d_name);
        if (names % NAMES_PER_STEP == 0)
            hand_step(reader->hand, 0, 0);
    }
}

/* `path` is the file's, and becomes its folder's. */
static int list_folder(struct soak_reader *reader, const struct cloud_file *file, char *path,
                       struct error *err)
{
    struct roll expected;
    struct roll found = {0};

    *strrchr(path, '/') = '\0';
    DIR *folder = opendir(path);
    if (!folder)
        return error_sys(err, -errno, "cannot open it");
    (void)posix_fadvise(dirfd(folder), 0, 0, POSIX_FADV_DONTNEED);
    int rc = call_roll(reader, folder, &found, err);
    (void)closedir(folder);
    if (rc == 0 && truth_roll(reader->truth, file, &expected) && found.digest != expected.digest)
        return error_set(err, -EILSEQ, "its %ju files are not the origin's %ju",
                         (uintmax_t)found.count, (uintmax_t)expected.count);
    return rc;
}

static int read_held(struct soak_reader *reader, struct error *err)
{
    struct opened *held = &reader->held;

    if (held->fd < 0 && open_file(reader, held, true, err) < 0) {
        close_file(held);
        return err->code;
    }
    return read_here_and_there(reader, held, hand_draw(reader->hand, 2), err);
}

static int read_afresh(struct soak_reader *reader, enum turn turn, struct opened *opened,
                       struct error *err)
{
    if (turn == TURN_LIST)
        return list_folder(reader, opened->file, opened->path, err);
    if (open_file(reader, opened, turn == TURN_MAPPED, err) < 0)
        return err->code;
    if (turn == TURN_WHOLE)
        return read_whole(reader, opened, err);
    if (turn == TURN_RANDOM)
        (void)posix_fadvise(opened->fd, 0, 0, POSIX_FADV_RANDOM);
    return read_here_and_there(reader, opened, turn == TURN_MAPPED, err);
}

static void take_turn(struct soak_reader *reader, enum turn turn)
{
    struct opened opened;
    struct error err;

    choose_file(reader, hand_draw(reader->hand, UINT64_MAX), &opened);
    hand_begin_turn(reader->hand, turn);
    int rc = turn == TURN_HELD ? read_held(reader, &err) : read_afresh(reader, turn, &opened, &err);
    close_file(&opened);
    hand_end_turn(reader->hand, rc, turn == TURN_HELD ? reader->held.path : opened.path, &err);
}

/* Under the watch for hangs, as every call on a mount is. */
static void take_leave(struct soak_reader *reader)
{
    struct hand *hand = reader->hand;
    struct error ignored;
    json_t *counters;

    hand_begin_turn(hand, TURN_HELD);
    close_file(&reader->held);
    if (control_ask(hand_point(hand), CONTROL_COUNTERS, &counters, &ignored) == 0) {
        hand->record.fuse_bytes = control_count(json_object_get(counters, "fuse"), "read_bytes");
        json_decref(counters);
    }
    hand->call_began_ns = 0;
}

int soak_read(struct hand *hand, const struct truth *truth, struct error *err)
{
    struct soak_reader *reader = malloc(sizeof *reader);

    if (!reader)
        return error_no_memory(err);
    reader->hand = hand;
    reader->truth = truth;
    choose_file(reader, 2 * hand_draw(hand, UINT64_MAX / 2), &reader->held); /* by size */
    for (unsigned turn = TURN_HELD; tally_goes_on(hand->tally); turn = (turn + 1) % TURN_WRITE) {
        take_turn(reader, turn);
        hand_rest(hand, hand->tally->terms->rest_ms);
    }
    take_leave(reader);
    free(reader);
    return 0;
}
