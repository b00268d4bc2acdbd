#include "transport/rdma_nics.h"

#include <arpa/inet.h>
#include <glob.h>
#include <ifaddrs.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DEVICES "/sys/class/infiniband/"
#define GID_GAP_MAX 16 /* a table has hundreds of entries, and fills from the start */
#define BINDINGS_MAX 64

/* Which interfaces belong to which devices. */
struct bindings {
    struct rdma_nic items[BINDINGS_MAX];
    unsigned count;
};

int rdma_no_device(struct error *err)
{
    return error_set(err, -ENODEV,
                     "this machine has no RDMA device (ibv_devices lists them; a container needs "
                     "/dev/infiniband)");
}

bool rdma_nics_exist(void)
{
    glob_t found;
    bool exist = glob(DEVICES "*", GLOB_NOSORT, NULL, &found) == 0;

    globfree(&found);
    return exist;
}

static bool read_line(const char *path, char *out, int size)
{
    FILE *file = fopen(path, "re");
    bool has_line = file && fgets(out, size, file);

    if (file)
        (void)fclose(file);
    if (has_line)
        out[strcspn(out, "\n")] = '\0';
    return has_line;
}

static const struct rdma_nic *find_binding(const struct bindings *bindings, const char *interface)
{
    size_t length = strcspn(interface, ":"); /* an address may have a label, as in eth0:1 */

    for (unsigned i = 0; i < bindings->count; i++)
        if (strlen(bindings->items[i].interface) == length &&
            memcmp(bindings->items[i].interface, interface, length) == 0)
            return &bindings->items[i];
    return NULL;
}

/* `path` is any within the device's folder. */
static void add_binding(struct bindings *bindings, const char *path, const char *interface)
{
    const char *device = path + strlen(DEVICES);

    if (bindings->count == BINDINGS_MAX || find_binding(bindings, interface))
        return;
    struct rdma_nic *nic = &bindings->items[bindings->count++];
    (void)snprintf(nic->device, sizeof nic->device, "%.*s", (int)strcspn(device, "/"), device);
    (void)snprintf(nic->interface, sizeof nic->interface, "%s", interface);
}

/* RoCE names an interface beside each GID, VLANs and bonds too. InfiniBand's are the card's own. */
static void find_bindings(struct bindings *out)
{
    char path[PATH_MAX];
    char interface[IF_NAMESIZE + 1];
    glob_t found;

    out->count = 0;
    bool any = glob(DEVICES "*/ports/*", 0, NULL, &found) == 0;
    for (size_t i = 0; any && i < found.gl_pathc; i++) {
        for (unsigned index = 0, gap = 0; gap < GID_GAP_MAX; index++) {
            (void)snprintf(path, sizeof path, "%s/gid_attrs/ndevs/%u", found.gl_pathv[i], index);
            gap = read_line(path, interface, sizeof interface) ? 0 : gap + 1;
            if (gap == 0)
                add_binding(out, path, interface);
        }
    }
    globfree(&found);
    any = glob(DEVICES "*/device/net/*", 0, NULL, &found) == 0;
    for (size_t i = 0; any && i < found.gl_pathc; i++)
        add_binding(out, found.gl_pathv[i], strrchr(found.gl_pathv[i], '/') + 1);
    globfree(&found);
}

static bool is_named(const char *names, const struct rdma_nic *nic)
{
    struct in6_addr parsed;
    char name[80];
    size_t size;
    const void *host = address_host(&nic->address, &size);

    for (const char *at = names; *at; at += *at == ',') {
        size_t length = strcspn(at, ",");
        (void)snprintf(name, sizeof name, "%.*s", (int)length, at);
        if (strcmp(name, nic->device) == 0 || strcmp(name, nic->interface) == 0 ||
            (inet_pton(nic->address.any.sa_family, name, &parsed) == 1 &&
             memcmp(&parsed, host, size) == 0))
            return true;
        at += length;
    }
    return false;
}

/* A link-local address means nothing to a peer that does not know which link it is on. */
static bool describe(const struct ifaddrs *entry, const struct bindings *bindings,
                     struct rdma_nic *out)
{
    const struct rdma_nic *binding = find_binding(bindings, entry->ifa_name);
    int family = entry->ifa_addr && entry->ifa_netmask ? entry->ifa_addr->sa_family : AF_UNSPEC;

