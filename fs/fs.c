/* Brings a mount up and takes it down. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"
#include "fs/internal.h"
#include "fs/mount_point.h"

#define KERNEL_READAHEAD_KIB 4096
#define CHORE_THREADS 8
#define WALKER_THREADS 8

static int create_session(struct fs *fs, struct error *err)
{
    char fixed[128];
    char label[256] = "fsname=";
    char *options = NULL;

    (void)snprintf(fixed, sizeof fixed, "ro,default_permissions,subtype=warmfs,max_read=%u%s",
                   (unsigned)CLIENT_READ_BYTES_MAX, fs->config.allow_other ? ",allow_other" : "");
    text_escape(label + strlen(label), sizeof label - strlen(label), fs->config.label);
    if (fuse_opt_add_opt(&options, fixed) == 0 && fuse_opt_add_opt_escaped(&options, label) == 0) {
        char *words[] = {"warmfs", "-o", options};
        struct fuse_args args = FUSE_ARGS_INIT(ARRAY_SIZE(words), words);
        fs->session = fuse_session_new(&args, &fs_operations, sizeof fs_operations, fs);
        fuse_opt_free_args(&args);
    }
    free(options);
    return fs->session ? 0 : error_set(err, -EIO, "libfuse cannot make a session");
}

/* libfuse and fusermount3 say why they failed only on standard error. */
static int attach(struct fs *fs, struct error *err)
{
    struct capture capture;

    capture_begin(&capture);
    int rc = fuse_session_mount(fs->session, fs->config.mount_point);
    capture_end(&capture);
    if (rc == 0) {
        if (*capture.text)
            log_info("%s", capture.text);
        return 0;
    }
    const char *cure = "";
    if (strstr(capture.text, "exec fusermount3"))
        cure = "; install the package fuse3";
    else if (strstr(capture.text, strerror(EPERM)))
        cure = "; in a container, add --cap-add SYS_ADMIN";
    return error_set(err, -EIO, "cannot mount on %s: %s%s", fs->config.mount_point, capture.text,
                     cure);
}

/* Only root may, and the mount works without. */
static void raise_kernel_readahead(dev_t device)
{
    char path[64];

    (void)snprintf(path, sizeof path, "/sys/class/bdi/%u:%u/read_ahead_kb", major(device),
                   minor(device));
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    if (fd < 0 || dprintf(fd, "%d\n", KERNEL_READAHEAD_KIB) < 0)
        log_debug("the kernel's read-ahead stays as it is: %s: %s", path, strerror(errno));
    if (fd >= 0)
        close(fd);
}

static int start(struct fs *fs, struct error *err)
{
    struct stat top;

    int rc = crew_start("warmfs-notify", 1, &fs->notifier, err);
    if (rc == 0)
        rc = crew_start("warmfs-chore", CHORE_THREADS, &fs->chores, err);
    if (rc == 0)
        rc = crew_start("warmfs-walk", WALKER_THREADS, &fs->walkers, err);
    if (rc == 0)
        rc = create_session(fs, err);
    if (rc == 0)
        rc = attach(fs, err);
    if (rc == 0)
        rc = fs_threads_start(fs, err);
    if (rc < 0)
        return rc;
    /* This also waits for the kernel's INIT, which would undo an earlier change to read-ahead. */
    if (stat(fs->config.mount_point, &top) < 0)
        return error_sys(err, -errno, "the mount on %s does not answer", fs->config.mount_point);
    fs->device = top.st_dev;
    raise_kernel_readahead(top.st_dev);
    return 0;
}

int fs_mount(const struct fs_config *config, struct client *client, struct fs **out,
             struct error *err)
{
    struct fs *fs = calloc(1, sizeof *fs);

    if (!fs) {
        client_stop(client);
        client_free(client);
        return error_no_memory(err);
    }
    fs->client = client;
    fs->config = *config;
    fs->uid = geteuid();
    fs->gid = getegid();
    int rc = start(fs, err);
    if (rc < 0)
        fs_stop(fs);
    else
        *out = fs;
    return rc;
}

struct peer_route fs_route(const struct fs *fs)
{
    return peer_route(client_peer(fs->client));
}

/* libfuse unmounts by path, and after a lazy unmount that path may lead to a newer mount. */
static bool has_been_displaced(const struct fs *fs)
{
    struct statx there;

    /* This asks no daemon, and ours no longer answers. */
    if (fs->device == 0 ||
        statx(AT_FDCWD, fs->config.mount_point, AT_STATX_DONT_SYNC, 0, &there) < 0)
        return false;
    return makedev(there.stx_dev_major, there.stx_dev_minor) != fs->device;
}

/* Every request that was taken gets its reply before the session closes. */
void fs_stop(struct fs *fs)
{
    fs_threads_stop(fs);
    client_stop(fs->client);
    crew_stop(fs->walkers);
    crew_stop(fs->chores);
    crew_stop(fs->notifier);
    client_free(fs->client);
    if (fs->session) {
        if (fs->ended || !has_been_displaced(fs))
            fuse_session_unmount(fs->session);
        fuse_session_destroy(fs->session);
    }
    free(fs);
}
