/*
 * Decides which parts of a file are sent, and when.
 *
 * A part goes early once as many bytes have been written to it as it holds and the file reaches
 * beyond it. It goes early only once, unless a truncation removes it, so a writer that roams costs
 * twice the file's size at most. A change voids what has been sent of a part or is on its way, and
 * the publish sends every part that is not good.
 *
 * All parts but the last have one size, as some stores demand. A file that outgrows the number of
 * parts gets larger ones, and all of it is sent again.
 */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "ufs/change_backend.h"
#include "ufs/gang.h"
#include "ufs/journal.h"
#include "ufs/opener.h"

#define PART_GROWTH 8

enum part_state {
    PART_FILLING, /* it may yet go early */
    PART_DUE,     /* it waits for a thread to send it early */
    PART_LEFT,    /* it is the publish's to send, unless its parcel arrives */
    PART_GOOD,    /* the store has it as it is now */
};

struct part {
    enum part_state state;
    uint64_t written;
    struct parcel *parcel; /* while one is on its way, which may be stale */
};

enum stage { STAGE_UNBEGUN, STAGE_BEGINNING, STAGE_BEGUN };

struct upload {
    const struct upload_ops *ops;
    struct shipment *shipment;
    struct part_limits limits;
    struct gang *gang; /* sends early; NULL until a part is due */

    pthread_mutex_t lock; /* guards all below */
    pthread_cond_t changed;
    enum stage stage;
    bool is_late; /* nothing more goes early */
    uint64_t size;
    uint64_t part_bytes;
    struct part *parts;
    char **receipts;    /* of the parts that are good */
    unsigned capacity;  /* of those two; a part beyond it has not been written to */
    unsigned first_due; /* no part before it is */
};

static unsigned count_parts(const struct upload *upload)
{
    uint64_t count = upload->size / upload->part_bytes + (upload->size % upload->part_bytes > 0);

    return (unsigned)MIN(count, upload->limits.count_max);
}

static bool make_room(struct upload *upload, unsigned count)
{
    if (count <= upload->capacity)
        return true;
    unsigned capacity = MIN(2 * count, upload->limits.count_max);
    struct part *parts = reallocarray(upload->parts, capacity, sizeof *parts);
    if (!parts)
        return false;
    upload->parts = parts;
    char **receipts = reallocarray(upload->receipts, capacity, sizeof *receipts);
    if (!receipts)
        return false;
    upload->receipts = receipts;
    for (; upload->capacity < capacity; upload->capacity++) {
        parts[upload->capacity] = (struct part){0};
        receipts[upload->capacity] = NULL;
    }
    return true;
}

static void void_part(struct part *part)
{
    if (part->parcel)
        part->parcel->is_stale = true;
    if (part->state == PART_GOOD)
        part->state = PART_LEFT;
}

static void reset_parts_from(struct upload *upload, uint64_t first)
{
    for (uint64_t i = first; i < upload->capacity; i++) {
        void_part(&upload->parts[i]);
        upload->parts[i].state = PART_FILLING;
        upload->parts[i].written = 0;
    }
}

/* With the lock, which it lets go of meanwhile. Whoever has waited for a failure tries again. */
static int begin(struct upload *upload, bool is_early, struct error *err)
{
    while (upload->stage == STAGE_BEGINNING)
        pthread_cond_wait(&upload->changed, &upload->lock);
    if (upload->stage == STAGE_BEGUN)
        return 0;
    if (is_early && upload->is_late)
        return error_set(err, -ECANCELED, "the upload is ending");
    upload->stage = STAGE_BEGINNING;
    pthread_mutex_unlock(&upload->lock);
    int rc = upload->ops->begin(upload->shipment, is_early, err);
    pthread_mutex_lock(&upload->lock);
    upload->stage = rc < 0 ? STAGE_UNBEGUN : STAGE_BEGUN;
    pthread_cond_broadcast(&upload->changed);
    return rc;
}

/* With the lock, which it lets go of meanwhile. The part has no parcel. */
static int send_part(struct upload *upload, unsigned index, bool is_early, struct error *err)
{
    uint64_t offset = index * upload->part_bytes;
    struct parcel parcel = {index, offset, MIN(upload->part_bytes, upload->size - offset)};
    char *receipt = NULL;

    upload->parts[index].state = PART_LEFT;
    upload->parts[index].parcel = &parcel;
    int rc = begin(upload, is_early, err);
    pthread_mutex_unlock(&upload->lock);
    if (rc == 0)
        rc = upload->ops->send(upload->shipment, &parcel, err);
    if (rc == 0 && *parcel.receipt && !(receipt = strdup(parcel.receipt)))
        rc = error_no_memory(err);
    pthread_mutex_lock(&upload->lock);

    free(upload->receipts[index]);
    upload->receipts[index] = receipt;
    upload->parts[index].parcel = NULL;
    if (rc == 0 && !parcel.is_stale)
        upload->parts[index].state = PART_GOOD;
    pthread_cond_broadcast(&upload->changed);
    return rc;
}

