/* warmfs keygen. */
#include "cli/command.h"
#include "transport/keyring.h"

static int run(const struct command *command, char *const *args)
{
    struct strings operands = {0};
    struct error err;

    int status = command_parse(command, (const struct option_group[]){{0}}, args, &operands);
    if (status == COMMAND_CONTINUE && operands.count != 1)
        status = misused("give one FILE to create");
    if (status == COMMAND_CONTINUE)
        status = keyring_generate(operands.items[0], &err) < 0 ? fail(&err) : EXIT_DONE;
    strings_free(&operands);
    return status;
}

const struct command keygen_command = {
    .name = "keygen",
    .purpose = "create a key file",
    .usage = "  warmfs keygen FILE\n",
    .summary = "Creates a key file, for the --key-file of workers and their mounts.",
    .examples = "  warmfs keygen cluster.key\n",
    .run = run,
};
