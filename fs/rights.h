/* What a process may read, by the rules that the kernel applies to the attributes that we show. */
#pragma once

#include <sys/stat.h>

#include "fs/gateway.h"

struct rights {
    uid_t uid;
    gid_t gid;
    gid_t *groups;
    int group_count; /* negative if they cannot be known, as from another container */
};

/* Of the process behind a request that is still to be answered. It reads /proc. */
struct rights rights_of(fuse_req_t request);
void rights_free(struct rights *rights);

/* `access` is of R_OK and X_OK. In doubt about a group, the answer is no. */
bool rights_permit(const struct rights *rights, const struct stat *attributes, int access);
