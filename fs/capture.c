#include "fs/capture.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/util.h"

void capture_begin(struct capture *capture)
{
    capture->saved = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 3);
    capture->file = memfd_create("warmfs-capture", MFD_CLOEXEC);
    if (capture->saved >= 0 && capture->file >= 0)
        dup2(capture->file, STDERR_FILENO);
}

void capture_end(struct capture *capture)
{
    ssize_t size = 0;

    if (capture->saved >= 0) {
        dup2(capture->saved, STDERR_FILENO);
        close(capture->saved);
    }
    if (capture->file >= 0) {
        size = pread(capture->file, capture->text, sizeof capture->text - 1, 0);
        close(capture->file);
    }
    while (size > 0 && capture->text[size - 1] == '\n')
        size--;
    capture->text[MAX(size, 0)] = '\0';
    for (char *at = capture->text; (at = strchr(at, '\n'));)
        *at = ' ';
}
