#include "base/file_ref.h"

#include <stdio.h>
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

void file_url(char out[FILE_URL_MAX], const char *store, const char *path)
{
    int length = strcmp(store, "file://") == 0 ? 0 : (int)strcspn(store, "@");

    (void)snprintf(out, FILE_URL_MAX, "%.*s/%s", length, store, path);
}
