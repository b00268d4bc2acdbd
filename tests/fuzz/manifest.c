/* Manifests of every layout and encoding, for each kind of source; and their kept versions. */
#include <stdlib.h>
#include <xxhash.h>

#include "base/file_ref.h"
#include "base/text.h"
#include "tests/fuzz/support/fuzz.h"
#include "ufs/keepsake.h"
#include "ufs/manifest_csv.h"
#include "ufs/manifest_parse.h"

#define KEPT_ROWS "a\nb\nc\n"

static struct sources sources; /* in the order of enum source_kind */

static void check_row(const struct manifest_table *table, size_t index, const struct source *source)
{
    const struct manifest_row row = manifest_table_row(table, index);
    size_t length = strlen(row.path);
    bool is_directory = length > 0 && row.path[length - 1] == '/';
    char *name = strndup(row.path, length - is_directory);
    char path[PATH_LENGTH_MAX + 1];
    size_t found;

    require(*name && path_join(path, source->prefix, name) == 0 && path_is_valid(path));
    require(index == 0 || strcmp(manifest_table_row(table, index - 1).path, row.path) < 0);
    require(row.size >= MANIFEST_NO_SIZE && row.size <= (int64_t)FILE_BYTES_MAX);
    require(fits_header(row.etag) && strlen(row.etag) <= VERSION_LENGTH_MAX && *row.issued);
    require(manifest_table_has_directory(table, name) == is_directory);
    require(is_directory || (manifest_table_find_file(table, name, &found) && found == index));
    manifest_parse_time(row.mtime);
    free(name);
}

/* Read again, the same text must keep every file's version. */
static void check_tables(struct manifest_table *first, struct manifest_table *again,
                         const struct source *source)
{
    struct error err;

    require(manifest_table_inherit(first, NULL, "first", &err) == 0);
    require(manifest_table_inherit(again, first, "again", &err) == 0);
    for (size_t i = 0; i < manifest_table_count(again); i++) {
        const struct manifest_row row = manifest_table_row(again, i);

        check_row(again, i, source);
        require(row.path[strlen(row.path) - 1] == '/' || same(row.issued, "first"));
    }
}

static bool try_manifest(const struct source *source, struct input input)
{
    struct manifest_table *first, *again;
    struct writer raw = {0};
    struct error err;
    char *text;

    put_bytes(&raw, input.bytes, input.size);
    if (!succeeded(text_decode("manifest", &raw, &text, &err), &err))
        return false;
    require(!strchr(text, '\r'));
    char *snug = strdup(text);
    bool is_taken = succeeded(manifest_parse(source, snug, &first, &err), &err);
    if (is_taken) {
        require(manifest_parse(source, text, &again, &err) == 0);
        check_tables(first, again, source);
        manifest_table_release(first);
        manifest_table_release(again);
    }
    free(snug);
    free(text);
    return is_taken;
}

static bool try_for_s3(struct input input)
{
    return try_manifest(&sources.items[SOURCE_S3], input);
}

static bool try_for_web(struct input input)
{
    return try_manifest(&sources.items[SOURCE_HTTP], input);
}

static bool try_for_directory(struct input input)
{
    return try_manifest(&sources.items[SOURCE_LOCAL], input);
}

/* Any text comes back as it was from a quoted cell. */
static bool try_cell(struct input input)
{
    static struct csv csv;
    struct writer record = {0};
    struct error err;

    put_u8(&record, '"');
    for (const char *at = input.text; *at; at++)
        put_bytes(&record, *at == '"' ? "\"\"" : at, *at == '"' ? 2 : 1);
    put_bytes(&record, "\",1", sizeof "\",1");
    csv.next = (struct csv_position){(const char *)record.data, 1};
    bool is_taken = succeeded(csv_read_record(&csv, ',', &err), &err);
    require(!is_taken || (same(csv_cell(&csv, 0), input.text) && same(csv_cell(&csv, 1), "1")));
    writer_free(&record);
    writer_free(&csv.cells);
    return is_taken;
}

static struct manifest_table *table_of(const char *text)
{
    struct manifest_table *table;
    struct error err;