static void offer_part(struct upload *upload, unsigned index);

static bool send_early(void *arg)
{
    struct upload *upload = arg;
    struct error err;

    pthread_mutex_lock(&upload->lock);
    while (upload->first_due < upload->capacity &&
           upload->parts[upload->first_due].state != PART_DUE)
        upload->first_due++;
    unsigned index = upload->first_due;
    bool is_due = index < upload->capacity && !upload->is_late;
    if (is_due && send_part(upload, index, true, &err) < 0)
        log_debug("%s: part %u is left for later: %s", upload->shipment->config.path, index + 1,
                  err.text);
    if (is_due) /* it may have been cut off and written anew meanwhile */
        offer_part(upload, index);
    pthread_mutex_unlock(&upload->lock);
    return is_due;
}

static void offer_part(struct upload *upload, unsigned index)
{
    struct part *part = &upload->parts[index];

    if (upload->is_late || part->state != PART_FILLING || part->parcel ||
        part->written < upload->part_bytes ||
        (index + UINT64_C(1)) * upload->part_bytes >= upload->size)
        return;
    part->state = PART_DUE;
    upload->first_due = MIN(upload->first_due, index);
    if (!upload->gang)
        upload->gang = gang_create(upload->shipment->ufs, send_early, upload);
    if (upload->gang)
        gang_rouse(upload->gang);
}

static void count_written(struct upload *upload, uint64_t offset, uint64_t end)
{
    uint64_t bytes = upload->part_bytes;

    for (uint64_t i = offset / bytes; i < upload->capacity && i * bytes < end; i++) {
        upload->parts[i].written += MIN(end, (i + 1) * bytes) - MAX(offset, i * bytes);
        void_part(&upload->parts[i]);
        offer_part(upload, (unsigned)i);
    }
}

static void resize(struct upload *upload, uint64_t size)
{
    uint64_t old_size = upload->size;
    uint64_t old_part_bytes = upload->part_bytes;
    uint64_t last = old_size > 0 ? (old_size - 1) / old_part_bytes : 0;

    upload->size = size;
    while (size > upload->part_bytes * upload->limits.count_max &&
           upload->part_bytes < upload->limits.bytes_max)
        upload->part_bytes = MIN(upload->part_bytes * PART_GROWTH, upload->limits.bytes_max);

    if (upload->part_bytes != old_part_bytes) {
        reset_parts_from(upload, 0);
        count_written(upload, 0, old_size);
    } else if (size < old_size) {
        reset_parts_from(upload, size / upload->part_bytes);
    } else if (last < upload->capacity) {
        offer_part(upload, (unsigned)last);
    }
}

void upload_note_write(struct upload *upload, uint64_t offset, uint64_t length)
{
    if (length == 0)
        return;
    pthread_mutex_lock(&upload->lock);
    if (offset + length > upload->size)
        resize(upload, offset + length);
    (void)make_room(upload, count_parts(upload)); /* a part without room is left for the publish */
    count_written(upload, offset, offset + length);
    pthread_mutex_unlock(&upload->lock);
}

void upload_note_resize(struct upload *upload, uint64_t size)
{
    pthread_mutex_lock(&upload->lock);
    resize(upload, size);
    pthread_mutex_unlock(&upload->lock);
}

/*
 * From the last part back, so that the waits for those that went early come at the end. The first
 * to fail withdraws the others, which then have nothing to report.
 */
static int settle_part(void *arg, size_t turn, struct error *err)
{
    struct upload *upload = arg;
    _Atomic bool *withdrawn = &upload->shipment->withdrawn;

    pthread_mutex_lock(&upload->lock);
    unsigned index = count_parts(upload) - 1 - (unsigned)turn;
    while (upload->parts[index].parcel)
        pthread_cond_wait(&upload->changed, &upload->lock);
    bool is_wanted = upload->parts[index].state != PART_GOOD && !*withdrawn;
    int rc = is_wanted ? send_part(upload, index, false, err) : 0;
    pthread_mutex_unlock(&upload->lock);
    return rc < 0 && !atomic_exchange(withdrawn, true) ? error_wrap(err, "part %u", index + 1) : 0;
}

static void end_early_sending(struct upload *upload)
{
    gang_dismiss(upload->gang);
    upload->gang = NULL;
}

static int send_and_commit(struct upload *upload, const struct attributes *attributes,
                           struct stored *out, struct error *err)
{
    pthread_mutex_lock(&upload->lock);
    unsigned count = count_parts(upload);
    int rc = make_room(upload, count) ? begin(upload, false, err) : error_no_memory(err);
    pthread_mutex_unlock(&upload->lock);
    if (rc == 0)
        rc = gang_run(upload->shipment->ufs, count, settle_part, upload, err);
    if (rc < 0)
        return rc;

