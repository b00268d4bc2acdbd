#include "ufs/credentials_keeper.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/failures.h"
#include "base/log.h"

#define LEAD_MS INT64_C(900000) /* how long before their expiry credentials are renewed */
#define PAUSE_MAX_MS INT64_C(60000)

/* The least time between renewals; and between those for a lack of rights, or for a file in use. */
#define GAP_MS INT64_C(1000)
#define LONG_GAP_MS INT64_C(5000)

/*
 * Old keys may be revoked just before the new are handed out, so rejected requests hold on for a
 * renewal that begins this long after the first rejection. After that they fail at once, until
 * there has been a quiet spell.
 */
#define GRACE_MS INT64_C(3000)
#define QUIET_MS INT64_C(10000)

struct keeper {
    struct provider_context context;
    struct provider *provider;
    pthread_t thread;
    bool has_thread;

    pthread_mutex_t lock; /* over the rest */
    pthread_cond_t stirred;
    struct credentials credentials;
    struct error failure;       /* of the latest renewal */
    bool renewing;              /* one is wanted, or under way */
    int64_t due_ms;             /* the next, if none is wanted before; or FOREVER_MS */
    int64_t pause_ms;           /* grows while renewals bring nothing usable */
    int64_t asked_ms, heard_ms; /* when the latest began and ended */
    int64_t changed_ns;
    int64_t first_rejected_ms, last_rejected_ms;
};

static void schedule(struct keeper *keeper)
{
    int64_t expires_s = keeper->credentials.expires_s;
    int64_t left_ms = (expires_s - http_site_now_s(keeper->context.site)) * 1000;
    int64_t wait_ms = MAX(left_ms - LEAD_MS, left_ms / 2);

    if (keeper->failure.code < 0 || left_ms <= 0) {
        keeper->pause_ms = MIN(MAX(2 * keeper->pause_ms, GAP_MS), PAUSE_MAX_MS);
        wait_ms = left_ms > 0 ? MIN(wait_ms, keeper->pause_ms) : keeper->pause_ms;
    } else {
        keeper->pause_ms = 0;
    }
    keeper->due_ms = expires_s == 0 ? FOREVER_MS : keeper->heard_ms + MAX(wait_ms, GAP_MS);
}

/* Without the lock. A failure leaves the old credentials, which may have time left. */
static void renew(struct keeper *keeper)
{
    struct credentials fetched = {0};
    struct error failure = {0};
    int64_t asked_ms = clock_now_ms();

    int rc = provider_fetch(keeper->provider, &fetched, &failure);
    failure.code = rc;

    pthread_mutex_lock(&keeper->lock);
    bool is_news = rc < 0 && keeper->failure.code == 0;
    keeper->failure = failure;
    keeper->renewing = false;
    keeper->asked_ms = asked_ms;
    keeper->heard_ms = clock_now_ms();
    if (rc == 0) {
        if (!credentials_equal(&fetched, &keeper->credentials))
            keeper->changed_ns = clock_now_ns();
        credentials_free(&keeper->credentials);
        keeper->credentials = fetched;
    }
    schedule(keeper);
    pthread_mutex_unlock(&keeper->lock);

    if (rc == 0 || keeper->context.stopping)
        return;
    failures_note(
        &(struct failure){.op = "credentials", .path = "", .code = rc, .cause = failure.text});
    if (is_news)
        log_warn("keeping the old credentials: %s", failure.text);
}

/* False once the keeper is stopping. */
static bool await_turn(struct keeper *keeper)
{
    pthread_mutex_lock(&keeper->lock);
    while (!keeper->context.stopping && !keeper->renewing && clock_now_ms() < keeper->due_ms) {
        if (keeper->due_ms == FOREVER_MS)
            pthread_cond_wait(&keeper->stirred, &keeper->lock);
        else
            cond_wait_ms(&keeper->stirred, &keeper->lock, keeper->due_ms - clock_now_ms() + 1);
    }
    keeper->renewing = true;
    pthread_mutex_unlock(&keeper->lock);
    return !keeper->context.stopping;
}

static void *keep(void *keeper)
{
    while (await_turn(keeper))
        renew(keeper);
    return NULL;
}

