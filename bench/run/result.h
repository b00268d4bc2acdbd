/*
 * Gathers what the nodes tell into one document, which docs/fsbench-results.md describes. The
 * table, the page and `compare` read nothing else. One thread at a time.
 */
#pragma once

#include "bench/run/job.h"

#define RESULT_REPEATS_MAX 1000

struct result;

/* `nodes` is NULL for this process alone. Both outlive it. */
int result_create(const struct job *job, const struct strings *nodes, struct result **out,
                  struct error *err);

/* NULL is allowed. */
void result_free(struct result *result);

/*
 * Takes a node's news, which may be NULL for want of memory. It is an object with one of:
 *   "machine"           what it runs on
 *   "phase", "repeat"   one that has ended
 *   "note", "facts"     of trial_note() and trial_set()
 *   "done"              it has ended well
 *   "error"             why it has ended otherwise
 *   "lost"              why nothing more will be heard of it
 */
void result_take(struct result *result, unsigned node, json_t *news);

/* Once. The caller owns `document`. */
int result_finish(struct result *result, json_t **document, struct error *err);
