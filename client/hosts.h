/* The addresses of a list of hosts, kept fresh in the background. For one thread's use. */
#pragma once

#include "client/hostlist.h"
#include "client/resolver.h"

struct host {
    char *name;               /* HOST:PORT */
    union address *addresses; /* the last that were found, whatever has failed since */
    size_t count;
    int failure; /* of the last look-up: 0, or a code of getaddrinfo() */
    struct lookup *lookup;
    int64_t due_ms; /* of the next look-up, or of the answer to this one; FOREVER_MS if numeric */
    int64_t retry_ms;
};

/* Callers only read it. */
struct hosts {
    struct host *items; /* in the list's order */
    size_t count;
    int64_t due_ms; /* when hosts_tend() next has work, unless an answer comes first */
    bool asking;    /* a look-up is under way, and is not yet overdue */
    int64_t period_ms;
    struct resolver *resolver;
};

/* A name that is found is looked up again after `period_ms`. Answers add to the eventfd. */
int hosts_init(struct hosts *hosts, int64_t period_ms, int wake_fd, struct error *err);

/* Never waits. A zeroed one is allowed. */
void hosts_free(struct hosts *hosts);

/* Replaces the names, and empties `list`. Those that stay keep their addresses. */
int hosts_set(struct hosts *hosts, struct hostlist *list, struct error *err);

/* Takes answers, and asks for what is due, or for `all`. Returns whether an address has changed. */
bool hosts_tend(struct hosts *hosts, bool all);

/* -EHOSTUNREACH if the last look-up of any name has failed or is overdue. */
int hosts_trouble(const struct hosts *hosts, struct error *err);
