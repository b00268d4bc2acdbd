/*
 * The threads that take requests from the kernel. libfuse's own loop stops its threads by
 * cancelling them, and grows with the load; these never block on a request, so a few are enough.
 */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "fs/internal.h"

#define THREADS_MIN 2U
#define THREADS_MAX 16U
#define WAKE_SIGNAL SIGRTMIN

struct fs_thread {
    struct fs *fs;
    pthread_t thread;
    struct latch finished;
};

struct fs_threads {
    unsigned count;
    struct fs_thread items[THREADS_MAX];
};

static void *serve(void *arg)
{
    struct fs_thread *self = arg;
    struct fs *fs = self->fs;
    struct fuse_buf buffer = {0};
    sigset_t wake;

    sigemptyset(&wake);
    sigaddset(&wake, WAKE_SIGNAL);
    pthread_sigmask(SIG_UNBLOCK, &wake, NULL);
    while (!fs->stopping) {
        int size = fuse_session_receive_buf(fs->session, &buffer);
        if (size > 0) {
            fuse_session_process_buf(fs->session, &buffer);
        } else if (size != -EINTR && size != -EAGAIN) {
            if (size < 0)
                log_error("cannot read from /dev/fuse: %s", strerror(-size));
            fs->ended = size == 0;
            fs->config.ended();
            break;
        }
    }
    free(buffer.mem);
    latch_open(&self->finished);
    return NULL;
}

static void wake_up(int signal)
{
}

int fs_threads_start(struct fs *fs, struct error *err)
{
    const struct sigaction interrupt = {.sa_handler = wake_up};
    unsigned wanted = MIN(MAX(thread_cpu_count(), THREADS_MIN), THREADS_MAX);

    fs->threads = calloc(1, sizeof *fs->threads);
    if (!fs->threads)
        return error_no_memory(err);
    sigaction(WAKE_SIGNAL, &interrupt, NULL);
    for (; fs->threads->count < wanted; fs->threads->count++) {
        struct fs_thread *item = &fs->threads->items[fs->threads->count];
        *item = (struct fs_thread){.fs = fs, .finished = LATCH_INIT};
        int rc = thread_start(&item->thread, "warmfs-fuse", serve, item, err);
        if (rc < 0)
            return rc;
    }
    return 0;
}

void fs_threads_stop(struct fs *fs)
{
    fs->stopping = true;
    for (unsigned i = 0; fs->threads && i < fs->threads->count; i++) {
        struct fs_thread *item = &fs->threads->items[i];
        do /* a signal that comes just before the thread's read() does not end it */
            pthread_kill(item->thread, WAKE_SIGNAL);
        while (!latch_wait_ms(&item->finished, 10));
        pthread_join(item->thread, NULL);
    }
    free(fs->threads);
    fs->threads = NULL;
}
