/* A job's life: its thread, its phases, and what it tells its owner. */
#include <stdlib.h>

#include "base/clock.h"
#include "client/job_state.h"

#define PUBLISH_MS 20
#define DOUBT_MS 200  /* of silence, after which it asks whether its owner has gone */
#define PAUSE_MS 2000 /* of silence, after which it waits for its owner */
#define SHOWN_PATH_MAX (2 * (JOB_PATH_MAX + 1))

static void publish(struct job *job, enum job_phase phase)
{
    pthread_mutex_lock(&job->lock);
    if (job->status.phase != phase)
        pthread_cond_broadcast(&job->changed);
    job->status.phase = phase;
    job->published = job->status;
    pthread_mutex_unlock(&job->lock);
    job->published_ms = clock_now_ms();
}

int64_t job_silent_ms(const struct job *job)
{
    return clock_now_ms() - job->watched_ms;
}

static int check_wanted(struct job *job, struct error *err)
{
    int64_t silent_ms = job_silent_ms(job);

    if (silent_ms > DOUBT_MS && job->config.is_abandoned(job->config.owner, silent_ms))
        job->is_cancelled = true;
    return job->is_cancelled ? error_set(err, -EINTR, "interrupted") : 0;
}

/* Until its owner watches, and has let it go as far as `phase`. */
static int await_leave(struct job *job, enum job_phase phase, struct error *err)
{
    for (bool may_go = false; !may_go;) {
        pthread_mutex_lock(&job->lock);
        may_go = job->allowed >= phase && job_silent_ms(job) < PAUSE_MS;
        if (!may_go && !job->is_cancelled)
            cond_wait_ms(&job->changed, &job->lock, DOUBT_MS);
        pthread_mutex_unlock(&job->lock);
        if (check_wanted(job, err) < 0)
            return err->code;
    }
    return 0;
}

int job_check(struct job *job, struct error *err)
{
    if (!job->is_cancelled && clock_now_ms() - job->published_ms < PUBLISH_MS)
        return 0;
    publish(job, job->status.phase);
    return await_leave(job, JOB_PLANNING, err);
}

int job_await_go(struct job *job, struct error *err)
{
    publish(job, JOB_READY);
    int rc = await_leave(job, JOB_WORKING, err);
    if (rc == 0)
        publish(job, JOB_WORKING);
    return rc;
}

static const char *anchor_name(const struct job *job, uint64_t ino)
{
    for (size_t i = 0; i < job->anchor_count; i++)
        if (job->anchors[i].ino == ino)
            return job->anchors[i].name;
    return NULL;
}

/* Returns the new start of the path that begins at `start`, within `room`. */
static char *prepend(const char *room, char *start, const char *part)
{
    size_t length = strlen(part);
    bool needs_slash = *start && length > 0 && part[length - 1] != '/';

    if (length + needs_slash > (size_t)(start - room))
        return start;
    if (needs_slash)
        *--start = '/';
    return memcpy(start - length, part, length); // NOLINT(bugprone-not-null-terminated-result)
}

/* As the user would write it. The caller frees it. */
static char *show_path(const struct job *job, uint64_t ino, const char *path)
{
    char room[SHOWN_PATH_MAX] = "";
    char *start = prepend(room, &room[sizeof room - 1], path);
    struct node_copy at;
    struct error ignored; /* the end of the path is still of use */

    while (!anchor_name(job, ino) && ino != NAMESPACE_ROOT &&
           namespace_get(client_names(job->client), ino, &at, &ignored) == 0) {
        start = prepend(room, start, at.node.entry.name);
        ino = at.node.parent;
    }
    const char *top = anchor_name(job, ino) ?: job->config.top_name;
    return strdup(*start && strcmp(top, ".") == 0 ? start : prepend(room, start, top));
}

/* Takes `subject`. */
static void name_failure(struct job *job, char *subject, const char *cause, bool is_worker)
{
    struct job_failure failure = {subject, strdup(cause), is_worker};

    if (failure.subject && failure.cause) {
        job->failures[job->named_count++] = failure;
    } else {
        free(failure.subject);
        free(failure.cause);
    }
}

void job_fail_path(struct job *job, uint64_t ino, const char *path, const char *cause)
{
    job->status.counts.failures++;
    if (job->named_count < JOB_FAILURES_NAMED)
        name_failure(job, show_path(job, ino, path), cause, false);
}

void job_fail_worker(struct job *job, const struct peer *peer, const char *cause)
{
    const char *address = peer_member(peer)->name;

    for (size_t i = 0; i < job->named_count; i++)
        if (job->failures[i].is_worker && strcmp(job->failures[i].subject, address) == 0)
            return;
    job->status.counts.failures++;
    if (job->named_count < JOB_FAILURES_NAMED)
        name_failure(job, strdup(address), cause, true);
}

void job_forget_failures(struct job *job)
{
    for (size_t i = 0; i < job->named_count; i++) {
        free(job->failures[i].subject);
        free(job->failures[i].cause);
    }
    job->status.counts.failures = job->named_count = 0;
}

