/*
 * Finds the files that a dataset of `fsbench write` has lost. Each name says how many files its
 * node wrote, so all of those must lie in the folders that were made together with its own. A
 * folder that is read by itself, and a file that was copied elsewhere, promise nothing.
 */
#pragma once

#include "bench/files/fileset.h"

/* -ENOENT names the first gap in the set's scope. A node with no file at all gets only a note. */
int census_take(struct trial *trial, const struct fileset *set, struct error *err);
