/* The program fsbench: finds the mode and runs it. */
#include <string.h>

#include "bench/commands.h"
#include "bench/interrupt.h"
#include "bench/nodes/deputy.h"
#include "cli/daemon.h"

static int run(char *const *args)
{
    static const struct command *const commands[] = {
        &write_command,     &read_command,   &epochs_command,      &meta_command,
        &agent_command,     &layers_command, &passthrough_command, &origin_command,
        &placement_command, &compare_command};

    for (size_t i = 0; *args && i < ARRAY_SIZE(commands); i++)
        if (strcmp(*args, commands[i]->name) == 0)
            return commands[i]->run(commands[i], args + 1);
    return compare_cloud_with_cache(args);
}

int main(int count, char **words)
{
    bool is_deputy = count > 1 && strcmp(words[1], DEPUTY_WORD) == 0;

    daemon_guard_descriptors();
    int status = finish_output(is_deputy ? deputy_serve(words + 2, run) : run(words + 1));
    interrupt_pass_on();
    return status;
}
