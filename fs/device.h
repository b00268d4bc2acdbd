/*
 * A mount's connection to the kernel, as it is kept in the estate.
 *
 * The descriptor that mounted is the *anchor*: nobody reads it, and while it is open the mount
 * lives. Requests are taken from a clone of it, the *line*. When a line closes, the requests that
 * were taken from it fail. So it is kept for an heir only where the kernel can send them again.
 */
#pragma once

#include <sys/types.h>

#include "base/estate.h"
#include "fs/greeting.h"

struct device {
    int anchor, line; /* or -1 */
    struct greeting greeting;
    dev_t number; /* of the mount */
};

#define DEVICE_NONE ((struct device){-1, -1})

/* `mounted` has just been greeted. It becomes a line, and a copy of what it was the anchor. */
int device_split(struct device *device, int mounted, struct error *err);

/* From now on the mount outlives this process. */
int device_keep(const struct device *device, struct estate *estate, struct error *err);

/* Queues its predecessor's requests again, if they were kept. The line is the caller's to close. */
int device_take_over(struct device *device, struct estate *estate, struct error *err);

/* Closes the anchor, and the estate's copies. */
void device_let_go(struct device *device, struct estate *estate);

/* The rest is for those who have only the estate. */

/* A new descriptor for the anchor, or -ENOENT. */
int device_anchor(struct estate *estate);

/* Whether there is a mount to serve. */
bool device_is_connected(struct estate *estate);

/* Before device_take_over(): false if requests that the predecessor had taken have failed. */
bool device_has_kept_requests(struct estate *estate);

/* Fails the requests that a dead process had taken. */
void device_fail_requests(struct estate *estate);

/* Ends the mount of a dead process, unless another mount has taken its place. */
void device_unmount(struct estate *estate, const char *mount_point);
