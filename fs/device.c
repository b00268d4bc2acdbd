#include "fs/device.h"

#include <fcntl.h>
#include <linux/fuse.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/proc.h"
#include "fs/mount_point.h"

#define ANCHOR "fuse-anchor"
#define LINE "fuse-line"
#define FACTS "fuse-facts" /* u8 version, u64 device number, u16 size, the kernel's INIT */
#define FACTS_VERSION 1

#define NOTIFY_RESEND 7 /* from Linux 6.9 */

/* A container that is given a premount may have no /dev/fuse. */
static int open_device(int anchor)
{
    int fd = open("/dev/fuse", O_RDWR | O_CLOEXEC);

    return fd < 0 && errno == ENOENT ? open(proc_fd_path(anchor).text, O_RDWR | O_CLOEXEC) : fd;
}

static int open_line(int anchor, struct error *err)
{
    uint32_t original = (uint32_t)anchor;
    int line = open_device(anchor);

    if (line >= 0 && ioctl(line, FUSE_DEV_IOC_CLONE, &original) == 0)
        return line;
    int rc = error_sys(err, -errno, "cannot clone the connection to /dev/fuse");
    if (line >= 0)
        close(line);
    return rc;
}

int device_split(struct device *device, int mounted, struct error *err)
{
    int line = open_line(mounted, err);

    if (line < 0)
        return line;
    device->anchor = fcntl(mounted, F_DUPFD_CLOEXEC, 0);
    device->line = device->anchor < 0 ? -1 : dup3(line, mounted, O_CLOEXEC);
    int rc = device->line < 0 ? error_sys(err, -errno, "cannot keep /dev/fuse open") : 0;
    close(line);
    return rc;
}

static int keep_line(const struct device *device, struct estate *estate, struct error *err)
{
    return greeting_offers_resend(&device->greeting) ? estate_put(estate, LINE, device->line, err)
                                                     : 0;
}

int device_keep(const struct device *device, struct estate *estate, struct error *err)
{
    uint8_t memory[sizeof device->greeting.request + 16];
    struct writer facts = writer_over(memory, sizeof memory);

    put_u8(&facts, FACTS_VERSION);
    put_u64(&facts, device->number);
    put_u16(&facts, (uint16_t)device->greeting.size);
    put_bytes(&facts, device->greeting.request, device->greeting.size);
    if (estate_put_bytes(estate, FACTS, memory, facts.size, err) < 0 ||
        estate_put(estate, ANCHOR, device->anchor, err) < 0)
        return err->code;
    return keep_line(device, estate, err);
}

static int read_facts(struct device *device, struct estate *estate, struct error *err)
{
    char *bytes;
    size_t size;

    if (estate_get_bytes(estate, FACTS, &bytes, &size, err) < 0)
        return err->code;
    struct reader facts = reader_over(bytes, size);
    bool is_known = get_u8(&facts) == FACTS_VERSION;
    device->number = get_u64(&facts);
    device->greeting.size = MIN(get_u16(&facts), sizeof device->greeting.request);
    get_bytes(&facts, device->greeting.request, device->greeting.size);
    free(bytes);
    return is_known && !facts.failed
               ? 0
               : error_set(err, -EPROTO, "the mount was made by a later release of warmfs");
}

/* That empties the predecessor's line, so it fails nothing when another takes its place. */
static int resend(struct estate *estate, struct error *err)
{
    const struct fuse_out_header notice = {.len = sizeof notice, .error = NOTIFY_RESEND};
    int line = estate_get(estate, LINE);

    if (line < 0)
        return line == -ENOENT ? 0
                               : error_sys(err, line, "cannot take over the requests in flight");
    int rc = write(line, &notice, sizeof notice) < 0
                 ? error_sys(err, -errno, "the kernel does not send its requests again")
                 : 0;
    close(line);
    return rc;
}

/*
 * Each process opens its own line. An inherited one would have its predecessor's flags, and
 * ThreadSanitizer would not know that a request on it follows a reply.
 */
int device_take_over(struct device *device, struct estate *estate, struct error *err)
{
    if (read_facts(device, estate, err) < 0)
        return err->code;
    device->anchor = device_anchor(estate);
    if (device->anchor < 0)
        return error_sys(err, device->anchor, "cannot take over the connection to /dev/fuse");
    if (resend(estate, err) < 0)
        return err->code;
    device->line = open_line(device->anchor, err);
    return device->line < 0 ? err->code : keep_line(device, estate, err);
}

void device_let_go(struct device *device, struct estate *estate)
{
    estate_remove(estate, ANCHOR);
    estate_remove(estate, LINE);
    if (device->anchor >= 0)
        close(device->anchor);
    device->anchor = -1;
}

int device_anchor(struct estate *estate)
{
    return estate_get(estate, ANCHOR);
}

bool device_is_connected(struct estate *estate)
{
    struct pollfd anchor = {device_anchor(estate)};

    if (anchor.fd < 0)
        return false;
    (void)poll(&anchor, 1, 0);
    close(anchor.fd);
    return !(anchor.revents & POLLERR);
}

bool device_has_kept_requests(struct estate *estate)
{
    int line = estate_get(estate, LINE);

    if (line >= 0)
        close(line);
    return line >= 0;
}

void device_fail_requests(struct estate *estate)
{
    estate_remove(estate, LINE);
}

void device_unmount(struct estate *estate, const char *mount_point)
{
    struct device device = DEVICE_NONE;
    struct error ignored; /* it then stays as a dead mount, which the next one clears */
    bool is_there = device_is_connected(estate) && read_facts(&device, estate, &ignored) == 0 &&
                    mount_point_has_device(mount_point, device.number);

    device_let_go(&device, estate);
    if (is_there)
        (void)mount_point_unmount(mount_point, true, &ignored);
}
