/* The layout is that of the kernel's Documentation/ABI/stable/sysfs-class-infiniband. */
#include "transport/rdma_ports.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/affinity.h"
#include "base/path.h"
#include "base/sysfs.h"
#include "base/text.h"

#define BYTES_PER_GIGABIT 125e6

static void read_driver(struct rdma_adapter *adapter)
{
    const char *name = adapter->name;
    char description[72];

    sysfs_line(description, sizeof description, RDMA_SYSFS "/%s/node_desc", name);
    if (sysfs_exists(RDMA_SYSFS "/%s/parent", name) || text_starts_with(description, "Software")) {
        adapter->is_software = true;
        (void)snprintf(adapter->driver, sizeof adapter->driver, "%s",
                       adapter->is_iwarp ? "siw" : "rdma_rxe");
    } else if (!sysfs_link(adapter->driver, sizeof adapter->driver, RDMA_SYSFS "/%s/device/driver",
                           name)) {
        return;
    }
    char *version = adapter->driver_version;
    if (!sysfs_line(version, sizeof adapter->driver_version, "/sys/module/%s/version",
                    adapter->driver))
        sysfs_line(version, sizeof adapter->driver_version, "/proc/sys/kernel/osrelease");
}

static double find_near_share(int64_t node)
{
    cpu_set_t allowed, near;
    char list[1024];
    struct error err;

    if (!sysfs_line(list, sizeof list, "/sys/devices/system/node/node%jd/cpulist",
                    (intmax_t)node) ||
        affinity_parse(list, &near, &err) < 0 ||
        sched_getaffinity(getpid(), sizeof allowed, &allowed) < 0)
        return -1;
    CPU_AND(&near, &near, &allowed);
    return (double)CPU_COUNT(&near) / CPU_COUNT(&allowed);
}

static void read_adapter(struct rdma_adapter *adapter)
{
    const char *name = adapter->name;
    struct sysfs_matches sensors;
    char type[32];

    sysfs_line(type, sizeof type, RDMA_SYSFS "/%s/node_type", name);
    adapter->is_iwarp = strstr(type, "RNIC");
    read_driver(adapter);
    sysfs_line(adapter->firmware, sizeof adapter->firmware, RDMA_SYSFS "/%s/fw_ver", name);
    adapter->numa_node = sysfs_number(RDMA_SYSFS "/%s/device/numa_node", name);
    adapter->near_share = find_near_share(adapter->numa_node);

    /* The first sensor is the chip's, and any others are the transceivers'. */
    sysfs_find(&sensors, RDMA_SYSFS "/%s/device/hwmon/hwmon*/temp1_input", name);
    adapter->millicelsius = sensors.count > 0 ? sysfs_number("%s", sysfs_match(&sensors, 0)) : -1;
    sysfs_matches_free(&sensors);
}

/* Such a file reads "4: ACTIVE". */
static void read_state(const struct rdma_port *port, const char *file, char *out, size_t size)
{
    char line[48];

    sysfs_line(line, sizeof line, "%s/%s", port->folder, file);
    (void)snprintf(out, size, "%s", line + strspn(line, "0123456789: "));
}

/* The file reads "100 Gb/sec (4X EDR)". A port that is down shows a rate that it does not have. */
static int64_t read_rate(const struct rdma_port *port)
{
    char line[48];
    char *rest;

    sysfs_line(line, sizeof line, "%s/rate", port->folder);
    double gigabits = strtod(line, &rest);
    if (!rdma_port_is_up(port) || !(gigabits > 0 && gigabits < 1e6) ||
        !text_starts_with(rest, " Gb/sec"))
        return -1;
    /* InfiniBand up to QDR states its signalling rate, and takes ten bits for a byte. */
    if (strcmp(port->link_layer, "InfiniBand") == 0 &&
        (strstr(rest, " SDR") || strstr(rest, " DDR") || strstr(rest, " QDR")))
        gigabits *= 0.8;
    return (int64_t)(gigabits * BYTES_PER_GIGABIT);
}

/* RoCE names it beside the first GID. Otherwise it is the card's own with this port's number. */
static void read_interface(struct rdma_port *port)
{
    char *out = port->interface;
    struct sysfs_matches links;

    if (sysfs_line(out, IF_NAMESIZE, "%s/gid_attrs/ndevs/0", port->folder) ||
        sysfs_line(out, IF_NAMESIZE, RDMA_SYSFS "/%s/parent", port->adapter.name))
        return;
    sysfs_find(&links, RDMA_SYSFS "/%s/device/net/*", port->adapter.name);
    for (size_t i = 0; i < links.count && !*out; i++) {
        const char *link = sysfs_match(&links, i);

        if (links.count == 1 || sysfs_number("%s/dev_port", link) == port->number - 1)
            (void)snprintf(out, IF_NAMESIZE, "%s", path_name(link));
    }
    sysfs_matches_free(&links);
}

static void read_port(const char *folder, struct rdma_port *port)
{
    const char *device = folder + strlen(RDMA_SYSFS "/");

    (void)snprintf(port->folder, sizeof port->folder, "%s", folder);
    (void)snprintf(port->adapter.name, sizeof port->adapter.name, "%.*s", (int)strcspn(device, "/"),
                   device);
    port->number = (unsigned)strtoul(path_name(folder), NULL, 10);
    read_adapter(&port->adapter);
    read_state(port, "state", port->state, sizeof port->state);
    read_state(port, "phys_state", port->physical_state, sizeof port->physical_state);
    sysfs_line(port->link_layer, sizeof port->link_layer, "%s/link_layer", folder);
    port->rate_bytes_per_s = read_rate(port);
    read_interface(port);
    rdma_port_count(port);
}

int rdma_ports_read(struct rdma_ports *out, struct error *err)
{
    struct sysfs_matches folders;

    sysfs_find(&folders, RDMA_SYSFS "/*/ports/[0-9]*");
    size_t count = MIN(folders.count, RDMA_PORTS_MAX);
    *out = (struct rdma_ports){calloc(count + 1, sizeof *out->items)};
    for (; out->items && out->count < count; out->count++)
        read_port(sysfs_match(&folders, out->count), &out->items[out->count]);
    sysfs_matches_free(&folders);
    return out->items ? 0 : error_no_memory(err);
}

void rdma_ports_free(struct rdma_ports *ports)
{
    free(ports->items);
    *ports = (struct rdma_ports){0};
}

bool rdma_port_is_up(const struct rdma_port *port)
{
    return text_starts_with(port->state, "ACTIVE");
}
