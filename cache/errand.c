/* Sends the catalog's queries upstream, and learns from them whether the origin is in reach. */
#include "cache/errand.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "base/clock.h"
#include "base/failures.h"
#include "base/log.h"
#include "cache/amend.h"

#define OVERDUE_MS 3000
#define TICK_MS 250

struct probe {
    struct errand errand;
    char path[PATH_LENGTH_MAX + 1];
};

static struct health *health_of(struct catalog *catalog, const struct node *directory)
{
    return &catalog->sources[directory->source].health;
}

/*
 * A worker's answer that is too old is none, for it gives those when its own origin is out of
 * reach. A manifest knows its directories without asking, and a listing may hold bare names.
 */
static bool is_sign_of_life(const struct errand *errand)
{
    const struct query *query = &errand->query;
    struct reader answer = reader_over(query->entries.data, query->entries.size);
    struct entry entry;

    if (query->error.code < 0 || query->kind != QUERY_STAT || query->age_ms > query->max_age_ms)
        return false;
    return errand->overdue || (entry_get(&answer, &entry) && S_ISREG(entry.mode));
}

static void warn_of_old_names(struct errand *errand, const char *cause)
{
    struct catalog *catalog = errand->catalog;

    catalog_lock(catalog);
    bool is_due = health_take_warning(health_of(catalog, &errand->directory.node), clock_now_ms());
    catalog_unlock(catalog);
    if (is_due)
        log_warn("keeping names past their TTL until /%s can be asked about: %s",
                 errand->query.path, cause);
}

void errand_note_failure(const struct errand *errand)
{
    const struct query *query = &errand->query;
    char url[FILE_URL_MAX];

    if (!is_outage(query->error.code) && query->error.code != -EACCES)
        return;
    file_url(url, query->store, query->path);
    failures_note(&(struct failure){.op = query->kind == QUERY_LIST ? "list" : "stat",
                                    .path = url,
                                    .code = query->error.code,
                                    .cause = query->error.text});
}

static void stop_watching(struct errand *errand)
{
    if (errand->watched)
        TAILQ_REMOVE(&errand->catalog->watched, errand, watch_link);
    errand->watched = false;
}

/* Under the lock. */
static bool put_off_absence(struct errand *errand)
{
    const struct node *directory = &errand->directory.node;
    struct catalog_move *move;

    if (errand->query.error.code != -ENOENT)
        return false;
    LIST_FOREACH(move, &errand->catalog->moves, link)
        if (move->source == directory->source && path_below(move->path, directory->path))
            break;
    if (move)
        STAILQ_INSERT_TAIL(&move->put_off, &errand->task, link);
    return move;
}

static void take_answer(struct task *task)
{
    struct errand *errand = CONTAINER_OF(task, struct errand, task);
    struct catalog *catalog = errand->catalog;
    const struct query *query = &errand->query;
    struct health *health = health_of(catalog, &errand->directory.node);
    bool is_alive = is_sign_of_life(errand);

    catalog_lock(catalog);
    stop_watching(errand);
    bool has_recovered = is_alive && health->troubled;
    if (is_alive)
        health_note_life(health);
    if (errand->overdue) {
        health->overdue--;
        LIST_REMOVE(errand, overdue_link);
    }
    errand->overdue = false;
    bool is_put_off = put_off_absence(errand);
    catalog_unlock(catalog);
    if (is_put_off)
        return;
    if (has_recovered)
        log_info("/%s can be asked about again", query->path);
    else if (is_outage(query->error.code) && errand->watch)
        warn_of_old_names(errand, query->error.text);
    errand->answered(errand);
}

static void post_answer(struct query *query)
{
    struct errand *errand = CONTAINER_OF(query, struct errand, query);

    loop_post(errand->catalog->recorder, &errand->task);
}

int errand_prepare(struct errand *errand, struct catalog *catalog, uint64_t directory,
                   int64_t max_age_ms, struct error *err)
{
    const struct node *node = &errand->directory.node;
    int rc = catalog_get_directory(catalog, directory, &errand->directory, err);

    if (rc < 0)
        return rc;
    errand->catalog = catalog;
    errand->max_age_ms = max_age_ms;
    errand->task.run = take_answer;
    errand->query.store = source_of(catalog, node)->store;
    errand->query.cursor = "";
    errand->query.max_age_ms =
        MIN(max_age_ms, node_age_ms(catalog->sources[node->source].refreshed_ns));
    errand->query.done = post_answer;
    return 0;
}

static void tick_later(struct catalog *catalog)
{
    const struct timeval delay = timeval_from_ms(TICK_MS);

    if (catalog->ticker && !evtimer_pending(catalog->ticker, NULL))
        evtimer_add(catalog->ticker, &delay);
}

void errand_send(struct errand *errand)
{
    struct catalog *catalog = errand->catalog;

    errand->asked_ns = clock_now_ns();
    if (errand->watch) {
        catalog_lock(catalog);
        errand->watched = true;
        TAILQ_INSERT_TAIL(&catalog->watched, errand, watch_link);
        catalog_unlock(catalog);
        tick_later(catalog);
    }
    catalog->config.ask(catalog->config.upstream, &errand->query);
}

