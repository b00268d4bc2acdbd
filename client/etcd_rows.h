/*
 * The workers' rows in etcd, and our copy of them. A row's key is the prefix and the worker's id in
 * 16 hex digits. Its value is {"version": 1, "address": "10.0.0.7:7460"}; other fields are ignored.
 */
#pragma once

#include <jansson.h>

#include "client/members_finder.h"

/* Starts zeroed, but for the prefix. */
struct etcd_rows {
    const char *prefix; /* ends with a slash */
    struct etcd_row *items;
    size_t count, capacity;
};

struct etcd_row {
    uint64_t worker_id;
    union address address;
    bool gone; /* from etcd; it is still a member until the next sweep */
};

void etcd_rows_free(struct etcd_rows *rows);

/* The "key" and "value" of a request to put a row. NULL without memory. */
json_t *etcd_rows_encode(const struct etcd_rows *rows, uint64_t worker_id,
                         const union address *address);

/* Takes in one of etcd's KeyValue objects, unless it is foreign. A malformed value is no row. */
int etcd_rows_apply(struct etcd_rows *rows, const json_t *pair, bool deleted, struct error *err);

/* NULL if there is none. */
struct etcd_row *etcd_rows_find(const struct etcd_rows *rows, uint64_t worker_id);

void etcd_rows_mark_all_gone(struct etcd_rows *rows);

/* Drops the rows that are gone, and returns whether there were any. */
bool etcd_rows_sweep(struct etcd_rows *rows);
