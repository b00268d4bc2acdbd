/*
 * Records in a namespace what the mount itself does to its store. Unlike a change that is seen from
 * outside, these keep the inode. Each is a fact as of a time, so that no older listing undoes it.
 * Only for a namespace with `keep_replaced`. Any thread; they may wait for the disk.
 */
#pragma once

#include "base/thread.h"
#include "cache/catalog.h"

/*
 * Ties a name to its node, whatever the store is seen to hold, until namespace_let_go(). `seen_ns`
 * gets as of when it was known to lead there. -ESTALE if it no longer does, or the node is stale.
 */
int namespace_hold(struct names *names, uint64_t ino, int64_t *seen_ns, struct error *err);

/* The node was the store's as of `seen_ns`. One that is not held is passed over. */
int namespace_let_go(struct names *names, uint64_t ino, int64_t seen_ns, struct error *err);

/* The fields of a node that are to change. */
struct amendment {
    const char *store; /* these two make a file's key */
    uint64_t salt;

    const char *version; /* the file is no longer a draft, but this version */
    bool makes_draft;
    bool makes_removed;
    bool makes_stale; /* for a removed node, which namespace_set_stale() passes over */
    const uint64_t *size;
    const int64_t *mtime_ns;
    const struct entry *ownership; /* its mode, uid and gid */
    bool makes_attributes_own;
};

int namespace_amend(struct names *names, uint64_t ino, const struct amendment *amendment,
                    struct error *err);

/* The name leads nowhere as of `as_of_ns`, which may be NODE_ALWAYS. Its node is left removed. */
int namespace_remove(struct names *names, uint64_t directory, const char *name, int64_t as_of_ns,
                     struct error *err);

/* -ESTALE if the namespace has never heard of the name, whether it is there now or not. */
int namespace_check_known(struct names *names, uint64_t directory, const char *name,
                          struct error *err);

struct renaming {
    uint64_t ino; /* is held, and stays so */
    uint64_t directory;
    const char *name;
    const char *store;
    uint64_t salt;
};

/*
 * Gives a node another name, in place of whatever had it, and new paths to all below it. Its old
 * name is removed as of NODE_ALWAYS. A catalog's directories go through catalog_rename().
 * It may be repeated, and an heir finishes the paths of one that was cut short.
 */
int namespace_rename(struct names *names, const struct renaming *renaming, struct error *err);

/*
 * A directory that the store is renaming. It may leave its old path before the namespace follows,
 * so answers that a name in it is absent are put off until the move ends.
 */
struct catalog_move {
    uint32_t source;
    const char *path; /* the old one; borrowed */

    struct task_queue put_off;
    LIST_ENTRY(catalog_move) link;
};

/* These two never wait. A move ends after its catalog_rename(), or once that is not to come. */
void catalog_begin_move(struct catalog *catalog, struct catalog_move *move);
void catalog_end_move(struct catalog *catalog, struct catalog_move *move);

/* As namespace_rename(), between two of the catalog's answers. Not on the catalog's thread. */
int catalog_rename(struct catalog *catalog, const struct renaming *renaming, struct error *err);
