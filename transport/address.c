#include "transport/address.h"

#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "transport/transport.h"

bool address_split(const char *text, const char *port, struct host_and_port *out)
{
    const char *colon = strchr(text, ':');
    const char *end = text + strlen(text);

    if (*text == '[') {
        end = strchr(++text, ']');
        if (!end || (end[1] != '\0' && end[1] != ':'))
            return false;
        if (end[1] == ':')
            port = end + 2;
    } else if (colon && !strchr(colon + 1, ':')) {
        end = colon;
        port = colon + 1;
    }
    size_t digits = strspn(port, "0123456789");
    long number = strtol(port, NULL, 10);
    if (end == text || end - text > HOST_LENGTH_MAX || port[digits] || digits == 0 ||
        number > UINT16_MAX)
        return false;
    (void)snprintf(out->host, sizeof out->host, "%.*s", (int)(end - text), text);
    (void)snprintf(out->port, sizeof out->port, "%ld", number);
    return true;
}

static int parse(const char *text, struct host_and_port *parts, struct error *err)
{
    const bool is_port_alone = *text == ':' && !strchr(text + 1, ':');

    if (strchr(text, '/') || !(is_port_alone ? address_split("0.0.0.0", text + 1, parts)
                                             : address_split(text, TRANSPORT_DEFAULT_PORT, parts)))
        return error_set(err, -EINVAL, "\"%.200s\" is not an address; write HOST:PORT", text);
    return 0;
}

int address_check(const char *text, struct error *err)
{
    return parse(text, &(struct host_and_port){0}, err);
}

int address_resolve(const char *text, struct addresses *out, struct error *err)
{
    const struct addrinfo wanted = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct host_and_port parts;
    struct addrinfo *found;

    int rc = parse(text, &parts, err);
    if (rc < 0)
        return rc;
    int code = getaddrinfo(parts.host, parts.port, &wanted, &found);
    if (code != 0)
        return error_set(err, -EHOSTUNREACH, "cannot find the host \"%.200s\" (%s); check its name",
                         parts.host, gai_strerror(code));
    *out = (struct addresses){0};
    for (const struct addrinfo *at = found; at && out->count < ARRAY_SIZE(out->items);
         at = at->ai_next)
        memcpy(&out->items[out->count++], at->ai_addr, MIN(at->ai_addrlen, sizeof *out->items));
    freeaddrinfo(found);
    return 0;
}

static bool is_v6(const union address *address)
{
    return address->any.sa_family == AF_INET6;
}

struct address_text address_format(const union address *address)
{
    struct address_text out;
    char host[64];

    if (getnameinfo(&address->any, address_size(address), host, sizeof host, NULL, 0,
                    NI_NUMERICHOST) != 0)
        strcpy(host, "?");
    (void)snprintf(out.text, sizeof out.text, is_v6(address) ? "[%s]:%u" : "%s:%u", host,
                   address_port(address));
    return out;
}

socklen_t address_size(const union address *address)
{
    return is_v6(address) ? sizeof address->v6 : sizeof address->v4;
}

uint16_t address_port(const union address *address)
{
    return ntohs(is_v6(address) ? address->v6.sin6_port : address->v4.sin_port);
}

union address address_with_port(const union address *address, uint16_t port)
{
    union address out = *address;

    if (is_v6(address))
        out.v6.sin6_port = htons(port);
    else
        out.v4.sin_port = htons(port);
    return out;
}

bool address_is_loopback(const union address *address)
{
    if (is_v6(address))
        return IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr);
    return ntohl(address->v4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

bool address_is_wildcard(const union address *address)
{
    if (is_v6(address))
        return IN6_IS_ADDR_UNSPECIFIED(&address->v6.sin6_addr);
    return address->v4.sin_addr.s_addr == htonl(INADDR_ANY);
}

const void *address_host(const union address *address, size_t *size)
{
    *size = is_v6(address) ? sizeof address->v6.sin6_addr : sizeof address->v4.sin_addr;
    return is_v6(address) ? (const void *)&address->v6.sin6_addr : &address->v4.sin_addr;
}

bool address_same_host(const union address *one, const union address *other)
{
    size_t size;
    const void *host = address_host(one, &size);

    return is_v6(one) == is_v6(other) && memcmp(host, address_host(other, &size), size) == 0;
}

bool address_equal(const union address *one, const union address *other)
{
    return address_same_host(one, other) && address_port(one) == address_port(other) &&
           (!is_v6(one) || one->v6.sin6_scope_id == other->v6.sin6_scope_id);
}
