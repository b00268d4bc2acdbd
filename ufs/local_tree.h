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

/* Records a system call's negative errno as one of the three above. */
int tree_error(int code, struct error *err);
