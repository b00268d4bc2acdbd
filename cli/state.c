#include "cli/state.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/formats.h"
#include "base/proc.h"
#include "base/scarcity.h"
#include "base/text.h"

#define STATE_FLAG "--state-dir"
#define STAGING_FLAG "--staging-dir"
#define SYSTEM_ROOT "/var/lib/warmfs"
#define USER_ROOT "/var/tmp/warmfs-%u"
#define IDENTITY_IN_ESTATE "identity"
#define IDENTITY_KIND "warmfs identity "
#define IDENTITY_FORMAT 1
#define IDENTITY_LEAD IDENTITY_KIND "1: "
#define IDENTITY_DIGITS 16
#define REMOVED_MARK " (deleted)"
#define NAME_BYTES 200
#define NAMESAKES_MAX 1000

/* A daemon that has just been unmounted holds its folder for a moment more. */
#define HANDOVER_MS 3000

static int make_folders(const char *path, const char *flag, struct error *err)
{
    char partial[PATH_MAX];

    if (snprintf(partial, sizeof partial, "%s/", path) >= (int)sizeof partial)
        return error_sys(err, -ENAMETOOLONG, "cannot make the folder of %s", flag);
    for (char *slash = partial; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        if (mkdir(partial, slash[1] ? 0755 : 0700) < 0 && errno != EEXIST)
            return error_set(err, -errno, "cannot make %s (%s); give another %s", partial,
                             strerror(errno), flag);
        *slash = '/';
    }
    return 0;
}

/* Anyone may have got to /var/tmp first. */
static int check_private(const char *root, struct error *err)
{
    struct stat status;

    if (lstat(root, &status) < 0 || !S_ISDIR(status.st_mode) || status.st_uid != geteuid() ||
        (status.st_mode & (S_IRWXG | S_IRWXO)))
        return error_set(
            err, -EACCES,
            "%s is not this user's private folder; remove it, or set WARMFS_STATE_ROOT", root);
    return 0;
}

static int find_root(char root[PATH_MAX], struct error *err)
{
    const char *chosen = getenv("WARMFS_STATE_ROOT");

    if (chosen && *chosen) {
        (void)snprintf(root, PATH_MAX, "%s", chosen);
        return make_folders(root, STATE_FLAG, err);
    }
    (void)snprintf(root, PATH_MAX, SYSTEM_ROOT);
    if (geteuid() == 0 && make_folders(root, STATE_FLAG, err) == 0 && access(root, W_OK) == 0)
        return 0;

    (void)snprintf(root, PATH_MAX, USER_ROOT, geteuid());
    int rc = make_folders(root, STATE_FLAG, err);
    return rc < 0 ? rc : check_private(root, err);
}

/* LMDB's shared map and locks are not safe on these. */
static bool is_remote(const char *path)
{
    static const unsigned long types[] = {
        NFS_SUPER_MAGIC,       SMB_SUPER_MAGIC,         0xFF534D42 /* CIFS */,
        0xFE534D42 /* SMB2 */, 0x00C36400 /* Ceph */,   0x0BD00BD0 /* Lustre */,
        0x47504653 /* GPFS */, 0x19830326 /* BeeGFS */,
    };
    struct statfs filesystem;

    if (statfs(path, &filesystem) < 0)
        return false;
    for (size_t i = 0; i < ARRAY_SIZE(types); i++)
        if ((uint32_t)filesystem.f_type == types[i])
            return true;
    return false;
}

static int lock_folder(const char *path, const char *flag, struct state_dir *out, struct error *err)
{
    out->lock = realpath(path, out->path) ? open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    if (out->lock < 0)
        return error_sys(err, -errno, "cannot use %s as %s", path, flag);
    if (flock(out->lock, LOCK_EX | LOCK_NB) == 0)
        return 0;
    int rc = errno == EWOULDBLOCK
                 ? error_set(err, -EBUSY, "another warmfs uses %s; give another %s", path, flag)
                 : error_sys(err, -errno, "cannot lock %s", path);
    state_dir_release(out);
    return rc;
}

static int try_claim(const char *path, struct state_dir *out, struct error *err)
{
    if (make_folders(path, STATE_FLAG, err) < 0)
        return err->code;
    if (is_remote(path))
        return error_set(err, -EINVAL, "%s is on a network filesystem; give a local --state-dir",
                         path);
    return lock_folder(path, STATE_FLAG, out, err);
}

