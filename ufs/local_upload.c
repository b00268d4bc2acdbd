/*
 * Uploads to a directory source. Parts are copied into a temporary file in the target's folder,
 * which has no name where the filesystem allows, and which is synced and renamed at the end.
 *
 * Any failure to write spoils the whole temporary: the kernel reports a failed writeback once, to
 * whichever part asks first, and an errand that was given up may still write.
 */
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/proc.h"
#include "base/text.h"
#include "ufs/change_backend.h"
#include "ufs/journal.h"
#include "ufs/local.h"

#define CHUNK_BYTES MIB
#define MODE_DEFAULT 0644

/* An errand that is left behind keeps it alive. It changes only under a hold. */
struct temporary {
    _Atomic unsigned users;
    int source; /* the local file */
    int fd;
    struct place place;
    bool is_named; /* or about to be; the journal says so too */
};

struct local_shipment {
    struct shipment shipment;
    struct temporary *temporary;
    _Atomic bool is_spoilt;
};

struct step {
    struct errand errand;
    int (*run)(struct step *step, struct error *err);
    const struct local_shipment *shipment; /* only under a hold */
    struct temporary *temporary;

    uint64_t offset, end; /* of a part, or of the whole file */
    struct attributes attributes;
    struct stat status; /* of what was published */
};

static struct local_shipment *local_shipment_of(struct shipment *shipment)
{
    return CONTAINER_OF(shipment, struct local_shipment, shipment);
}

static void drop(struct temporary *temporary)
{
    const int fds[] = {temporary->source, temporary->fd, temporary->place.folder};

    if (--temporary->users > 0)
        return;
    for (size_t i = 0; i < ARRAY_SIZE(fds); i++)
        if (fds[i] >= 0)
            close(fds[i]);
    free(temporary);
}

static int run_step(struct errand *errand, struct error *err)
{
    struct step *step = CONTAINER_OF(errand, struct step, errand);

    int rc = lane_hold(errand->job, err);
    if (rc < 0)
        return rc;
    step->temporary = step->shipment->temporary;
    step->temporary->users++;
    lane_release(errand->job);
    rc = step->run(step, err);
    drop(step->temporary);
    return rc;
}

static int take_step(struct local_shipment *local, struct step *step, struct error *err)
{
    step->errand.run = run_step;
    step->shipment = local;
    return errand_run(local->shipment.ufs, local->shipment.config.path, &step->errand, sizeof *step,
                      err);
}

/* Comes before the temporary gets its name. */
static int announce_name(struct step *step, struct error *err)
{
    const struct place *place = &step->temporary->place;
    char below[PATH_LENGTH_MAX + 1];
    char path[PATH_LENGTH_MAX + 1];

    int length = snprintf(below, sizeof below, "%.*s%s",
                          (int)(path_name(place->path) - place->path), place->path, place->name);
    int rc = lane_hold(step->errand.job, err);
    if (rc < 0)
        return rc;
    const struct shipment *shipment = &step->shipment->shipment;
    const struct source *source = shipment->ufs->source;
    if (length > PATH_LENGTH_MAX || path_join(path, source->prefix, below) < 0)
        rc = tree_change_error(-ENAMETOOLONG, err);
    else
        journal_write(shipment->config.journal, source->store, path, "");
    step->temporary->is_named = rc == 0;
    lane_release(step->errand.job);
    return rc;
}

/* Gives the temporary a descriptor, or closes it if the errand has been given up. */
static int hand_over(struct step *step, const struct place *place, int fd, struct error *err)
{
    int rc = lane_hold(step->errand.job, err);

    if (rc < 0) {
        close(place ? place->folder : fd);
        return rc;
    }
    if (place)
        step->temporary->place = *place;
    else
        step->temporary->fd = fd;
    lane_release(step->errand.job);
    return 0;
}

