/* Takes files out of the kernel's page cache, without privileges. */
#pragma once

#include "bench/files/fileset.h"

/*
 * How many of those bytes, from a page's start, are in the cache; or a negative errno. Of another
 * user's file the kernel says that all are.
 */
int64_t pages_resident(int fd, uint64_t offset, uint64_t size);

/*
 * For a file that nobody maps or writes. The kernel passes over a page that is in use, as by a
 * daemon that has just filled it, so this tries for some seconds until none is left.
 */
void pages_drop_surely(int fd, uint64_t size);

/* Quick, but it misses pages that are dirty. A file that cannot be opened is left to its reader. */
int pages_drop(const struct fileset *set, unsigned threads, struct error *err);

/*
 * Likewise, and then looks at what is left, writes that back and drops it again. `kept_bytes` is
 * what stays even so, as far as the kernel shows: it shows only one's own files, or all to root.
 */
int pages_drop_thoroughly(struct trial *trial, const struct fileset *set, unsigned threads,
                          uint64_t *kept_bytes, struct error *err);
