/* What sysfs and /proc show of a port's addresses, bus, interrupts and interface. */
#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>

#include "base/affinity.h"
#include "base/path.h"
#include "base/sysfs.h"
#include "cli/doctor_nic.h"
#include "transport/rdma_nics.h"

#define GIDS_MAX 256
#define BRIDGES_MAX 16
#define FORCED_TOS_LEAD "Global tclass="

bool nic_is_roce(const struct rdma_port *port)
{
    return strcmp(port->link_layer, "Ethernet") == 0 && !port->adapter.is_iwarp;
}

bool nic_is_listed(const char *list, const char *name)
{
    return list && *name && strstr(phrase(",%s,", list).text, phrase(",%s,", name).text);
}

/* False for an empty entry, and for a link-local one. */
static bool address_of_gid(const char *gid, union address *out)
{
    struct in6_addr raw;

    if (inet_pton(AF_INET6, gid, &raw) != 1 || IN6_IS_ADDR_UNSPECIFIED(&raw) ||
        IN6_IS_ADDR_LINKLOCAL(&raw))
        return false;
    if (IN6_IS_ADDR_V4MAPPED(&raw))
        *out = (union address){.v4 = {AF_INET, .sin_addr = {raw.s6_addr32[3]}}};
    else
        *out = (union address){.v6 = {AF_INET6, .sin6_addr = raw}};
    return true;
}

static bool is_address_listed(const char *list, const union address *address)
{
    char host[INET6_ADDRSTRLEN];
    size_t size;

    return inet_ntop(address->any.sa_family, address_host(address, &size), host, sizeof host) &&
           nic_is_listed(list, host);
}

/* Of several addresses, the one that --rdma-nics names is examined, or else the first. */
static void read_gids(struct nic *nic, const char *list)
{
    const char *folder = nic->port->folder;
    struct gids *gids = &nic->gids;
    char gid[48], type[24], interface[IF_NAMESIZE];
    union address address;

    for (unsigned i = 0; i < GIDS_MAX; i++) {
        if (!sysfs_line(gid, sizeof gid, "%s/gids/%u", folder, i))
            continue;
        gids->is_shown = true;
        if (!address_of_gid(gid, &address) ||
            !sysfs_line(interface, sizeof interface, "%s/gid_attrs/ndevs/%u", folder, i))
            continue;
        sysfs_line(type, sizeof type, "%s/gid_attrs/types/%u", folder, i);
        gids->has_v2 |= strcmp(type, "RoCE v2") == 0;
        if (gids->routable++ == 0 || nic_is_listed(list, interface) ||
            is_address_listed(list, &address)) {
            gids->address = address;
            memcpy(nic->interface, interface, sizeof interface);
        }
    }
}

/* The address may be on a partition's interface, or on a bond or VLAN above the port's own. */
static void find_address(struct nic *nic)
{
    const struct rdma_port *port = nic->port;
    bool is_only_port = !sysfs_exists(RDMA_SYSFS "/%s/ports/2", port->adapter.name);
    struct sysfs_matches uppers;
    struct rdma_nics found;

    rdma_nics_find(port->adapter.name, AF_INET, &found);
    for (const struct rdma_nic *at = found.items; at < found.items + found.count; at++) {
        if (is_only_port ||
            sysfs_number("/sys/class/net/%s/dev_port", at->interface) == port->number - 1) {
            memcpy(nic->interface, at->interface, sizeof nic->interface);
            nic->addressing = ADDRESSING_IP;
            return;
        }
    }
    sysfs_find(&uppers, "/sys/class/net/%s/upper_*", nic->interface);
    /* A device in software has no folder of its interfaces. */
    if (uppers.count == 0 && !port->adapter.is_software)
        nic->addressing = ADDRESSING_NONE;
    sysfs_matches_free(&uppers);
}

/* The speed reads "16.0 GT/s PCIe", or "Unknown". */
static struct pcie_link read_link(const char *function, const char *which)
{
    int64_t lanes = sysfs_number("%s/%s_link_width", function, which);
    char speed[32];

    sysfs_line(speed, sizeof speed, "%s/%s_link_speed", function, which);
    double gigatransfers = strtod(speed, NULL);
    if (!(gigatransfers > 0) || lanes <= 0 || lanes > 32)
        return (struct pcie_link){0};
    return (struct pcie_link){gigatransfers, (unsigned)lanes};
}

static void read_pcie(const char *device, struct pcie *out)
{
    /* A virtual function has no link of its own. */
    struct phrase function = phrase(sysfs_exists("%s/physfn", device) ? "%s/physfn" : "%s", device);
    struct pcie_link *narrowest = &out->narrowest;

    out->best = read_link(function.text, "max");
    *narrowest = read_link(function.text, "current");
    for (int i = 0; i < BRIDGES_MAX && sysfs_exists("%s/../vendor", function.text); i++) {
        function = phrase("%s/..", function.text);
        struct pcie_link link = read_link(function.text, "current");
        if (link.lanes > 0 &&
            link.gigatransfers * link.lanes < narrowest->gigatransfers * narrowest->lanes)
            *narrowest = link;
    }
}

