/* Training workloads, for `write` to make and `epochs` to read. */
#pragma once

#include <stdint.h>

enum preset_kind { PRESET_UNET3D, PRESET_RESNET50, PRESET_COSMOFLOW, PRESET_IMAGES, PRESET_NONE };

/* Ended by NULL at PRESET_NONE. */
extern const char *const preset_names[];

#define PRESET_SHRINK_MAX 1000

struct preset {
    uint64_t file_bytes;
    uint64_t sample_bytes; /* 0 if each file is one sample */
    uint64_t batch;        /* samples that an accelerator takes in each step */
    int64_t step_ns;
    uint64_t threads;     /* that read for each accelerator */
    uint64_t dirs, files; /* that `write` makes; the files are of each folder */
};

/*
 * With files `shrink` times smaller. An accelerator asks for as many bytes a second as before: a
 * file has fewer samples, or if it is one sample, the step is shorter.
 */
struct preset preset_get(enum preset_kind kind, uint64_t shrink);
