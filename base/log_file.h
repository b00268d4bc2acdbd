/* Where the log's lines go. log_open_file() is the other half. */
#pragma once

#include <stddef.h>

/* In one write, so that lines do not mix. Any thread. */
void log_file_write(const char *line, size_t size);
