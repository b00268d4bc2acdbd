/* What only verbs and rdma_cm tell of a port. */
#include <string.h>

#include "cli/doctor_nic.h"
#include "transport/rdma_device.h"
#include "transport/rdma_memory.h"

#define RESOLVE_MS 2000

static unsigned mtu_bytes(enum ibv_mtu mtu)
{
    return mtu >= IBV_MTU_256 && mtu <= IBV_MTU_4096 ? 128U << mtu : 0;
}

static struct ibv_context *open_device(const char *name, struct error *err)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    struct ibv_context *context = NULL;

    error_set(err, -ENODEV, "libibverbs has no provider for %s, or no /dev/infiniband", name);
    for (struct ibv_device **device = devices; device && *device && !context; device++) {
        if (strcmp(ibv_get_device_name(*device), name) != 0)
            continue;
        context = ibv_open_device(*device);
        err->code = context ? 0 : error_sys(err, errno ? -errno : -EIO, "cannot open %s", name);
    }
    if (devices)
        ibv_free_device_list(devices);
    return context;
}

static void query_device(const struct rdma_port *port, struct verbs *out)
{
    struct ibv_context *context = open_device(port->adapter.name, &out->error);
    struct ibv_port_attr found = {0};

    if (!context)
        return;
    if (rdma_query_limits(context, &out->limits, &out->error) == 0 &&
        ibv_query_port(context, (uint8_t)port->number, &found) == 0) {
        out->mtu = mtu_bytes(found.active_mtu);
        out->mtu_max = mtu_bytes(found.max_mtu);
    }
    ibv_close_device(context);
}

/*
 * The system's TOS is shown only by making a folder in configfs. But the kernel puts it in every
 * route, with the service level that follows from it, and the route to our own address takes no
 * packet.
 */
static void resolve_own_route(struct nic *nic, uint8_t tos)
{
    struct sockaddr *own = &nic->gids.address.any;
    struct rdma_cm_id *id;

    if (rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP) < 0)
        return;
    if ((tos == 0 || rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &tos, 1) == 0) &&
        rdma_resolve_addr(id, own, own, RESOLVE_MS) == 0 &&
        rdma_resolve_route(id, RESOLVE_MS) == 0 && id->route.num_paths > 0) {
        if (!nic->qos.is_tos_forced)
            nic->qos.tos = id->route.path_rec->traffic_class;
        nic->qos.service_level = id->route.path_rec->sl % QOS_PRIORITIES;
    }
    rdma_destroy_id(id);
}

void nic_ask_verbs(struct nic *nic, const struct rdma_settings *rdma)
{
    rdma_prepare_process();
    query_device(nic->port, &nic->verbs);
    if (nic->verbs.error.code == 0 && nic_is_roce(nic->port) && nic->gids.routable > 0)
        resolve_own_route(nic, (uint8_t)rdma->tos);
}
