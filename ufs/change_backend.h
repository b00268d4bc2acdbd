/*
 * What a kind of under-store provides so that it can be changed. Calls arrive checked: the source
 * has `rw`, and the paths lie below its prefix. Their errors gain the URL on the way up.
 */
#pragma once

#include "ufs/backend.h"
#include "ufs/upload.h"

/* The first member of a back end's state for one upload, which starts zeroed. */
struct shipment {
    struct ufs *ufs;
    struct upload_config config;
    _Atomic bool withdrawn; /* it has failed or is being freed: no part is worth finishing */
};

#define RECEIPT_SIZE (VERSION_LENGTH_MAX + 1)

/* One part on its way. No two with the same index are, but any others may be. */
struct parcel {
    unsigned index;
    uint64_t offset, length;
    _Atomic bool is_stale;      /* the file has changed there, so the outcome will be ignored */
    char receipt[RECEIPT_SIZE]; /* what send() wants commit() to know; may stay "" */
};

struct completion {
    uint64_t size;
    const struct attributes *attributes;
    char *const *receipts; /* of each part in order; NULL for "" */
    unsigned part_count;
};

/*
 * An upload is begin(), send() for each part, and commit(); abort() undoes a begin() that has not
 * been committed. -ERESTART from send() or commit() means that what was sent is lost or in doubt,
 * and that all of it may be sent again after abort(). A back end writes the journal before or as
 * soon as it leaves something in the store, and its caller removes it.
 */
struct upload_ops {
    size_t shipment_size;
    /* Optional: stands in for all the others, for a file of one part at most. */
    int (*put)(struct shipment *shipment, uint64_t size, struct stored *out, struct error *err);
    /* After a failure there is nothing to abort. `is_early` if no caller waits for it. */
    int (*begin)(struct shipment *shipment, bool is_early, struct error *err);
    int (*send)(struct shipment *shipment, struct parcel *parcel, struct error *err);
    int (*commit)(struct shipment *shipment, const struct completion *completion,
                  struct stored *out, struct error *err);
    /* Frees what begin() made, even if it fails. So does a commit() that succeeds. */
    int (*abort)(struct shipment *shipment, struct error *err);
    /* With what the journal holds. */
    int (*abort_left)(struct ufs *ufs, const char *path, const char *token, struct error *err);
};

/* As in change.h. */
struct change_ops {
    struct part_limits (*limits)(const struct ufs *ufs);
    bool (*versions_match)(const char *one, const char *other);
    int (*check_name)(const char *path, struct error *err);
    /* NULL if the store keeps none. */
    int (*set_attributes)(struct ufs *ufs, const char *path, const char *version,
                          const struct attributes *attributes, struct stored *out,
                          struct error *err);
    int (*make_directory)(struct ufs *ufs, const char *path, const struct attributes *attributes,
                          struct stored *out, struct error *err);
    int (*remove_file)(struct ufs *ufs, const char *path, struct error *err);
    int (*remove_directory)(struct ufs *ufs, const char *path, struct error *err);
    /* The two paths differ, and `to` does not lie under `from`. */
    int (*move)(struct ufs *ufs, struct ufs_move *move, struct error *err);
    const struct upload_ops *upload;
};

extern const struct change_ops s3_change_ops, local_change_ops;

/* Gives a failure the URL and a code that change.h allows. Returns that code, or 0 if `rc` is. */
int change_outcome(const struct ufs *ufs, const char *path, int rc, struct error *err);

static inline void move_begin(struct ufs_move *move)
{
    if (move->stage == MOVE_NEW && move->begun)
        move->begun(move);
}
