#include "base/proc.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

struct proc_path proc_fd_path(int fd)
{
    struct proc_path path;

    (void)snprintf(path.text, sizeof path.text, "/proc/self/fd/%d", fd);
    return path;
}

int64_t proc_number(const char *file, const char *label)
{
    FILE *stream = fopen(file, "re");
    int64_t number = -1;
    char line[256];

    if (!stream)
        return number;
    while (number < 0 && fgets(line, sizeof line, stream))
        if (text_starts_with(line, label))
            number = strtoll(line + strlen(label), NULL, 10);
    (void)fclose(stream);
    return number;
}
