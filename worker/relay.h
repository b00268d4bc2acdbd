/* How a worker gets a replica from the worker that ranks first for it. The cluster provides one. */
#pragma once

#include "ufs/ufs.h"

struct relay {
    /* As ufs_read(), within one block. It fails at once if no worker ranks higher. */
    void (*fetch)(struct relay *relay, struct ufs_read *read);
};