int keeper_start(const struct provider_context *context, struct keeper **out, struct error *err)
{
    struct keeper *keeper = malloc(sizeof *keeper);

    if (!keeper)
        return error_no_memory(err);
    *keeper = (struct keeper){.context = *context,
                              .lock = PTHREAD_MUTEX_INITIALIZER,
                              .stirred = PTHREAD_COND_INITIALIZER,
                              .last_rejected_ms = -QUIET_MS};
    int rc = provider_choose(&keeper->context, &keeper->provider, err);
    if (rc == 0)
        rc = provider_fetch(keeper->provider, &keeper->credentials, err);
    if (rc == 0 && keeper->provider->kind != PROVIDER_FIXED) {
        keeper->heard_ms = clock_now_ms();
        schedule(keeper);
        rc = thread_start(&keeper->thread, "warmfs-keys", keep, keeper, err);
        keeper->has_thread = rc == 0;
    }
    if (rc < 0) {
        keeper_stop(keeper);
        return rc;
    }
    log_debug("the credentials come from %s", keeper->provider->name);
    *out = keeper;
    return 0;
}

void keeper_stop(struct keeper *keeper)
{
    if (!keeper)
        return;
    pthread_mutex_lock(&keeper->lock);
    keeper->context.stopping = true;
    pthread_cond_signal(&keeper->stirred);
    pthread_mutex_unlock(&keeper->lock);
    if (keeper->has_thread)
        pthread_join(keeper->thread, NULL);
    credentials_free(&keeper->credentials);
    provider_free(keeper->provider);
    free(keeper);
}

/* With the lock. */
static void want_renewal(struct keeper *keeper, int64_t gap_ms)
{
    if (keeper->renewing || clock_now_ms() - keeper->heard_ms < gap_ms)
        return;
    keeper->renewing = true;
    pthread_cond_signal(&keeper->stirred);
}

void keeper_renew(struct keeper *keeper)
{
    pthread_mutex_lock(&keeper->lock);
    if (keeper->has_thread)
        want_renewal(keeper, 0);
    pthread_mutex_unlock(&keeper->lock);
}

int keeper_get(struct keeper *keeper, struct credentials *out, struct error *err)
{
    const struct credentials *latest = &keeper->credentials;

    pthread_mutex_lock(&keeper->lock);
    if (keeper->provider->kind == PROVIDER_FILE)
        want_renewal(keeper, LONG_GAP_MS);
    else if (clock_now_ms() > keeper->due_ms) /* the thread's timer stands still in a suspend */
        want_renewal(keeper, GAP_MS);
    int rc = credentials_set(out, latest->key_id, latest->secret, latest->token, err);
    pthread_mutex_unlock(&keeper->lock);
    return rc;
}

const struct provider *keeper_provider(const struct keeper *keeper)
{
    return keeper->provider;
}

/* With the lock. */
static bool is_in_grace(struct keeper *keeper)
{
    int64_t now_ms = clock_now_ms();

    if (now_ms - keeper->last_rejected_ms >= QUIET_MS)
        keeper->first_rejected_ms = now_ms;
    keeper->last_rejected_ms = now_ms;
    return keeper->asked_ms < keeper->first_rejected_ms + GRACE_MS;
}

/* With the lock. */
static bool renewal_may_help(struct keeper *keeper, const struct rejection *rejection)
{
    if (keeper->changed_ns >= rejection->signed_ns)
        return true;
    bool holds_on = rejection->blames_keys && is_in_grace(keeper);
    if (!holds_on && keeper->asked_ms >= rejection->began_ms)
        return false;
    want_renewal(keeper, rejection->blames_keys ? GAP_MS : LONG_GAP_MS);
    return holds_on || keeper->renewing;
}

/*
 * With the lock. Some stores call expired keys merely denied. An instance's service hands out
 * expired keys while it cannot get new ones, and AWS may honour those for a while.
 */
static bool lacks_good_keys(const struct keeper *keeper, bool blames_keys, bool awaits_renewal)
{
    int64_t expires_s = keeper->credentials.expires_s;
    bool have_expired = expires_s > 0 && expires_s <= http_site_now_s(keeper->context.site);

    if (keeper->failure.code == -EACCES)
        return false;
    if (keeper->failure.code < 0 || awaits_renewal)
        return blames_keys || have_expired;
    return blames_keys && have_expired;
}

struct outlook keeper_weigh(struct keeper *keeper, const struct rejection *rejection)
{
    struct outlook outlook = {0};

    if (keeper->provider->kind == PROVIDER_FIXED)
        return outlook;
    pthread_mutex_lock(&keeper->lock);
    outlook.may_pass = renewal_may_help(keeper, rejection);
    outlook.is_outage = lacks_good_keys(keeper, rejection->blames_keys, outlook.may_pass);
    pthread_mutex_unlock(&keeper->lock);
    return outlook;
}

void keeper_explain(struct keeper *keeper, struct error *err)
{
    pthread_mutex_lock(&keeper->lock);
    if (keeper->failure.code < 0)
        error_wrap(err, "%s", keeper->failure.text);
    pthread_mutex_unlock(&keeper->lock);
}
