/* One file in staging: its bytes, its share of the room, and its mark. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/units.h"
#include "base/waits.h"
#include "client/staging_state.h"

/* A file gives its room back a moment after its close has returned, or once it is published. */
#define ROOM_WAIT_MS 1000
#define ROOM_WAIT_MS_MAX 60000

/* A process that starts within the second in which another ended may meet its ids. */
static int create_file(struct staged *staged)
{
    struct staging *staging = staged->staging;
    char *id = stpcpy(stpcpy(staged->path, staging->folder), "/");
    struct tm now;

    size_t length =
        strftime(id, STAGED_ID_BYTES, "%Y%m%dT%H%M%SZ", gmtime_r(&(time_t){time(NULL)}, &now));
    staged->id = id;
    do {
        (void)snprintf(id + length, STAGED_ID_BYTES - length, "-%ju",
                       (uintmax_t)++staging->next_serial);
        staged->fd = openat(staging->fd, id, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    } while (staged->fd < 0 && errno == EEXIST);
    return staged->fd < 0 ? -errno : 0;
}

/* Programs know these two, and would blame the wrong file for the rest. */
static int disk_error(const char *action, const char *path, struct error *err)
{
    int code = errno;

    error_sys(err, -code, "cannot %s %s", action, path);
    return err->code = code == ENOSPC || code == EDQUOT ? -ENOSPC : code == EFBIG ? -EFBIG : -EIO;
}

static struct staged *allocate(struct staging *staging)
{
    struct staged *staged =
        calloc(1, sizeof *staged + strlen(staging->folder) + 1 + STAGED_ID_BYTES);

    if (staged) {
        staged->staging = staging;
        staged->holds = 1;
    }
    return staged;
}

static struct staged *enter(struct staged *staged)
{
    struct staging *staging = staged->staging;

    pthread_mutex_lock(&staging->lock);
    LIST_INSERT_HEAD(&staging->held, staged, link);
    staging->held_bytes += staged->size;
    pthread_mutex_unlock(&staging->lock);
    return staged;
}

int staged_create(struct staging *staging, struct staged **out, struct error *err)
{
    struct staged *staged = allocate(staging);

    if (!staged)
        return error_no_memory(err);
    if (create_file(staged) < 0) {
        int rc = disk_error("make a file in", staging->folder, err);
        free(staged);
        return rc;
    }
    *out = enter(staged);
    return 0;
}

/* A file that is read-only in place of its link can be opened to write only as a writable one. */
static int reopen_file(struct staged *staged)
{
    int folder = staged->staging->fd;
    char name[NAME_BYTES];
    struct stat status;

    if (fstatat(folder, staged->id, &status, 0) < 0)
        return -errno;
    staged->size = (uint64_t)status.st_size;
    staged->is_read_only = !(status.st_mode & S_IWUSR);
    if (staged->is_read_only)
        (void)!fchmodat(folder, staged->id, S_IRUSR | S_IWUSR, 0);
    staged->fd = openat(folder, staged->id, O_RDWR | O_CLOEXEC);
    if (staged->fd < 0)
        return -errno;
    if (staged->is_read_only)
        (void)fchmod(staged->fd, S_IRUSR);

    (void)snprintf(name, sizeof name, "%s" NEW_MARK, staged->id);
    (void)unlinkat(folder, name, 0);
    (void)snprintf(name, sizeof name, "%s" MARK, staged->id);
    staged->is_marked =
        staged->is_read_only || fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) == 0;
    return 0;
}

int staged_adopt(struct staging *staging, const char *id, struct staged **out, struct error *err)
{
    struct staged *staged = allocate(staging);

    if (!staged)
        return error_no_memory(err);
    char *own_id = stpcpy(stpcpy(staged->path, staging->folder), "/");
    (void)snprintf(own_id, STAGED_ID_BYTES, "%s", id);
    staged->id = own_id;
    int rc = reopen_file(staged);
    if (rc < 0) {
        error_sys(err, rc, "cannot open %s", staged->path);
        free(staged);
        return rc;
    }
    *out = enter(staged);
    return 0;
}

