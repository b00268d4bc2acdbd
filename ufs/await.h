/*
 * Requests of a thread that can wait. `start` is ufs_query() or ufs_read(), or a back end's own
 * function for a file that lies outside the source's prefix.
 */
#pragma once

#include "ufs/ufs.h"

typedef void query_starter(struct ufs *ufs, struct query *query);
typedef void read_starter(struct ufs *ufs, struct ufs_read *read);

/* Gives the first page. On failure too, `entries` needs freeing. */
int ufs_await_query(struct ufs *ufs, query_starter *start, enum query_kind kind, const char *path,
                    struct writer *entries, struct error *err);

/* Appends the first `length` bytes of a file to `out`. */
int ufs_await_read(struct ufs *ufs, read_starter *start, struct file_ref file, uint64_t length,
                   struct writer *out, struct error *err);
