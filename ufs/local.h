/* What the files of the directory back end share. */
#pragma once

#include "ufs/backend.h"
#include "ufs/change.h"
#include "ufs/local_lane.h"
#include "ufs/local_tree.h"

struct local {
    struct ufs ufs;
    struct lane *lane;
    struct ufs_stopper stopper;
};

static inline struct lane *lane_of(struct ufs *ufs)
{
    return CONTAINER_OF(ufs, struct local, ufs)->lane;
}

/* local.c: versions. The first two ignore the mark of a file that may still be changing. */

bool local_versions_match(const char *one, const char *other);
bool local_is_version(const struct stat *status, const char *version);
/* Whether it is that version but for its change time, and with `is_retimed` its other one too. */
bool local_was_version(const struct stat *status, const char *version, bool is_retimed);
void local_describe(const struct ufs *ufs, const struct stat *status, struct stored *out);

/* local_errand.c */

/*
 * The first member of a change's question and answer, which holds no pointer to the asker's memory
 * that is used outside a hold. A copy of it all runs on the lane, and is copied back if it ends in
 * time.
 */
struct errand {
    int (*run)(struct errand *errand, struct error *err);
    char path[PATH_LENGTH_MAX + 1]; /* from the source's top */

    /* For run(). */
    struct lane_job *job;
    const struct tree *tree;
};

/* Waits for it. `path` is one of the store, and `size` that of the whole question. */
int errand_run(struct ufs *ufs, const char *path, struct errand *errand, size_t size,
               struct error *err);

/* Counts as progress. It fails if the asker has given up, and may have gone on to other changes. */
int errand_go_on(struct errand *errand, struct error *err);

/* local_attributes.c */

/* `fd` may be of O_PATH. Of something new, what the filesystem does not allow is passed over. */
int local_apply(int fd, const struct attributes *attributes, bool is_new, struct error *err);

/* Whether a positive errno says that this filesystem, or this user, cannot do such a thing. */
bool local_means_not_allowed(int code);

/* local_change.c */

int local_sync_folder(int folder, struct error *err);

/* local_upload.c */

extern const struct upload_ops local_upload_ops;
