#include "bench/files/presets.h"

#include <stddef.h>

const char *const preset_names[] = {"unet3d", "resnet50", "cosmoflow", "images", NULL};

struct preset preset_get(enum preset_kind kind, uint64_t shrink)
{
    static const struct preset presets[] = {
        [PRESET_UNET3D] = {147000000, 0, 7, 323000000, 4, 1, 168},
        [PRESET_RESNET50] = {143000000, 115000, 400, 224000000, 8, 1, 64},
        [PRESET_COSMOFLOW] = {2800000, 0, 1, 3500000, 4, 1, 2048},
        [PRESET_IMAGES] = {110000, 0, 400, 224000000, 8, 20, 1000},
    };
    struct preset preset = presets[kind];

    preset.file_bytes /= shrink;
    if (preset.sample_bytes == 0)
        preset.step_ns /= (int64_t)shrink;
    return preset;
}
