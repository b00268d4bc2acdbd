#include "base/formats.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/path.h"
#include "base/text.h"

struct naming {
    const char *lead;
    uint64_t known;
};

int formats_check(const char *path, uint64_t found, uint64_t known, struct error *err)
{
    if (found <= known)
        return 0;
    return error_set(err, -EPROTO,
                     "%.600s has format %" PRIu64
                     ", of a later release, and this one knows %" PRIu64
                     "; use that release, or another folder",
                     path, found, known);
}

static uint64_t format_after(const char *lead, const char *text)
{
    return text_starts_with(text, lead) ? (uint64_t)MAX(strtoll(text + strlen(lead), NULL, 10), 0)
                                        : 0;
}

int formats_check_each(const char *folder, formats_checker *check, const void *arg,
                       struct error *err)
{
    DIR *listing = opendir(folder);
    int rc = 0;

    if (!listing)
        return 0;
    for (const struct dirent *file; rc == 0 && (file = readdir(listing));) {
        char path[PATH_MAX + NAME_MAX + 2];

        (void)snprintf(path, sizeof path, "%s/%s", folder, file->d_name);
        rc = check(path, arg, err);
    }
    (void)closedir(listing);
    return rc;
}

static int check_name(const char *path, const void *arg, struct error *err)
{
    const struct naming *naming = arg;

    return formats_check(path, format_after(naming->lead, path_name(path)), naming->known, err);
}

int formats_check_names(const char *folder, const char *lead, uint64_t known, struct error *err)
{
    return formats_check_each(folder, check_name, &(struct naming){lead, known}, err);
}

int formats_check_text(const char *file, const char *lead, uint64_t known, struct error *err)
{
    char text[128] = "";
    int fd = open(file, O_RDONLY | O_NONBLOCK | O_CLOEXEC);

    if (fd < 0)
        return 0;
    ssize_t size = read(fd, text, sizeof text - 1);
    close(fd);
    return size > 0 ? formats_check(file, format_after(lead, text), known, err) : 0;
}