    require(manifest_parse(sources.items, text, &table, &err) == 0);
    return table;
}

/* The input is a keepsake of KEPT_ROWS, but for its checksum. */
static bool try_keepsake(struct input input)
{
    struct reader in = reader_over(input.bytes, input.size);
    struct manifest_table *table = table_of(KEPT_ROWS);
    struct keepsake keepsake = {.fd = -1};
    struct writer file = {0};
    struct error err;

    size_t size = get_u32(&in);
    size = MIN(size, in.left);
    put_bytes(&file, input.bytes, input.size - in.left + size);
    put_u64(&file, XXH3_64bits(in.next, size));
    put_bytes(&file, in.next + size, in.left - size);
    (void)snprintf(keepsake.file, sizeof keepsake.file, "%s",
                   fuzz_file("keepsake", file.data, file.size));
    bool is_taken = keepsake_restore(&keepsake, table);
    require(is_taken || manifest_table_inherit(table, NULL, "new", &err) == 0);
    for (size_t i = 0; i < manifest_table_count(table); i++) {
        const struct manifest_row row = manifest_table_row(table, i);

        require(is_taken ? strlen(row.issued) <= VERSION_LENGTH_MAX : same(row.issued, "new"));
    }
    manifest_table_release(table);
    writer_free(&file);
    return is_taken;
}

fuzz_part *const fuzz_parts[] = {try_for_s3, try_for_web,  try_for_directory,
                                 try_cell,   try_keepsake, NULL};

static void sow_keepsake(void)
{
    struct manifest_table *old = table_of("b\n");
    struct manifest_table *table = table_of(KEPT_ROWS);
    struct writer versions = {0};
    struct writer bytes = {0};
    struct error err;

    require(manifest_table_inherit(old, NULL, "old", &err) == 0);
    require(manifest_table_inherit(table, old, "new", &err) == 0);
    manifest_table_put_versions(table, &versions);
    put_u32(&bytes, (uint32_t)versions.size);
    put_bytes(&bytes, versions.data, versions.size);
    put_u32(&bytes, 1);
    seed(try_keepsake, &bytes);
    writer_free(&versions);
    manifest_table_release(old);
    manifest_table_release(table);
}

static void sow_utf16(const char *text)
{
    struct writer bytes = {0};

    put_u16(&bytes, 0xfeff);
    while (*text)
        put_u16(&bytes, (uint8_t)*text++);
    seed(try_for_s3, &bytes);
}

void fuzz_sow(void)
{
    const struct strings flags = {(char *[]){"--endpoint=http://127.0.0.1:9", NULL}, 1};
    struct error err;

    require(sources_add(&sources, NULL, "s3://bucket/top", &flags, &err) == 0);
    require(sources_add(&sources, NULL, "http://127.0.0.1:9/top/", NULL, &err) == 0);
    require(sources_add(&sources, NULL, "/top", NULL, &err) == 0);
    seed_text(try_for_s3, "d/b 12\n./d/c 7\ns3://bucket/top/e/ 0\n\"f g\" 3\n../x 1\ntotal 23\n");
    seed_text(try_for_s3, "\xef\xbb\xbfKey,Size,ETag,LastModified\r\n"
                          "\"a,\"\"b\",12.0,\"\"\"v1\"\"\",2024-01-31T12:00:00.5+02:00\r\n"
                          "d/c,NA,W/x,1700000000\r\nd,1,,\r\n");
    seed_text(try_for_s3, "sep=;\npath;size;mtime\na;1;2024-01-31 12:00 UTC\na;1;\n");
    seed_text(try_for_web, "url\tbytes\nhttp://127.0.0.1:9/top/a%20b?sig=1#f\t5\n"
                           "HTTP://127.0.0.1:09/top/c\t6\n/top/d\xff\t7\n");
    seed_text(try_for_web, "a,1\nb,2\n");
    seed_text(try_for_directory, "# files\n/top/a\n\nfile:///top/b\nc d\n");
    seed_text(try_for_directory, "12 a\n7 d/b\n");
    seed_text(try_cell, " a,\"b\"\nc");
    sow_utf16("name,size\r\na,1\r\n");
    sow_keepsake();
}