static int run_begin(struct step *step, struct error *err)
{
    struct place place;
    int fd = -1;

    int rc = tree_find_place(step->errand.tree, step->errand.path, true, &place, err);
    if (rc < 0)
        return rc;
    tree_name_temporary(place.name);
    if (hand_over(step, &place, -1, err) < 0)
        return err->code;
    if (access("/proc/self/fd", X_OK) == 0) /* through which it gets its name */
        fd = openat(place.folder, ".", O_WRONLY | O_TMPFILE | O_CLOEXEC, 0600);
    if (fd >= 0)
        return hand_over(step, NULL, fd, err);

    if (announce_name(step, err) < 0)
        return err->code;
    fd = openat(place.folder, place.name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return tree_change_error(-errno, err);
    rc = hand_over(step, NULL, fd, err);
    if (rc < 0)
        (void)unlinkat(place.folder, place.name, 0);
    return rc;
}

static int begin(struct shipment *shipment, bool is_early, struct error *err)
{
    struct local_shipment *local = local_shipment_of(shipment);
    struct temporary *temporary = malloc(sizeof *temporary);

    if (!temporary)
        return error_no_memory(err);
    *temporary = (struct temporary){.users = 1, .fd = -1, .place.folder = -1};
    temporary->source = fcntl(shipment->config.fd, F_DUPFD_CLOEXEC, 0);
    local->temporary = temporary;
    local->is_spoilt = false;
    int rc = temporary->source < 0 ? tree_change_error(-errno, err)
                                   : take_step(local, &(struct step){.run = run_begin}, err);
    if (rc < 0) {
        if (temporary->is_named)
            (void)unlink(shipment->config.journal);
        drop(temporary);
    }
    return rc;
}

/* As copy_file_range(), which clones or copies on the server where it can, but works anywhere. */
static ssize_t copy_some(const struct temporary *temporary, off_t offset, size_t size,
                         char **buffer)
{
    off_t from = offset, to = offset;

    if (!*buffer) {
        ssize_t copied = copy_file_range(temporary->source, &from, temporary->fd, &to, size, 0);
        if (copied > 0 || (copied < 0 && errno != EXDEV && !local_means_not_allowed(errno)))
            return copied;
        if (!(*buffer = malloc(CHUNK_BYTES)))
            return -1;
    }
    ssize_t got = pread(temporary->source, *buffer, size, offset);
    return got > 0 ? pwrite(temporary->fd, *buffer, (size_t)got, offset) : got;
}

/*
 * A part that is all a hole stays one. This moves the offset of the local file's descriptor, which
 * is only ever used by offset.
 */
static bool keep_hole(const struct step *step)
{
    const struct temporary *temporary = step->temporary;
    off_t offset = (off_t)step->offset, end = (off_t)step->end;
    struct stat status;

    off_t data = lseek(temporary->source, offset, SEEK_DATA);
    if (data < 0 && errno == ENXIO && fstat(temporary->source, &status) == 0)
        data = status.st_size;
    if (data < end || fstat(temporary->fd, &status) < 0)
        return false;
    return status.st_size <= offset ||
           fallocate(temporary->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset,
                     end - offset) == 0;
}

/* Waits for the part's writeback, so that the last sync is short and within the deadline. */
static int run_send(struct step *step, struct error *err)
{
    const unsigned all =
        SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER;
    char *buffer = NULL;
    int rc = 0;

    if (keep_hole(step))
        return 0;
    for (uint64_t at = step->offset; rc == 0 && at < step->end;) {
        ssize_t size =
            copy_some(step->temporary, (off_t)at, MIN(step->end - at, CHUNK_BYTES), &buffer);
        if (size < 0)
            rc = tree_change_error(-errno, err);
        else if (size == 0)
            rc = error_set(err, -ENODATA, "cannot read the local file: it has shrunk");
        else
            rc = errand_go_on(&step->errand, err);
        at += (uint64_t)size;
    }
    free(buffer);
    if (rc == 0 && step->end - step->offset >= CHUNK_BYTES &&
        sync_file_range(step->temporary->fd, (off_t)step->offset, (off_t)(step->end - step->offset),
                        all) < 0 &&
        !local_means_not_allowed(errno))
        rc = tree_change_error(-errno, err);
    return rc;
}

static int send_part(struct shipment *shipment, struct parcel *parcel, struct error *err)
{
    struct local_shipment *local = local_shipment_of(shipment);
    struct step step = {
        .run = run_send, .offset = parcel->offset, .end = parcel->offset + parcel->length};

    if (local->is_spoilt) /* commit() says so; an error from here might hide the cause */
        return 0;
    int rc = take_step(local, &step, err);
    if (rc == 0)
        tally(&ufs_meter(shipment->ufs)->sent_bytes, parcel->length);
    if (rc < 0 && rc != -ENODATA)
        local->is_spoilt = true;
    return rc;
}

/* As far as it can. Capabilities and security labels are not for new bytes to inherit. */
static void copy_xattrs(const struct place *target, int fd)
{
    int old = openat(target->folder, target->name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    char *names = old < 0 ? NULL : malloc(XATTR_LIST_MAX + XATTR_SIZE_MAX);
    ssize_t length = names ? flistxattr(old, names, XATTR_LIST_MAX) : 0;

    for (ssize_t at = 0; at < length; at += (ssize_t)strlen(names + at) + 1) {
        const char *name = names + at;
        char *value = names + XATTR_LIST_MAX;
        if (!text_starts_with(name, "user.") && !text_starts_with(name, "system."))
            continue;
        ssize_t size = fgetxattr(old, name, value, XATTR_SIZE_MAX);
        if (size >= 0)
            (void)fsetxattr(fd, name, value, (size_t)size, 0);
    }
    free(names);
    if (old >= 0)
        close(old);
}

/* What was not given comes from the file that is replaced. */
static int give_attributes(const struct step *step, const struct place *target, struct error *err)
{
    struct attributes attributes = step->attributes;
    struct stat old;

    if (fstatat(target->folder, target->name, &old, AT_SYMLINK_NOFOLLOW) < 0)
        old = (struct stat){.st_mode = MODE_DEFAULT, .st_uid = (uid_t)-1, .st_gid = (gid_t)-1};
    else if (S_ISREG(old.st_mode))
        copy_xattrs(target, step->temporary->fd);
    else if (S_ISDIR(old.st_mode))
        return tree_change_error(-EISDIR, err);
    else
        return error_set(err, -EEXIST, "something that the mount does not show has this name");

    attributes.mode = attributes.given & ATTRIBUTE_MODE ? attributes.mode : old.st_mode;
    attributes.uid = attributes.given & ATTRIBUTE_UID ? attributes.uid : old.st_uid;
    attributes.gid = attributes.given & ATTRIBUTE_GID ? attributes.gid : old.st_gid;
    attributes.given |= ATTRIBUTE_MODE | ATTRIBUTE_UID | ATTRIBUTE_GID;
    return local_apply(step->temporary->fd, &attributes, true, err);
}

/* The temporary, or its folder, has been removed. */
static int lost_if_gone(int code, struct error *err)
{
    if (code == -ENOENT || code == -ESTALE)
        return error_set(err, -ERESTART, "its temporary file is gone");
    return tree_change_error(code, err);
}

static int give_name(struct step *step, struct error *err)
{
    const struct temporary *temporary = step->temporary;
    const struct place *place = &temporary->place;

    if (announce_name(step, err) < 0)
        return err->code;
    if (linkat(AT_FDCWD, proc_fd_path(temporary->fd).text, place->folder, place->name,
               AT_SYMLINK_FOLLOW) < 0)
        return lost_if_gone(-errno, err);
    return 0;
}

/* The name comes before the sync, which is what makes the count of links durable. */
static int commit_to(struct step *step, const struct place *target, struct error *err)
{
    const struct temporary *temporary = step->temporary;
    const struct place *place = &temporary->place;

    if (ftruncate(temporary->fd, (off_t)step->end) < 0)
        return lost_if_gone(-errno, err);
    if ((!temporary->is_named && give_name(step, err) < 0) ||
        give_attributes(step, target, err) < 0)
        return err->code;
    if (fsync(temporary->fd) < 0)
        return lost_if_gone(-errno, err);
    if (errand_go_on(&step->errand, err) < 0)
        return err->code;
    if (renameat(place->folder, place->name, target->folder, target->name) < 0)
        return lost_if_gone(-errno, err);
    if (fstat(temporary->fd, &step->status) < 0) /* the rename has moved its change time */
        return tree_change_error(-errno, err);
    return local_sync_folder(target->folder, err);
}

/* The path is followed anew, because its folder may have been replaced since the beginning. */
static int run_commit(struct step *step, struct error *err)
{
    struct place target;

    int rc = tree_find_place(step->errand.tree, step->errand.path, true, &target, err);
    if (rc < 0)
        return rc;
    rc = commit_to(step, &target, err);
    close(target.folder);
    return rc;
}

static int commit(struct shipment *shipment, const struct completion *completion,
                  struct stored *out, struct error *err)
{
    struct local_shipment *local = local_shipment_of(shipment);
    struct step step = {
        .run = run_commit, .end = completion->size, .attributes = *completion->attributes};

    if (local->is_spoilt)
        return error_set(err, -ERESTART, "a part could not be written");
    int rc = take_step(local, &step, err);
    if (rc == 0) {
        local_describe(shipment->ufs, &step.status, out);
        drop(local->temporary);
    }
    return rc;
}

static int remove_name(const struct place *place, struct error *err)
{
    if (unlinkat(place->folder, place->name, 0) < 0 && errno != ENOENT && errno != ESTALE)
        return tree_change_error(-errno, err);
    return 0;
}

static int run_abort(struct step *step, struct error *err)
{
    return remove_name(&step->temporary->place, err);
}

static int abort_shipment(struct shipment *shipment, struct error *err)
{
    struct local_shipment *local = local_shipment_of(shipment);
    int rc = 0;

    if (local->temporary->is_named)
        rc = take_step(local, &(struct step){.run = run_abort}, err);
    drop(local->temporary);
    return rc;
}

static int run_abort_left(struct errand *errand, struct error *err)
{
    struct place place;

    int rc = tree_find_place(errand->tree, errand->path, false, &place, err);
    if (rc < 0)
        return rc == -ENOENT || rc == -ENOTDIR ? 0 : rc;
    rc = remove_name(&place, err);
    close(place.folder);
    return rc;
}

static int abort_left(struct ufs *ufs, const char *path, const char *token, struct error *err)
{
    struct errand errand = {.run = run_abort_left};

    if (!tree_is_temporary(path_name(path)))
        return error_set(err, -EIO, "the journal names no temporary file");
    return errand_run(ufs, path, &errand, sizeof errand, err);
}

const struct upload_ops local_upload_ops = {
    .shipment_size = sizeof(struct local_shipment),
    .begin = begin,
    .send = send_part,
    .commit = commit,
    .abort = abort_shipment,
    .abort_left = abort_left,
};
