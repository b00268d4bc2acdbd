/*
 * The files that a directory source shows: those beneath it, and those that its links lead to
 * beneath the folders of --allow-links-into. Paths are from the source's top. Every call but the
 * first two may block for ever. What a mount does not show is -ENOENT; else -EACCES or -EIO.
 */
#pragma once

#include <sys/stat.h>

#include "ufs/source.h"

/* Never changes, and keeps nothing of the source that it was made from. */
struct tree;

int tree_create(const struct source *source, struct tree **out, struct error *err);
void tree_free(void *tree);

/* Proves that the source can be listed, and that the other folders are there. */
int tree_check(const struct tree *tree, struct error *err);

/* Of the file or directory that `path` is or leads to. */
int tree_stat(const struct tree *tree, const char *path, struct stat *out, struct error *err);

/* These return a descriptor for reading. The caller checks that a file is still one. */
int tree_open_file(const struct tree *tree, const char *path, struct error *err);
int tree_open_folder(const struct tree *tree, const char *path, struct error *err);

/* Whether it is the name of a file on its way in, which no mount shows. */
bool tree_is_temporary(const char *name);

/* A new such name. */
void tree_name_temporary(char out[NAME_LENGTH_MAX + 1]);

/* Where a change is made: a name, which need not exist, in a folder beneath the source itself. */
struct place {
    int folder;                     /* open for reading; the caller closes it */
    char name[NAME_LENGTH_MAX + 1]; /* "." for the source's top */
    char path[PATH_LENGTH_MAX + 1]; /* of the name, from the top */
};

/*
 * With `follows`, the place of a link is that of what it leads to, or -EEXIST if a mount does not
 * show that. -EROFS within a folder of --allow-links-into; other errors as tree_change_error().
 */
int tree_find_place(const struct tree *tree, const char *path, bool follows, struct place *out,
                    struct error *err);

/* Records a system call's negative errno as one that change.h allows. */
int tree_change_error(int code, struct error *err);

/* Records a system call's negative errno as -ENOENT, -EACCES or -EIO. */
int tree_error(int code, struct error *err);
