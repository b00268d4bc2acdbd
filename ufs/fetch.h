/* A read for a thread that can wait for it. */
#pragma once

#include "ufs/ufs.h"

/* ufs_read(), or a back end's own read for a file outside the source's prefix. */
typedef void fetch_starter(struct ufs *ufs, struct ufs_read *read);

/* Appends the first `length` bytes of a file to `out`. */
int ufs_fetch(struct ufs *ufs, fetch_starter *start, struct file_ref file, uint64_t length,
              struct writer *out, struct error *err);
