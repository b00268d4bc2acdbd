/* What fsbench can be asked to do. */
#pragma once

#include "cli/command.h"

extern const struct command write_command, read_command, epochs_command;
extern const struct command cloud_command, meta_command, net_command, agent_command, layers_command,
    passthrough_command, origin_command, placement_command, compare_command, soak_command;

/* The first is what runs when no mode is named. */
extern const struct command_set fsbench_commands;
