/*
 * A manifest in memory: rows in the order of their paths, which are relative to the source. A row
 * costs 28 bytes and its text. Once sealed and given its versions, a table may be read by any
 * thread, and only manifest_table_distrust() changes it.
 */
#pragma once

#include "base/bytes.h"
#include "base/error.h"
#include "base/path.h"

#define MANIFEST_ROWS_MAX 50000000U
#define MANIFEST_NO_SIZE INT64_C(-1)

struct manifest_table;

/* The strings are borrowed, and "" if the manifest does not give them. */
struct manifest_row {
    const char *path; /* ends in a slash if it names a directory */
    const char *etag;
    const char *mtime;     /* as it was written */
    const char *signature; /* its URL's query */
    int64_t size;
    unsigned line;

    const char *issued; /* the version that was issued when the row first read as it does now */
    bool is_distrusted;
};

/* With one hold. NULL if out of memory. */
struct manifest_table *manifest_table_create(void);
void manifest_table_hold(struct manifest_table *table);
void manifest_table_release(struct manifest_table *table);

int manifest_table_add(struct manifest_table *table, const struct manifest_row *row,
                       struct error *err);

/* Logs what is odd about a line, unless so much has been that the rest would be noise. */
void manifest_table_remark(struct manifest_table *table, unsigned line, const char *remark,
                           const char *path);

/*
 * Sorts the rows, and drops those that repeat another and files that share a directory's name.
 * -EINVAL if two rows contradict each other.
 */
int manifest_table_seal(struct manifest_table *table, struct error *err);

/*
 * Rows that `old`, which may be NULL, has too keep their version and any distrust. The others are
 * issued `version`. A signature is no part of a file, so a new one alone changes nothing.
 */
int manifest_table_inherit(struct manifest_table *table, const struct manifest_table *old,
                           const char *version, struct error *err);

/* Its issued versions, with a digest of what its rows say. */
void manifest_table_put_versions(const struct manifest_table *table, struct writer *out);

/* In place of manifest_table_inherit(). False, and no versions, unless its rows say the same. */
bool manifest_table_get_versions(struct manifest_table *table, struct reader *in);

size_t manifest_table_count(const struct manifest_table *table);
struct manifest_row manifest_table_row(const struct manifest_table *table, size_t index);

/* The index of the first row whose path is not before `path`, or else the count. */
size_t manifest_table_seek(const struct manifest_table *table, const char *path);

bool manifest_table_find_file(const struct manifest_table *table, const char *path, size_t *index);
bool manifest_table_has_directory(const struct manifest_table *table, const char *path);

/* Not while another table inherits from this one. */
void manifest_table_distrust(struct manifest_table *table, size_t index);
