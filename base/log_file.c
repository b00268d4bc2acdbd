#include "base/log_file.h"

#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "base/scarcity.h"

/*
 * A file of our own is written under `lock`, or lines would pile up in it while the thread that
 * turns it over is kept waiting. The kernel takes appends to one file in turn anyway.
 */
static struct {
    int fd;
    bool takes_stderr;
    uint64_t max_bytes; /* 0 unless it is a regular file of our own */
    char path[PATH_MAX];
    pthread_mutex_t lock;
    uint64_t bytes;
    bool is_missing; /* the disk had no room to create it */
} file = {STDERR_FILENO, .lock = PTHREAD_MUTEX_INITIALIZER};

static int open_for_lines(const char *path)
{
    return open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOCTTY, 0600);
}

static void adopt(int fresh)
{
    (void)dup3(fresh, file.fd, O_CLOEXEC);
    if (file.takes_stderr)
        (void)dup2(fresh, STDERR_FILENO);
    close(fresh);
    file.is_missing = false;
}

/* If there can be no new file, the bound matters more than the old lines. */
static void turn_over(void)
{
    char aside[sizeof file.path + 8];
    struct stat status;

    if (fstat(file.fd, &status) == 0 && (uint64_t)status.st_size < file.max_bytes) {
        file.bytes = (uint64_t)status.st_size; /* somebody has cut it, or writes have failed */
        return;
    }
    (void)snprintf(aside, sizeof aside, "%s.old", file.path);
    int fresh = rename(file.path, aside) == 0 || errno == ENOENT ? open_for_lines(file.path) : -1;
    if (fresh >= 0)
        adopt(fresh);
    if (fresh >= 0 || ftruncate(file.fd, 0) == 0)
        file.bytes = 0;
}

int log_open_file(const char *path, uint64_t max_bytes, bool takes_stderr, struct error *err)
{
    struct stat status;
    int fd = open_for_lines(path);

    file.is_missing = fd < 0 && scarcity_is_cause(errno);
    if (file.is_missing) {
        fd = open("/dev/full", O_WRONLY | O_CLOEXEC);
        (void)snprintf(file.path, sizeof file.path, "%s", path);
        file.max_bytes = max_bytes;
    }
    if (fd < 0)
        return error_sys(err, -errno, "cannot write the log %s", path);
    if (fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && realpath(path, file.path)) {
        file.max_bytes = max_bytes;
        file.bytes = (uint64_t)status.st_size;
    }
    file.fd = fd;
    file.takes_stderr = takes_stderr;
    if (takes_stderr)
        (void)dup2(fd, STDERR_FILENO);
    return 0;
}

/* Returns 0, or the errno for which some of the line is lost. */
static int append(const char *line, size_t size)
{
    if (file.bytes >= file.max_bytes)
        turn_over();
    int fresh = file.is_missing ? open_for_lines(file.path) : -1;
    if (fresh >= 0)
        adopt(fresh);

    ssize_t written = write(file.fd, line, size);
    if (written < 0)
        return errno;
    file.bytes += (uint64_t)written;
    return (size_t)written < size ? ENOSPC : 0;
}

void log_file_write(const char *line, size_t size)
{
    if (file.max_bytes == 0) {
        (void)!write(file.fd, line, size);
        return;
    }
    pthread_mutex_lock(&file.lock);
    int code = append(line, size);
    pthread_mutex_unlock(&file.lock);
    if (code != 0)
        scarcity_note(SCARCE_LOG, file.path, code, "messages are lost");
}
