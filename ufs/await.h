/*
 * Requests of a thread that can wait. `start` is what would submit one without waiting: ufs_query()
 * or ufs_read(), a back end's own function for a file outside the source's prefix, or
 * ufs_http_start() or its like.
 */
#pragma once

#include "ufs/ufs.h"

struct http_exchange;

typedef void query_starter(struct ufs *ufs, struct query *query);
typedef void read_starter(struct ufs *ufs, struct ufs_read *read);
typedef void exchange_starter(const struct ufs *ufs, struct http_exchange *exchange);

/* Gives the first page. On failure too, `entries` needs freeing. */
int ufs_await_query(struct ufs *ufs, query_starter *start, enum query_kind kind, const char *path,
                    struct writer *entries, struct error *err);

/* Appends the first `length` bytes of a file to `out`. */
int ufs_await_read(struct ufs *ufs, read_starter *start, struct file_ref file, uint64_t length,
                   struct writer *out, struct error *err);

/* Its hooks need no done(). Returns the code of the exchange's error, which `err` gets too. */
int ufs_await_exchange(const struct ufs *ufs, exchange_starter *start,
                       struct http_exchange *exchange, struct error *err);
