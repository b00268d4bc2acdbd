#include "bench/files/writing.h"

#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "bench/files/shuffle.h"
#include "bench/files/stamp.h"
#include "bench/interrupt.h"
#include "bench/run/meter.h"
#include "bench/team.h"

#define DIR_NAME_BYTES 48

struct writing {
    struct trial *trial;
    const struct write_plan *plan;
    const char *folder;
    uint64_t count;
    int top;
    uint8_t *buffers; /* a block for each thread */
    struct meter *meter;
    atomic_bool has_failed;

    /* What this run has created, and so may remove. */
    int above; /* the top's parent if it made the top, or else -1 */
    char top_name[NAME_MAX + 1];
    uint64_t dirs_made;
    bool *is_created; /* by file */
    _Atomic uint64_t left_behind;
    size_t shown_removals;
};

struct place {
    char dir[DIR_NAME_BYTES];
    char name[STAMP_NAME_BYTES];
    char path[DIR_NAME_BYTES + STAMP_NAME_BYTES];
};

static void name_dir(const struct writing *writing, uint64_t number, char name[DIR_NAME_BYTES])
{
    (void)snprintf(name, DIR_NAME_BYTES, STAMP_FOLDER_PREFIX "%u-%04ju", writing->trial->node,
                   (uintmax_t)number);
}

/* Neighbours go to different folders, so that threads do not queue for one folder's lock. */
static void find_place(const struct writing *writing, uint64_t number, struct place *place)
{
    const struct trial *trial = writing->trial;

    name_dir(writing, number % writing->plan->dirs, place->dir);
    stamp_name(&(struct stamp){trial->node, trial->node_count, number, writing->count,
                               writing->plan->file_bytes,
                               shuffle_seed(trial->token, trial->repeat)},
               place->name);
    (void)snprintf(place->path, sizeof place->path, "%s/%s", place->dir, place->name);
}

static int make_top(struct writing *writing, struct error *err)
{
    char parent[PATH_MAX];
    char last[PATH_MAX];

    (void)snprintf(parent, sizeof parent, "%s", writing->folder);
    (void)snprintf(last, sizeof last, "%s", writing->folder);
    (void)snprintf(writing->top_name, sizeof writing->top_name, "%s", basename(last));
    int above = trial_open_folder(writing->trial, dirname(parent), err);
    if (above < 0)
        return above;
    if (mkdirat(above, writing->top_name, 0777) == 0) {
        writing->above = above;
        return 0;
    }
    int rc = errno == EEXIST ? 0 : error_sys(err, -errno, "cannot create %s", writing->folder);
    close(above);
    return rc;
}

static int make_folders(struct writing *writing, struct error *err)
{
    writing->top = trial_open_folder(writing->trial, writing->folder, err);
    if (writing->top == -ENOENT && make_top(writing, err) == 0)
        writing->top = trial_open_folder(writing->trial, writing->folder, err);
    if (writing->top < 0)
        return err->code;
    for (; writing->dirs_made < writing->plan->dirs; writing->dirs_made++) {
        char name[DIR_NAME_BYTES];

        name_dir(writing, writing->dirs_made, name);
        trial_show(writing->trial, "folders",
                   (double)writing->dirs_made / (double)writing->plan->dirs, "");
        if (interrupt_check(err) < 0)
            return err->code;
        if (mkdirat(writing->top, name, 0777) == 0)
            continue;
        if (errno == EEXIST)
            return error_set(err, -EEXIST,
                             "%s/%s exists, and fsbench overwrites nothing; remove it, or give "
                             "another DIR",
                             writing->folder, name);
        return error_sys(err, -errno, "cannot create %s/%s", writing->folder, name);
    }
    return 0;
}

static bool remove_file(void *arg, unsigned thread, size_t number)
{
    struct writing *writing = arg;
    struct place place;

    if (!writing->is_created[number])
        return true;
    find_place(writing, number, &place);
    int dir =
        trial_open(writing->trial, writing->top, place.dir, O_PATH | O_DIRECTORY | O_NOFOLLOW, 0);
    int rc = dir < 0 ? dir : unlinkat(dir, place.name, 0) < 0 ? -errno : 0;
    if (dir >= 0)
        close(dir);
    writing->is_created[number] = false;
    writing->left_behind += rc < 0 && rc != -ENOENT;
    return true;
}

static int write_blocks(struct writing *writing, unsigned lane, int fd, uint64_t key)
{
    const struct write_plan *plan = writing->plan;
    uint8_t *buffer = writing->buffers + lane * plan->block_bytes;

    for (uint64_t offset = 0; offset < plan->file_bytes;) {
        size_t size = MIN(plan->file_bytes - offset, plan->block_bytes);

        if (writing->has_failed || !meter_goes_on(writing->meter))
            return -ECANCELED;
        stamp_fill(key, offset, buffer, size);
        ssize_t written = write(fd, buffer, size);
        if (written <= 0)
            return written < 0 ? -errno : -EIO;
        offset += (uint64_t)written;
        meter_add_bytes(writing->meter, lane, (uint64_t)written);
    }
    return 0;
}

