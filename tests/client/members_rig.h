/* An owner of members that remembers what it was told. These fail the running test themselves. */
#pragma once

#include <pthread.h>

#include "client/members.h"
#include "tests/support/support.h"

/* Zero it, fill in what is wanted above the lock, and start it. */
struct node {
    struct members_settings settings;
    const char *working_dir;
    const char *advertised; /* in numbers; NULL if it has no worker */
    uint64_t worker_id;

    struct members *members;
    union address address;
    pthread_mutex_t lock; /* guards all below */
    struct member *list;
    size_t count;
    unsigned changes;
};

int node_try_start(struct node *node, struct error *err);
void node_start(struct node *node);

/* Checks that it does not wait for what hangs. */
void node_stop(struct node *node);

/* Whether the members are `names`, with a space between each two. */
bool node_sees(struct node *node, const char *names);

/* Whether the first address of the member `name` is `address`, or with "", that it has none. */
bool node_resolves(struct node *node, const char *name, const char *address);

size_t node_count_resolved(struct node *node);
unsigned node_changes(struct node *node);

/* Whether members_trouble() holds `words`; with NULL, whether there is none. */
bool node_has_trouble(struct node *node, const char *words);

/* How many of this process's threads have a name that begins with `name`. */
int count_threads(const char *name);

/*
 * Moves the test to a network of its own, with only a loopback, where 127.0.0.1 is the name server.
 * Skips it if that is not allowed.
 */
void enter_private_network(void);
