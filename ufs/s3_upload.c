/*
 * Uploads to S3. The completion names each part by its ETag, so if an attempt that was given up
 * lands after its successor, the store refuses the completion rather than mix them.
 */

#include <stdio.h>

#include "ufs/s3_change.h"

struct s3_shipment {
    struct shipment shipment;
    struct s3_parts parts;
};

static struct s3_parts *parts_of(struct shipment *shipment)
{
    return &CONTAINER_OF(shipment, struct s3_shipment, shipment)->parts;
}

static void describe(const struct s3_object *object, uint64_t size, struct stored *out)
{
    (void)snprintf(out->version, sizeof out->version, "%s", object->etag);
    out->entry = ufs_file_entry("", out->version, size, object->modified_s);
}

static int put(struct shipment *shipment, uint64_t size, struct stored *out, struct error *err)
{
    const struct s3_put whole = {
        .key = shipment->config.path, .fd = shipment->config.fd, .size = size};
    struct s3_object object;

    int rc = s3_put(shipment->ufs, &whole, &object, err);
    if (rc == 0)
        describe(&object, size, out);
    return rc;
}

static int abort_shipment(struct shipment *shipment, struct error *err)
{
    return s3_parts_abort(shipment->ufs, shipment->config.path, parts_of(shipment)->id, err);
}

/* It is never withdrawn, because then nobody would learn what to abort. */
static int begin(struct shipment *shipment, bool is_early, struct error *err)
{
    const struct strings metadata = {(char *[]){S3_FILE_TYPE, NULL}, 1};
    struct s3_parts *parts = parts_of(shipment);

    parts->key = shipment->config.path;
    int rc = s3_parts_begin(shipment->ufs, parts, &metadata, is_early, err);
    if (rc == 0)
        journal_write(shipment->config.journal, shipment->ufs->source->store, parts->key,
                      parts->id);
    return rc;
}

static int send_part(struct shipment *shipment, struct parcel *parcel, struct error *err)
{
    const struct s3_put part = {.key = shipment->config.path,
                                .upload_id = parts_of(shipment)->id,
                                .part_number = parcel->index + 1,
                                .fd = shipment->config.fd,
                                .offset = parcel->offset,
                                .size = parcel->length,
                                .withdrawn = &shipment->withdrawn,
                                .is_stale = &parcel->is_stale};
    struct s3_object object;

    int rc = s3_put(shipment->ufs, &part, &object, err);
    if (rc == 0)
        (void)snprintf(parcel->receipt, sizeof parcel->receipt, "%s", object.etag);
    return rc;
}

static int commit(struct shipment *shipment, const struct completion *completion,
                  struct stored *out, struct error *err)
{
    struct s3_object object;

    int rc = s3_parts_complete(shipment->ufs, parts_of(shipment), completion->receipts,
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
    .shipment_size = sizeof(struct s3_shipment),
    .put = put,
    .begin = begin,
    .send = send_part,
    .commit = commit,
    .abort = abort_shipment,
    .abort_left = abort_left,
};
