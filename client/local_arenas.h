/* The arenas of a cluster's workers on this host, for other processes to read by their rosters. */
#pragma once

#include <sys/types.h>

#include "base/region.h"
#include "cache/roster_view.h"

struct cluster;

struct arena_loan {
    int fd; /* the borrower's. While it is open or mapped, no worker shrinks the file. */
    uid_t owner;
    uint64_t identity; /* the same for the same memory */
    struct roster_plan plan;
};

/* False if there is no roster, or it cannot be lent just now. */
bool arena_loan_open(const struct region *arena, const struct roster_view *roster,
                     struct arena_loan *out);

/* Up to `room` of those that are up. Returns how many. Any thread; never waits. */
size_t local_arenas_lend(struct cluster *cluster, struct arena_loan *out, size_t room);
