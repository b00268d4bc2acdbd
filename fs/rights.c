#include "fs/rights.h"

#include <stdlib.h>

struct rights rights_of(fuse_req_t request)
{
    const struct fuse_ctx *asker = fuse_req_ctx(request);
    struct rights rights = {asker->uid, asker->gid, NULL, -1};
    int count = asker->pid > 0 ? fuse_req_getgroups(request, 0, NULL) : -1;

    if (count >= 0)
        rights.groups = calloc((size_t)count + 1, sizeof *rights.groups);
    if (rights.groups && fuse_req_getgroups(request, count, rights.groups) == count)
        rights.group_count = count;
    return rights;
}

void rights_free(struct rights *rights)
{
    free(rights->groups);
}

static bool is_in_group(const struct rights *rights, gid_t gid)
{
    for (int i = 0; i < rights->group_count; i++)
        if (rights->groups[i] == gid)
            return true;
    return rights->gid == gid;
}

bool rights_permit(const struct rights *rights, const struct stat *attributes, int access)
{
    mode_t mode = attributes->st_mode;

    if (rights->uid == 0)
        return true;
    if (rights->uid == attributes->st_uid)
        mode >>= 6;
    else if (is_in_group(rights, attributes->st_gid))
        mode >>= 3;
    else if (rights->group_count < 0)
        mode &= mode >> 3;
    return (mode & (mode_t)access) == (mode_t)access;
}
