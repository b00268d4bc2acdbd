/* How much of a tree is cached, and where. Each block counts if it is where this mount would read
 * it. */
#pragma once

#include "client/client.h"

struct usage {
    uint64_t files;
    uint64_t bytes;
    uint64_t cached_bytes; /* in either tier */
    uint64_t ram_bytes;
    uint64_t disk_bytes;
    uint64_t pinned_bytes;
};

struct child_usage {
    char name[NAME_LENGTH_MAX + 1];
    bool is_directory;
    struct usage usage;
};

struct worker_usage {
    struct peer *peer;  /* held */
    struct usage usage; /* of the blocks that it owns, without `files` */
};

struct block_usage {
    struct peer *peer; /* one of the report's workers; NULL if none is up */
    unsigned tiers;    /* bits of enum tier */
};

struct usage_report {
    struct usage total;
    struct worker_usage *workers;
    size_t worker_count;

    /* The first of a directory's children, by name, or of a file's blocks. */
    bool is_directory;
    struct child_usage *children;
    struct block_usage *blocks;
    size_t item_count;
    uint64_t items_left_out;
};

struct usage_request {
    uint64_t ino;
    uint64_t items_max;
    bool (*is_cancelled)(void *arg); /* true ends it with -EINTR */
    void *arg;
};

/* Blocks while it lists and asks. On failure too, usage_report_free() is due. */
int usage_gather(struct client *client, const struct usage_request *request,
                 struct usage_report *out, struct error *err);

void usage_report_free(struct usage_report *report);
