#include "base/file_ref.h"

#include <string.h>

size_t file_ref_bytes(const struct file_ref *file)
{
    return strlen(file->store) + strlen(file->path) + strlen(file->version) + 3;
}

static const char *keep(char **room, const char *text)
{
    size_t size = strlen(text) + 1;
    const char *copy = memcpy(*room, text, size);

    *room += size;
    return copy;
}

struct file_ref file_ref_copy(const struct file_ref *file, char *room)
{
    struct file_ref copy = *file;

    copy.store = keep(&room, file->store);
    copy.path = keep(&room, file->path);
    copy.version = keep(&room, file->version);
    return copy;
}
