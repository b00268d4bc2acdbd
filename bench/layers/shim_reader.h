/* A process under `warmfs run` that performs workloads on a mount, as an unchanged program would.
 */
#pragma once

#include "bench/layers/workload.h"
#include "bench/own_mount.h"

/* fsbench --shim-reader FILES MOUNTPOINT, which only fsbench types. */
#define SHIM_READER_WORD "--shim-reader"

struct shim_reader {
    const struct own_mount *mount; /* NULL if it has not been started */
    pid_t pid;
    int line;
};

/* `mount` shows the folder `files`, and outlives it. On failure too, the stop is due. */
int shim_reader_start(struct shim_reader *reader, const struct own_mount *mount, const char *files,
                      struct error *err);

/* As workload_run(), on a tree of that folder. */
int shim_reader_run(const struct shim_reader *reader, const struct workload *workload,
                    struct workload_result *out, struct error *err);

/* Does nothing to a zeroed one. */
void shim_reader_stop(struct shim_reader *reader);

/* The process's own side. `args` follow that word. Returns the exit status. */
int shim_reader_serve(char *const *args);