/* Half a file goes before it is closed, for on a bucket the close would upload it. */
static int create_file(struct writing *writing, unsigned lane, uint64_t number, struct error *err)
{
    struct place place;

    find_place(writing, number, &place);
    int fd =
        trial_open(writing->trial, writing->top, place.path, O_WRONLY | O_CREAT | O_EXCL, 0666);
    if (fd < 0)
        return error_sys(err, fd, "cannot create %s", place.path);
    writing->is_created[number] = true;
    int rc = write_blocks(writing, lane, fd, stamp_key(place.name));
    if (rc < 0) {
        error_sys(err, rc, "cannot write %s", place.path);
        remove_file(writing, lane, number);
    } else if (writing->plan->fsync && fsync(fd) < 0) {
        rc = error_sys(err, -errno, "cannot fsync %s", place.path);
    }
    if (close(fd) < 0 && rc == 0)
        rc = error_sys(err, -errno, "cannot close %s", place.path);
    return rc;
}

static bool write_file(void *arg, unsigned lane, size_t number)
{
    struct writing *writing = arg;
    int64_t start_ns = clock_now_ns();
    struct error cause;

    int rc = create_file(writing, lane, number, &cause);
    if (rc == 0) {
        meter_add_operation(writing->meter, lane, clock_now_ns() - start_ns);
        meter_add_file(writing->meter, lane);
        return true;
    }
    if (rc != -ECANCELED || (!writing->has_failed && meter_goes_on(writing->meter)))
        meter_fail(writing->meter, &cause, false);
    writing->has_failed = true;
    return false;
}

static int measure(struct writing *writing, struct error *err)
{
    const struct write_plan *plan = writing->plan;
    const struct meter_config config = {"write",
                                        "file",
                                        plan->file_bytes > 0 ? "mb_per_s" : "operations_per_s",
                                        (unsigned)plan->threads,
                                        .total_bytes = writing->count * plan->file_bytes,
                                        .total_operations = writing->count};

    if (meter_start(writing->trial, &config, &writing->meter, err) < 0)
        return err->code;
    int rc =
        team_run(&(struct team){config.threads, writing->count, write_file, NULL, writing}, err);
    json_t *phase = meter_end(writing->meter);
    if (rc < 0 || writing->has_failed)
        json_object_set_new(phase, "complete", json_false());
    trial_add_phase(writing->trial, phase);
    return rc;
}

/* Whether `holds` is true on every node, and none has ended. */
static bool all_agree(struct trial *trial, bool holds)
{
    struct error ignored; /* Ctrl-C, which the job reports */
    json_t *offers = NULL;

    holds &= trial_meet(trial, json_boolean(holds), &offers, &ignored) == 0;
    for (size_t i = 0; i < json_array_size(offers); i++)
        holds &= json_is_true(json_array_get(offers, i));
    json_decref(offers);
    return holds;
}

/* Only when there is some progress, since an agent takes it for a sign of life. */
static void show_removals(void *arg, size_t count)
{
    struct writing *writing = arg;

    if (count > writing->shown_removals)
        trial_show(writing->trial, "removing", (double)count / (double)writing->count, "");
    writing->shown_removals = count;
}

static void remove_all(struct writing *writing)
{
    const struct team team = {
        (unsigned)writing->plan->threads, writing->count, remove_file, show_removals, writing,
        .outlasts_interrupt = true};
    struct error ignored; /* then this thread does it alone */

    if (team_run(&team, &ignored) < 0)
        for (size_t i = 0; i < writing->count; i++)
            remove_file(writing, 0, i);
    for (uint64_t i = 0; i < writing->dirs_made; i++) {
        char name[DIR_NAME_BYTES];

        name_dir(writing, i, name);
        trial_show(writing->trial, "removing", 1, name);
        writing->left_behind += unlinkat(writing->top, name, AT_REMOVEDIR) < 0 && errno != ENOENT;
    }
    /* Nodes may share the top. It goes once all have left it, and before any begins a repeat. */
    trial_part(writing->trial);
    if (writing->above >= 0)
        (void)unlinkat(writing->above, writing->top_name, AT_REMOVEDIR);
    trial_part(writing->trial);
}

static int write_or_remove(struct writing *writing, bool keeps, struct error *err)
{
    struct trial *trial = writing->trial;

    int rc = make_folders(writing, err);
    bool is_whole = all_agree(trial, rc == 0);
    if (is_whole) {
        rc = measure(writing, err);
        is_whole = all_agree(trial, rc == 0 && !writing->has_failed);
    }
    if (is_whole && keeps)
        return 0;
    remove_all(writing);
    if (writing->left_behind > 0) {
        trial_note(trial, "%ju files or folders in %s could not be removed.",
                   (uintmax_t)writing->left_behind, writing->folder);
        return rc ?: error_set(err, -EIO, "not all that was written could be removed");
    }
    if (is_whole)
        return 0;
    trial_note(trial, "The dataset was not finished, so what had been written is removed.");
    return rc ?: error_set(err, -ECANCELED, "the dataset was not finished");
}

int writing_run(struct trial *trial, const char *folder, const struct write_plan *plan, bool keeps,
                struct error *err)
{
    struct writing writing = {trial, plan, folder, plan->dirs * plan->files, -1, .above = -1};

    writing.buffers = calloc(MIN(plan->threads, writing.count), plan->block_bytes);
    writing.is_created = calloc(writing.count, sizeof *writing.is_created);
    int rc = writing.buffers && writing.is_created ? write_or_remove(&writing, keeps, err)
                                                   : error_no_memory(err);
    if (writing.top >= 0)
        close(writing.top);
    if (writing.above >= 0)
        close(writing.above);
    free(writing.buffers);
    free(writing.is_created);
    return rc;
}
