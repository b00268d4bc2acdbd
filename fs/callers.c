#include "fs/callers.h"

#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/util.h"

#define FORGET_NS (10 * NS_PER_S) /* by then its number may be another's */

void callers_init(struct callers *callers)
{
    *callers = (struct callers){PTHREAD_MUTEX_INITIALIZER};
}

/* Less its last byte, which is a line's end or has been cut. */
static bool read_start(pid_t pid, const char *file, char *text, size_t room)
{
    char path[64];

    (void)snprintf(path, sizeof path, "/proc/%d/%s", pid, file);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    ssize_t size = read(fd, text, room);
    close(fd);
    if (size > 0)
        text[size - 1] = '\0';
    return size > 0;
}

/* Neither file needs the process's memory map, whose lock a reader that waits for us may hold. */
static void identify(pid_t thread, struct caller *caller)
{
    static const char key[] = "\nTgid:";
    char status[256];
    const char *line =
        read_start(thread, "status", status, sizeof status) ? strstr(status, key) : NULL;

    if (!line)
        return;
    caller->pid = (pid_t)strtol(line + strlen(key), NULL, 10);
    read_start(caller->pid, "comm", caller->name, sizeof caller->name);
}

/* A new process soon runs another program, so the younger it is, the more often it is checked. */
static bool is_fresh(const struct known_caller *known, int64_t now_ns)
{
    return now_ns - known->checked_ns < MIN((known->checked_ns - known->met_ns) / 8, NS_PER_S);
}

struct caller callers_find(struct callers *callers, pid_t thread, int64_t now_ns)
{
    if (thread <= 0)
        return (struct caller){0};
    struct known_caller *place = &callers->known[thread % CALLERS_REMEMBERED];

    pthread_mutex_lock(&callers->lock);
    struct known_caller known = *place;
    pthread_mutex_unlock(&callers->lock);
    if (known.thread != thread || now_ns - known.checked_ns > FORGET_NS)
        known = (struct known_caller){thread, {thread}, now_ns};
    else if (is_fresh(&known, now_ns))
        return known.caller;

    identify(thread, &known.caller);
    known.checked_ns = now_ns;
    pthread_mutex_lock(&callers->lock);
    *place = known;
    pthread_mutex_unlock(&callers->lock);
    return known.caller;
}
