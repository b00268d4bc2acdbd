#include "client/staging.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "base/thread.h"
#include "base/units.h"

#define FORMAT "warmfs staging 1"
#define MARK ".to"
#define JOURNAL ".upload"
#define UNKNOWN_DESTINATION "(not recorded)"
#define ID_BYTES 48
#define NAME_BYTES (ID_BYTES + 32)

/* A file gives its room back a moment after its close has returned, or once it is published. */
#define ROOM_WAIT_MS 1000
#define ROOM_WAIT_MS_MAX 60000

struct staged {
    struct staging *staging;
    int fd;
    _Atomic unsigned holds;
    uint64_t size;
    bool is_marked;
    bool is_read_only; /* in place of a link that could not be made */
    _Atomic unsigned journals;
    LIST_ENTRY(staged) link;
    const char *id; /* the end of the path */
    char path[];
};

struct staging {
    const char *folder;
    int fd;
    uint64_t limit_bytes;
    _Atomic uint64_t next_serial;

    pthread_mutex_t lock; /* over the rest */
    pthread_cond_t has_room;
    LIST_HEAD(, staged) held;
    uint64_t held_bytes;
    uint64_t kept_bytes; /* when last counted; the user may have removed some since */
    unsigned publishing;
};

/* A name in the folder, as its id and what follows that. */
struct found {
    const char *name;
    char id[ID_BYTES];
    const char *suffix;
};

static bool is_held(struct staging *staging, const char *id)
{
    const struct staged *staged;

    pthread_mutex_lock(&staging->lock);
    LIST_FOREACH(staged, &staging->held, link)
        if (strcmp(staged->id, id) == 0)
            break;
    pthread_mutex_unlock(&staging->lock);
    return staged;
}

/* Ids look like 20270131T235959Z-17. What else the user has put in the folder is left alone. */
static bool parse_name(const char *name, struct found *out)
{
    int length = 0;

    (void)sscanf(name, "%*8[0-9]T%*6[0-9]Z-%*20[0-9]%n", &length);
    *out = (struct found){name, .suffix = name + length};
    (void)snprintf(out->id, sizeof out->id, "%.*s", length, name);
    return length > 0;
}

static void visit_unheld(struct staging *staging,
                         void (*visit)(struct staging *, const struct found *, void *), void *arg)
{
    DIR *folder = opendir(staging->folder);
    struct found found;

    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (parse_name(entry->d_name, &found) && !is_held(staging, found.id))
            visit(staging, &found, arg);
    closedir(folder);
}

struct kept_visitor {
    void (*visit)(void *arg, const struct kept_file *kept);
    void *arg;
};

/* In doubt, true. */
static bool is_kept(struct staging *staging, const char *id, char destination[PATH_MAX],
                    struct stat *status)
{
    char mark[NAME_BYTES];

    *status = (struct stat){0};
    if (fstatat(staging->fd, id, status, 0) < 0 && errno == ENOENT)
        return false;
    (void)snprintf(mark, sizeof mark, "%s" MARK, id);
    ssize_t length = readlinkat(staging->fd, mark, destination, PATH_MAX - 1);
    if (length >= 0) {
        destination[length] = '\0';
        return true;
    }
    bool has_no_link = errno == ENOENT;
    (void)snprintf(destination, PATH_MAX, UNKNOWN_DESTINATION);
    return !has_no_link || !(status->st_mode & S_IWUSR);
}

/* The user removes a kept file, and may leave its link. */
static void visit_if_kept(struct staging *staging, const struct found *found, void *arg)
{
    const struct kept_visitor *visitor = arg;
    char destination[PATH_MAX];
    char file[PATH_MAX];
    struct stat status;

    (void)snprintf(file, sizeof file, "%s/%s", staging->folder, found->id);
    if (!*found->suffix && is_kept(staging, found->id, destination, &status))
        visitor->visit(visitor->arg,
                       &(struct kept_file){file, destination, (uint64_t)status.st_size});
    else if (strcmp(found->suffix, MARK) == 0 && stat(file, &status) < 0 && errno == ENOENT)
        (void)unlinkat(staging->fd, found->name, 0);
}

void staging_visit_kept(struct staging *staging,
                        void (*visit)(void *arg, const struct kept_file *kept), void *arg)
{
    visit_unheld(staging, visit_if_kept, &(struct kept_visitor){visit, arg});
}

struct journal_visitor {
    void (*visit)(void *arg, const char *journal);
    void *arg;
};

static void visit_if_journal(struct staging *staging, const struct found *found, void *arg)
{
    const struct journal_visitor *visitor = arg;
    const char *last = strrchr(found->suffix, '.');
    char file[PATH_MAX];

    (void)snprintf(file, sizeof file, "%s/%s", staging->folder, found->name);
    if (last && strcmp(last, JOURNAL) == 0)
        visitor->visit(visitor->arg, file);
}

void staging_visit_journals(struct staging *staging, void (*visit)(void *arg, const char *journal),
                            void *arg)
{
    visit_unheld(staging, visit_if_journal, &(struct journal_visitor){visit, arg});
}

static void add_bytes(void *total, const struct kept_file *kept)
{
    *(uint64_t *)total += kept->bytes;
}

static void recount_kept(struct staging *staging)
{
    uint64_t bytes = 0;

    pthread_mutex_lock(&staging->lock);
    uint64_t before = staging->kept_bytes;
    pthread_mutex_unlock(&staging->lock);
    if (before == 0)
        return;
    staging_visit_kept(staging, add_bytes, &bytes);
    pthread_mutex_lock(&staging->lock);
    if (staging->kept_bytes == before)
        staging->kept_bytes = bytes;
    pthread_mutex_unlock(&staging->lock);
}

