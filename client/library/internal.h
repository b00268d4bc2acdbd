/* What the library's own files share. cli/library.c makes a connection, from a mount's flags. */
#pragma once

#include <stdatomic.h>

#include "base/crew.h"
#include "client/client.h"
#include "client/library/warmfs.h"

/*
 * It is open until warmfs_disconnect(), which frees all that it points to. The structure itself
 * stays for as long as a file or a listing does, to say that it is closed.
 */
struct warmfs {
    struct client *client;
    struct crew *batchers;
    _Atomic bool *rdma_is_put_off;
    /* Frees what the client was made of, after the client. */
    void (*release)(void *owner);
    void *owner;
    unsigned forks; /* forks_count() when it was made */
    _Atomic bool is_closed;

    pthread_mutex_t tracts_lock;
    struct tract **tracts;
    size_t tract_capacity;
    _Atomic size_t tract_count; /* may be read without the lock */

    struct library_shard {
        _Atomic unsigned calls; /* under way on its threads */
        _Atomic uint64_t direct_bytes, copied_bytes;
        char apart[64];
    } shards[METRICS_SHARDS];
    _Atomic unsigned holds; /* one while it is open, and one for each file and listing */
};

struct warmfs_file {
    struct warmfs *fs;
    struct node node;
    char strings[]; /* the node's */
};

/* library.c */

/* Takes the client over, if it succeeds. The caller then sets `release` and its like. */
int library_create(struct client *client, struct warmfs **out, struct error *err);

/* Begins a call, or says why none can be made. After success, library_leave() is due. */
int library_enter(struct warmfs *fs);
void library_leave(struct warmfs *fs);

void library_let_go(struct warmfs *fs);

/* What warmfs_error() gives to this thread. */
struct error *library_error(void);

/* Turns a cause into one of the codes that docs/library.md promises, and names the path. */
int library_blame(struct error *err, const char *action, const char *path);

/* forks.c */

/* Makes this process a guest (base/process.h) that may fork. Any number of times. */
int forks_prepare(struct error *err);

/* exit() pauses the threads only while there is one. */
void forks_add_connections(int count);

/* Differs in a child from what it was in each of its ancestors. */
unsigned forks_count(void);

/* -ECHILD unless this is the process that had that count. */
int forks_check(unsigned count);

/*
 * Runs the making or the end of a connection on a thread of ours, where a signal that a library
 * raises does no harm, and has fork() wait for it a moment.
 */
void forks_run_apart(void (*work)(void *arg), void *arg);

/* paths.c */

/* Follows a path, a name at a time. Its owner sets `answered`. */
struct search {
    void (*answered)(struct search *search); /* once for each step, on any thread */

    struct warmfs *fs;
    const char *rest;
    uint64_t directory;
    struct warmfs_file *found; /* its owner's to free */
    struct error error;
};

/* `path` lasts until the search has ended. */
void search_begin(struct search *search, struct warmfs *fs, const char *path);

/* Never waits. */
void search_step(struct search *search);

static inline bool search_has_ended(const struct search *search)
{
    return search->found || search->error.code < 0;
}

/* tracts.c */

/* Registered memory. */
struct tract {
    uintptr_t start, end;
    struct berth *berth; /* NULL with an embedded worker */
    _Atomic size_t reads;
};

/* The one that has all of the buffer, or NULL. It stays registered until tract_let_go(). */
struct tract *tract_hold(struct warmfs *fs, const void *buffer, size_t size);

/* NULL is allowed. */
void tract_let_go(struct tract *tract);

/* Once no call is under way. */
void tracts_clear(struct warmfs *fs);
