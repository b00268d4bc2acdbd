/* The process behind a FUSE request, which names only a thread. Any thread. */
#pragma once

#include <pthread.h>
#include <stdint.h>
#include <sys/types.h>

#define CALLERS_REMEMBERED 256

struct caller {
    pid_t pid;     /* the thread's own if its process cannot be found */
    char name[16]; /* then "" */
};

struct callers {
    pthread_mutex_t lock;
    struct known_caller {
        pid_t thread;
        struct caller caller;
        int64_t met_ns, checked_ns;
    } known[CALLERS_REMEMBERED];
};

void callers_init(struct callers *callers);

/* It may read /proc. `thread` is 0 for the kernel, and for a process that we cannot see. */
struct caller callers_find(struct callers *callers, pid_t thread, int64_t now_ns);
