/* Making and removing single objects. Calls block, and fail as s3_call() does. */
#pragma once

#include "ufs/s3_call.h"

#define S3_FILE_TYPE "content-type:application/octet-stream"

/* A whole object, or with an `upload_id` one part of it. */
struct s3_put {
    const char *key;
    const char *upload_id;
    unsigned part_number;
    int fd;
    uint64_t offset, size;
    const _Atomic bool *withdrawn; /* optional: it ends the request */
    const _Atomic bool *is_stale; /* optional: the file has changed, so a mismatch is no surprise */
};

int s3_put(struct ufs *ufs, const struct s3_put *put, struct s3_object *out, struct error *err);

/* "FOLDER/BELOW", or -ENAMETOOLONG. It asks nobody. */
int s3_make_key(char out[S3_KEY_LENGTH_MAX + 1], const char *folder, const char *below,
                struct error *err);

/* The empty object "FOLDER/". */
int s3_put_marker(struct ufs *ufs, const char *folder, struct error *err);

/* With an `etag`, an object that has another stays. Neither that nor its absence is an error. */
int s3_delete(struct ufs *ufs, const char *key, const char *etag, struct error *err);

/* A multipart upload. */
struct s3_parts {
    const char *key;
    char id[JOURNAL_TOKEN_MAX + 1];
};

/* `metadata` are headers of the object to be. */
int s3_parts_begin(struct ufs *ufs, struct s3_parts *parts, const struct strings *metadata,
                   bool is_impatient, struct error *err);

/* `out` is of these very parts, even if the first reply was lost. */
int s3_parts_complete(struct ufs *ufs, const struct s3_parts *parts, char *const *etags,
                      unsigned count, struct s3_object *out, struct error *err);

/* It gives up within seconds. An upload that is gone is no error. */
int s3_parts_abort(struct ufs *ufs, const char *key, const char *id, struct error *err);

/* s3_copy.c */

/* One step of `move`. `size` may be HTTP_UNKNOWN. -ESTALE if `from` has another `etag`. */
int s3_copy(struct ufs *ufs, struct ufs_move *move, const char *from, const char *etag,
            int64_t size, const char *to, struct s3_object *out, struct error *err);
