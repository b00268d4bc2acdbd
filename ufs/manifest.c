/*
 * Keeps a manifest's table fresh. A query that the table is young enough for is answered at once.
 * Others wait for the checker, one task on a blocking thread, which fetches the manifest if it has
 * changed and then answers them. If it cannot, they fail, and the table stays for the next try.
 *
 * A stat that accepts no age says that its file has changed. It always waits, so the checker alone
 * marks rows as distrusted, and no mark is lost while one table takes over from another.
 */
#include "ufs/manifest.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "base/clock.h"
#include "base/log.h"
#include "ufs/keepsake.h"
#include "ufs/manifest_answer.h"
#include "ufs/manifest_fetch.h"
#include "ufs/manifest_parse.h"
#include "ufs/url.h"

#define PROBES_MAX 5U
#define ABSENCE_MS 1000 /* how old a table may be to show that a name is not there */

/* A worker may be asked only for bytes, and must still learn of new signatures. */
#define SIGNATURES_CHECK_MS INT64_C(30000)

struct waiter {
    STAILQ_ENTRY(waiter) link;
    struct query *query;
    int64_t arrived_ns;
};

STAILQ_HEAD(waiters, waiter);

struct manifest {
    struct ufs *ufs;
    _Atomic bool is_opening;

    /* The checker's own. The last three are of the latest text, even if it was refused. */
    struct task checker;
    bool is_failing;
    struct keepsake keepsake;
    struct manifest_origin origin;
    struct manifest_stamp stamp;
    XXH128_hash_t digest;
    struct error verdict;

    pthread_mutex_t lock; /* over the rest; the checker reads what only it writes without it */
    pthread_cond_t idle;
    struct manifest_table *table;
    int64_t as_of_ns; /* when the latest check that succeeded began */
    int64_t tried_ns; /* when the latest check began */
    bool is_checking;
    struct waiters waiters; /* as many as the callers have queries in flight */
};

static int blame(const struct manifest *manifest, struct error *err)
{
    return error_wrap(err, "manifest %s", *manifest->origin.name ? manifest->origin.name : "URL");
}

/* Gives a table without versions, or NULL if the text is that of the present one. */
static int load(struct manifest *manifest, struct manifest_table **table, struct error *err)
{
    char *text;

    *table = NULL;
    if (manifest_fetch(&manifest->origin, &manifest->stamp, &text, err) < 0)
        return err->code;
    if (text) {
        XXH128_hash_t digest = XXH3_128bits(text, strlen(text));
        if (!XXH128_isEqual(digest, manifest->digest))
            manifest->verdict.code =
                manifest_parse(manifest->ufs->source, text, table, &manifest->verdict);
        manifest->digest = digest;
        free(text);
    }
    *err = manifest->verdict;
    return err->code;
}

static int issue_versions(struct manifest *manifest, struct manifest_table *table,
                          const struct manifest_table *old, struct error *err)
{
    char version[VERSION_LENGTH_MAX + 1];

    ufs_issue_version(manifest->ufs, version);
    bool is_restored =
        !old && manifest->ufs->is_resumed && keepsake_restore(&manifest->keepsake, table);
    if (!is_restored && manifest_table_inherit(table, old, version, err) < 0)
        return err->code;
    keepsake_save(&manifest->keepsake, table);
    return 0;
}

/* `table` may be NULL, which keeps the present one. */
static void publish(struct manifest *manifest, struct manifest_table *table, int64_t as_of_ns)
{
    struct manifest_table *old = table ? manifest->table : NULL;

    if (table)
        log_info("manifest %s: %zu entries", manifest->origin.name, manifest_table_count(table));
    pthread_mutex_lock(&manifest->lock);
    if (table)
        manifest->table = table;
    manifest->as_of_ns = as_of_ns;
    pthread_mutex_unlock(&manifest->lock);
    manifest_table_release(old);
}