static void *run(void *arg)
{
    static int (*const work[])(struct job *, struct error *) = {[JOB_LOAD] = job_load,
                                                                [JOB_PIN] = job_load,
                                                                [JOB_UNPIN] = job_unpin,
                                                                [JOB_FREE] = job_free};
    struct job *job = arg;
    struct error err;

    int rc = await_leave(job, JOB_PLANNING, &err);
    if (rc == 0) {
        publish(job, JOB_PLANNING);
        rc = work[job->config.kind](job, &err);
    }
    if (rc < 0)
        job->status.error = err;
    courier_clear(&job->courier);
    spool_close(&job->files);
    pthread_mutex_lock(&job->lock);
    job->allowed = JOB_ENDED;
    pthread_mutex_unlock(&job->lock);
    spool_close(&job->paths);
    publish(job, JOB_ENDED);
    return NULL;
}

int job_start(const struct job_config *config, struct job **out, struct error *err)
{
    struct job *job = calloc(1, sizeof *job);

    if (!job)
        return error_no_memory(err);
    job->config = *config;
    job->client = config->client;
    job->is_in_order = config->is_list;
    job->watched_ms = clock_now_ms();
    pthread_mutex_init(&job->lock, NULL);
    pthread_cond_init(&job->changed, NULL);
    courier_init(&job->courier, client_cluster(job->client));

    int rc = spool_open(&job->paths, config->state_dir, err);
    if (rc == 0)
        rc = thread_start(&job->thread, "warmfs-job", run, job, err);
    if (rc < 0) {
        spool_close(&job->paths);
        free(job);
        return rc;
    }
    *out = job;
    return 0;
}

void job_destroy(struct job *job)
{
    job_cancel(job);
    pthread_join(job->thread, NULL);
    job_forget_failures(job);
    for (size_t i = 0; i < job->anchor_count; i++)
        free(job->anchors[i].name);
    free(job);
}

/* Names that are too long pass, and fail when they are looked up. */
static bool is_plain(const char *path)
{
    if (strlen(path) > JOB_PATH_MAX)
        return false;
    while (*path) {
        size_t length = strcspn(path, "/");

        if (length <= 2 && strspn(path, ".") == length)
            return false;
        path += length;
        if (*path && !*++path)
            return false;
    }
    return true;
}

/* Without room for its name, what lies under an anchor is named from the top of the tree. */
static void note_anchor(struct job *job, uint64_t ino, const char *name)
{
    if (job->anchor_count == JOB_ANCHORS_MAX || anchor_name(job, ino))
        return;
    job->anchors[job->anchor_count] = (typeof(*job->anchors)){ino, strdup(name)};
    job->anchor_count += job->anchors[job->anchor_count].name != NULL;
}

int job_add(struct job *job, uint64_t anchor, const char *name, const char *path, struct error *err)
{
    uint8_t memory[SPOOL_RECORD_MAX];
    struct writer record = writer_over(memory, sizeof memory);
    int rc;

    if (!is_plain(path))
        return error_set(err, -EINVAL, "a path is malformed");
    put_u64(&record, anchor);
    put_string(&record, path);
    job->watched_ms = clock_now_ms();
    pthread_mutex_lock(&job->lock);
    if (job->allowed != JOB_GATHERING) {
        rc = error_set(err, -EINVAL, "the job takes no more paths");
    } else if (job->paths.bytes > job->config.list_bytes_max) {
        rc = error_set(err, -E2BIG, "the list is too long; give it in parts");
    } else {
        note_anchor(job, anchor, name);
        rc = spool_add(&job->paths, &record, err);
    }
    pthread_mutex_unlock(&job->lock);
    return rc;
}

static void allow(struct job *job, enum job_phase phase, uint64_t bytes_per_s)
{
    job->watched_ms = clock_now_ms();
    pthread_mutex_lock(&job->lock);
    if (job->allowed < phase) {
        job->allowed = phase;
        job->bytes_per_s = bytes_per_s;
    }
    pthread_cond_broadcast(&job->changed);
    pthread_mutex_unlock(&job->lock);
}

void job_plan(struct job *job)
{
    allow(job, JOB_PLANNING, 0);
}

void job_go(struct job *job, uint64_t bytes_per_s)
{
    allow(job, JOB_WORKING, bytes_per_s);
}

void job_top_up(struct job *job, uint64_t bytes_per_s)
{
    job->is_in_order = false;
    job_go(job, bytes_per_s);
}

void job_cancel(struct job *job)
{
    job->is_cancelled = true;
    allow(job, JOB_GATHERING, 0);
}

/* Under the lock. */
static bool is_busy(const struct job *job)
{
    enum job_phase phase = job->published.phase;

    return phase != JOB_ENDED && (job->is_cancelled || job->allowed >= JOB_WORKING ||
                                  (job->allowed == JOB_PLANNING && phase != JOB_READY));
}

void job_watch(struct job *job, int64_t ms, struct job_status *out)
{
    int64_t end_ms = clock_now_ms() + ms;

    job->watched_ms = end_ms;
    pthread_mutex_lock(&job->lock);
    for (int64_t left_ms = ms; left_ms > 0 && is_busy(job); left_ms = end_ms - clock_now_ms())
        cond_wait_ms(&job->changed, &job->lock, left_ms);
    *out = job->published;
    pthread_mutex_unlock(&job->lock);
}

bool job_has_ended(struct job *job)
{
    pthread_mutex_lock(&job->lock);
    bool has_ended = job->published.phase == JOB_ENDED;
    pthread_mutex_unlock(&job->lock);
    return has_ended;
}

const struct job_failure *job_failure(struct job *job, size_t index)
{
    return job_has_ended(job) && index < job->named_count ? &job->failures[index] : NULL;
}