static bool read_processors(const char *file, cpu_set_t *out)
{
    char list[1024];
    struct error err;

    return sysfs_line(list, sizeof list, "%s", file) && affinity_parse(list, out, &err) == 0;
}

/* An interrupt that may go to many processors goes to one, so only the effective list tells. */
static void read_interrupts(const char *device, struct interrupts *out)
{
    struct sysfs_matches vectors;
    cpu_set_t all, some;

    CPU_ZERO(&all);
    sysfs_find(&vectors, "%s/msi_irqs/*", device);
    for (size_t i = 0; i < vectors.count; i++) {
        const char *number = path_name(sysfs_match(&vectors, i));

        if (!read_processors(phrase("/proc/irq/%s/effective_affinity_list", number).text, &some))
            continue;
        CPU_OR(&all, &all, &some);
        out->count++;
    }
    sysfs_matches_free(&vectors);
    out->processors = (unsigned)CPU_COUNT(&all);
    if (!read_processors(phrase("%s/local_cpulist", device).text, &some))
        return;
    out->node_processors = (unsigned)CPU_COUNT(&some);
    CPU_AND(&some, &some, &all);
    out->near_processors = (unsigned)CPU_COUNT(&some);
}

/* These files are those of NVIDIA's own driver. */
static int read_ecn_mask(const char *interface)
{
    int mask = 0;

    for (int priority = 0; priority < QOS_PRIORITIES; priority++) {
        int64_t notifies =
            sysfs_number("/sys/class/net/%s/ecn/roce_np/enable/%d", interface, priority);
        int64_t reacts =
            sysfs_number("/sys/class/net/%s/ecn/roce_rp/enable/%d", interface, priority);

        if (notifies < 0 || reacts < 0)
            return QOS_UNKNOWN;
        mask |= (notifies && reacts) << priority;
    }
    return mask;
}

/* So is this. */
static void read_forced_tos(const struct rdma_port *port, struct qos *qos)
{
    char line[64];

    sysfs_line(line, sizeof line, RDMA_SYSFS "/%s/tc/%u/traffic_class", port->adapter.name,
               port->number);
    const char *lead = strstr(line, FORCED_TOS_LEAD);
    long tos = lead ? strtol(lead + strlen(FORCED_TOS_LEAD), NULL, 10) : -1;
    qos->is_tos_forced = tos >= 0 && tos <= UINT8_MAX;
    if (qos->is_tos_forced)
        qos->tos = (int)tos;
}

static void read_qos(struct nic *nic, const char *device, const struct rdma_settings *rdma)
{
    struct qos *qos = &nic->qos;
    struct sysfs_matches own;
    char kind[64];

    sysfs_find(&own, "%s/net/*", device);
    (void)snprintf(qos->interface, sizeof qos->interface, "%s",
                   own.count == 1 ? path_name(sysfs_match(&own, 0)) : nic->port->interface);
    sysfs_matches_free(&own);
    if (sysfs_line(kind, sizeof kind, "/sys/class/net/%s/uevent", nic->interface))
        qos->is_tagged = strcmp(kind, "DEVTYPE=vlan") == 0;
    qos->ecn_mask = read_ecn_mask(qos->interface);
    if (rdma->tos > 0)
        qos->tos = (int)rdma->tos;
    read_forced_tos(nic->port, qos);
}

void nic_gather(const struct rdma_port *port, const struct rdma_settings *rdma, struct nic *out)
{
    const struct phrase device = phrase(RDMA_SYSFS "/%s/device", port->adapter.name);
    char rate[48];

    *out = (struct nic){.port = port, .qos = qos_unknown()};
    memcpy(out->interface, port->interface, sizeof out->interface);
    read_gids(out, rdma->nics);
    int64_t mtu = sysfs_number("/sys/class/net/%s/mtu", out->interface);
    out->interface_mtu = (unsigned)MAX(mtu, 0);
    sysfs_line(rate, sizeof rate, "%s/rate", port->folder);
    out->is_narrow = strcmp(port->link_layer, "InfiniBand") == 0 &&
                     (strstr(rate, "(1X") || strstr(rate, " SDR"));
    read_pcie(device.text, &out->pcie);
    read_interrupts(device.text, &out->interrupts);
    if (nic_is_roce(port))
        read_qos(out, device.text, rdma);

    /* This kernel's drivers know nothing of another machine's devices. */
    if (sysfs_is_a_copy()) {
        error_set(&out->verbs.error, -ENODEV, "WARMFS_SYSROOT is set, so no device is opened");
        return;
    }
    nic_ask_verbs(out, rdma);
    if (nic_is_roce(port))
        qos_ask_driver(&out->qos);
    else
        find_address(out);
}
