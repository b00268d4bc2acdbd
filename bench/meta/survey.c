#include "bench/meta/survey.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "bench/interrupt.h"

static unsigned type_of(DIR *folder, const struct dirent *entry)
{
    struct stat status;

    if (entry->d_type != DT_UNKNOWN)
        return entry->d_type;
    return fstatat(dirfd(folder), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0
               ? IFTODT(status.st_mode)
               : DT_UNKNOWN;
}

/* Returns whether more are wanted. */
static int keep(struct survey *survey, const char *path, const char *name, unsigned type,
                struct error *err)
{
    struct strings *list = type == DT_DIR ? &survey->folders : &survey->files;
    bool is_top = strcmp(path, ".") == 0;
    int rc = 0;

    pthread_mutex_lock(&survey->lock);
    if ((type == DT_DIR || type == DT_REG) && list->count < survey->wanted + (type == DT_DIR))
        rc = strings_add(list, err, "%s%s%s", is_top ? "" : path, is_top ? "" : "/", name);
    bool wants_more = survey->files.count < survey->wanted;
    pthread_mutex_unlock(&survey->lock);
    return rc < 0 ? rc : wants_more;
}

static int read_entries(struct survey *survey, DIR *folder, const char *path, uint64_t *entries,
                        struct error *err)
{
    int wants_more = survey->wanted > 0;

    while (wants_more >= 0 && interrupt_check(err) == 0) {
        errno = 0;
        const struct dirent *entry = readdir(folder);

        if (!entry)
            return errno ? error_sys(err, -errno, "cannot list %s", path) : 0;
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
            continue;
        ++*entries;
        if (wants_more)
            wants_more = keep(survey, path, entry->d_name, type_of(folder, entry), err);
    }
    return err->code;
}

int survey_list(struct survey *survey, size_t folder, uint64_t *entries, struct error *err)
{
    pthread_mutex_lock(&survey->lock);
    const char *path = survey->folders.items[folder];
    pthread_mutex_unlock(&survey->lock);

    *entries = 0;
    int fd = trial_open(survey->trial, survey->top, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, 0);
    if (fd < 0)
        return error_sys(err, fd, "cannot list %s", path);
    DIR *stream = fdopendir(fd);
    if (!stream) {
        close(fd);
        return error_no_memory(err);
    }
    int rc = read_entries(survey, stream, path, entries, err);
    closedir(stream);
    return rc;
}

int survey_stat(const struct survey *survey, const char *path, struct error *err)
{
    int flags = AT_SYMLINK_NOFOLLOW | (survey->trusts_kernel ? 0 : AT_STATX_FORCE_SYNC);
    struct statx status;

    if (statx(survey->top, path, flags, STATX_BASIC_STATS, &status) < 0)
        return error_sys(err, -errno, "cannot stat %s", path);
    return S_ISREG(status.stx_mode) ? 0 : error_set(err, -EBADF, "%s is no longer a file", path);
}

int survey_open(const struct survey *survey, const char *path, struct error *err)
{
    int fd = trial_open(survey->trial, survey->top, path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK, 0);
    int rc = fd < 0 ? fd : close(fd) < 0 ? -errno : 0;

    return rc < 0 ? error_sys(err, rc, "cannot open %s", path) : 0;
}

void survey_free(struct survey *survey)
{
    strings_free(&survey->folders);
    strings_free(&survey->files);
}
