#include "base/crew.h"

#include <stdlib.h>

struct crew {
    const char *name;
    unsigned max_threads;
    pthread_mutex_t lock; /* guards all below */
    pthread_cond_t changed;
    struct task_queue tasks;
    unsigned unfinished; /* tasks queued or running */
    bool stopping;
    unsigned thread_count;
    pthread_t threads[];
};

static void *work(void *arg)
{
    struct crew *crew = arg;

    pthread_mutex_lock(&crew->lock);
    while (!crew->stopping || crew->unfinished > 0) {
        struct task *task = STAILQ_FIRST(&crew->tasks);

        if (!task) {
            pthread_cond_wait(&crew->changed, &crew->lock);
            continue;
        }
        STAILQ_REMOVE_HEAD(&crew->tasks, link);
        pthread_mutex_unlock(&crew->lock);
        task->run(task);
        pthread_mutex_lock(&crew->lock);
        crew->unfinished--;
    }
    pthread_cond_broadcast(&crew->changed);
    pthread_mutex_unlock(&crew->lock);
    return NULL;
}

static int hire(struct crew *crew, struct error *err)
{
    int rc = thread_start(&crew->threads[crew->thread_count], crew->name, work, crew, err);

    if (rc == 0)
        crew->thread_count++;
    return rc;
}

int crew_start(const char *name, unsigned max_threads, struct crew **out, struct error *err)
{
    struct crew *crew = calloc(1, sizeof *crew + max_threads * sizeof crew->threads[0]);

    if (!crew)
        return error_no_memory(err);
    crew->name = name;
    crew->max_threads = max_threads;
    pthread_mutex_init(&crew->lock, NULL);
    pthread_cond_init(&crew->changed, NULL);
    STAILQ_INIT(&crew->tasks);

    int rc = hire(crew, err);
    if (rc < 0) {
        free(crew);
        return rc;
    }
    *out = crew;
    return 0;
}

void crew_stop(struct crew *crew)
{
    if (!crew)
        return;
    pthread_mutex_lock(&crew->lock);
    crew->stopping = true;
    pthread_cond_broadcast(&crew->changed);
    pthread_mutex_unlock(&crew->lock);
    for (unsigned i = 0; i < crew->thread_count; i++)
        pthread_join(crew->threads[i], NULL);
    free(crew);
}

void crew_post(struct crew *crew, struct task *task)
{
    struct error ignored; /* the threads that the crew has will get to the task */

    pthread_mutex_lock(&crew->lock);
    STAILQ_INSERT_TAIL(&crew->tasks, task, link);
    crew->unfinished++;
    if (crew->unfinished > crew->thread_count && crew->thread_count < crew->max_threads &&
        !crew->stopping)
        (void)hire(crew, &ignored);
    pthread_cond_signal(&crew->changed);
    pthread_mutex_unlock(&crew->lock);
}