    end_early_sending(upload); /* a part beyond the end may still be on its way */
    const struct completion completion = {upload->size, attributes, upload->receipts, count};
    rc = upload->ops->commit(upload->shipment, &completion, out, err);
    if (rc == 0) {
        upload->stage = STAGE_UNBEGUN;
        (void)unlink(upload->shipment->config.journal);
    }
    return rc;
}

static void discard(struct upload *upload)
{
    struct shipment *shipment = upload->shipment;
    struct error err;

    shipment->withdrawn = true;
    end_early_sending(upload);
    shipment->withdrawn = false;
    reset_parts_from(upload, 0);
    if (upload->stage == STAGE_UNBEGUN)
        return;
    upload->stage = STAGE_UNBEGUN;
    int rc = upload->ops->abort(shipment, &err);
    if (change_outcome(shipment->ufs, shipment->config.path, rc, &err) < 0)
        log_warn("an unfinished upload stays in the store: %s", err.text);
    else
        (void)unlink(shipment->config.journal);
}

static int publish(struct upload *upload, uint64_t size, const struct attributes *attributes,
                   struct stored *out, struct error *err)
{
    struct shipment *shipment = upload->shipment;

    if (size > ufs_file_bytes_max(shipment->ufs))
        return error_set(err, -EFBIG, "the store holds no file of over %" PRIu64 " bytes",
                         ufs_file_bytes_max(shipment->ufs));
    pthread_mutex_lock(&upload->lock);
    upload->is_late = true;
    resize(upload, size);
    pthread_mutex_unlock(&upload->lock);
    if (upload->ops->put && size <= upload->limits.bytes)
        return upload->ops->put(shipment, size, out, err);

    int rc = send_and_commit(upload, attributes, out, err);
    if (rc != -ERESTART)
        return rc;
    log_info("%s: sending all of it again: %s", shipment->config.path, err->text);
    discard(upload);
    return send_and_commit(upload, attributes, out, err);
}

int upload_publish(struct upload *upload, uint64_t size, const struct attributes *attributes,
                   struct stored *out, struct error *err)
{
    int rc = publish(upload, size, attributes, out, err);

    return change_outcome(upload->shipment->ufs, upload->shipment->config.path, rc, err);
}

int upload_create(struct ufs *ufs, const struct upload_config *config, struct upload **out,
                  struct error *err)
{
    int rc = ufs_check_name(ufs, config->path, err);

    if (rc < 0)
        return rc;
    const struct upload_ops *ops = ufs->ops->change->upload;
    size_t path_size = strlen(config->path) + 1;
    size_t journal_size = strlen(config->journal) + 1;
    struct upload *upload = calloc(1, sizeof *upload);
    struct shipment *shipment = calloc(1, ops->shipment_size + path_size + journal_size);
    if (!upload || !shipment) {
        free(upload);
        free(shipment);
        return change_outcome(ufs, config->path, error_no_memory(err), err);
    }
    char *strings = (char *)shipment + ops->shipment_size;
    shipment->ufs = ufs;
    shipment->config.fd = config->fd;
    shipment->config.path = memcpy(strings, config->path, path_size);
    shipment->config.journal = memcpy(strings + path_size, config->journal, journal_size);
    *upload =
        (struct upload){.ops = ops, .shipment = shipment, .limits = ufs->ops->change->limits(ufs)};
    upload->part_bytes = upload->limits.bytes;
    struct stat status;
    if (fstat(config->fd, &status) == 0)
        resize(upload, (uint64_t)status.st_size);
    pthread_mutex_init(&upload->lock, NULL);
    pthread_cond_init(&upload->changed, NULL);
    *out = upload;
    return 0;
}

void upload_free(struct upload *upload)
{
    if (!upload)
        return;
    pthread_mutex_lock(&upload->lock);
    upload->is_late = true;
    pthread_mutex_unlock(&upload->lock);
    discard(upload);
    for (unsigned i = 0; i < upload->capacity; i++)
        free(upload->receipts[i]);
    pthread_cond_destroy(&upload->changed);
    pthread_mutex_destroy(&upload->lock);
    free(upload->receipts);
    free(upload->parts);
    free(upload->shipment);
    free(upload);
}

int upload_abort_left(struct ufs *ufs, const char *journal, struct error *err)
{
    const struct source *source = ufs->source;
    struct journal left;

    int rc = journal_read(journal, &left, err);
    if (rc == -ENODATA) /* it can tell nobody anything */
        return unlink(journal) < 0 ? error_sys(err, -errno, "cannot remove %s", journal) : 0;
    if (rc < 0)
        return rc;
    if (!ufs->ops->change || !source->settings.rw || strcmp(left.store, source->store) != 0 ||
        !path_is_valid(left.path) || !path_below(source->prefix, left.path))
        return error_set(err, -ENXIO, "%s is of another source", journal);
    rc = opener_await(ufs->opener, err)
             ?: ufs->ops->change->upload->abort_left(ufs, left.path, left.token, err);
    if (rc == 0)
        (void)unlink(journal);
    return change_outcome(ufs, left.path, rc, err);
}
