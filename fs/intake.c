/*
 * libfuse's own loop stops its threads by cancelling them, and grows with the load. A few threads
 * that never wait on a request are enough.
 *
 * A small request takes less time than waking a thread for it. So with polling, only one thread
 * listens, the others are parked out of the kernel's sight, and one is called when work piles up.
 * Under load, or with long reads, polling only takes time from others, so it stops for a while.
 *
 * Where a loop listens, every thread is parked. One that is called works off the pile.
 */
#include "fs/intake.h"

#include <errno.h>
#include <linux/fuse.h>
#include <linux/mempolicy.h>
#include <poll.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"

#define THREADS_MIN 2U
#define THREADS_MAX 16U
#define WAKE_SIGNAL SIGRTMIN
#define POLL_NS 50000
#define LONG_READ_BYTES (128 * KIB)    /* copying this takes longer than waking a thread */
#define BUFFER_PAGES 256               /* and one for the header, as libfuse has it */
#define OTHER_REQUEST_BYTES (20 * KIB) /* an ioctl is the longest */
#define BUSY_TURNS 32
#define BACKLOG_STREAK 2                  /* requests in a row that were already waiting */
#define REQUESTS_PER_TURN 16              /* of a loop, which has other work too */
#define UNIQUE_RESEND (UINT64_C(1) << 63) /* FUSE_UNIQUE_RESEND, from Linux 6.9 */

struct intake_thread {
    struct intake *intake;
    pthread_t thread;
    struct latch finished;
    struct fuse_buf buffer;
    unsigned streak;
};

struct intake {
    struct intake_config config;
    struct fuse_session *session;
    _Atomic bool stopping;
    _Atomic bool cut_off;
    _Atomic bool has_taken; /* a request, since intake_is_stuck() last looked */

    struct event *readable; /* these two are the loop's */
    struct fuse_buf buffer;

    _Atomic unsigned listening; /* threads that are neither parked nor serving a request */
    _Atomic unsigned parked;
    _Atomic unsigned busy_turns; /* so many more requests are waited for in the plain way */
    sem_t call;
    unsigned thread_count;
    struct intake_thread threads[THREADS_MAX];
};

/* Of the request whose operation this thread is running. libfuse does not tell it. */
static _Thread_local uint64_t current_unique;

struct intake_mark intake_current(void)
{
    return (struct intake_mark){current_unique & ~UNIQUE_RESEND, current_unique & UNIQUE_RESEND};
}

/* Requests are never spliced, so the header is in memory. */
static void run_operation(const struct intake *intake, const struct fuse_buf *buffer)
{
    current_unique = ((const struct fuse_in_header *)buffer->mem)->unique;
    fuse_session_process_buf(intake->session, buffer);
}

static bool has_request(const struct intake *intake)
{
    struct pollfd device = {.fd = fuse_session_fd(intake->session), .events = POLLIN};

    return poll(&device, 1, 0) > 0;
}

/* Takes one from `count`, unless that would bring it below `floor`. */
static bool take_one(_Atomic unsigned *count, unsigned floor)
{
    unsigned seen = *count;

    while (seen > floor)
        if (atomic_compare_exchange_weak(count, &seen, seen - 1))
            return true;
    return false;
}

static void call_helper(struct intake *intake)
{
    intake->busy_turns = BUSY_TURNS;
    if (intake->listening == 0 && take_one(&intake->parked, 0)) {
        intake->listening++;
        sem_post(&intake->call);
    }
}

void intake_note_read(struct intake *intake, size_t size)
{
    if (size >= LONG_READ_BYTES && !intake->config.loop)
        call_helper(intake);
}

/* Returns when there is a request, or when this thread is the one to sleep in the kernel. */
static void listen_for_request(struct intake_thread *self)
{
    struct intake *intake = self->intake;
    int64_t end_ns = clock_now_ns() + POLL_NS;

    if (take_one(&intake->busy_turns, 0)) {
        self->streak = 0;
        return;
    }
    self->streak++;
    while (!intake->stopping && !has_request(intake)) {
        self->streak = 0;
        if (take_one(&intake->listening, 1)) {
            intake->parked++;
            sem_wait(&intake->call);
            end_ns = clock_now_ns() + POLL_NS;
        } else if (clock_now_ns() < end_ns) {
            sched_yield();
        } else {
            return;
        }
    }
}

/* Whether there may be more requests after libfuse has returned `size`. */
static bool survives(struct intake *intake, int size)
{
    if (size > 0 && !atomic_load_explicit(&intake->has_taken, memory_order_relaxed))
        intake->has_taken = true;
    if (size > 0 || size == -EINTR || size == -EAGAIN)
        return true;
    if (size < 0)
        log_error("cannot read from /dev/fuse: %s", strerror(-size));
    else
        intake->cut_off = true;
    intake->stopping = true;
    intake->config.ended();
    return false;
}

static void listen_and_serve(struct intake_thread *self)
{
    struct intake *intake = self->intake;

    intake->listening++;
    if (intake->config.polls)
        listen_for_request(self);
    int size = fuse_session_receive_buf(intake->session, &self->buffer);
    intake->listening--;
    if (!survives(intake, size) || size <= 0)
        return;
    if (self->streak >= BACKLOG_STREAK)
        call_helper(intake);
    run_operation(intake, &self->buffer);
}

