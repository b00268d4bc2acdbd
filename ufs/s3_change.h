/* What the files that change a bucket share. */
#pragma once

#include "ufs/change_backend.h"
#include "ufs/s3_object.h"

/* s3_change.c */

/* -ENOTEMPTY if a key other than its marker lies under `folder`. */
int s3_check_empty(struct ufs *ufs, const char *folder, bool *has_marker, struct error *err);

/* Calls `remove`, which takes `path` away, and sees to it that the directory above stays. */
int s3_vacate(struct ufs *ufs, const char *path, int (*remove)(void *arg, struct error *err),
              void *arg, struct error *err);

/* s3_move.c */

int s3_move(struct ufs *ufs, struct ufs_move *move, struct error *err);

/* s3_upload.c */

extern const struct upload_ops s3_upload_ops;
