/*
 * getaddrinfo() in the background. Nothing can interrupt that call, so a look-up that is no longer
 * wanted is left to its thread, which frees it when the call returns. For one thread's use.
 */
#pragma once

#include "transport/address.h"

struct resolver;
struct lookup;

struct resolution {
    int failure;              /* 0, or a code of getaddrinfo() */
    union address *addresses; /* best first; the taker frees them */
    size_t count;
};

/* Each answer adds to the eventfd `wake_fd`. It has threads only while it has look-ups. */
int resolver_create(int wake_fd, struct resolver **out, struct error *err);

/* Never waits, and leaves `wake_fd` alone from now on. Every look-up is taken or dropped first. */
void resolver_destroy(struct resolver *resolver);

/* `name` is HOST:PORT. NULL if there is no memory or no thread for it. */
struct lookup *resolver_ask(struct resolver *resolver, const char *name);

/* If the answer is in, gives it and frees the look-up. */
bool resolver_take(struct resolver *resolver, struct lookup *lookup, struct resolution *out);

/* NULL is allowed. */
void resolver_drop(struct resolver *resolver, struct lookup *lookup);
