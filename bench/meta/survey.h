/* The operations that change nothing, on paths below one folder. Any thread. */
#pragma once

#include <pthread.h>

#include "base/options.h"
#include "bench/run/trial.h"

/* Its owner sets the first part, with `lock`, and zeroes the rest. */
struct survey {
    const struct trial *trial;
    int top;
    bool trusts_kernel; /* a stat may be answered from the kernel's attribute cache */
    size_t wanted;      /* how many files, and as many folders, its listings add to it */
    pthread_mutex_t lock;

    struct strings folders, files; /* under the lock while any folder is being listed */
};

/* Reads a folder to its end, and counts the `entries`. Links are not followed. */
int survey_list(struct survey *survey, size_t folder, uint64_t *entries, struct error *err);

/* -EBADF if the path is no longer a regular file. */
int survey_stat(const struct survey *survey, const char *path, struct error *err);

/* Opens a file for reading, and closes it. */
int survey_open(const struct survey *survey, const char *path, struct error *err);

void survey_free(struct survey *survey);
