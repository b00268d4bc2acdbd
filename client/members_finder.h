/* The seam between members.c, which has the thread, and the ways of finding members. */
#pragma once

#include <stdatomic.h>
#include <string.h>

#include "client/members.h"

/* It owns its strings, since a finder that is stuck in a read outlives members_stop(). */
struct finder_config {
    char *place; /* what follows the scheme or the @ in --workers; a file's path is whole */
    bool tls;
    char *ca_file, *cert_file, *key_file, *user, *password_file;
    bool has_worker;
    union address advertised;
    uint64_t worker_id;
    int wake_fd; /* an eventfd: adding to it brings the next tend() on */
    atomic_bool stopping;
};

/* How things stand after a tend(). It starts zeroed. */
struct findings {
    bool news;      /* the list may have changed */
    bool asking;    /* an answer is expected soon */
    bool failed;    /* the trouble keeps the list from being renewed; -EHOSTUNREACH may pass */
    int64_t due_ms; /* of the next tend() */
    struct error trouble;
};

/* Zero each member before filling it: lists are compared as bytes. */
struct member_list {
    struct member *items;
    size_t count;
};

/* Makes a zeroed member that of one address, by which it is named. */
static inline void member_set_address(struct member *member, const union address *address)
{
    (void)snprintf(member->name, sizeof member->name, "%s", address_format(address).text);
    memcpy(member->addresses.items, address, address_size(address));
    member->addresses.count = 1;
}

/* Each finder begins with this. One thread at a time calls it. */
struct finder {
    bool constant; /* one tend() finds all that there will ever be, and does not wait */
};

struct finder_ops {
    /* Refuses a malformed place. It reads no file and asks nobody. */
    int (*open)(const struct finder_config *config, struct finder **out, struct error *err);
    /* Does what is due; with `afresh`, reads and asks for everything, as on the first call. */
    void (*tend)(struct finder *finder, bool afresh, struct findings *out);
    /* In any order, and perhaps with repeats. The caller frees the items. False without memory. */
    bool (*list)(struct finder *finder, struct member_list *out);
    /* Sleeps until the wake_fd or something of its own is ready. NULL if it has nothing. */
    void (*wait)(struct finder *finder, int timeout_ms);
    void (*close)(struct finder *finder);
};

extern const struct finder_ops list_finder, file_finder, dns_finder, etcd_finder;
