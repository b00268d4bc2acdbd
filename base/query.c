#include "base/query.h"

#include <stdlib.h>
#include <sys/stat.h>

bool entry_is_bare(const struct entry *entry)
{
    return S_ISREG(entry->mode) && *entry->version == '\0';
}

void entry_put(struct writer *writer, const struct entry *entry)
{
    put_string(writer, entry->name);
    put_string(writer, entry->version);
    put_u64(writer, entry->size);
    put_u64(writer, (uint64_t)entry->mtime_ns);
    put_u32(writer, entry->mode);
    put_u32(writer, entry->uid);
    put_u32(writer, entry->gid);
}

bool entry_get(struct reader *reader, struct entry *entry)
{
    if (reader->left == 0)
        return false;
    entry->name = get_string(reader, NAME_LENGTH_MAX);
    entry->version = get_string(reader, VERSION_LENGTH_MAX);
    entry->size = get_u64(reader);
    entry->mtime_ns = (int64_t)get_u64(reader);
    entry->mode = get_u32(reader);
    entry->uid = get_u32(reader);
    entry->gid = get_u32(reader);
    if (entry->size > INT64_MAX || !(S_ISREG(entry->mode) || S_ISDIR(entry->mode)))
        reader->failed = true;
    return !reader->failed;
}

void query_clear(struct query *query)
{
    writer_free(&query->entries);
    free(query->next_cursor);
    query->next_cursor = NULL;
    query->age_ms = 0;
    query->error.code = 0;
}
