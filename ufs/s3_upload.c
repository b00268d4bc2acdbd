/*
 * Uploads to S3. The completion names each part by its ETag, so if an attempt that was given up
 * lands after its successor, the store refuses the completion rather than mix them.
 */
#include <string.h>

#include "ufs/s3_change.h"

struct s3_draft {
    struct draft draft;
    struct s3_parts parts;
};

static struct s3_parts *parts_of(struct draft *draft)
{
    return &CONTAINER_OF(draft, struct s3_draft, draft)->parts;
}

static void describe(const struct s3_object *object, uint64_t size, struct stored *out)
{
    (void)snprintf(out->version, sizeof out->version, "%s", object->etag);
    out->entry = ufs_file_entry("", out->version, size, object->modified_s);
}

static int put(struct draft *draft, uint64_t size, struct stored *out, struct error *err)
{
    const struct s3_put whole = {.key = draft->config.path, .fd = draft->config.fd, .size = size};
    struct s3_object object;

    int rc = s3_put(draft->ufs, &whole, &object, err);
    if (rc == 0)
        describe(&object, size, out);
    return rc;
}

static int abort_draft(struct draft *draft, struct error *err)
{
    return s3_parts_abort(draft->ufs, draft->config.path, parts_of(draft)->id, err);
}

/* It is never withdrawn, because then nobody would learn what to abort. */
static int begin(struct draft *draft, bool is_early, struct error *err)
{
    const struct strings metadata = {(char *[]){S3_FILE_TYPE, NULL}, 1};
    struct s3_parts *parts = parts_of(draft);

    parts->key = draft->config.path;
    int rc = s3_parts_begin(draft->ufs, parts, &metadata, is_early, err);
    if (rc == 0)
        journal_write(draft->config.journal, draft->ufs->source->store, parts->key, parts->id);
    return rc;
}

static int send_part(struct draft *draft, struct parcel *parcel, struct error *err)
{
    const struct s3_put part = {.key = draft->config.path,
                                .upload_id = parts_of(draft)->id,
                                .part_number = parcel->index + 1,
                                .fd = draft->config.fd,
                                .offset = parcel->offset,
                                .size = parcel->length,
                                .withdrawn = &draft->withdrawn,
                                .is_stale = &parcel->is_stale};
    struct s3_object object;

    int rc = s3_put(draft->ufs, &part, &object, err);
    if (rc == 0)
        (void)snprintf(parcel->receipt, sizeof parcel->receipt, "%s", object.etag);
    return rc;
}

static int commit(struct draft *draft, const struct completion *completion, struct stored *out,
                  struct error *err)
{
    struct s3_object object;

    int rc = s3_parts_complete(draft->ufs, parts_of(draft), completion->receipts,
                               completion->part_count, &object, err);
    if (rc == 0)
        describe(&object, completion->size, out);
    return rc;
}

static int abort_left(struct ufs *ufs, const char *path, const char *token, struct error *err)
{
    if (!*token)
        return error_set(err, -EIO, "the journal names no upload");
    return s3_parts_abort(ufs, path, token, err);
}

const struct upload_ops s3_upload_ops = {
    .draft_size = sizeof(struct s3_draft),
    .put = put,
    .begin = begin,
    .send = send_part,
    .commit = commit,
    .abort = abort_draft,
    .abort_left = abort_left,
};
