#include "base/sysfs.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/path.h"
#include "base/text.h"

/* The path of a function whose last named parameter is `format`. */
#define PATH_OF(format)                                      \
    ({                                                       \
        va_list args_;                                       \
        va_start(args_, format);                             \
        struct sysfs_path path_ = under_root(format, args_); \
        va_end(args_);                                       \
        path_;                                               \
    })

static const char *root(void)
{
    const char *given = secure_getenv("WARMFS_SYSROOT");

    return given && strlen(given) < PATH_MAX / 2 ? given : "";
}

static struct sysfs_path under_root(const char *format, va_list args)
{
    struct sysfs_path path;
    size_t length = (size_t)snprintf(path.text, sizeof path.text, "%s", root());

    (void)vsnprintf(path.text + length, sizeof path.text - length, format, args);
    return path;
}

bool sysfs_is_a_copy(void)
{
    return *root();
}

struct sysfs_path sysfs_path(const char *format, ...)
{
    return PATH_OF(format);
}

bool sysfs_exists(const char *format, ...)
{
    struct sysfs_path path = PATH_OF(format);

    return access(path.text, F_OK) == 0;
}

static bool read_line(const struct sysfs_path *path, char *out, size_t size)
{
    char page[4096];
    int fd = open(path->text, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    ssize_t length = fd < 0 ? 0 : read(fd, page, sizeof page - 1);

    if (fd >= 0)
        close(fd);
    page[MAX(length, 0)] = '\0';
    page[strcspn(page, "\n")] = '\0';
    (void)snprintf(out, size, "%s", text_trim(page));
    return *out;
}

bool sysfs_line(char *out, size_t size, const char *format, ...)
{
    struct sysfs_path path = PATH_OF(format);

    return read_line(&path, out, size);
}

bool sysfs_link(char *out, size_t size, const char *format, ...)
{
    struct sysfs_path path = PATH_OF(format);
    char target[PATH_MAX];
    ssize_t length = readlink(path.text, target, sizeof target - 1);

    target[MAX(length, 0)] = '\0';
    (void)snprintf(out, size, "%s", path_name(target));
    return *out;
}

int64_t sysfs_number(const char *format, ...)
{
    struct sysfs_path path = PATH_OF(format);
    char line[32];

    if (!read_line(&path, line, sizeof line) || !isdigit((unsigned char)*line))
        return -1;
    /* Drivers show a counter that they could not read as all ones, which comes out negative. */
    return (int64_t)strtoull(line, NULL, text_starts_with(line, "0x") ? 16 : 10);
}

void sysfs_find(struct sysfs_matches *out, const char *format, ...)
{
    struct sysfs_path pattern = PATH_OF(format);

    *out = (struct sysfs_matches){0};
    if (glob(pattern.text, 0, NULL, &out->found) == 0)
        out->count = out->found.gl_pathc;
}

const char *sysfs_match(const struct sysfs_matches *matches, size_t index)
{
    const char *path = matches->found.gl_pathv[index];

    return text_starts_with(path, root()) ? path + strlen(root()) : path;
}

void sysfs_matches_free(struct sysfs_matches *matches)
{
    globfree(&matches->found);
}
