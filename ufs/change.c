/* What is the same for the changes to every kind of under-store. */
#include <string.h>
#include <sys/stat.h>

#include "ufs/await.h"
#include "ufs/change_backend.h"
#include "ufs/opener.h"

int change_outcome(const struct ufs *ufs, const char *path, int rc, struct error *err)
{
    if (rc == 0)
        return 0;
    if (rc == -ERESTART || rc == -EBADMSG || rc == -ENODATA || rc == -ENOSYS)
        err->code = -EIO;
    return ufs_blame(ufs, path, err);
}

static int check_path(const struct ufs *ufs, const char *path, bool may_be_top, struct error *err)
{
    const char *below = path_below(ufs->source->prefix, path);

    if (!ufs->ops->change || !ufs->source->settings.rw)
        return error_set(err, -EROFS, "the source is read-only");
    if (strlen(path) > PATH_LENGTH_MAX || strlen(path_name(path)) > NAME_LENGTH_MAX)
        return error_set(err, -ENAMETOOLONG, "a name has %d bytes at most, and a path %d",
                         NAME_LENGTH_MAX, PATH_LENGTH_MAX);
    if (!below || !path_is_valid(path))
        return error_set(err, -EACCES, "it lies outside the source");
    if (!*below && !may_be_top)
        return error_set(err, -EPERM, "it is the top of the source");
    return opener_await(ufs->opener, err);
}

bool ufs_keeps_attributes(const struct ufs *ufs)
{
    return ufs->ops->change && ufs->ops->change->set_attributes;
}

uint64_t ufs_file_bytes_max(const struct ufs *ufs)
{
    if (!ufs->ops->change)
        return 0;
    const struct part_limits limits = ufs->ops->change->limits(ufs);
    return MIN(limits.bytes_max * limits.count_max, FILE_BYTES_MAX);
}

int ufs_check_name(const struct ufs *ufs, const char *path, struct error *err)
{
    int rc = check_path(ufs, path, false, err);

    if (rc == 0)
        rc = ufs->ops->change->check_name(path, err);
    return change_outcome(ufs, path, rc, err);
}

int ufs_confirm(struct ufs *ufs, const char *path, const char *version, struct error *err)
{
    struct writer entries;
    struct entry entry;

    int rc = check_path(ufs, path, false, err);
    if (rc < 0)
        return change_outcome(ufs, path, rc, err);
    rc = ufs_await_query(ufs, ufs->ops->stat_file, QUERY_STAT, path, &entries, err);
    struct reader reader = reader_over(entries.data, entries.size);
    if (rc == -ENOENT)
        rc = err->code = -ESTALE;
    else if (rc == 0 && (!entry_get(&reader, &entry) || !S_ISREG(entry.mode) ||
                         !ufs->ops->change->versions_match(entry.version, version)))
        rc = change_outcome(ufs, path, error_set(err, -ESTALE, "it has changed"), err);
    writer_free(&entries);
    return rc;
}

int ufs_set_attributes(struct ufs *ufs, const char *path, const char *version,
                       const struct attributes *attributes, struct stored *out, struct error *err)
{
    int rc = check_path(ufs, path, true, err);

    if (rc == 0 && !ufs_keeps_attributes(ufs))
        rc = error_set(err, -EPERM, "the store keeps no owners, modes or times");
    if (rc == 0)
        rc = ufs->ops->change->set_attributes(ufs, path, version, attributes, out, err);
    return change_outcome(ufs, path, rc, err);
}

int ufs_make_directory(struct ufs *ufs, const char *path, const struct attributes *attributes,
                       struct stored *out, struct error *err)
{
    int rc = ufs_check_name(ufs, path, err);

    if (rc < 0)
        return rc;
    rc = ufs->ops->change->make_directory(ufs, path, attributes, out, err);
    return change_outcome(ufs, path, rc, err);
}

int ufs_remove_file(struct ufs *ufs, const char *path, struct error *err)
{
    int rc = check_path(ufs, path, false, err);

    if (rc == 0)
        rc = ufs->ops->change->remove_file(ufs, path, err);
    return change_outcome(ufs, path, rc, err);
}

int ufs_remove_directory(struct ufs *ufs, const char *path, struct error *err)
{
    int rc = check_path(ufs, path, false, err);

    if (rc == 0)
        rc = ufs->ops->change->remove_directory(ufs, path, err);
    return change_outcome(ufs, path, rc, err);
}

int ufs_move(struct ufs *ufs, struct ufs_move *move, struct error *err)
{
    int rc = ufs_check_name(ufs, move->to, err);

    if (rc < 0)
        return rc;
    rc = check_path(ufs, move->from, false, err);
    if (rc < 0)
        return change_outcome(ufs, move->from, rc, err);

    const char *below = path_below(move->from, move->to);
    if (!below)
        rc = ufs->ops->change->move(ufs, move, err);
    else if (*below)
        rc = error_set(err, -EINVAL, "that lies under it");
    else
        move->arrived(move);
    if (rc < 0)
        error_wrap(err, "moving it to %.300s", move->to);
    return change_outcome(ufs, move->from, rc, err);
}
