/*
 * What served the bytes of a phase: on a warmfs mount by its counters, and elsewhere by what the
 * kernel shows. What cannot be told is "unknown". One thread at a time.
 */
#pragma once

#include "base/provenance.h"
#include "bench/files/fileset.h"

enum backing {
    BACKING_OTHER,
    BACKING_MEMORY, /* the page cache is the files' only home */
    BACKING_DEVICE, /* each byte is from the page cache or, as it is, from a block device */
    BACKING_WARMFS,
};

struct served_counters {
    bool is_known;
    double device_bytes; /* that this process has caused to be read */
    double fuse_bytes, tier_bytes[PROVENANCES];
    json_t *fetched; /* by worker, for all its clients: [bytes from the origin, from its disk] */
};

struct served {
    int folder;
    enum backing backing;
    struct served_counters before;
};

/* Finds out what `set` lies on. served_free() is due. */
void served_init(struct served *served, const struct fileset *set);
void served_free(struct served *served);

void served_begin(struct served *served);

/* Adds "served" to `phase`, and on warmfs "origin_bytes". Meets the other nodes. */
void served_end(struct served *served, struct trial *trial, json_t *phase);

/* Adds "served_by", in words, and on warmfs "hit_rate". */
void served_derive(json_t *phase);
