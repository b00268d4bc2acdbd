/*
 * Opens an under-store in the background, for ufs_open_later(). Requests wait for that as they
 * would for a store that does not answer: until their deadline, while it is tried again and again.
 */
#pragma once

#include "ufs/backend.h"

struct opener;

/* NULL if out of memory. It makes a first try unasked. */
struct opener *opener_start(struct ufs *ufs);

/* Waits for a try that is under way. NULL is allowed. */
void opener_free(struct opener *opener);

/* NULL is allowed, and is open. */
bool opener_is_open(const struct opener *opener);

/* Each submits its request again once the under-store is open, or else fails it. */
void opener_hold_query(struct opener *opener, struct query *query);
void opener_hold_read(struct opener *opener, struct ufs_read *read);

/* Blocks likewise. NULL is allowed. */
int opener_await(struct opener *opener, struct error *err);

/* What it needs of ufs.c. A try that fails leaves nothing behind. */
int ufs_try_opening(struct ufs *ufs, struct error *err);
