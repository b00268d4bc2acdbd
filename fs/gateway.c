/*
 * libfuse's own loop stops its threads by cancelling them, and grows with the load. A few threads
 * that never wait on a request are enough.
 *
 * A small request takes less time than waking a thread for it. So with polling, only one thread
 * listens, the others are parked out of the kernel's sight, and one is called when work piles up.
 * Under load, or with long reads, polling only takes time from others, so it stops for a while.
 */
#include "fs/gateway.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "base/thread.h"
#include "fs/mount_point.h"

/* At the kernel's default of 12, a few cold reads would hold up every cached one. */
#define BACKGROUND_REQUESTS 4096
#define KERNEL_READAHEAD_KIB 4096

#define THREADS_MIN 2U
#define THREADS_MAX 16U
#define WAKE_SIGNAL SIGRTMIN
#define POLL_NS 50000
#define LONG_READ_BYTES (128 * KIB) /* copying this takes longer than waking a thread */
#define BUSY_TURNS 32
#define BACKLOG_STREAK 2 /* requests in a row that were already waiting */

struct gateway_thread {
    struct gateway *gateway;
    pthread_t thread;
    struct latch finished;
    unsigned streak;
};

struct gateway {
    struct gateway_config config;
    struct fuse_session *session;
    dev_t device; /* 0 until the mount has answered */
    _Atomic bool stopping;
    _Atomic bool ended; /* the kernel has closed the connection */

    _Atomic unsigned listening; /* threads that are neither parked nor serving a request */
    _Atomic unsigned parked;
    _Atomic unsigned busy_turns; /* so many more requests are waited for in the plain way */
    sem_t call;
    unsigned thread_count;
    struct gateway_thread threads[THREADS_MAX];
};

void gateway_tune(void *userdata, struct fuse_conn_info *connection)
{
    /* Splicing would lend the kernel arena pages that are reused once the reply returns. */
    connection->want &= ~(unsigned)(FUSE_CAP_AUTO_INVAL_DATA | FUSE_CAP_READDIRPLUS_AUTO |
                                    FUSE_CAP_SPLICE_READ | FUSE_CAP_SPLICE_WRITE);
    connection->max_read = GATEWAY_READ_BYTES_MAX;
    connection->max_write = GATEWAY_READ_BYTES_MAX; /* the pages per request follow from this */
    connection->max_background = BACKGROUND_REQUESTS;
    connection->congestion_threshold = BACKGROUND_REQUESTS;
}

static int create_session(struct gateway *gateway, struct error *err)
{
    char fixed[128];
    char label[256] = "fsname=";
    char *options = NULL;

    (void)snprintf(fixed, sizeof fixed, "ro,default_permissions,subtype=%s,max_read=%u%s",
                   gateway->config.type, (unsigned)GATEWAY_READ_BYTES_MAX,
                   gateway->config.allow_other ? ",allow_other" : "");
    text_escape(label + strlen(label), sizeof label - strlen(label), gateway->config.label);
    if (fuse_opt_add_opt(&options, fixed) == 0 && fuse_opt_add_opt_escaped(&options, label) == 0) {
        char *words[] = {"warmfs", "-o", options};
        struct fuse_args args = FUSE_ARGS_INIT(ARRAY_SIZE(words), words);
        gateway->session =
            fuse_session_new(&args, gateway->config.operations, sizeof *gateway->config.operations,
                             gateway->config.userdata);
        fuse_opt_free_args(&args);
    }
    free(options);
    return gateway->session ? 0 : error_set(err, -EIO, "libfuse cannot make a session");
}

/* libfuse and fusermount3 say why they failed only on standard error. */
static int attach(struct gateway *gateway, struct error *err)
{
    struct capture capture;

    capture_begin(&capture);
    int rc = fuse_session_mount(gateway->session, gateway->config.mount_point);
    capture_end(&capture);
    if (rc == 0) {
        if (*capture.text)
            log_info("%s", capture.text);
        return 0;
    }
    const char *cure = "";
    if (strstr(capture.text, "exec fusermount3"))
        cure = "; install the package fuse3";
    else if (strstr(capture.text, strerror(EPERM)))
        cure = "; in a container, add --cap-add SYS_ADMIN";
    return error_set(err, -EIO, "cannot mount on %s: %s%s", gateway->config.mount_point,
                     capture.text, cure);
}

/* Only root may, and the mount works without. */
static void raise_kernel_readahead(dev_t device)
{
    char path[64];

    (void)snprintf(path, sizeof path, "/sys/class/bdi/%u:%u/read_ahead_kb", major(device),
                   minor(device));
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    if (fd < 0 || dprintf(fd, "%d\n", KERNEL_READAHEAD_KIB) < 0)
        log_debug("the kernel's read-ahead stays as it is: %s: %s", path, strerror(errno));
    if (fd >= 0)
        close(fd);
}

