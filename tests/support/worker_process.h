/* A real `warmfs worker` without a key, for a test program that depends on the target warmfs. */
#pragma once

#include <sys/types.h>

#define WORKER_ADDRESS_BYTES 80

/* Returns once it listens on a free port of `host`. It cannot outlive the test. */
pid_t worker_process_start(const char *source, const char *host, const char *cache_size,
                           char address[WORKER_ADDRESS_BYTES]);
