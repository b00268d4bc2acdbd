/*
 * What a mount, a worker or a connection of the library is made of: its keys and sources, and
 * whichever it needs of a worker, a server, a cluster and the cluster's members. It also reloads
 * them.
 */
#pragma once

#include "cli/daemon.h"
#include "cli/exporter.h"
#include "cli/porter.h"
#include "cli/state.h"
#include "cli/vitals.h"
#include "client/replica.h"
#include "fs/fs.h"
#include "transport/server.h"

/* Sources as they were read at one time. Under-stores borrow them, so all last until the end. */
struct edition {
    struct sources sources;
    struct edition *earlier;
};

/* The caller sets the first part and zeroes the rest. */
struct host {
    struct settings *settings; /* an heir's get the source flags that were read from a file */
    const char *mount_source;  /* a mount's one SOURCE, or NULL */
    const char *mount_point;   /* NULL for a worker alone */
    struct succession *succession;
    struct estate *estate; /* the succession's */
    bool is_guest; /* the library's: it has neither of those, no mount point and no state folder */

    /* A mount's is fs_set_sources(). Calling that by name would bring libfuse into libwarmfs. */
    int (*show_sources)(struct fs *fs, const struct sources *sources, struct error *err);

    char working_dir[PATH_MAX]; /* at the start, which is where relative paths begin */
    bool writes;                /* a mount that began with a source that has `rw` */
    bool is_misused;            /* it cannot start, for a mistake in what it was told */
    struct keyring *keys;
    struct worker *worker;
    struct server *server;
    struct address_text listen; /* resolved once, so that testbeds listen where the server does */
    union address advertised;
    struct cluster *cluster;
    struct members *members;
    struct replica_relay relay;
    struct porter porter;
    struct vitals vitals;
    struct collector rdma_ports;
    struct exporter *exporter;

    pthread_mutex_t lock; /* one reload at a time; over the rest */
    struct edition *edition;
    struct fs *fs;
    _Atomic bool is_running; /* may be read without it */
};

/*
 * Reads the sources and keys; an heir takes them as they were last read. It starts no thread that
 * lasts, so the process may still fork.
 */
int host_read(struct host *host, struct error *err);

/* After host_read(), once the mount point is known: refuses one that lies in a source. */
int host_check_mount_point(struct host *host, struct error *err);

/* Says why it has not started, and returns the exit status. Also after host_close(). */
int host_fail(const struct host *host, const struct error *cause);

/* Holds signals once the sources are open. On failure too, host_close() is due. */
int host_start(struct host *host, const struct state_dir *state, struct error *err);

/* Likewise for a guest, and waits for the workers. It changes nothing about the process. */
int host_start_guest(struct host *host, struct error *err);

/* Waits for the first answers of the workers, or for as many as --wait-workers says. */
int host_await_workers(struct host *host, const struct launcher *launcher, struct error *err);

/* All has started, and may be reloaded. `fs` is NULL for a worker alone. host_run() is due. */
void host_begin(struct host *host, struct fs *fs);

/* Reloads on SIGHUP, and returns on any other order. No reload or restart follows. */
enum daemon_order host_run(struct host *host);

/* Reads the keys, sources and members again. On failure the old ones stay. `arg` is the host. */
int host_reload(void *arg, struct error *err);

/* Stops and frees all that it has, after the mount has stopped. */
void host_close(struct host *host);
