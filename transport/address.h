/* Network addresses, as users write them and as sockets want them. */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>

#include "base/error.h"

#define HOST_LENGTH_MAX 254

union address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

/* What one name resolves to, best first. */
struct addresses {
    union address items[8];
    unsigned count;
};

struct address_text {
    char text[80];
};

struct host_and_port {
    char host[HOST_LENGTH_MAX + 1];
    char port[6];
};

/* False unless `text` is HOST, HOST:PORT, [IPV6]:PORT or IPV6. `port` is for one that gives none.
 */
bool address_split(const char *text, const char *port, struct host_and_port *out);

/* Of those forms; ":PORT" is every interface. May wait for DNS. */
int address_resolve(const char *text, struct addresses *out, struct error *err);

/* -EINVAL if address_resolve() would find `text` malformed. It never waits. */
int address_check(const char *text, struct error *err);

/* HOST:PORT, in numbers. */
struct address_text address_format(const union address *address);

socklen_t address_size(const union address *address);
uint16_t address_port(const union address *address);
union address address_with_port(const union address *address, uint16_t port);
bool address_is_loopback(const union address *address);
bool address_is_wildcard(const union address *address);

/* The host's 4 or 16 bytes, in network order. */
const void *address_host(const union address *address, size_t *size);

bool address_same_host(const union address *one, const union address *other);
bool address_equal(const union address *one, const union address *other);
