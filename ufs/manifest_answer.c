#include "ufs/manifest_answer.h"

#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "base/text.h"
#include "ufs/manifest_parse.h"
#include "ufs/survey.h"

#define PAGE_ENTRIES 4096U

static bool is_believed(const struct ufs *ufs, const struct manifest_row *row)
{
    return !source_traits(ufs->source->kind)->has_attributes && !row->is_distrusted;
}

/*
 * Whether the row makes an entry by itself. An issued version does not tell workers which bytes it
 * means, so it is good only for a file of one block, which cannot be a mix of two replies. No read
 * would ever check a size of 0.
 */
static bool describe(const struct ufs *ufs, const struct manifest_row *row, struct entry *entry)
{
    if (!is_believed(ufs, row) || row->size == MANIFEST_NO_SIZE ||
        (!*row->etag && (row->size == 0 || (uint64_t)row->size > BLOCK_BYTES)))
        return false;
    *entry = ufs_file_entry(path_name(row->path), *row->etag ? row->etag : row->issued,
                            (uint64_t)row->size, manifest_parse_time(row->mtime));
    return true;
}

static uint64_t clue_of(const struct ufs *ufs, const struct manifest_row *row)
{
    if (!is_believed(ufs, row) || manifest_parse_time(row->mtime) == 0)
        return 0;
    return XXH3_64bits(row->issued, strlen(row->issued)) | 1; /* it is new whenever the row is */
}

static void answer_absent(const struct ufs *ufs, struct query *query)
{
    error_set(&query->error, -ENOENT, "the manifest does not list it");
    ufs_query_done(ufs, query, &query->error);
}

static void answer_stat(struct ufs *ufs, const struct manifest_table *table, struct query *query,
                        const char *path)
{
    struct entry entry = ufs_directory_entry(path_name(query->path));
    size_t index;

    if (manifest_table_find_file(table, path, &index)) {
        struct manifest_row row = manifest_table_row(table, index);
        if (!describe(ufs, &row, &entry)) {
            ufs->ops->stat_file(ufs, query);
            return;
        }
    } else if (!manifest_table_has_directory(table, path)) {
        answer_absent(ufs, query);
        return;
    }
    entry_put(&query->entries, &entry);
    ufs_query_done(ufs, query, &query->error);
}

/* Lists the entry that row `index` begins, and returns the first row after all of that entry's. */
static size_t list_entry(struct ufs *ufs, const struct manifest_table *table, size_t index,
                         size_t stem_length, struct query *query, struct survey *survey)
{
    struct manifest_row row = manifest_table_row(table, index);
    const char *name = row.path + stem_length;
    const char *slash = strchr(name, '/');
    char path[PATH_LENGTH_MAX + 2];
    struct entry entry;

    if (*name == '\0') /* the listed directory's own row */
        return index + 1;
    if (!slash) {
        if (describe(ufs, &row, &entry))
            ufs_list_add(ufs, query, &entry);
        else
            survey_add(survey, name, clue_of(ufs, &row));
        return index + 1;
    }
    int length = (int)(slash - row.path);
    (void)snprintf(path, sizeof path, "%.*s", length, row.path);
    entry = ufs_directory_entry(path + stem_length);
    ufs_list_add(ufs, query, &entry);
    (void)snprintf(path, sizeof path, "%.*s%c", length, row.path, '/' + 1);
    return manifest_table_seek(table, path);
}

/* A cursor is the path of the next row, which keeps its meaning when the table is replaced. */
static void answer_list(struct ufs *ufs, const struct manifest_table *table, struct query *query,
                        const char *path)
{
    char stem[PATH_LENGTH_MAX + 2];
    size_t index;

    /* What is listed as a file may prove to be a directory, with nothing of the manifest in it. */
    if (!manifest_table_has_directory(table, path) &&
        !manifest_table_find_file(table, path, &index)) {
        answer_absent(ufs, query);
        return;
    }
    struct survey *survey = survey_create(ufs, query);
    (void)snprintf(stem, sizeof stem, "%s%s", path, *path ? "/" : "");
    index = manifest_table_seek(table, *query->cursor ? query->cursor : stem);
    for (unsigned count = 0; index < manifest_table_count(table); count++) {
        const char *next = manifest_table_row(table, index).path;

        if (!text_starts_with(next, stem))
            break;
        if (count == PAGE_ENTRIES) {
            query->next_cursor = strdup(next);
            if (!query->next_cursor)
                error_no_memory(&query->error);
            break;
        }
        index = list_entry(ufs, table, index, strlen(stem), query, survey);
    }
    survey_run(survey, ufs, query);
}

void manifest_answer(struct ufs *ufs, const struct manifest_table *table, struct query *query)
{
    const char *path = path_below(ufs->source->prefix, query->path);

    if (query->kind == QUERY_STAT)
        answer_stat(ufs, table, query, path);
    else
        answer_list(ufs, table, query, path);
}
