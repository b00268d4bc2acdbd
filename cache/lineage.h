/*
 * What must be known of a namespace even when its file is lost: which inode numbers it has given
 * out. It is one page of memory in the estate, and every store to it is whole. Private to the
 * namespace.
 */
#pragma once

#include <stdatomic.h>

#include "base/estate.h"

/* An inode number is an epoch above a serial, and fits a directory offset's 63 bits. */
#define LINEAGE_EPOCHS 4095

struct lineage {
    uint64_t format;      /* NAMESPACE_FORMAT; in every format, this comes first */
    uint64_t first_epoch; /* chosen at random, so that mounts differ */
    _Atomic uint64_t rebuilds;
    _Atomic uint64_t mourned; /* rebuilds whose lost inodes the kernel has been told of */
    _Atomic uint64_t serials; /* given out so far, in all epochs together */
    _Atomic uint64_t commit;  /* the file has got at least as far as this transaction */
};

/* The one that the estate holds as `item`, or else a new one, which it then holds. */
int lineage_open(struct estate *estate, const char *item, struct lineage **out, struct error *err);

/* NULL is allowed. */
void lineage_close(struct lineage *lineage);

/* One that has given out no number goes on after `last_ino`, a lasting file's, and in its epoch. */
void lineage_follow(struct lineage *lineage, uint64_t last_ino);

/* The first inode number of the epoch that began after so many rebuilds. */
uint64_t lineage_base(const struct lineage *lineage, uint64_t rebuilds);
