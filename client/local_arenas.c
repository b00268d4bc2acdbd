#include "client/local_arenas.h"

#include <sys/stat.h>

#include "cache/vault_layout.h"
#include "client/cluster.h"

bool arena_loan_open(const struct region *arena, const struct roster_view *roster,
                     struct arena_loan *out)
{
    struct region for_shims = *arena;
    struct error ignored; /* then its blocks are read through the mount */
    struct stat status;

    if (!roster || fstat(arena->fd, &status) < 0)
        return false;
    for_shims.lock_byte = VAULT_SHIMS_BYTE;
    *out = (struct arena_loan){region_lend(&for_shims, &ignored), status.st_uid,
                               (status.st_ino ^ status.st_dev << 40) * UINT64_C(0x9e3779b97f4a7c15),
                               roster->plan};
    return out->fd >= 0;
}

size_t local_arenas_lend(struct cluster *cluster, struct arena_loan *out, size_t room)
{
    const struct worker *own = cluster_config(cluster)->own;
    size_t count = 0;
    struct peer *peer;

    for (size_t i = 0; count < room && (peer = cluster_worker(cluster, i)); i++) {
        count += peer_is_embedded(peer)
                     ? arena_loan_open(worker_arena(own), worker_roster(own), &out[count])
                     : peer_lend_arena(peer, &out[count]);
        peer_let_go(peer);
    }
    return count;
}