static int check(struct manifest *manifest, int64_t began_ns, struct error *err)
{
    struct manifest_table *table;

    int rc = load(manifest, &table, err);
    if (rc == 0 && table)
        rc = issue_versions(manifest, table, manifest->table, err);
    if (rc == 0) {
        publish(manifest, table, began_ns);
        return 0;
    }
    manifest_table_release(table);
    if (rc == -ENOMEM) { /* no fault of the text, which deserves another try */
        manifest->stamp = (struct manifest_stamp){""};
        manifest->digest = (XXH128_hash_t){0};
    }
    err->code = rc == -ECANCELED || rc == -EACCES ? rc : -EIO;
    return blame(manifest, err);
}

/* Rounded up. */
static int64_t age_ms(int64_t as_of_ns, int64_t at_ns)
{
    return howmany(MAX(at_ns - as_of_ns, 0), NS_PER_MS);
}

static bool reports_change(const struct query *query)
{
    return query->kind == QUERY_STAT && query->max_age_ms == 0;
}

/* Even where the back end gives the attributes, the name is only as fresh as the manifest. */
static void answer(struct ufs *ufs, const struct manifest_table *table, struct query *query,
                   int64_t table_age_ms)
{
    query->age_ms = table_age_ms;
    manifest_answer(ufs, table, query);
}

static void serve(struct manifest *manifest, struct waiter *waiter, const struct error *outcome)
{
    struct query *query = waiter->query;
    struct ufs *ufs = manifest->ufs;
    size_t index;

    if (reports_change(query) &&
        manifest_table_find_file(manifest->table, path_below(ufs->source->prefix, query->path),
                                 &index) &&
        !manifest_table_row(manifest->table, index).is_distrusted) {
        manifest_table_distrust(manifest->table, index);
        keepsake_note_distrust(&manifest->keepsake, index);
    }
    if (outcome->code < 0)
        ufs_query_done(ufs, query, outcome);
    else
        answer(ufs, manifest->table, query, age_ms(manifest->as_of_ns, waiter->arrived_ns));
    free(waiter);
}

/* Those who came during the check, and need a later one, go on waiting. */
static void serve_waiters(struct manifest *manifest, const struct error *outcome)
{
    struct waiters all = STAILQ_HEAD_INITIALIZER(all);
    struct waiters unserved = STAILQ_HEAD_INITIALIZER(unserved);

    pthread_mutex_lock(&manifest->lock);
    STAILQ_CONCAT(&all, &manifest->waiters);
    pthread_mutex_unlock(&manifest->lock);
    for (struct waiter *waiter = STAILQ_FIRST(&all), *next; waiter; waiter = next) {
        next = STAILQ_NEXT(waiter, link);
        if (outcome->code == 0 &&
            age_ms(manifest->as_of_ns, waiter->arrived_ns) > waiter->query->max_age_ms)
            STAILQ_INSERT_TAIL(&unserved, waiter, link);
        else
            serve(manifest, waiter, outcome);
    }
    pthread_mutex_lock(&manifest->lock);
    STAILQ_CONCAT(&manifest->waiters, &unserved);
    pthread_mutex_unlock(&manifest->lock);
}

/* Ends the checker's run if nobody waits. After that the manifest may be gone. */
static bool must_check_again(struct manifest *manifest)
{
    pthread_mutex_lock(&manifest->lock);
    bool again = manifest->is_checking = !STAILQ_EMPTY(&manifest->waiters);
    if (again)
        manifest->tried_ns = clock_now_ns();
    else
        pthread_cond_broadcast(&manifest->idle);
    pthread_mutex_unlock(&manifest->lock);
    return again;
}

