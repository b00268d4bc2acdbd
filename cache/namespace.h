/*
 * Names in LMDB: one table from (directory, name) to inode, and one from inode to node. It stores
 * what it is told; the catalog decides what to ask and when.
 *
 * A changed file gets a new inode, and a directory keeps its own. Numbers are never reused, and
 * carry the namespace's epoch. Every fact has the time as of which it holds, and an older fact
 * never replaces a newer one. amend.h records a mount's own changes.
 *
 * Reads come from the memory map: any thread, no waiting. Writes may wait for the disk, and do not
 * fail for want of room on it. Whoever meets damage ends the process, and the next one rebuilds.
 */
#pragma once

#include "base/estate.h"
#include "cache/node.h"

#define NAMESPACE_FORMAT 1
#define NAMESPACE_ROOT 1

#define NAMESPACE_SERIAL_BITS 40

struct names;

/* An inode number without its epoch. They count up from 0, so they can index a table. */
static inline uint64_t namespace_serial(uint64_t ino)
{
    return ino == NAMESPACE_ROOT ? 0 : ino % (UINT64_C(1) << NAMESPACE_SERIAL_BITS) + 1;
}

/* Entries of one directory, and what is needed to make nodes of them. */
struct sighting {
    const struct node *directory;
    const char *store;
    uint64_t salt;
    int64_t as_of_ns;
    struct reader entries;
    bool is_listing;
};

struct namespace_config {
    const char *dir;       /* is made if need be; nobody else may be using it */
    bool keep_replaced;    /* a mount's: nodes outlive their names, as the kernel's inodes do */
    struct estate *estate; /* has room for a mount's and a worker's */
    bool is_lasting;       /* its file also serves whoever comes next in this boot */
    size_t map_bytes;      /* at first; 0 for the default */
    bool is_nameless;      /* it only takes room in the folder, which others may use too */
};

/* Inode numbers from `first` on. */
struct lost_inodes {
    uint64_t first, count;
};

/* -EPROTO if the folder holds a namespace of a later format. It changes nothing. */
int namespace_check_format(const char *dir, struct error *err);

/*
 * Takes over the estate's namespace, or the folder's if it is lasting. With none, or in place of
 * one that is damaged, it starts an empty one in a new epoch.
 */
int namespace_open(const struct namespace_config *config, struct names **out, struct error *err);

/* Also removes its file, unless that is lasting or the estate is passing. An heir does not need
 * the name. NULL is allowed. */
void namespace_close(struct names *names);

/*
 * Whether inodes were lost in a rebuild. This process and its heirs are given the same ones until
 * namespace_pass_lost(). One thread at a time.
 */
bool namespace_next_lost(const struct names *names, struct lost_inodes *lost);
void namespace_pass_lost(struct names *names);

/* -ESTALE if there is no such inode. */
int namespace_get(struct names *names, uint64_t ino, struct node_copy *out, struct error *err);

/* Returns 1 with the node of the lowest inode above `after`, or 0 if there is none. */
int namespace_next(struct names *names, uint64_t after, struct node_copy *out, struct error *err);

/* Returns 1 if the name is there, and 0 if it is not. */
int namespace_find(struct names *names, uint64_t directory, const char *name, struct node_copy *out,
                   struct error *err);

/*
 * Visits a directory's nodes in order of name, from the first after `after` ("" for all), until
 * `visit` returns false. A node lasts for its call, which must not use the namespace or wait.
 */
int namespace_scan(struct names *names, uint64_t directory, const char *after,
                   bool (*visit)(void *arg, const struct node *node), void *arg, struct error *err);

/*
 * Stores a node that no listing gives: the root if its `ino` is NAMESPACE_ROOT, and else a child of
 * its `parent`, whose new number goes into `ino`.
 */
int namespace_graft(struct names *names, struct node *node, struct error *err);

/*
 * Stores entries, passing over those with unusable names. Where a file meets a directory of its
 * name, the file wins if `shadowed` is NULL and it is the newer fact. Otherwise it is appended to
 * `shadowed`: the rest of the listing will show whether the directory is still there. A bare
 * entry keeps a known file, without renewing it.
 */
int namespace_record(struct names *names, const struct sighting *sighting, struct writer *shadowed,
                     struct error *err);

/*
 * A listing as of `as_of_ns` has been recorded: drops the names that were last seen before it. One
 * that no listing has ever given is only hidden, and can still be found.
 */
int namespace_sweep(struct names *names, uint64_t directory, int64_t as_of_ns, struct error *err);

/* The directory is complete as of `as_of_ns`. NODE_NEVER withdraws that. */
int namespace_set_listed(struct names *names, uint64_t directory, int64_t as_of_ns,
                         struct error *err);

/* For an owner whose indexes have changed. Nodes below the directory get it as they are stored. */
int namespace_set_source(struct names *names, uint64_t directory, uint32_t source,
                         struct error *err);

/* The name was not there as of `as_of_ns`. */
int namespace_forget(struct names *names, uint64_t directory, const char *name, int64_t as_of_ns,
                     struct error *err);

/* The same, but it is recorded even of a name that is unknown, which a listing may yet bring. */
int namespace_deny(struct names *names, uint64_t directory, const char *name, int64_t as_of_ns,
                   struct error *err);

/* The node was not the store's as of `as_of_ns`. The mount's own changes since then outrank that.
 */
int namespace_set_stale(struct names *names, uint64_t ino, int64_t as_of_ns, struct error *err);