static uint64_t disk_free_bytes(const struct staging *staging)
{
    struct statvfs space;

    return fstatvfs(staging->fd, &space) == 0 ? (uint64_t)space.f_bavail * space.f_frsize : 0;
}

struct staging_usage staging_usage(struct staging *staging)
{
    uint64_t limit = staging->limit_bytes;

    recount_kept(staging);
    pthread_mutex_lock(&staging->lock);
    uint64_t used = staging->held_bytes + staging->kept_bytes;
    pthread_mutex_unlock(&staging->lock);
    uint64_t on_disk = disk_free_bytes(staging);
    return (struct staging_usage){limit, used, MIN(limit - MIN(used, limit), on_disk)};
}

const char *staging_folder(const struct staging *staging)
{
    return staging->folder;
}

static int check_format(const struct staging *staging, struct error *err)
{
    char text[64] = "";
    int fd = openat(staging->fd, "format", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    ssize_t size = fd < 0 ? -1 : read(fd, text, sizeof text - 1);
    int rc = 0;

    if (size < 0 || (size == 0 && dprintf(fd, FORMAT "\n") < 0))
        rc = error_sys(err, -errno, "cannot stage files in %s", staging->folder);
    else if (size > 0 && strcmp(text_trim(text), FORMAT) != 0)
        rc = error_set(err, -EINVAL, "%s is of a later warmfs; give another --staging-dir",
                       staging->folder);
    if (fd >= 0)
        close(fd);
    return rc;
}

static void remove_if_unmarked(struct staging *staging, const struct found *found, void *arg)
{
    char destination[PATH_MAX];
    struct stat status;

    if (!*found->suffix && !is_kept(staging, found->id, destination, &status))
        (void)unlinkat(staging->fd, found->name, 0);
}

static void announce_kept(void *total, const struct kept_file *kept)
{
    log_warn("%s never reached %s, and is kept until you remove it", kept->file, kept->destination);
    add_bytes(total, kept);
}

int staging_open(const struct staging_config *config, struct staging **out, struct error *err)
{
    struct staging *staging = calloc(1, sizeof *staging);

    if (!staging)
        return error_no_memory(err);
    pthread_mutex_init(&staging->lock, NULL);
    pthread_cond_init(&staging->has_room, NULL);
    staging->folder = config->folder;
    staging->fd = open(config->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int rc = staging->fd < 0 ? error_sys(err, -errno, "cannot stage files in %s", config->folder)
                             : check_format(staging, err);
    if (rc == 0 && strlen(config->folder) + NAME_BYTES >= PATH_MAX)
        rc = error_sys(err, -ENAMETOOLONG, "cannot stage files in %s", config->folder);
    if (rc < 0) {
        staging_close(staging);
        return rc;
    }
    visit_unheld(staging, remove_if_unmarked, NULL);
    staging_visit_kept(staging, announce_kept, &staging->kept_bytes);
    staging->limit_bytes = config->bytes > 0 ? config->bytes
                                             : (disk_free_bytes(staging) + staging->kept_bytes) /
                                                   100 * config->percent;
    *out = staging;
    return 0;
}

void staging_close(struct staging *staging)
{
    if (staging && staging->fd >= 0)
        close(staging->fd);
    free(staging);
}

/* A process that starts within the second in which another ended may meet its ids. */
static int create_file(struct staged *staged)
{
    struct staging *staging = staged->staging;
    char *id = stpcpy(stpcpy(staged->path, staging->folder), "/");
    struct tm now;

    size_t length = strftime(id, ID_BYTES, "%Y%m%dT%H%M%SZ", gmtime_r(&(time_t){time(NULL)}, &now));
    staged->id = id;
    do {
        (void)snprintf(id + length, ID_BYTES - length, "-%ju", (uintmax_t)++staging->next_serial);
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

int staged_create(struct staging *staging, struct staged **out, struct error *err)
{
    struct staged *staged = calloc(1, sizeof *staged + strlen(staging->folder) + 1 + ID_BYTES);

    if (!staged)
        return error_no_memory(err);
    staged->staging = staging;
    staged->holds = 1;
    if (create_file(staged) < 0) {
        int rc = disk_error("make a file in", staging->folder, err);
        free(staged);
        return rc;
    }
    pthread_mutex_lock(&staging->lock);
    LIST_INSERT_HEAD(&staging->held, staged, link);
    pthread_mutex_unlock(&staging->lock);
    *out = staged;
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
    staging->kept_bytes += staged->is_marked ? staged->size : 0;
    pthread_cond_broadcast(&staging->has_room);
    pthread_mutex_unlock(&staging->lock);
    free(staged);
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

    if (size > staged->size && others + staging->kept_bytes + size > staging->limit_bytes)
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
           size + staging->kept_bytes <= staging->limit_bytes) {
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
    recount_kept(staging);
    if (await_charge(staged, size))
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
    (void)snprintf(out, PATH_MAX, "%s.%u" JOURNAL, staged->path, ++staged->journals);
}

static void unmark(struct staged *staged)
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
    (void)snprintf(draft, sizeof draft, staged->is_marked ? "%s.new" : "%s" MARK, staged->id);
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
        unmark(staged);
    else
        make_durable(staged);
}

int staged_keep(struct staged *staged, const char *destination, struct error *err)
{
    int rc = mark(staged, destination, err);

    make_durable(staged);
    return rc;
}