static void run_checker(struct task *task)
{
    struct manifest *manifest = CONTAINER_OF(task, struct manifest, checker);

    do {
        struct error outcome = {0};

        if (ufs_is_stopping(manifest->ufs))
            error_set(&outcome, -ECANCELED, "shutting down");
        else
            outcome.code = check(manifest, clock_now_ns(), &outcome);
        if (outcome.code < 0 && outcome.code != -ECANCELED && !manifest->is_failing)
            log_warn("%s", outcome.text);
        manifest->is_failing = outcome.code < 0;
        serve_waiters(manifest, &outcome);
    } while (must_check_again(manifest));
}

/* Under the lock. If it is true, start_checker() is due. */
static bool claim_checker(struct manifest *manifest, int64_t now_ns)
{
    if (manifest->is_checking)
        return false;
    manifest->is_checking = true;
    manifest->tried_ns = now_ns;
    return true;
}

static void start_checker(struct manifest *manifest)
{
    if (!ufs_post_blocking(manifest->ufs, &manifest->checker))
        run_checker(&manifest->checker); /* which only cancels, as the engine has stopped */
}

static void wait_for_check(struct manifest *manifest, struct query *query, int64_t now_ns)
{
    struct waiter *waiter = malloc(sizeof *waiter);

    if (!waiter) {
        error_no_memory(&query->error);
        ufs_query_done(manifest->ufs, query, &query->error);
        return;
    }
    *waiter = (struct waiter){.query = query, .arrived_ns = now_ns};
    pthread_mutex_lock(&manifest->lock);
    STAILQ_INSERT_TAIL(&manifest->waiters, waiter, link);
    bool claimed = claim_checker(manifest, now_ns);
    pthread_mutex_unlock(&manifest->lock);
    if (claimed)
        start_checker(manifest);
}

/* NULL until the first load has ended. */
static struct manifest_table *hold_table(struct manifest *manifest, int64_t *as_of_ns)
{
    pthread_mutex_lock(&manifest->lock);
    struct manifest_table *table = manifest->table;
    if (table)
        manifest_table_hold(table);
    *as_of_ns = manifest->as_of_ns;
    pthread_mutex_unlock(&manifest->lock);
    return table;
}

void manifest_query(struct manifest *manifest, struct query *query)
{
    int64_t now_ns = clock_now_ns();
    int64_t as_of_ns;
    struct manifest_table *table = hold_table(manifest, &as_of_ns);
    const char *path = path_below(manifest->ufs->source->prefix, query->path);
    size_t index;

    if (query->kind == QUERY_STAT && !manifest_table_find_file(table, path, &index) &&
        !manifest_table_has_directory(table, path))
        query->max_age_ms = MIN(query->max_age_ms, ABSENCE_MS);
    if (reports_change(query) || age_ms(as_of_ns, now_ns) > query->max_age_ms)
        wait_for_check(manifest, query, now_ns);
    else
        answer(manifest->ufs, table, query, age_ms(as_of_ns, now_ns));
    manifest_table_release(table);
}

static void put_signature(struct writer *url, const char *signature)
{
    url_put(url, "?");
    url_put_encoded(url, signature, MANIFEST_URL_PUNCTUATION);
}

static void renew_signatures(struct manifest *manifest)
{
    int64_t now_ns = clock_now_ns();

    pthread_mutex_lock(&manifest->lock);
    bool claimed = !manifest->is_opening &&
                   age_ms(manifest->tried_ns, now_ns) > SIGNATURES_CHECK_MS &&
                   claim_checker(manifest, now_ns);
    pthread_mutex_unlock(&manifest->lock);
    if (claimed)
        start_checker(manifest);
}

void manifest_put_signature(struct manifest *manifest, const char *path, struct writer *url)
{
    const struct manifest_origin *origin = &manifest->origin;
    const char *relative = path_below(manifest->ufs->source->prefix, path);
    int64_t as_of_ns;
    size_t index;

    if (origin->path && *origin->signature && strcmp(path, origin->path) == 0) {
        put_signature(url, origin->signature);
        return;
    }
    struct manifest_table *table = hold_table(manifest, &as_of_ns);
    if (table && relative && manifest_table_find_file(table, relative, &index)) {
        const char *signature = manifest_table_row(table, index).signature;
        if (*signature) {
            put_signature(url, signature);
            renew_signatures(manifest);
        }
    }
    manifest_table_release(table);
}

