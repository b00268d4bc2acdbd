#include "base/path.h"

#include <errno.h>
#include <string.h>

static bool part_is_valid(const char *part, size_t length)
{
    return length <= NAME_LENGTH_MAX && !(length <= 2 && strncmp(part, "..", length) == 0);
}

bool path_name_is_valid(const char *name)
{
    size_t length = strcspn(name, "/");

    return name[length] == '\0' && part_is_valid(name, length);
}

bool path_is_valid(const char *path)
{
    if (*path == '\0')
        return true;
    for (const char *part = path;;) {
        const char *end = strchrnul(part, '/');

        if (!part_is_valid(part, (size_t)(end - part)))
            return false;
        if (*end == '\0')
            return end - path <= PATH_LENGTH_MAX;
        part = end + 1;
    }
}

const char *path_below(const char *folder, const char *path)
{
    size_t length = strlen(folder);

    if (strncmp(path, folder, length) != 0)
        return NULL;
    if (length == 0 || path[length] == '\0')
        return path + length;
    return path[length] == '/' ? path + length + 1 : NULL;
}

const char *path_name(const char *path)
{
    const char *slash = strrchr(path, '/');

    return slash ? slash + 1 : path;
}

int path_join(char out[PATH_LENGTH_MAX + 1], const char *folder, const char *name)
{
    bool slash = *folder && *name;

    if (strlen(folder) + slash + strlen(name) > PATH_LENGTH_MAX)
        return -ENAMETOOLONG;
    out = stpcpy(out, folder);
    if (slash)
        *out++ = '/';
    (void)stpcpy(out, name);
    return 0;
}
