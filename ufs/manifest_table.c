#include "ufs/manifest_table.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/array.h"
#include "base/log.h"
#include "base/text.h"

#define REMARKS_MAX 20U

struct slot {
    int64_t size;
    uint32_t text; /* where its path, ETag, time and signature begin, each ended by a NUL */
    uint32_t line;
    uint32_t issued; /* an index of the table's versions */
    _Atomic bool is_distrusted;
};

struct manifest_table {
    _Atomic unsigned holds;
    struct slot *slots;
    size_t count;
    size_t capacity;
    struct writer text;
    char (*versions)[VERSION_LENGTH_MAX + 1];
    uint32_t version_count;
    unsigned remarks;
};

struct manifest_table *manifest_table_create(void)
{
    struct manifest_table *table = calloc(1, sizeof *table);

    if (table)
        table->holds = 1;
    return table;
}

void manifest_table_hold(struct manifest_table *table)
{
    table->holds++;
}

void manifest_table_release(struct manifest_table *table)
{
    if (!table || --table->holds > 0)
        return;
    free(table->slots);
    free(table->versions);
    writer_free(&table->text);
    free(table);
}

int manifest_table_add(struct manifest_table *table, const struct manifest_row *row,
                       struct error *err)
{
    const char *const texts[] = {row->path, row->etag, row->mtime, row->signature};

    if (table->count == MANIFEST_ROWS_MAX || table->text.size > UINT32_MAX)
        return error_set(err, -EFBIG,
                         "a manifest holds at most %u files and 4 GiB; divide it among sources",
                         MANIFEST_ROWS_MAX);
    struct slot *slots =
        array_make_room(table->slots, table->count, &table->capacity, sizeof *slots);
    if (!slots)
        return error_no_memory(err);
    table->slots = slots;
    slots[table->count++] =
        (struct slot){.size = row->size, .text = (uint32_t)table->text.size, .line = row->line};
    for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
        put_bytes(&table->text, texts[i], strlen(texts[i]) + 1);
    return table->text.failed ? error_no_memory(err) : 0;
}

void manifest_table_remark(struct manifest_table *table, unsigned line, const char *remark,
                           const char *path)
{
    /* What follows a question mark may be a signature. */
    if (++table->remarks <= REMARKS_MAX)
        log_warn("manifest line %u: \"%.*s\" %s", line, (int)MIN(strcspn(path, "?"), 300U), path,
                 remark);
}

static const char *path_of(const struct manifest_table *table, const struct slot *slot)
{
    return (const char *)table->text.data + slot->text;
}

static const char *following(const char *text)
{
    return text + strlen(text) + 1;
}

size_t manifest_table_count(const struct manifest_table *table)
{
    return table->count;
}

struct manifest_row manifest_table_row(const struct manifest_table *table, size_t index)
{
    const struct slot *slot = &table->slots[index];
    struct manifest_row row = {.path = path_of(table, slot),
                               .size = slot->size,
                               .line = slot->line,
                               .issued = table->versions ? table->versions[slot->issued] : "",
                               .is_distrusted = slot->is_distrusted};

    row.etag = following(row.path);
    row.mtime = following(row.etag);
    row.signature = following(row.mtime);
    return row;
}

