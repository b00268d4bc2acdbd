#include "fs/gateway.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"
#include "fs/capture.h"
#include "fs/device.h"
#include "fs/mount_point.h"
#include "fs/page_dropper.h"
#include "fs/premount.h"

/* At the kernel's default of 12, a few cold reads would hold up every cached one. */
#define BACKGROUND_REQUESTS 4096
#define KERNEL_READAHEAD_KIB 4096

struct gateway {
    struct gateway_config config;
    struct fuse_session *session;
    struct intake *intake;
    struct device device;
    _Atomic dev_t number; /* 0 until the mount has answered */
    bool is_kept;
};

void gateway_tune(void *userdata, struct fuse_conn_info *connection)
{
    /* Splicing would lend the kernel arena pages that are reused once the reply returns. */
    connection->want &= ~(unsigned)(FUSE_CAP_AUTO_INVAL_DATA | FUSE_CAP_READDIRPLUS_AUTO |
                                    FUSE_CAP_SPLICE_READ | FUSE_CAP_SPLICE_WRITE);
    connection->max_read = GATEWAY_READ_BYTES_MAX;
    connection->max_write = GATEWAY_READ_BYTES_MAX; /* the pages per request follow from this */
    connection->max_background = BACKGROUND_REQUESTS;
    connection->congestion_threshold = BACKGROUND_REQUESTS;
}

static int create_session(struct gateway *gateway, struct error *err)
{
    char fixed[128];
    char label[256] = "fsname=";
    char *options = NULL;

    (void)snprintf(fixed, sizeof fixed, "%s,default_permissions,subtype=%s,max_read=%u%s%s",
                   gateway->config.writes ? "rw" : "ro", gateway->config.type,
                   (unsigned)GATEWAY_READ_BYTES_MAX,
                   gateway->config.allow_other ? ",allow_other" : "",
                   gateway->config.noexec ? ",noexec" : "");
    text_escape(label + strlen(label), sizeof label - strlen(label), gateway->config.label);
    if (fuse_opt_add_opt(&options, fixed) == 0 && fuse_opt_add_opt_escaped(&options, label) == 0) {
        char *words[] = {"warmfs", "-o", options};
        struct fuse_args args = FUSE_ARGS_INIT(ARRAY_SIZE(words), words);
        gateway->session =
            fuse_session_new(&args, gateway->config.operations, sizeof *gateway->config.operations,
                             gateway->config.userdata);
        fuse_opt_free_args(&args);
    }
    free(options);
    return gateway->session ? 0 : error_set(err, -EIO, "libfuse cannot make a session");
}