static int probe_row(struct ufs *ufs, const struct manifest_row *row, struct error *err)
{
    char version[VERSION_LENGTH_MAX + 1];
    char path[PATH_LENGTH_MAX + 1];
    struct entry entry = {0};

    path_join(path, ufs->source->prefix, row->path);
    if (manifest_stat_file(ufs, path, &entry, version, err) < 0)
        return error_wrap(err, "line %u", row->line);
    if (S_ISREG(entry.mode) && row->size != MANIFEST_NO_SIZE && (uint64_t)row->size != entry.size)
        log_warn("manifest line %u gives %" PRId64 " bytes for a file of %" PRIu64
                 "; it may be out of date",
                 row->line, row->size, entry.size);
    return 0;
}

/* Tries files from all over the table. Some stores say "forbidden" of a file that is missing. */
static int probe(struct ufs *ufs, const struct manifest_table *table, struct error *err)
{
    size_t count = manifest_table_count(table);
    unsigned tried = 0;

    for (size_t i = 0; i < count && tried < PROBES_MAX; i++) {
        struct manifest_row row = manifest_table_row(table, i);

        if (*path_name(row.path) == '\0') /* a directory */
            continue;
        int rc = probe_row(ufs, &row, err);
        if (rc == 0)
            return 0;
        if (rc != -ENOENT && rc != -EACCES)
            return error_wrap(err, "cannot reach a file that it lists");
        tried++;
        i += (count - 1) / PROBES_MAX;
    }
    if (tried == 0)
        return error_set(err, -EINVAL, "it lists directories and no file");
    if (err->code == -EACCES)
        return error_wrap(err, "the files that it lists are refused; check the credentials");
    return error_wrap(err, "the files that it lists are not found; paths are relative to the "
                           "source, and columns other than a size need a header");
}

int manifest_open(struct ufs *ufs, struct error *err)
{
    struct manifest *manifest = malloc(sizeof *manifest);
    struct manifest_table *table;
    int64_t began_ns = clock_now_ns();

    if (!manifest)
        return error_no_memory(err);
    *manifest = (struct manifest){.ufs = ufs,
                                  .is_opening = true,
                                  .checker.run = run_checker,
                                  .lock = PTHREAD_MUTEX_INITIALIZER,
                                  .idle = PTHREAD_COND_INITIALIZER,
                                  .tried_ns = began_ns,
                                  .waiters = STAILQ_HEAD_INITIALIZER(manifest->waiters)};
    ufs->manifest = manifest;
    keepsake_init(&manifest->keepsake, ufs_state_dir(ufs), ufs->source);
    if (manifest_origin_init(&manifest->origin, ufs, err) < 0 || load(manifest, &table, err) < 0)
        return blame(manifest, err);
    /* The probe needs the table's signatures, and versions need the clock that it learns. */
    publish(manifest, table, began_ns);
    if (probe(ufs, table, err) < 0 || issue_versions(manifest, table, NULL, err) < 0)
        return blame(manifest, err);
    manifest->is_opening = false;
    return 0;
}

bool manifest_is_opening(const struct manifest *manifest)
{
    return manifest->is_opening;
}

void manifest_close(struct manifest *manifest)
{
    pthread_mutex_lock(&manifest->lock);
    while (manifest->is_checking)
        pthread_cond_wait(&manifest->idle, &manifest->lock);
    pthread_mutex_unlock(&manifest->lock);
    manifest_table_release(manifest->table);
    keepsake_close(&manifest->keepsake);
    manifest_origin_free(&manifest->origin);
    pthread_cond_destroy(&manifest->idle);
    pthread_mutex_destroy(&manifest->lock);
    free(manifest);
}
