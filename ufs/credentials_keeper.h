/*
 * Keeps one source's credentials fresh. A thread of its own renews them before they expire and when
 * the store refuses them, so no caller waits, and one renewal serves all. Any thread.
 */
#pragma once

#include "ufs/credentials_provider.h"

struct keeper;

/* Chooses the provider and waits for its first answer. It keeps a copy of `context`. */
int keeper_start(const struct provider_context *context, struct keeper **out, struct error *err);

/* Breaks off a renewal, and frees the keeper, which may be NULL. */
void keeper_stop(struct keeper *keeper);

/* A copy of the latest credentials, without their time of expiry. */
int keeper_get(struct keeper *keeper, struct credentials *out, struct error *err);

/* Starts a renewal, unless one is under way. */
void keeper_renew(struct keeper *keeper);

/* Where they come from. */
const struct provider *keeper_provider(const struct keeper *keeper);

/* A request that the store has refused. Times are by base/clock.h. */
struct rejection {
    int64_t began_ms;  /* its first attempt */
    int64_t signed_ns; /* its latest, before keeper_get() */
    bool blames_keys;  /* and not their rights */
};

struct outlook {
    bool may_pass;  /* a later attempt may have other credentials */
    bool is_outage; /* it is for want of good keys, which nobody has refused us */
};

/* Starts a renewal if one is due. */
struct outlook keeper_weigh(struct keeper *keeper, const struct rejection *rejection);

/* Puts in front of `err` why the latest renewal failed, if it did. */
void keeper_explain(struct keeper *keeper, struct error *err);
