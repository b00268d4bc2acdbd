#include "bench/commands.h"

static const struct command *const commands[] = {
    &cloud_command,       &write_command,
    &read_command,        &epochs_command,
    &meta_command,        &net_command,
    &soak_command,        &agent_command,
    &compare_command,     &layers_command,
    &passthrough_command, &origin_command,
    &placement_command,   NULL,
};

_Static_assert(ARRAY_SIZE(commands) <= COMMANDS_MAX, "raise COMMANDS_MAX");

const struct command_set fsbench_commands = {
    .name = "fsbench",
    .purpose = "measure warmfs against the cloud, and any filesystem or network",
    .notes =
        "Each mode has its own --help. A flag such as --threads is also the variable\n"
        "WARMFS_FSBENCH_THREADS, and the key threads under [fsbench] in warmfs.conf. Of warmfs's\n"
        "own settings, fsbench takes only those that say how to reach a store or a worker.\n",
    .examples = "  # The cloud against the cache: simulated, and then on a bucket\n"
                "  fsbench\n"
                "  fsbench s3://datasets/imagenet\n"
                "  # Any directory\n"
                "  fsbench write /mnt/scratch/bench --files 64 --size 16M\n"
                "  fsbench read /mnt/scratch/bench --verify\n",
    .commands = commands,
    .host = &warmfs_commands,
};
