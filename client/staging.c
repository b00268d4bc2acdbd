/* The staging folder as a whole: its format, its limit, and what is kept there. */
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/failures.h"
#include "base/formats.h"
#include "base/log.h"
#include "base/text.h"
#include "client/staging_state.h"

#define FORMAT_LEAD "warmfs staging "
#define FORMAT_NUMBER 1
#define FORMAT FORMAT_LEAD "1"

/* A name in the folder, as its id and what follows that. */
struct found {
    const char *name;
    char id[STAGED_ID_BYTES];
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

/* 0 if it is no journal. */
static uint64_t journal_number(const struct found *found)
{
    char *end;
    uint64_t number = *found->suffix == '.' ? strtoull(found->suffix + 1, &end, 10) : 0;

    return number > 0 && strcmp(end, JOURNAL) == 0 ? number : 0;
}

static bool is_in_use(struct staging *staging, const struct found *found)
{
    uint64_t journal = journal_number(found);

    return (journal == 0 || journal > staging->inherited_journal) && is_held(staging, found->id);
}

static void visit_unheld(struct staging *staging,
                         void (*visit)(struct staging *, const struct found *, void *), void *arg)
{
    DIR *folder = opendir(staging->folder);
    struct found found;

    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (parse_name(entry->d_name, &found) && !is_in_use(staging, &found))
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
    (void)snprintf(destination, PATH_MAX, STAGING_UNKNOWN_DESTINATION);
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
    char file[PATH_MAX];

    (void)snprintf(file, sizeof file, "%s/%s", staging->folder, found->name);
    if (journal_number(found) > 0)
        visitor->visit(visitor->arg, file);
}

void staging_visit_journals(struct staging *staging, void (*visit)(void *arg, const char *journal),
                            void *arg)
{
    visit_unheld(staging, visit_if_journal, &(struct journal_visitor){visit, arg});
}

static void add_kept(void *arg, const struct kept_file *kept)
{
    struct kept_total *total = arg;

    total->files++;
    total->bytes += kept->bytes;
}

void staging_recount_kept(struct staging *staging)
{
    struct kept_total total = {0};

    pthread_mutex_lock(&staging->lock);
    const struct kept_total before = staging->kept;
    pthread_mutex_unlock(&staging->lock);
    if (before.files == 0)
        return;
    staging_visit_kept(staging, add_kept, &total);
    pthread_mutex_lock(&staging->lock);
    if (staging->kept.files == before.files && staging->kept.bytes == before.bytes)
        staging->kept = total;
    pthread_mutex_unlock(&staging->lock);
}

static uint64_t disk_free_bytes(const struct staging *staging)
{
    struct statvfs space;

    return fstatvfs(staging->fd, &space) == 0 ? (uint64_t)space.f_bavail * space.f_frsize : 0;
}

struct staging_usage staging_known_usage(struct staging *staging)
{
    struct staging_usage usage = {.limit_bytes = staging->limit_bytes};

    pthread_mutex_lock(&staging->lock);
    usage.used_bytes = staging->held_bytes + staging->kept.bytes;
    usage.kept_files = staging->kept.files;
    pthread_mutex_unlock(&staging->lock);
    usage.free_bytes = usage.limit_bytes - MIN(usage.used_bytes, usage.limit_bytes);
    return usage;
}

struct staging_usage staging_usage(struct staging *staging)
{
    staging_recount_kept(staging);
    struct staging_usage usage = staging_known_usage(staging);
    uint64_t on_disk = disk_free_bytes(staging);

    usage.free_bytes = MIN(usage.free_bytes, on_disk);
    return usage;
}

const char *staging_folder(const struct staging *staging)
{
    return staging->folder;
}

int staging_check_format(const char *folder, struct error *err)
{
    char file[PATH_MAX + 8];

    (void)snprintf(file, sizeof file, "%s/format", folder);
    return formats_check_text(file, FORMAT_LEAD, FORMAT_NUMBER, err);
}

/* A full disk fails writes, and not the mount. */
static int check_format(const struct staging *staging, struct error *err)
{
    char text[64] = "";
    int fd = openat(staging->fd, "format", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    ssize_t size = fd < 0 ? -1 : read(fd, text, sizeof text - 1);
    int rc = 0;

    if ((size < 0 || (size == 0 && dprintf(fd, FORMAT "\n") < 0)) && errno != ENOSPC)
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
    struct error err;

    error_set(&err, -EIO, "%s never reached %s, and is kept until you remove it", kept->file,
              kept->destination);
    log_warn("%s", err.text);
    failures_note(&(struct failure){
        .op = "publish", .path = kept->destination, .code = err.code, .cause = err.text});
    add_kept(total, kept);
}

static void note_journal(struct staging *staging, const struct found *found, void *arg)
{
    staging->inherited_journal = MAX(staging->inherited_journal, journal_number(found));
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
    visit_unheld(staging, note_journal, NULL);
    staging->limit_bytes = config->bytes;
    staging->limit_percent = config->percent;
    *out = staging;
    return 0;
}

void staging_take_stock(struct staging *staging)
{
    visit_unheld(staging, remove_if_unmarked, NULL);
    staging_visit_kept(staging, announce_kept, &staging->kept);
    if (staging->limit_bytes == 0)
        staging->limit_bytes =
            (disk_free_bytes(staging) + staging->kept.bytes + staging->held_bytes) / 100 *
            staging->limit_percent;
}

void staging_close(struct staging *staging)
{
    if (staging && staging->fd >= 0)
        close(staging->fd);
    free(staging);
}