    if (!binding || (family != AF_INET && family != AF_INET6))
        return false;
    size_t size = family == AF_INET ? sizeof out->address.v4 : sizeof out->address.v6;
    *out = *binding;
    out->address = out->netmask = (union address){0};
    memcpy(&out->address, entry->ifa_addr, size);
    memcpy(&out->netmask, entry->ifa_netmask, size);
    out->netmask.any.sa_family = (sa_family_t)family;
    return family == AF_INET || !IN6_IS_ADDR_LINKLOCAL(&out->address.v6.sin6_addr);
}

static void keep(struct rdma_nics *nics, const struct rdma_nic *nic, int family)
{
    for (struct rdma_nic *kept = nics->items; kept < nics->items + nics->count; kept++) {
        if (strcmp(kept->interface, nic->interface) != 0)
            continue;
        if (kept->address.any.sa_family != family && nic->address.any.sa_family == family)
            *kept = *nic;
        return;
    }
    if (nics->count < ARRAY_SIZE(nics->items))
        nics->items[nics->count++] = *nic;
}

void rdma_nics_find(const char *names, int family, struct rdma_nics *out)
{
    struct bindings bindings;
    struct ifaddrs *entries;
    struct rdma_nic nic;

    out->count = 0;
    find_bindings(&bindings);
    if (bindings.count == 0 || getifaddrs(&entries) < 0)
        return;
    for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next)
        if (describe(entry, &bindings, &nic) && (!names || is_named(names, &nic)))
            keep(out, &nic, family);
    freeifaddrs(entries);
}

void rdma_nics_for_listener(const char *names, const union address *address, struct rdma_nics *out)
{
    int family = address->any.sa_family;
    char host[INET6_ADDRSTRLEN];
    size_t size;

    if (names || address_is_wildcard(address)) {
        rdma_nics_find(names, family, out);
        return;
    }
    inet_ntop(family, address_host(address, &size), host, sizeof host);
    rdma_nics_find(host, family, out);
    /* In a container sysfs may not tell, and binding to the address will. */
    if (out->count == 0 && rdma_nics_exist() && !address_is_loopback(address))
        out->items[out->count++] = (struct rdma_nic){.address = *address};
}

static bool is_in_subnet(const struct rdma_nic *nic, const union address *remote)
{
    size_t size;
    const uint8_t *own = address_host(&nic->address, &size);
    const uint8_t *mask = address_host(&nic->netmask, &size);
    const uint8_t *other = address_host(remote, &size);

    for (size_t i = 0; i < size; i++)
        if ((own[i] ^ other[i]) & mask[i])
            return false;
    return true;
}

int rdma_nics_choose_source(const char *names, const union address *remote, unsigned turn,
                            union address *out, struct error *err)
{
    const struct rdma_nic *fitting[RAILS_MAX];
    struct rdma_nics nics;
    unsigned count = 0;

    rdma_nics_find(names, remote->any.sa_family, &nics);
    for (int pass = 0; pass < 2 && count == 0; pass++)
        for (const struct rdma_nic *nic = nics.items; nic < nics.items + nics.count; nic++)
            if (nic->address.any.sa_family == remote->any.sa_family &&
                (pass > 0 || is_in_subnet(nic, remote)))
                fitting[count++] = nic;
    if (count == 0)
        return error_set(err, -ENODEV,
                         "--rdma-nics %.100s names no RDMA NIC here that could reach %s", names,
                         address_format(remote).text);
    *out = fitting[turn % count]->address;
    return 0;
}

static int node_of(const struct rdma_nic *nic)
{
    char path[PATH_MAX];
    char line[16];

    (void)snprintf(path, sizeof path, DEVICES "%s/device/numa_node", nic->device);
    if (read_line(path, line, sizeof line))
        return (int)strtol(line, NULL, 10);
    /* A device in software runs where its interface does. */
    (void)snprintf(path, sizeof path, "/sys/class/net/%s/device/numa_node", nic->interface);
    return read_line(path, line, sizeof line) ? (int)strtol(line, NULL, 10) : -1;
}

int rdma_nics_node(const struct rdma_nics *nics)
{
    int node = nics->count > 0 ? node_of(&nics->items[0]) : -1;

    for (unsigned i = 1; i < nics->count; i++)
        if (node_of(&nics->items[i]) != node)
            return -1;
    return node;
}
