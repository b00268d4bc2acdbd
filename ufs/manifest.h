/* A list of files that stands in for a source's listings. docs/manifests.md is its manual. */
#pragma once

#include "ufs/backend.h"

/*
 * Sets `ufs->manifest`, loads it, and proves that a listed file can be reached. Blocks. If it was
 * set, manifest_close() is due even after a failure.
 */
int manifest_open(struct ufs *ufs, struct error *err);

/* Once no query is in flight, and not from the completion of one. */
void manifest_close(struct manifest *manifest);

/* Whether someone is waiting for manifest_open(), so that requests should give up soon. */
bool manifest_is_opening(const struct manifest *manifest);

/* As a back end's stat() and list(). Any thread; never blocks. */
void manifest_query(struct manifest *manifest, struct query *query);

/* Appends "?" and the query of the URL that `path` was named by, if any. It is a secret. */
void manifest_put_signature(struct manifest *manifest, const char *path, struct writer *url);
