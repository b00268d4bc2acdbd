/* Lists of hosts as people write them: "gpu[01-04,09]:7461, 10.0.0.7, [::1]". Asks no DNS. */
#pragma once

#include "client/members.h"

/* Starts zeroed. A parsed one is sorted, holds each name once, and has 1 to MEMBERS_MAX. */
struct hostlist {
    char **names; /* HOST:PORT in one spelling: lower case, and IPv6 short and in brackets */
    size_t count;
    size_t capacity;
    const char *repeated; /* one of the names that was given more than once, or NULL */
};

/* `port` is for the hosts that give none. On failure `out` is empty. */
int hostlist_parse(const char *text, const char *port, struct hostlist *out, struct error *err);

/* The same for the text of a file, which it cuts up. An error gives the line's number. */
int hostlist_parse_lines(char *text, const char *port, struct hostlist *out, struct error *err);

void hostlist_free(struct hostlist *list);

/* The order of a list, in which gpu9 precedes gpu10. */
int hostlist_order(const char *name, const char *other);

/* Whether `name` is an address in numbers, with a port; and which. */
bool hostlist_is_numeric(const char *name, union address *out);