int64_t errand_as_of_ns(const struct errand *errand)
{
    return errand->asked_ns - MIN(errand->query.age_ms, INT64_MAX / 2 / NS_PER_MS) * NS_PER_MS;
}

bool errand_follow_rename(struct errand *errand)
{
    struct catalog *catalog = errand->catalog;
    const struct node *asked = &errand->directory.node;
    struct node_copy now;
    struct error ignored; /* recording the answer will meet it too */

    if (catalog_get_directory(catalog, asked->ino, &now, &ignored) < 0 ||
        now.node.changed_ns == asked->changed_ns)
        return false;
    query_clear(&errand->query);
    /* Those who would join a listing look at its errand. */
    catalog_lock(catalog);
    (void)errand_prepare(errand, catalog, now.node.ino, errand->max_age_ms, &ignored);
    catalog_unlock(catalog);
    return true;
}

int errand_record(struct errand *errand, const struct writer *entries, int64_t as_of_ns,
                  struct writer *shadowed)
{
    const struct node *directory = &errand->directory.node;
    const struct catalog_source *source = source_of(errand->catalog, directory);
    const struct sighting sighting = {directory,
                                      source->store,
                                      source->salt,
                                      as_of_ns,
                                      reader_over(entries->data, entries->size),
                                      errand->query.kind == QUERY_LIST};

    return namespace_record(errand->catalog->config.names, &sighting, shadowed,
                            &errand->query.error);
}

bool errand_is_overdue(struct errand *errand, int64_t waited_ms)
{
    struct catalog *catalog = errand->catalog;
    struct source_state *source = &catalog->sources[errand->directory.node.source];
    const char *path = errand->query.path;

    if (waited_ms < OVERDUE_MS || errand->overdue)
        return errand->overdue;
    catalog_lock(catalog);
    errand->overdue = true;
    LIST_INSERT_HEAD(&source->overdue, errand, overdue_link);
    health_note_overdue(&source->health, XXH3_64bits(path, strlen(path)) | 1);
    catalog_unlock(catalog);
    warn_of_old_names(errand, "no answer for 3 s");
    return true;
}

/* Only this thread takes errands off the list, so one stays on it while the lock is dropped. */
void errands_watch(evutil_socket_t none, short what, void *arg)
{
    struct catalog *catalog = arg;

    catalog_lock(catalog);
    for (struct errand *errand = TAILQ_FIRST(&catalog->watched), *next; errand; errand = next) {
        catalog_unlock(catalog);
        bool goes_on = errand->watch(errand, (clock_now_ns() - errand->asked_ns) / NS_PER_MS);
        catalog_lock(catalog);
        next = TAILQ_NEXT(errand, watch_link);
        if (!goes_on)
            stop_watching(errand);
    }
    bool any_left = !TAILQ_EMPTY(&catalog->watched);
    catalog_unlock(catalog);
    if (any_left)
        tick_later(catalog);
}

bool origin_is_down(struct catalog *catalog, const struct node *directory)
{
    catalog_lock(catalog);
    bool is_down = health_is_down(health_of(catalog, directory));
    catalog_unlock(catalog);
    return is_down;
}

bool origin_hangs_on(struct catalog *catalog, const struct node *node)
{
    const struct errand *errand;

    catalog_lock(catalog);
    LIST_FOREACH(errand, &catalog->sources[node->source].overdue, overdue_link)
        if (strcmp(errand->query.path, node->path) == 0)
            break;
    catalog_unlock(catalog);
    return errand;
}

static void end_probe(struct catalog *catalog, const struct node *directory)
{
    catalog_lock(catalog);
    health_of(catalog, directory)->probes--;
    catalog_unlock(catalog);
}

static void probe_answered(struct errand *probe)
{
    end_probe(probe->catalog, &probe->directory.node);
    query_clear(&probe->query);
    free(CONTAINER_OF(probe, struct probe, errand));
}

static bool watch_probe(struct errand *probe, int64_t waited_ms)
{
    return !errand_is_overdue(probe, waited_ms);
}

void origin_probe(struct catalog *catalog, const struct node *directory, const struct node *child)
{
    const struct node *target = child ? child : directory;
    struct error ignored; /* there will be another */

    if (origin_hangs_on(catalog, target))
        return;
    catalog_lock(catalog);
    bool is_due = health_take_probe(health_of(catalog, directory), S_ISREG(target->entry.mode),
                                    clock_now_ms());
    catalog_unlock(catalog);
    if (!is_due)
        return;

    /* Of a file, an age of 0 would say that it has changed. */
    int64_t max_age_ms = S_ISREG(target->entry.mode) ? 1 : 0;
    struct probe *probe = calloc(1, sizeof *probe);
    if (!probe ||
        errand_prepare(&probe->errand, catalog, directory->ino, max_age_ms, &ignored) < 0) {
        end_probe(catalog, directory);
        free(probe);
        return;
    }
    (void)snprintf(probe->path, sizeof probe->path, "%s", target->path);
    probe->errand.query.kind = QUERY_STAT;
    probe->errand.query.path = probe->path;
    probe->errand.answered = probe_answered;
    probe->errand.watch = watch_probe;
    errand_send(&probe->errand);
}