static int try_claim_staging(const char *path, struct state_dir *out, struct error *err)
{
    if (make_folders(path, STAGING_FLAG, err) < 0)
        return err->code;
    return lock_folder(path, STAGING_FLAG, out, err);
}

/* Two subjects may get the same name; the lock keeps them apart. */
static void name_after(char name[NAME_BYTES], const char *role, const char *subject)
{
    (void)snprintf(name, NAME_BYTES, "%s-%s", role, subject + strspn(subject, "/"));
    for (char *at = name; *at; at++)
        if (!isalnum((unsigned char)*at) && *at != '.' && *at != '_')
            *at = '-';
}

static int claim_below(const char *root, const char *role, const char *subject,
                       int (*claim)(const char *path, struct state_dir *out, struct error *err),
                       struct state_dir *out, struct error *err)
{
    char name[NAME_BYTES];
    char path[PATH_MAX + NAME_BYTES + 16];
    int rc = -EBUSY;

    name_after(name, role, subject);
    for (int number = 1; rc == -EBUSY && number <= NAMESAKES_MAX; number++) {
        (void)snprintf(path, sizeof path, number == 1 ? "%s/%s" : "%s/%s.%d", root, name, number);
        rc = claim(path, out, err);
    }
    return rc;
}

static int claim_own(const char *role, const char *subject, struct state_dir *out,
                     struct error *err)
{
    char root[PATH_MAX];

    if (find_root(root, err) < 0)
        return err->code;
    return claim_below(root, role, subject, try_claim, out, err);
}

int state_claim_staging(const char *given, const struct state_dir *state, const char *mount_point,
                        struct state_dir *out, struct error *err)
{
    char path[PATH_MAX + 16];

    (void)snprintf(path, sizeof path, "%s/staging", state->path);
    out->lock = -1;
    int rc = given ? claim_below(given, "mount", mount_point, try_claim_staging, out, err)
                   : try_claim_staging(path, out, err);
    if (rc == 0 && path_below(mount_point + 1, out->path + 1))
        rc = error_set(err, -EINVAL, "%s lies in the mount point; give another " STAGING_FLAG,
                       out->path);
    return rc;
}

int state_dir_claim(const char *given, const char *role, const char *subject, struct state_dir *out,
                    struct error *err)
{
    int64_t end_ms = clock_now_ms() + HANDOVER_MS;

    out->lock = -1;
    if (!given)
        return claim_own(role, subject, out, err);
    int rc;
    while ((rc = try_claim(given, out, err)) == -EBUSY && clock_now_ms() < end_ms)
        clock_sleep_ms(20);
    return rc;
}

int state_dir_keep(const struct state_dir *state, struct estate *estate, const char *name,
                   struct error *err)
{
    return estate_put(estate, name, state->lock, err);
}

int state_dir_take(struct estate *estate, const char *name, struct state_dir *out,
                   struct error *err)
{
    struct stat status;
    char flag[32];

    (void)snprintf(flag, sizeof flag, "--%s", name);
    out->lock = estate_get(estate, name);
    if (out->lock < 0)
        return error_sys(err, out->lock, "cannot take over %s", flag);
    ssize_t length = readlink(proc_fd_path(out->lock).text, out->path, sizeof out->path - 1);
    if (length < 0 || fstat(out->lock, &status) < 0)
        return error_sys(err, -errno, "cannot take over %s", flag);
    out->path[length] = '\0';
    if (status.st_nlink > 0 || (size_t)length <= strlen(REMOVED_MARK))
        return 0;

    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%.*s", (int)((size_t)length - strlen(REMOVED_MARK)),
                   out->path);
    state_dir_release(out);
    return make_folders(path, flag, err) < 0 ? err->code : lock_folder(path, flag, out, err);
}

void state_dir_release(struct state_dir *state)
{
    if (state->lock >= 0)
        close(state->lock);
    state->lock = -1;
}