void staged_hold(struct staged *staged)
{
    staged->holds++;
}

void staged_let_go(struct staged *staged)
{
    if (!staged || --staged->holds > 0)
        return;
    struct staging *staging = staged->staging;

    if (!staged->is_marked)
        (void)unlinkat(staging->fd, staged->id, 0);
    close(staged->fd);
    pthread_mutex_lock(&staging->lock);
    LIST_REMOVE(staged, link);
    staging->held_bytes -= staged->size;
    staging->kept.files += staged->is_marked;
    staging->kept.bytes += staged->is_marked ? staged->size : 0;
    pthread_cond_broadcast(&staging->has_room);
    pthread_mutex_unlock(&staging->lock);
    free(staged);
}

void staged_pass_on(struct staged *staged)
{
    if (staged)
        staged->is_marked = true;
    staged_let_go(staged);
}

const char *staged_id(const struct staged *staged)
{
    return staged->id;
}

int staged_fd(const struct staged *staged)
{
    return staged->fd;
}

const char *staged_path(const struct staged *staged)
{
    return staged->path;
}

uint64_t staged_size(const struct staged *staged)
{
    return staged->size;
}

/* Under the lock. */
static bool try_charge(struct staged *staged, uint64_t size)
{
    struct staging *staging = staged->staging;
    uint64_t others = staging->held_bytes - staged->size;

    if (size > staged->size && others + staging->kept.bytes + size > staging->limit_bytes)
        return false;
    if (size < staged->size)
        pthread_cond_broadcast(&staging->has_room);
    staging->held_bytes = others + size;
    staged->size = size;
    return true;
}

static bool await_charge(struct staged *staged, uint64_t size)
{
    struct staging *staging = staged->staging;
    int64_t now_ms = clock_now_ms();
    int64_t end_ms = now_ms + ROOM_WAIT_MS;
    const int64_t last_ms = now_ms + ROOM_WAIT_MS_MAX;
    bool fits;

    pthread_mutex_lock(&staging->lock);
    while (!(fits = try_charge(staged, size)) && now_ms < end_ms &&
           size + staging->kept.bytes <= staging->limit_bytes) {
        if (staging->publishing > 0)
            end_ms = MIN(now_ms + 2 * (int64_t)ROOM_WAIT_MS, last_ms);
        cond_wait_ms(&staging->has_room, &staging->lock, MIN(end_ms - now_ms, ROOM_WAIT_MS));
        now_ms = clock_now_ms();
    }
    pthread_mutex_unlock(&staging->lock);
    return fits;
}

/* Has the file count as `size` bytes long. Less than before always works. */
static int charge(struct staged *staged, uint64_t size, struct error *err)
{
    struct staging *staging = staged->staging;

    pthread_mutex_lock(&staging->lock);
    bool fits = try_charge(staged, size);
    pthread_mutex_unlock(&staging->lock);
    if (fits)
        return 0;
    staging_recount_kept(staging);
    int64_t start_ns = clock_now_ns();
    fits = await_charge(staged, size);
    waits_note(WAIT_STAGING_ROOM, clock_now_ns() - start_ns);
    if (fits)
        return 0;
    return error_set(err, -ENOSPC,
                     "%s is full at %s; raise --staging-size, or remove files that are kept there",
                     staging->folder, units_size(staging->limit_bytes).text);
}

int staged_resize(struct staged *staged, uint64_t size, struct error *err)
{
    uint64_t old_size = staged->size;
    struct error none;

    if (size > old_size && charge(staged, size, err) < 0)
        return err->code;
    int rc = ftruncate(staged->fd, (off_t)size) < 0 ? disk_error("resize", staged->path, err) : 0;
    (void)charge(staged, rc < 0 ? old_size : size, &none);
    return rc;
}

