#include "transport/rdma_host.h"

#include <stdlib.h>
#include <string.h>

#include "base/affinity.h"
#include "base/log.h"
#include "transport/rdma_nics.h"

static void settle_by_nics(const char *names, const char *listen, bool has_workers)
{
    struct addresses addresses;
    struct rdma_nics nics = {0};
    struct error fault;

    /* A mount goes by route, and so may use any NIC. A cache belongs by the one that serves it. */
    if (listen && address_resolve(listen, &addresses, &fault) == 0)
        rdma_nics_for_listener(names, &addresses.items[0], &nics);
    if (nics.count == 0 && has_workers)
        rdma_nics_find(names, AF_INET, &nics);
    int node = rdma_nics_node(&nics);
    if (node < 0)
        return;
    if (affinity_settle_on_node(node, &fault) == 0)
        log_info("keeping to NUMA node %d, where %s is; --cpus all undoes that", node,
                 nics.items[0].device);
    else
        log_info("NUMA node %d has %s: %s", node, nics.items[0].device, fault.text);
}

int rdma_host_prepare(const struct rdma_settings *settings, enum transport_kind kind,
                      const char *listen, bool has_workers, struct error *err)
{
    cpu_set_t cpus;

    /* Or libibverbs keeps the memory of every object whose device a driver has taken away. */
    setenv("RDMAV_ALLOW_DISASSOC_DESTROY", "1", 0);
    if (!settings->cpus) {
        if ((kind == TRANSPORT_AUTO || kind == TRANSPORT_RDMA) && affinity_has_several_nodes())
            settle_by_nics(settings->nics, listen, has_workers);
        return 0;
    }
    if (strcmp(settings->cpus, "all") == 0)
        return 0;
    /* Memory follows, since a page is taken from the node that first touches it. */
    if (affinity_parse(settings->cpus, &cpus, err) < 0 || affinity_confine(&cpus, err) < 0)
        return error_wrap(err, "--cpus");
    return 0;
}
