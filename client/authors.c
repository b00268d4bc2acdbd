#include "client/authors.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool is_thread_of(pid_t thread, pid_t process)
{
    return tgkill(process, thread, 0) == 0 || errno == EPERM;
}

/* 0 if it cannot be told. /proc may be of another PID namespace, so what it says is checked. */
static pid_t process_of(pid_t thread)
{
    char text[512] = "";

    if (thread <= 0 || is_thread_of(thread, thread))
        return thread;
    (void)snprintf(text, sizeof text, "/proc/%d/status", thread);
    int fd = open(text, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return 0;
    ssize_t size = read(fd, text, sizeof text - 1);
    close(fd);
    text[size > 0 ? size : 0] = '\0';

    const char *line = strstr(text, "\nTgid:");
    pid_t process = line ? (pid_t)strtol(line + strlen("\nTgid:"), NULL, 10) : 0;
    return process > 0 && is_thread_of(thread, process) ? process : 0;
}

static bool has_process(const struct authors *authors, pid_t process)
{
    for (unsigned i = 0; i < authors->count; i++)
        if (authors->processes[i] == process)
            return true;
    return false;
}

void authors_add(struct authors *authors, pid_t thread)
{
    if (authors->may_be_anyone || (thread != 0 && thread == authors->last_thread))
        return;
    pid_t process = process_of(thread);

    authors->last_thread = thread;
    if (process != 0 && has_process(authors, process))
        return;
    if (process == 0 || authors->count == AUTHORS_MAX)
        authors->may_be_anyone = true;
    else
        authors->processes[authors->count++] = process;
}

bool authors_include(const struct authors *authors, pid_t thread)
{
    if (authors->may_be_anyone || authors->count == 0)
        return authors->may_be_anyone;
    pid_t process = process_of(thread);
    return process == 0 || has_process(authors, process);
}
