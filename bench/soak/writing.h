/*
 * One thread that writes, renames and removes a few files in a folder of its own. After each change
 * it asks the store itself, and not the mount, what is there.
 */
#pragma once

#include "bench/cloud/cloud.h"
#include "bench/soak/tally.h"

struct scratch {
    const struct cloud *cloud;
    uint32_t source;
    char in_store[PATH_LENGTH_MAX + 1];
    char in_mount[CLOUD_PATH_BYTES];
};

/* Until the tally ends. The folder exists, and is empty. Fails only for want of memory. */
int soak_write(struct hand *hand, const struct scratch *scratch, struct error *err);
