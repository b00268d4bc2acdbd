/*
 * A cluster's last resort: the mount reads the origin itself, with its own credentials. That takes
 * a small worker, which is started when it is first needed, unless the process has one already.
 *
 * The mount's settings may differ from the workers'. Bytes are checked against their version, so
 * they are right wherever they come from. Names are taken only from what is provably the same
 * source, and a refusal of the mount's credentials says nothing about the file.
 */
#pragma once

#include "client/client.h"

struct fallback;

/* Becomes the last resort of the client's cluster. `state_dir` is for its namespace. */
int fallback_start(struct client *client, const char *state_dir, struct fallback **out,
                   struct error *err);

/* Ends what is in flight, after the cluster has stopped. NULL is allowed. */
void fallback_stop(struct fallback *fallback);

/* Once every lease is released. NULL is allowed. */
void fallback_free(struct fallback *fallback);

/* Zeros for NULL. */
struct fallback_counters fallback_counters(const struct fallback *fallback);