/* libfuse unmounts by path, and after a lazy unmount that path may lead to a newer mount. */
static bool has_been_displaced(const struct gateway *gateway)
{
    struct statx there;

    /* This asks no daemon, and ours no longer answers. */
    if (gateway->device == 0 ||
        statx(AT_FDCWD, gateway->config.mount_point, AT_STATX_DONT_SYNC, 0, &there) < 0)
        return false;
    return makedev(there.stx_dev_major, there.stx_dev_minor) != gateway->device;
}

static bool has_request(const struct gateway *gateway)
{
    struct pollfd device = {.fd = fuse_session_fd(gateway->session), .events = POLLIN};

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

static void call_helper(struct gateway *gateway)
{
    gateway->busy_turns = BUSY_TURNS;
    if (gateway->listening == 0 && take_one(&gateway->parked, 0)) {
        gateway->listening++;
        sem_post(&gateway->call);
    }
}

void gateway_note_read(struct gateway *gateway, size_t size)
{
    if (size >= LONG_READ_BYTES)
        call_helper(gateway);
}

/* Returns when there is a request, or when this thread is the one to sleep in the kernel. */
static void listen_for_request(struct gateway_thread *self)
{
    struct gateway *gateway = self->gateway;
    int64_t end_ns = clock_now_ns() + POLL_NS;

    if (take_one(&gateway->busy_turns, 0)) {
        self->streak = 0;
        return;
    }
    self->streak++;
    while (!gateway->stopping && !has_request(gateway)) {
        self->streak = 0;
        if (take_one(&gateway->listening, 1)) {
            gateway->parked++;
            sem_wait(&gateway->call);
            end_ns = clock_now_ns() + POLL_NS;
        } else if (clock_now_ns() < end_ns) {
            sched_yield();
        } else {
            return;
        }
    }
}

static void *serve(void *arg)
{
    struct gateway_thread *self = arg;
    struct gateway *gateway = self->gateway;
    struct fuse_buf buffer = {0};
    sigset_t wake;

    sigemptyset(&wake);
    sigaddset(&wake, WAKE_SIGNAL);
    pthread_sigmask(SIG_UNBLOCK, &wake, NULL);
    while (!gateway->stopping) {
        gateway->listening++;
        if (gateway->config.polls)
            listen_for_request(self);
        int size = fuse_session_receive_buf(gateway->session, &buffer);
        gateway->listening--;
        if (size > 0) {
            if (self->streak >= BACKLOG_STREAK)
                call_helper(gateway);
            fuse_session_process_buf(gateway->session, &buffer);
        } else if (size != -EINTR && size != -EAGAIN) {
            if (size < 0)
                log_error("cannot read from /dev/fuse: %s", strerror(-size));
            gateway->ended = size == 0;
            gateway->config.ended();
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

static int start_threads(struct gateway *gateway, struct error *err)
{
    const struct sigaction interrupt = {.sa_handler = wake_up};
    unsigned wanted = MIN(MAX(thread_cpu_count(), THREADS_MIN), THREADS_MAX);

    sigaction(WAKE_SIGNAL, &interrupt, NULL);
    for (; gateway->thread_count < wanted; gateway->thread_count++) {
        struct gateway_thread *item = &gateway->threads[gateway->thread_count];
        *item = (struct gateway_thread){.gateway = gateway, .finished = LATCH_INIT};
        int rc = thread_start(&item->thread, "warmfs-fuse", serve, item, err);
        if (rc < 0)
            return rc;
    }
    return 0;
}

int gateway_open(const struct gateway_config *config, struct gateway **out, struct error *err)
{
    struct gateway *gateway = calloc(1, sizeof *gateway);
    struct stat top;

    if (!gateway)
        return error_no_memory(err);
    gateway->config = *config;
    sem_init(&gateway->call, 0, 0);
    *out = gateway;
    int rc = create_session(gateway, err);
    if (rc == 0)
        rc = attach(gateway, err);
    if (rc == 0)
        rc = start_threads(gateway, err);
    if (rc < 0)
        return rc;
    /* This also waits for the kernel's INIT, which would undo an earlier change to read-ahead. */
    if (stat(config->mount_point, &top) < 0)
        return error_sys(err, -errno, "the mount on %s does not answer", config->mount_point);
    gateway->device = top.st_dev;
    raise_kernel_readahead(top.st_dev);
    return 0;
}

void gateway_stop(struct gateway *gateway)
{
    if (!gateway)
        return;
    gateway->stopping = true;
    for (unsigned i = 0; i < gateway->thread_count; i++) {
        struct gateway_thread *item = &gateway->threads[i];
        do /* a signal that comes just before the thread's sleep does not end it */
            pthread_kill(item->thread, WAKE_SIGNAL);
        while (!latch_wait_ms(&item->finished, 2));
        pthread_join(item->thread, NULL);
    }
}

void gateway_close(struct gateway *gateway)
{
    if (!gateway)
        return;
    if (gateway->session) {
        if (gateway->ended || !has_been_displaced(gateway))
            fuse_session_unmount(gateway->session);
        fuse_session_destroy(gateway->session);
    }
    sem_destroy(&gateway->call);
    free(gateway);
}

struct fuse_session *gateway_session(const struct gateway *gateway)
{
    return gateway->session;
}
