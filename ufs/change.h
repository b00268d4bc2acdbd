/*
 * Changes to an under-store whose source has `rw`: S3 or a directory. Only mounts make them.
 *
 * Each call blocks, on any thread, and gives up once it has made no progress for the engine's
 * deadline or the engine stops. Paths lie below the source's prefix. The caller sees to it that no
 * two calls are about one path, or a path and a folder above it, at once, unless all that
 * happens to the folder is that its attributes are set.
 *
 * An error names the URL and the cause, and its code is fit to give to a program:
 *
 *   -ESTALE     the file is no longer the version that was named, or is gone
 *   -ECANCELED  the engine was stopped
 *   -EACCES, -EPERM, -EROFS, -ENOSPC, -EDQUOT, -EFBIG, -ENAMETOOLONG, -EILSEQ, -EEXIST, -ENOENT,
 *   -ENOTEMPTY, -ENOTDIR, -EISDIR, -EXDEV, -EINVAL, -EBUSY, -EMLINK
 *               as the store says, or as its limits demand
 *   -EIO        anything else. The change may have been made all the same.
 */
#pragma once

#include <limits.h>

#include "ufs/ufs.h"

enum attribute {
    ATTRIBUTE_MODE = 1,
    ATTRIBUTE_UID = 2,
    ATTRIBUTE_GID = 4,
    ATTRIBUTE_MTIME = 8,
    ATTRIBUTE_GID_YIELDS = 16, /* of something new: to the group that its folder passes on */
    ATTRIBUTE_REPEATED = 32,   /* a process that died may have made this very change */
};

struct attributes {
    unsigned given; /* of enum attribute; the other fields are ignored */
    uint32_t mode;  /* the permissions */
    uint32_t uid, gid;
    int64_t mtime_ns;
};

/*
 * A file or directory as a stat would give it after a change, except that S3 may date a file
 * otherwise. It cannot be assigned to another.
 */
struct stored {
    struct entry entry; /* its name is "" */
    char version[VERSION_LENGTH_MAX + 1];
};

/* Whether owners, modes and times last in the store. If not, attributes are passed over. */
bool ufs_keeps_attributes(const struct ufs *ufs);

/* The largest file that it can hold. */
uint64_t ufs_file_bytes_max(const struct ufs *ufs);

/* Whether something new could have this path. It asks nobody. */
int ufs_check_name(const struct ufs *ufs, const char *path, struct error *err);

/* 0 if `path` is still this version of a file. */
int ufs_confirm(struct ufs *ufs, const char *path, const char *version, struct error *err);

/* `version` is NULL for a directory. Only if ufs_keeps_attributes(). */
int ufs_set_attributes(struct ufs *ufs, const char *path, const char *version,
                       const struct attributes *attributes, struct stored *out, struct error *err);

/* An owner that cannot be given is no error. */
int ufs_make_directory(struct ufs *ufs, const char *path, const struct attributes *attributes,
                       struct stored *out, struct error *err);

/* What is not there counts as removed. The directory above stays, even if it is left empty. */
int ufs_remove_file(struct ufs *ufs, const char *path, struct error *err);
int ufs_remove_directory(struct ufs *ufs, const char *path, struct error *err);

/* How far a move has got. A crash may have come at any point before the next stage. */
enum move_stage {
    MOVE_NEW,
    MOVE_BEGUN,   /* what lies at `to` may be its own work */
    MOVE_ARRIVED, /* and some or all may have left `from` */
};

/*
 * Renames. The target of a file is replaced in one step, and that of a directory must be absent or
 * empty. Nothing is removed before all has been copied and confirmed. The directory above `from`
 * stays. The first two hooks must be given, and are called on the caller's thread, as is `begun`.
 */
struct ufs_move {
    const char *from, *to;
    const char *version; /* of a file; NULL for a directory */
    /*
     * For each file whose version the move changes, before `arrived`. `below` is its path from
     * `from`, and "" for a file that is moved by itself. The versions are of the same bytes.
     */
    void (*copied)(struct ufs_move *move, const char *below, const char *old_version,
                   const char *new_version);
    /* Once, when all is at `to`, and if the store allows, before any of it has left `from`. */
    void (*arrived)(struct ufs_move *move);
    /*
     * Optional, and on any thread: names a new journal, as upload.h has them, for a copy that a
     * crash could leave unfinished. One that is still there after the move is of such a copy.
     */
    void (*name_journal)(struct ufs_move *move, char out[PATH_MAX]);
    /* Optional: the store is about to change. */
    void (*begun)(struct ufs_move *move);
    /* To finish the move of a process that died, the last stage that its hooks had heard of. */
    enum move_stage stage;
};

/* After an error without `arrived`, `from` is whole. After one with it, `to` is. */
int ufs_move(struct ufs *ufs, struct ufs_move *move, struct error *err);
