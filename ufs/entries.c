/* The entries that back ends put in their answers. */
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/log.h"
#include "ufs/backend.h"

struct entry ufs_file_entry(const char *name, const char *version, uint64_t size, int64_t mtime_s)
{
    bool is_dated = mtime_s > 0 && mtime_s < INT64_MAX / NS_PER_S;

    return (struct entry){.name = name,
                          .version = version,
                          .size = size,
                          .mtime_ns = is_dated ? mtime_s * NS_PER_S : 0,
                          .mode = S_IFREG | 0644,
                          .uid = OWNER_UNKNOWN,
                          .gid = OWNER_UNKNOWN};
}

struct entry ufs_directory_entry(const char *name)
{
    struct entry entry = ufs_file_entry(name, "", 0, 0);

    entry.mode = S_IFDIR | 0755;
    return entry;
}

void ufs_list_hide(const struct ufs *ufs, const struct query *query, const char *name,
                   const char *reason)
{
    char url[SOURCE_URL_MAX];

    source_format_url(url, ufs->source->store, query->path);
    log_warn("%.400s: hiding \"%.300s\": %s", url, name, reason);
}

bool ufs_list_admits(const struct ufs *ufs, const struct query *query, const char *name)
{
    const char *fault = NULL;

    if (!path_name_is_valid(name))
        fault = "a file cannot have that name";
    else if (strlen(query->path) + 1 + strlen(name) > PATH_LENGTH_MAX)
        fault = "its path is too long";
    if (fault)
        ufs_list_hide(ufs, query, name, fault);
    return !fault;
}

void ufs_list_add(const struct ufs *ufs, struct query *query, const struct entry *entry)
{
    if (entry->size > FILE_BYTES_MAX)
        ufs_list_hide(ufs, query, entry->name, "it is too large");
    else if (ufs_list_admits(ufs, query, entry->name))
        entry_put(&query->entries, entry);
}
