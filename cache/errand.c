/* Sends the catalog's queries upstream, and learns from them whether the origin is in reach. */
#include "cache/errand.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"

#define OVERDUE_MS 3000
#define TICK_MS 250

static struct health *health_of(struct catalog *catalog, const struct node *directory)
{
    return &catalog->sources[directory->source].health;
}

/* A worker gives an answer that is too old when its own origin is out of reach. */
static bool is_fallback(const struct query *query)
{
    return query->error.code == 0 && !*query->cursor &&
           query->age_ms / 2 > query->max_age_ms + OVERDUE_MS;
}

static void set_troubled(struct errand *errand, bool troubled, const char *cause)
{
    const struct node *directory = &errand->directory.node;
    struct health *health = health_of(errand->catalog, directory);

    pthread_mutex_lock(&errand->catalog->lock);
    bool is_news = health->troubled != troubled;
    health->troubled = troubled;
    if (troubled)
        health->failed_ms = clock_now_ms();
    pthread_mutex_unlock(&errand->catalog->lock);
    if (is_news && troubled)
        log_warn("keeping names past their TTL until /%s can be asked about: %s",
                 errand->query.path, cause);
    else if (is_news)
        log_info("/%s can be asked about again", errand->query.path);
}

static void stop_watching(struct errand *errand)
{
    if (errand->watched)
        TAILQ_REMOVE(&errand->catalog->watched, errand, watch_link);
    errand->watched = false;
}

static void take_answer(struct task *task)
{
    struct errand *errand = CONTAINER_OF(task, struct errand, task);
    struct catalog *catalog = errand->catalog;
    const struct query *query = &errand->query;

    pthread_mutex_lock(&catalog->lock);
    stop_watching(errand);
    health_of(catalog, &errand->directory.node)->overdue -= errand->overdue;
    pthread_mutex_unlock(&catalog->lock);
    errand->overdue = false;
    if (is_fallback(query))
        set_troubled(errand, true, "the worker has only an old answer");
    else if (is_outage(query->error.code) && errand->watch)
        set_troubled(errand, true, query->error.text);
    else if (!is_outage(query->error.code) && query->error.code != -ECANCELED && query->age_ms == 0)
        set_troubled(errand, false, NULL);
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
        pthread_mutex_lock(&catalog->lock);
        errand->watched = true;
        TAILQ_INSERT_TAIL(&catalog->watched, errand, watch_link);
        pthread_mutex_unlock(&catalog->lock);
        tick_later(catalog);
    }
    catalog->config.ask(catalog->config.upstream, &errand->query);
}

int64_t errand_as_of_ns(const struct errand *errand)
{
    return errand->asked_ns - MIN(errand->query.age_ms, INT64_MAX / 2 / NS_PER_MS) * NS_PER_MS;
}

int errand_record(struct errand *errand, const struct writer *entries, int64_t as_of_ns,
                  struct writer *shadowed)
{
    const struct node *directory = &errand->directory.node;
    const struct catalog_source *source = source_of(errand->catalog, directory);
    const struct sighting sighting = {directory, source->store, source->salt, as_of_ns,
                                      reader_over(entries->data, entries->size)};

    return namespace_record(errand->catalog->config.names, &sighting, shadowed,
                            &errand->query.error);
}

bool errand_is_overdue(struct errand *errand, int64_t waited_ms)
{
    if (waited_ms < OVERDUE_MS || errand->overdue)
        return errand->overdue;
    errand->overdue = true;
    pthread_mutex_lock(&errand->catalog->lock);
    health_of(errand->catalog, &errand->directory.node)->overdue++;
    pthread_mutex_unlock(&errand->catalog->lock);
    set_troubled(errand, true, "no answer for 3 s");
    return true;
}

/* Only this thread takes errands off the list, so one stays on it while the lock is dropped. */
void errands_watch(evutil_socket_t none, short what, void *arg)
{
    struct catalog *catalog = arg;

    pthread_mutex_lock(&catalog->lock);
    for (struct errand *errand = TAILQ_FIRST(&catalog->watched), *next; errand; errand = next) {
        pthread_mutex_unlock(&catalog->lock);
        bool goes_on = errand->watch(errand, (clock_now_ns() - errand->asked_ns) / NS_PER_MS);
        pthread_mutex_lock(&catalog->lock);
        next = TAILQ_NEXT(errand, watch_link);
        if (!goes_on)
            stop_watching(errand);
    }
    bool any_left = !TAILQ_EMPTY(&catalog->watched);
    pthread_mutex_unlock(&catalog->lock);
    if (any_left)
        tick_later(catalog);
}

bool origin_is_down(struct catalog *catalog, const struct node *directory)
{
    pthread_mutex_lock(&catalog->lock);
    bool is_down = health_is_down(health_of(catalog, directory), clock_now_ms());
    pthread_mutex_unlock(&catalog->lock);
    return is_down;
}

static void end_probe(struct catalog *catalog, const struct node *directory)
{
    pthread_mutex_lock(&catalog->lock);
    health_of(catalog, directory)->probes--;
    pthread_mutex_unlock(&catalog->lock);
}

static void probe_answered(struct errand *probe)
{
    end_probe(probe->catalog, &probe->directory.node);
    query_clear(&probe->query);
    free(probe);
}

static bool watch_probe(struct errand *probe, int64_t waited_ms)
{
    return !errand_is_overdue(probe, waited_ms);
}

void origin_probe(struct catalog *catalog, const struct node *directory)
{
    struct error ignored; /* there will be another */

    pthread_mutex_lock(&catalog->lock);
    bool is_due = health_take_probe(health_of(catalog, directory), clock_now_ms());
    pthread_mutex_unlock(&catalog->lock);
    if (!is_due)
        return;
    struct errand *probe = calloc(1, sizeof *probe);
    if (!probe || errand_prepare(probe, catalog, directory->ino, 0, &ignored) < 0) {
        end_probe(catalog, directory);
        free(probe);
        return;
    }
    probe->query.kind = QUERY_STAT;
    probe->query.path = probe->directory.node.path;
    probe->answered = probe_answered;
    probe->watch = watch_probe;
    errand_send(probe);
}
