/*
 * Names and directories in a bucket. A directory lasts only while a key lies under it, so one that
 * is to be empty gets a marker: an empty object whose key ends in a slash.
 */
#include "ufs/s3_change.h"

#include <string.h>

#include "base/text.h"

/* A marker, a name, that name as a directory, and one more. */
#define GLANCE_KEYS 4

struct removal {
    struct ufs *ufs;
    const char *key;
};

/* What the first keys under a folder show. */
struct glance {
    const char *folder;
    const char *leaving; /* a name that does not count, or NULL */
    bool has_marker;
    bool has_others;
};

static int check_name(const char *key, struct error *err)
{
    if (strlen(key) > S3_KEY_LENGTH_MAX)
        return error_set(err, -ENAMETOOLONG, "a key has %d bytes at most", S3_KEY_LENGTH_MAX);
    return text_is_utf8(key) ? 0 : error_set(err, -EILSEQ, "a key must be in UTF-8");
}

static bool is_marker_of(const char *folder, const char *key)
{
    return text_starts_with(key, folder) && strcmp(key + strlen(folder), "/") == 0;
}

static int glance_at_page(void *arg, const struct s3_page *page, struct error *err)
{
    struct glance *glance = arg;
    const char *leaving = glance->leaving;

    for (size_t i = 0; i < page->count; i++) {
        const char *key = page->items[i].key;

        if (is_marker_of(glance->folder, key))
            glance->has_marker = true;
        else if (!leaving || (strcmp(key, leaving) != 0 && !is_marker_of(leaving, key)))
            glance->has_others = true;
    }
    return glance->has_others;
}

/* A page may be short and yet not be the last. */
static int take_glance(struct ufs *ufs, struct glance *glance, struct error *err)
{
    const struct paging wanted = {.path = glance->folder, .max_keys = GLANCE_KEYS};

    return s3_paging_visit(&wanted, ufs, glance_at_page, glance, err);
}

int s3_check_empty(struct ufs *ufs, const char *folder, bool *has_marker, struct error *err)
{
    struct glance glance = {folder};

    int rc = take_glance(ufs, &glance, err);
    *has_marker = glance.has_marker;
    return rc == 0 && glance.has_others
               ? error_set(err, -ENOTEMPTY, "there are keys under %.300s/", folder)
               : rc;
}

/* Sets `is_marked` if the folder has a marker by the end. */
static int keep_folder(struct ufs *ufs, const char *folder, const char *leaving, bool *is_marked,
                       struct error *err)
{
    struct glance glance = {folder, leaving};

    int rc = take_glance(ufs, &glance, err);
    *is_marked = glance.has_marker || !glance.has_others;
    if (rc == 0 && !glance.has_marker && !glance.has_others)
        rc = s3_put_marker(ufs, folder, err);
    return rc < 0 ? error_wrap(err, "keeping the directory above it") : 0;
}

/*
 * The first look keeps the directory from vanishing even for a moment. The second is for when the
 * keys that it saw are being removed at the same time.
 */
int s3_vacate(struct ufs *ufs, const char *path, int (*remove)(void *arg, struct error *err),
              void *arg, struct error *err)
{
    char folder[PATH_LENGTH_MAX + 1];
    const char *name = path_name(path);
    bool is_marked;

    if (name == path) /* a bucket needs no keys */
        return remove(arg, err);
    (void)snprintf(folder, sizeof folder, "%.*s", (int)(name - path) - 1, path);
    int rc = keep_folder(ufs, folder, path, &is_marked, err);
    if (rc == 0)
        rc = remove(arg, err);
    return rc < 0 || is_marked ? rc : keep_folder(ufs, folder, NULL, &is_marked, err);
}

static int remove_key(void *arg, struct error *err)
{
    const struct removal *removal = arg;

    return s3_delete(removal->ufs, removal->key, NULL, err);
}

static int remove_file(struct ufs *ufs, const char *path, struct error *err)
{
    if (strlen(path) > S3_KEY_LENGTH_MAX)
        return 0;
    return s3_vacate(ufs, path, remove_key, &(struct removal){ufs, path}, err);
}

static int remove_directory(struct ufs *ufs, const char *path, struct error *err)
{
    char marker[S3_KEY_LENGTH_MAX + 1];
    bool has_marker;

    if (snprintf(marker, sizeof marker, "%s/", path) > S3_KEY_LENGTH_MAX)
        return 0;
    int rc = s3_check_empty(ufs, path, &has_marker, err);
    return rc < 0 ? rc : s3_vacate(ufs, path, remove_key, &(struct removal){ufs, marker}, err);
}

static int make_directory(struct ufs *ufs, const char *path, const struct attributes *attributes,
                          struct stored *out, struct error *err)
{
    *out->version = '\0';
    out->entry = ufs_directory_entry("");
    out->entry.version = out->version;
    return s3_put_marker(ufs, path, err);
}

static struct part_limits limits(const struct ufs *ufs)
{
    return *ufs_part_limits(ufs);
}

static bool versions_match(const char *one, const char *other)
{
    return strcmp(one, other) == 0;
}

const struct change_ops s3_change_ops = {
    .limits = limits,
    .versions_match = versions_match,
    .check_name = check_name,
    .make_directory = make_directory,
    .remove_file = remove_file,
    .remove_directory = remove_directory,
    .move = s3_move,
    .upload = &s3_upload_ops,
};
