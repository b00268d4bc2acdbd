/* What warmfs can be asked to do. */
#include "cli/command.h"

static const struct command *const commands[] = {
    &mount_command,
    &unmount_command,
    &worker_command,
    &status_command,
    &load_command,
    &pin_command,
    &unpin_command,
    &free_command,
    &refresh_command,
    &reload_command,
    &restart_command,
    &keygen_command,
    &top_command,
    &errors_command,
    &trace_command,
    &log_level_command,
    &doctor_command,
    &run_command,
    NULL,
};

_Static_assert(ARRAY_SIZE(commands) <= COMMANDS_MAX, "raise COMMANDS_MAX");

const struct command_set warmfs_commands = {
    .name = "warmfs",
    .purpose = "mount a bucket, web folder or directory, and keep its data in RAM",
    .notes =
        "SOURCE is s3://BUCKET/PREFIX, http(s)://HOST/FOLDER/ or a directory. TARGET is a mount\n"
        "point, or a worker's HOST:PORT.\n"
        "A flag such as --cache-size is also the variable WARMFS_CACHE_SIZE, and the key\n"
        "cache-size in warmfs.conf; they count in that order.\n",
    .examples = "  # Mount a bucket, fetch a folder of it, and see what is cached\n"
                "  warmfs mount s3://datasets/imagenet /mnt/data --cache-size 64G\n"
                "  warmfs load /mnt/data/train\n"
                "  warmfs status /mnt/data\n"
                "  warmfs unmount /mnt/data\n",
    .commands = commands,
};
