/* What --advertise means. */
#include <ifaddrs.h>
#include <net/if.h>
#include <stdlib.h>
#include <string.h>

#include "client/members.h"

/* 0 is of no use. The listener's own address is best, and then one of its family. */
static int merit(const union address *address, const union address *listening)
{
    const int family = address->any.sa_family;

    if (family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&address->v6.sin6_addr))
        return 0; /* its scope means nothing on another host */
    union address with_port = address_with_port(address, address_port(listening));
    if (address_equal(&with_port, listening))
        return 8;
    /* Debian gives a host's own name 127.0.1.1, which no other host can use. */
    return 1 + (address_is_loopback(address) ? 0 : 2) +
           (family == listening->any.sa_family ? 4 : 0);
}

static int addresses_of_interface(const char *name, struct addresses *out, struct error *err)
{
    struct ifaddrs *all;

    *out = (struct addresses){0};
    if (getifaddrs(&all) < 0)
        return error_sys(err, -errno, "cannot list the network interfaces");
    for (struct ifaddrs *at = all; at && out->count < ARRAY_SIZE(out->items); at = at->ifa_next) {
        int family = at->ifa_addr ? at->ifa_addr->sa_family : AF_UNSPEC;

        if (strcmp(at->ifa_name, name) == 0 && (family == AF_INET || family == AF_INET6))
            memcpy(&out->items[out->count++], at->ifa_addr,
                   family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6));
    }
    freeifaddrs(all);
    return 0;
}

int members_advertised(const char *advertise, const union address *listening, union address *out,
                       struct error *err)
{
    struct host_and_port parts;
    struct addresses found;
    int best = 0;

    *out = *listening;
    if (!advertise)
        return 0;
    if (!address_split(advertise, "0", &parts))
        return error_set(err, -EINVAL,
                         "--advertise %.200s: write ADDRESS, ADDRESS:PORT, a host or an interface",
                         advertise);
    bool is_interface = !strchr(parts.host, ':') && if_nametoindex(parts.host) != 0;
    int rc = is_interface ? addresses_of_interface(parts.host, &found, err)
                          : address_resolve(advertise, &found, err);
    if (rc < 0)
        return error_wrap(err, "--advertise %.200s", advertise);
    for (unsigned i = 0; i < found.count; i++) {
        if (merit(&found.items[i], listening) > best) {
            best = merit(&found.items[i], listening);
            *out = found.items[i];
        }
    }
    if (best == 0)
        return error_set(err, -EADDRNOTAVAIL,
                         "--advertise %.200s: it has no address that other hosts can use",
                         advertise);
    uint16_t port = (uint16_t)strtoul(parts.port, NULL, 10);
    *out = address_with_port(out, port ? port : address_port(listening));
    return 0;
}