/* Whole or not at all. The folder's lock keeps others from doing the same. Returns an errno. */
static int write_identity(const char *file, const char *text)
{
    char draft[PATH_MAX + 32];

    (void)snprintf(draft, sizeof draft, "%s.new", file);
    int fd = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    bool is_written =
        fd >= 0 && dprintf(fd, "%s", text) > 0 && fsync(fd) == 0 && rename(draft, file) == 0;
    int code = is_written ? 0 : errno;
    if (fd >= 0)
        close(fd);
    (void)unlink(draft);
    return code;
}

/* One for which the disk has no room goes from heir to heir, until one of them can write it. */
static int create_identity(const char *file, struct estate *estate, char **text, struct error *err)
{
    size_t size;
    uint64_t id;

    if (estate_get_bytes(estate, IDENTITY_IN_ESTATE, text, &size, err) < 0) {
        if (getentropy(&id, sizeof id) < 0)
            return error_sys(err, -errno, "cannot get random bytes");
        if (asprintf(text, IDENTITY_LEAD "%016" PRIx64 "\n", id) < 0)
            return error_no_memory(err);
    }
    int code = write_identity(file, *text);
    int rc = code == 0 ? 0 : error_sys(err, -code, "cannot write %s", file);
    if (scarcity_is_cause(code)) {
        scarcity_note(SCARCE_IDENTITY, file, code,
                      "after a stop this worker comes back as another");
        rc = estate_put_bytes(estate, IDENTITY_IN_ESTATE, *text, strlen(*text), err);
    }
    if (rc < 0)
        free(*text);
    return rc;
}

int state_check_identity(const char *folder, struct error *err)
{
    char file[PATH_MAX + 16];

    (void)snprintf(file, sizeof file, "%s/identity", folder);
    return formats_check_text(file, IDENTITY_KIND, IDENTITY_FORMAT, err);
}

int state_load_identity(const struct state_dir *state, struct estate *estate, uint64_t *id,
                        struct error *err)
{
    char file[PATH_MAX + 16];
    char *text;

    (void)snprintf(file, sizeof file, "%s/identity", state->path);
    int rc = access(file, F_OK) < 0 ? create_identity(file, estate, &text, err)
                                    : text_read_file(file, KIB, &text, err);
    if (rc < 0)
        return rc;
    const char *line = text_trim(text);
    const char *digits = text_starts_with(line, IDENTITY_LEAD) ? line + strlen(IDENTITY_LEAD) : "";
    bool is_sound =
        strlen(digits) == IDENTITY_DIGITS && strspn(digits, "0123456789abcdef") == IDENTITY_DIGITS;
    *id = strtoull(digits, NULL, 16);
    free(text);
    return is_sound
               ? 0
               : error_set(err, -EINVAL, "%s holds no identity; remove it to get a new one", file);
}

int state_load_keys(const struct settings *settings, struct keyring **out, struct error *err)
{
    char root[PATH_MAX];
    char file[PATH_MAX + 8];

    *out = NULL;
    if (settings->no_auth)
        return 0;
    if (settings->key_file)
        return keyring_load(settings->key_file, out, err);
    int rc = find_root(root, err);
    if (rc < 0)
        return rc;
    (void)snprintf(file, sizeof file, "%s/key", root);
    rc = access(file, F_OK) == 0 ? 0 : keyring_generate(file, err);
    return rc < 0 && rc != -EEXIST ? rc : keyring_load(file, out, err);
}

int state_find_keys(const char *key_file, struct keyring **out, struct error *err)
{
    const char *chosen = getenv("WARMFS_STATE_ROOT");
    char root[PATH_MAX];
    char file[PATH_MAX + 8];

    if (key_file)
        return keyring_load(key_file, out, err);
    bool is_in_tmp = !(chosen && *chosen) && (geteuid() != 0 || access(SYSTEM_ROOT, W_OK) < 0);
    if (is_in_tmp)
        (void)snprintf(root, sizeof root, USER_ROOT, geteuid());
    else
        (void)snprintf(root, sizeof root, "%s", chosen && *chosen ? chosen : SYSTEM_ROOT);
    (void)snprintf(file, sizeof file, "%s/key", root);
    if (access(file, F_OK) < 0)
        return error_set(err, -ENOENT,
                         "this user has no key of its own; give the worker's with --key-file");
    return is_in_tmp && check_private(root, err) < 0 ? err->code : keyring_load(file, out, err);
}
