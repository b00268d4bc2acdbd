/*
 * Copies an object within the store, on condition of the source's ETag. Not every store knows that
 * condition for a part, so parts are joined only after another look at the source. A store that
 * copies no parts at all is asked for the whole, however large.
 */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "ufs/gang.h"
#include "ufs/s3_object.h"
#include "ufs/url.h"

#define PARTS_PER_LIMIT 4 /* so that even an object just beyond the limit is copied in parallel */

struct copy {
    struct ufs *ufs;
    struct ufs_move *move;
    const char *from, *etag;
    uint64_t size;
    uint64_t part_bytes;
    bool parts_lack_condition;
    struct s3_parts parts;
    char **etags;
};

static int look_at_source(const struct copy *copy, struct s3_object *out, struct strings *metadata,
                          struct error *err)
{
    int rc = s3_head(copy->ufs, copy->from, out, metadata, err);

    if (rc == 0 && strcmp(out->etag, copy->etag) != 0)
        return error_set(err, -ESTALE, "it has changed: its ETag was %s and is %s", copy->etag,
                         out->etag);
    return rc;
}

static int request_copy(const struct copy *copy, struct s3_call *call, struct error *err)
{
    struct writer source = {0};

    url_put_encoded(&source, copy->from, "/");
    put_u8(&source, '\0');
    if (source.failed)
        error_no_memory(&call->fault);
    else
        s3_call_add_header(call, "x-amz-copy-source:/%s/%s", s3_of(copy->ufs)->bucket.name,
                           (char *)source.data);
    writer_free(&source);
    if (!call->upload_id || !copy->parts_lack_condition)
        s3_call_add_header(call, "x-amz-copy-source-if-match:\"%s\"", copy->etag);
    call->method = "PUT";
    call->key = copy->parts.key;
    call->exchange.is_laborious = true;
    int rc = s3_call(copy->ufs, call, err);
    return rc == 0 && !*call->object.etag ? error_set(err, -EIO, "the reply has no ETag") : rc;
}

static int copy_part(void *arg, size_t index, struct error *err)
{
    struct copy *copy = arg;
    uint64_t offset = index * copy->part_bytes;
    struct s3_call call = {.upload_id = copy->parts.id,
                           .part_number = (unsigned)index + 1,
                           .result = "CopyPartResult"};

    s3_call_add_header(&call, "x-amz-copy-source-range:bytes=%" PRIu64 "-%" PRIu64, offset,
                       MIN(offset + copy->part_bytes, copy->size) - 1);
    if (request_copy(copy, &call, err) < 0)
        return error_wrap(err, "part %u", call.part_number);
    free(copy->etags[index]);
    copy->etags[index] = strdup(call.object.etag);
    return copy->etags[index] ? 0 : error_no_memory(err);
}

static int copy_parts(struct copy *copy, unsigned count, const struct strings *metadata,
                      struct s3_object *out, struct error *err)
{
    char journal[PATH_MAX] = "";
    struct s3_object source;
    struct error fault;

    int rc = s3_parts_begin(copy->ufs, &copy->parts, metadata, false, err);
    if (rc < 0)
        return rc;
    if (copy->move->name_journal) {
        copy->move->name_journal(copy->move, journal);
        journal_write(journal, copy->ufs->source->store, copy->parts.key, copy->parts.id);
    }
    rc = gang_run(copy->ufs, count, copy_part, copy, err);
    if (rc == -ENOSYS) {
        copy->parts_lack_condition = true;
        rc = gang_run(copy->ufs, count, copy_part, copy, err);
    }
    if (rc == 0)
        rc = look_at_source(copy, &source, NULL, err);
    if (rc == 0)
        rc = s3_parts_complete(copy->ufs, &copy->parts, copy->etags, count, out, err);
    if (rc < 0 && s3_parts_abort(copy->ufs, copy->parts.key, copy->parts.id, &fault) < 0)
        log_warn("an unfinished copy to %s stays in the store: %s", copy->parts.key, fault.text);
    else if (*journal)
        (void)unlink(journal);
    return rc;
}

static int copy_large(struct copy *copy, const struct strings *metadata, struct s3_object *out,
                      struct error *err)
{
    const struct part_limits *limits = ufs_part_limits(copy->ufs);
    uint64_t least = (copy->size + limits->count_max - 1) / limits->count_max;

    copy->part_bytes =
        clamp(limits->copy_bytes / PARTS_PER_LIMIT, MAX(least, limits->bytes), limits->bytes_max);
    if (copy->part_bytes < least)
        return error_set(err, -EFBIG, "it is too large to copy");
    unsigned count = (unsigned)((copy->size + copy->part_bytes - 1) / copy->part_bytes);
    copy->etags = calloc(count, sizeof *copy->etags);
    if (!copy->etags)
        return error_no_memory(err);
    int rc = copy_parts(copy, count, metadata, out, err);
    for (unsigned i = 0; i < count; i++)
        free(copy->etags[i]);
    free(copy->etags);
    return rc;
}

int s3_copy(struct ufs *ufs, struct ufs_move *move, const char *from, const char *etag,
            int64_t size, const char *to, struct s3_object *out, struct error *err)
{
    int64_t limit = (int64_t)ufs_part_limits(ufs)->copy_bytes;
    struct copy copy = {.ufs = ufs, .move = move, .from = from, .etag = etag, .parts.key = to};
    struct s3_call call = {.result = "CopyObjectResult"};
    struct s3_object source = {.size = size};
    struct strings metadata = {0};
    int rc = 0;

    if (size < 0 || size > limit)
        rc = look_at_source(&copy, &source, &metadata, err);
    bool is_whole = rc == 0 && source.size <= limit;
    if (rc == 0 && !is_whole) {
        copy.size = (uint64_t)source.size;
        rc = copy_large(&copy, &metadata, out, err);
        is_whole = rc == -ENOSYS;
    }
    if (is_whole) {
        rc = request_copy(&copy, &call, err);
        *out = call.object;
    }
    strings_free(&metadata);
    return rc;
}
