/*
 * What a worker remembers of a source for those who come after it: that it could be opened, and the
 * versions that were issued to its manifest's rows. With others, every cached block would be lost.
 *
 * A source has one file, in a folder whose name has the format. It is empty, or holds a length
 * (u32), that many bytes of manifest_table_put_versions(), their XXH3 (u64), and then the index
 * (u32) of each row that has been distrusted since. Whatever fails here costs only those versions.
 */
#pragma once

#include <limits.h>

#include "ufs/manifest_table.h"
#include "ufs/source.h"

#define KEEPSAKE_FORMAT 1

/* One thread at a time. */
struct keepsake {
    char file[PATH_MAX + 64]; /* "" if nothing is kept */
    int fd;                   /* of what was last saved, or -1 */
};

/* -EPROTO if the state folder holds some of a later format. It changes nothing. */
int keepsakes_check_format(const char *state_dir, struct error *err);
void keepsakes_clear(const char *state_dir);

/* With a `state_dir` of "", nothing is kept. */
void keepsake_init(struct keepsake *keepsake, const char *state_dir, const struct source *source);
void keepsake_close(struct keepsake *keepsake);

bool keepsake_exists(const struct keepsake *keepsake);
void keepsake_create(const struct keepsake *keepsake);

/* Gives a table without versions the saved ones, if it has the same rows. False if not. */
bool keepsake_restore(const struct keepsake *keepsake, struct manifest_table *table);
void keepsake_save(struct keepsake *keepsake, const struct manifest_table *table);
void keepsake_note_distrust(struct keepsake *keepsake, size_t index);