static size_t seek_from(const struct manifest_table *table, size_t low, const char *path)
{
    for (size_t high = table->count; low < high;) {
        size_t middle = low + (high - low) / 2;

        if (strcmp(path_of(table, &table->slots[middle]), path) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

size_t manifest_table_seek(const struct manifest_table *table, const char *path)
{
    return seek_from(table, 0, path);
}

bool manifest_table_find_file(const struct manifest_table *table, const char *path, size_t *index)
{
    *index = manifest_table_seek(table, path);
    return *index < table->count && strcmp(path_of(table, &table->slots[*index]), path) == 0;
}

static bool has_directory_from(const struct manifest_table *table, size_t low, const char *path)
{
    char stem[PATH_LENGTH_MAX + 2];

    (void)snprintf(stem, sizeof stem, "%s/", path);
    size_t index = seek_from(table, low, stem);
    return index < table->count && text_starts_with(path_of(table, &table->slots[index]), stem);
}

bool manifest_table_has_directory(const struct manifest_table *table, const char *path)
{
    return *path == '\0' || has_directory_from(table, 0, path);
}

void manifest_table_distrust(struct manifest_table *table, size_t index)
{
    table->slots[index].is_distrusted = true;
}

static int compare_slots(const void *left, const void *right, void *table)
{
    const struct slot *one = left;
    const struct slot *other = right;
    int order = strcmp(path_of(table, one), path_of(table, other));

    return order != 0 ? order : (one->line > other->line) - (one->line < other->line);
}

static bool texts_clash(const char *one, const char *other)
{
    return *one && *other && strcmp(one, other) != 0;
}

static int check_repeat(const struct manifest_row *first, const struct manifest_row *again,
                        struct error *err)
{
    const char *what = NULL;

    if (first->size != again->size && MIN(first->size, again->size) != MANIFEST_NO_SIZE)
        what = "size";
    else if (texts_clash(first->etag, again->etag))
        what = "ETag";
    else if (strcmp(first->signature, again->signature) != 0)
        what = "query in its URL";
    if (!what)
        return 0;
    return error_set(err, -EINVAL,
                     "line %u: \"%.300s\" has another %s on line %u; remove one of the lines",
                     again->line, again->path, what, first->line);
}

/* Rows that begin with a path follow it at once, so most rows need no search. */
static bool is_also_directory(const struct manifest_table *table, size_t index)
{
    const char *path = path_of(table, &table->slots[index]);

    return index + 1 < table->count &&
           text_starts_with(path_of(table, &table->slots[index + 1]), path) &&
           has_directory_from(table, index + 1, path);
}

int manifest_table_seal(struct manifest_table *table, struct error *err)
{
    size_t kept = 0;

    if (table->count > 0)
        qsort_r(table->slots, table->count, sizeof *table->slots, compare_slots, table);
    for (size_t i = 0; i < table->count; i++) {
        struct manifest_row row = manifest_table_row(table, i);

        if (kept > 0 && strcmp(path_of(table, &table->slots[kept - 1]), row.path) == 0) {
            struct manifest_row first = manifest_table_row(table, kept - 1);
            if (check_repeat(&first, &row, err) < 0)
                return err->code;
            if (first.size == MANIFEST_NO_SIZE)
                table->slots[kept - 1] = table->slots[i];
        } else if (is_also_directory(table, i)) {
            manifest_table_remark(table, row.line, "is hidden by a directory of that name",
                                  row.path);
        } else {
            table->slots[kept++] = table->slots[i];
        }
    }
    table->count = kept;
    if (table->remarks > REMARKS_MAX)
        log_warn("manifest: not logging %u more such lines", table->remarks - REMARKS_MAX);
    return 0;
}

static uint32_t add_version(struct manifest_table *table, const char *version)
{
    (void)snprintf(table->versions[table->version_count], sizeof *table->versions, "%s", version);
    return table->version_count++;
}

static bool say_the_same(struct manifest_row one, struct manifest_row other)
{
    return one.size == other.size && strcmp(one.etag, other.etag) == 0 &&
           strcmp(one.mtime, other.mtime) == 0;
}

int manifest_table_inherit(struct manifest_table *table, const struct manifest_table *old,
                           const char *version, struct error *err)
{
    size_t most = 1 + (size_t)(old ? old->version_count : 0);
    uint32_t *renumbered = calloc(most, sizeof *renumbered); /* 0 until a row needs that one */

    table->versions = calloc(most, sizeof *table->versions);
    if (!renumbered || !table->versions) {
        free(renumbered);
        return error_no_memory(err);
    }
    add_version(table, version);
    for (size_t i = 0, k = 0; old && i < table->count && k < old->count;) {
        struct slot *slot = &table->slots[i];
        const struct slot *former = &old->slots[k];
        int order = strcmp(path_of(table, slot), path_of(old, former));

        if (order == 0 && say_the_same(manifest_table_row(table, i), manifest_table_row(old, k))) {
            if (renumbered[former->issued] == 0)
                renumbered[former->issued] = add_version(table, old->versions[former->issued]);
            slot->issued = renumbered[former->issued];
            slot->is_distrusted = former->is_distrusted;
        }
        i += order <= 0;
        k += order >= 0;
    }
    free(renumbered);
    return 0;
}

static uint64_t digest_rows(const struct manifest_table *table)
{
    uint64_t digest = 0;

    for (size_t i = 0; i < table->count; i++) {
        struct manifest_row row = manifest_table_row(table, i);

        digest = XXH3_64bits_withSeed(row.path, (size_t)(row.signature - row.path),
                                      digest + (uint64_t)row.size);
    }
    return digest;
}

/* The digest, the versions, and then runs of rows: how many, and their version's index. */
void manifest_table_put_versions(const struct manifest_table *table, struct writer *out)
{
    put_u64(out, digest_rows(table));
    put_u32(out, table->version_count);
    for (uint32_t i = 0; i < table->version_count; i++)
        put_string(out, table->versions[i]);
    for (size_t first = 0, end = 0; first < table->count; first = end) {
        while (end < table->count && table->slots[end].issued == table->slots[first].issued)
            end++;
        put_u32(out, (uint32_t)(end - first));
        put_u32(out, table->slots[first].issued);
    }
}

static bool get_runs(struct manifest_table *table, struct reader *in)
{
    for (size_t done = 0; done < table->count;) {
        uint32_t length = get_u32(in);
        uint32_t issued = get_u32(in);

        if (length == 0 || length > table->count - done || issued >= table->version_count)
            return false;
        while (length-- > 0)
            table->slots[done++].issued = issued;
    }
    return !in->failed;
}

bool manifest_table_get_versions(struct manifest_table *table, struct reader *in)
{
    bool is_same = get_u64(in) == digest_rows(table);
    uint32_t count = get_u32(in);

    if (!is_same || count == 0 || count > in->left)
        return false;
    table->versions = calloc(count, sizeof *table->versions);
    while (table->versions && table->version_count < count)
        add_version(table, get_string(in, VERSION_LENGTH_MAX));
    if (table->versions && get_runs(table, in))
        return true;
    free(table->versions);
    table->versions = NULL;
    table->version_count = 0;
    for (size_t i = 0; i < table->count; i++)
        table->slots[i].issued = 0;
    return false;
}