/* Where a loop listens, reading never blocks. Returns whether there was work for a whole turn. */
static bool serve_waiting(struct intake *intake, struct fuse_buf *buffer)
{
    for (int i = 0; i < REQUESTS_PER_TURN; i++) {
        int size = intake->stopping ? -EAGAIN : fuse_session_receive_buf(intake->session, buffer);
        if (!survives(intake, size) || size <= 0)
            return false;
        run_operation(intake, buffer);
    }
    if (take_one(&intake->parked, 0))
        sem_post(&intake->call);
    return true;
}

static void help_loop(struct intake_thread *self)
{
    struct intake *intake = self->intake;

    intake->parked++;
    sem_wait(&intake->call);
    while (serve_waiting(intake, &self->buffer))
        continue;
}

static void on_readable(evutil_socket_t device, short what, void *arg)
{
    struct intake *intake = arg;

    serve_waiting(intake, &intake->buffer);
    if (intake->stopping)
        event_del(intake->readable);
}

static void *serve(void *arg)
{
    struct intake_thread *self = arg;
    sigset_t wake;

    sigemptyset(&wake);
    sigaddset(&wake, WAKE_SIGNAL);
    pthread_sigmask(SIG_UNBLOCK, &wake, NULL);
    while (!self->intake->stopping)
        (self->intake->config.loop ? help_loop : listen_and_serve)(self);
    latch_open(&self->finished);
    return NULL;
}

static size_t buffer_bytes(void)
{
    return (BUFFER_PAGES + 1) * (size_t)getpagesize();
}

/*
 * A kill fails a request for good, with no resend, if the kernel meets a page fault as it copies
 * it. So the pages are there beforehand, and have a policy, which keeps NUMA balancing off them.
 */
static int make_buffer(const struct intake *intake, struct fuse_buf *buffer, struct error *err)
{
    void *memory =
        mmap(NULL, buffer_bytes(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (memory == MAP_FAILED)
        return error_no_memory(err);
    (void)syscall(SYS_mbind, memory, buffer_bytes(), MPOL_LOCAL, NULL, 0, 0);
    buffer->mem =
        memset(memory, 0, MIN(intake->config.write_bytes + OTHER_REQUEST_BYTES, buffer_bytes()));
    return 0;
}

static void free_buffer(const struct fuse_buf *buffer)
{
    if (buffer->mem)
        munmap(buffer->mem, buffer_bytes());
}

static void wake_up(int signal)
{
}

static int start_threads(struct intake *intake, struct error *err)
{
    const struct sigaction interrupt = {.sa_handler = wake_up};
    unsigned wanted = MIN(MAX(thread_cpu_count(), THREADS_MIN), THREADS_MAX);

    sigaction(WAKE_SIGNAL, &interrupt, NULL);
    for (; intake->thread_count < wanted; intake->thread_count++) {
        struct intake_thread *item = &intake->threads[intake->thread_count];
        *item = (struct intake_thread){.intake = intake, .finished = LATCH_INIT};
        if (make_buffer(intake, &item->buffer, err) < 0 ||
            thread_start(&item->thread, "warmfs-fuse", serve, item, err) < 0)
            return err->code;
    }
    return 0;
}

static int listen_on_loop(struct intake *intake, struct error *err)
{
    int device = fuse_session_fd(intake->session);

    if (make_buffer(intake, &intake->buffer, err) < 0)
        return err->code;
    intake->readable = event_new(loop_base(intake->config.loop), device, EV_READ | EV_PERSIST,
                                 on_readable, intake);
    if (!intake->readable || evutil_make_socket_nonblocking(device) < 0 ||
        event_add(intake->readable, NULL) < 0)
        return error_set(err, -EIO, "cannot watch /dev/fuse");
    return 0;
}

int intake_start(const struct intake_config *config, struct fuse_session *session,
                 struct intake **out, struct error *err)
{
    struct intake *intake = calloc(1, sizeof *intake);

    if (!intake)
        return error_no_memory(err);
    intake->config = *config;
    intake->session = session;
    sem_init(&intake->call, 0, 0);
    *out = intake;
    int rc = config->loop ? listen_on_loop(intake, err) : 0;
    return rc < 0 ? rc : start_threads(intake, err);
}

static void leave_loop(void *arg)
{
    struct intake *intake = arg;

    event_free(intake->readable);
    intake->readable = NULL;
}

void intake_stop(struct intake *intake)
{
    if (!intake)
        return;
    intake->stopping = true;
    if (intake->readable)
        loop_call(intake->config.loop, leave_loop, intake);
    for (unsigned i = 0; i < intake->thread_count; i++) {
        struct intake_thread *item = &intake->threads[i];
        do /* a signal that comes just before the thread's sleep does not end it */
            pthread_kill(item->thread, WAKE_SIGNAL);
        while (!latch_wait_ms(&item->finished, 2));
        pthread_join(item->thread, NULL);
    }
    intake->thread_count = 0;
}

void intake_free(struct intake *intake)
{
    if (!intake)
        return;
    sem_destroy(&intake->call);
    free_buffer(&intake->buffer);
    for (unsigned i = 0; i < THREADS_MAX; i++)
        free_buffer(&intake->threads[i].buffer);
    free(intake);
}

bool intake_is_cut_off(const struct intake *intake)
{
    return intake && intake->cut_off;
}

bool intake_is_stuck(struct intake *intake)
{
    return !atomic_exchange(&intake->has_taken, false) && !intake->stopping && has_request(intake);
}