static int attach(struct gateway *gateway, struct error *err)
{
    struct capture capture;

    capture_begin(&capture);
    int rc = fuse_session_mount(gateway->session, gateway->config.mount_point);
    capture_end(&capture);
    if (rc == 0) {
        if (*capture.text)
            log_info("%s", capture.text);
        return 0;
    }
    const char *cure = "";
    if (strstr(capture.text, "exec fusermount3"))
        cure = "; install the package fuse3";
    else if (strstr(capture.text, "user_allow_other"))
        cure = "; have root add that line there, or leave out --allow-other";
    else if (strstr(capture.text, strerror(EPERM)))
        cure = "; in a container, add --cap-add SYS_ADMIN";
    return error_set(err, -EIO, "cannot mount on %s: %s%s", gateway->config.mount_point,
                     capture.text, cure);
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

static int mount_anew(struct gateway *gateway, struct error *err)
{
    const struct gateway_config *config = &gateway->config;
    struct stat top;

    if (attach(gateway, err) < 0 ||
        greeting_answer(gateway->session, &gateway->device.greeting, err) < 0 ||
        device_split(&gateway->device, fuse_session_fd(gateway->session), err) < 0 ||
        intake_start(&config->intake, gateway->session, &gateway->intake, err) < 0)
        return err->code;
    if (stat(config->mount_point, &top) < 0)
        return error_sys(err, -errno, "the mount on %s does not answer", config->mount_point);
    gateway->number = gateway->device.number = top.st_dev;
    raise_kernel_readahead(top.st_dev);
    return device_keep(&gateway->device, config->estate, err);
}

/* libfuse takes `fd`, even on failure, and unmounts nothing later. */
static int attach_descriptor(struct gateway *gateway, int fd, struct error *err)
{
    char name[32];

    (void)snprintf(name, sizeof name, "/dev/fd/%d", fd);
    if (fuse_session_mount(gateway->session, name) == 0)
        return 0;
    close(fd);
    return error_set(err, -EIO, "libfuse does not take %s", name);
}

/* Before Linux 6.2, a connection from another user namespace cannot be cloned. */
static int serve_premount(struct gateway *gateway, struct error *err)
{
    struct device *device = &gateway->device;
    int fd = premount_take(gateway->config.estate, err);

    if (fd < 0 || attach_descriptor(gateway, fd, err) < 0 ||
        greeting_answer(gateway->session, &device->greeting, err) < 0)
        return err->code;
    gateway->number = device->number = premount_number(fd);
    if (device->number != 0)
        raise_kernel_readahead(device->number);
    gateway->is_kept = device_split(device, fd, err) == 0;
    if (!gateway->is_kept) {
        log_warn("a crash would end this mount, and it cannot be restarted: %s", err->text);
        if (device->anchor < 0)
            device->anchor = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    }
    if (intake_start(&gateway->config.intake, gateway->session, &gateway->intake, err) < 0)
        return err->code;
    return gateway->is_kept ? device_keep(device, gateway->config.estate, err) : 0;
}

/* An heir never touches its own mount: killed while it waited for itself, it could not end. */
static int take_over(struct gateway *gateway, struct error *err)
{
    struct device *device = &gateway->device;

    int rc = device_take_over(device, gateway->config.estate, err);
    if (rc == 0)
        rc = attach_descriptor(gateway, device->line, err);
    else if (device->line >= 0)
        close(device->line);
    if (rc < 0 || greeting_replay(gateway->session, &device->greeting, err) < 0)
        return err->code;
    gateway->number = device->number;
    if (gateway->config.taken_over)
        gateway->config.taken_over(gateway->config.userdata);
    return intake_start(&gateway->config.intake, gateway->session, &gateway->intake, err);
}

int gateway_open(const struct gateway_config *config, struct gateway **out, struct error *err)
{
    struct gateway *gateway = calloc(1, sizeof *gateway);

    if (!gateway)
        return error_no_memory(err);
    gateway->config = *config;
    gateway->device = DEVICE_NONE;
    gateway->is_kept = true;
    *out = gateway;
    int rc = create_session(gateway, err);
    if (rc < 0)
        return rc;
    if (estate_is_inherited(config->estate))
        return take_over(gateway, err);
    return (premount_is_named(config->mount_point) ? serve_premount : mount_anew)(gateway, err);
}

void gateway_stop(struct gateway *gateway)
{
    if (gateway)
        intake_stop(gateway->intake);
}

bool gateway_is_stuck(struct gateway *gateway)
{
    return intake_is_stuck(gateway->intake);
}

bool gateway_is_kept(const struct gateway *gateway)
{
    return gateway->is_kept;
}

bool gateway_can_resend(const struct gateway *gateway)
{
    return greeting_offers_resend(&gateway->device.greeting);
}

/* libfuse unmounts by path, and after a lazy unmount that path may lead to a newer mount. */
static void end_own_mount(struct gateway *gateway)
{
    device_let_go(&gateway->device, gateway->config.estate);
    if (intake_is_cut_off(gateway->intake) || gateway->number == 0 ||
        mount_point_has_device(gateway->config.mount_point, gateway->number))
        fuse_session_unmount(gateway->session);
}

void gateway_close(struct gateway *gateway)
{
    if (!gateway)
        return;
    bool has_mounted = !estate_is_inherited(gateway->config.estate) &&
                       !premount_is_named(gateway->config.mount_point);
    if (gateway->session && has_mounted)
        end_own_mount(gateway);
    if (gateway->session)
        fuse_session_destroy(gateway->session);
    device_let_go(&gateway->device, NULL);
    if (!has_mounted)
        device_unmount(gateway->config.estate, gateway->config.mount_point);
    intake_free(gateway->intake);
    free(gateway);
}

bool gateway_is_cut_off(const struct gateway *gateway)
{
    return gateway && intake_is_cut_off(gateway->intake);
}

struct fuse_session *gateway_session(const struct gateway *gateway)
{
    return gateway->session;
}

dev_t gateway_device(const struct gateway *gateway)
{
    return gateway->number;
}

void gateway_note_read(struct gateway *gateway, size_t size)
{
    intake_note_read(gateway->intake, size);
}

void gateway_drop_pages(struct gateway *gateway, uint64_t ino)
{
    page_dropper_drop(gateway->device.anchor, ino);
}