int staged_write(struct staged *staged, uint64_t offset, const void *bytes, size_t size,
                 struct error *err)
{
    uint64_t old_size = staged->size;
    struct error ignored; /* the write's is the cause */

    if (offset + size > old_size && charge(staged, offset + size, err) < 0)
        return err->code;
    for (size_t done = 0; done < size;) {
        ssize_t count =
            pwrite(staged->fd, (const char *)bytes + done, size - done, (off_t)(offset + done));
        if (count < 0) {
            int rc = disk_error("write", staged->path, err);
            (void)staged_resize(staged, old_size, &ignored);
            return rc;
        }
        done += (size_t)count;
    }
    return 0;
}

int staged_read(const struct staged *staged, uint64_t offset, void *bytes, size_t size,
                struct error *err)
{
    size_t done = 0;

    while (done < size) {
        ssize_t count =
            pread(staged->fd, (char *)bytes + done, size - done, (off_t)(offset + done));
        if (count < 0)
            return disk_error("read", staged->path, err);
        if (count == 0)
            break;
        done += (size_t)count;
    }
    return (int)done;
}

void staged_name_journal(struct staged *staged, char out[PATH_MAX])
{
    struct staging *staging = staged->staging;

    (void)snprintf(out, PATH_MAX, "%s.%ju" JOURNAL, staged->path,
                   (uintmax_t)(staging->inherited_journal + ++staging->journals));
}

void staged_unmark(struct staged *staged)
{
    char name[NAME_BYTES];

    (void)snprintf(name, sizeof name, "%s" MARK, staged->id);
    if (staged->is_marked)
        (void)unlinkat(staged->staging->fd, name, 0);
    if (staged->is_read_only)
        (void)fchmod(staged->fd, S_IRUSR | S_IWUSR);
    staged->is_marked = staged->is_read_only = false;
}

/* A link that is there already is replaced in one step. Its text is cut to what fits. */
static int make_link(struct staged *staged, const char *destination, struct error *err)
{
    int folder = staged->staging->fd;
    char text[KIB];
    char name[NAME_BYTES];
    char draft[NAME_BYTES];

    (void)snprintf(text, sizeof text, "%s", destination);
    (void)snprintf(name, sizeof name, "%s" MARK, staged->id);
    (void)snprintf(draft, sizeof draft, staged->is_marked ? "%s" NEW_MARK : "%s" MARK, staged->id);
    if (symlinkat(text, folder, draft) < 0 ||
        (staged->is_marked && renameat(folder, draft, folder, name) < 0))
        return disk_error("mark", staged->path, err);
    return 0;
}

/* A change of mode needs no room on the disk. */
static int mark(struct staged *staged, const char *destination, struct error *err)
{
    int rc = make_link(staged, destination, err);

    if (rc < 0 && fchmod(staged->fd, S_IRUSR) == 0) {
        staged->is_read_only = true;
        rc = 0;
    }
    staged->is_marked = true; /* so that this process, at least, does not remove it */
    return rc;
}

static void make_durable(const struct staged *staged)
{
    if (fsync(staged->fd) < 0 || fsync(staged->staging->fd) < 0)
        log_error("cannot sync %s: %s", staged->path, strerror(errno));
}

int staged_begin_publishing(struct staged *staged, const char *destination, struct error *err)
{
    pthread_mutex_lock(&staged->staging->lock);
    staged->staging->publishing++;
    pthread_mutex_unlock(&staged->staging->lock);
    return mark(staged, destination, err);
}

void staged_end_publishing(struct staged *staged, bool has_arrived)
{
    pthread_mutex_lock(&staged->staging->lock);
    staged->staging->publishing--;
    pthread_mutex_unlock(&staged->staging->lock);
    if (has_arrived)
        staged_unmark(staged);
    else
        make_durable(staged);
}

int staged_keep(struct staged *staged, const char *destination, struct error *err)
{
    int rc = mark(staged, destination, err);

    make_durable(staged);
    return rc;
}
