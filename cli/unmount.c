/* warmfs unmount. */
#include "cli/command.h"
#include "fs/mount_point.h"

static const struct option_spec options[] = {
    {"lazy", OPTION_SWITCH, 0, NULL, NULL,
     "unmount even if it is in use; open files work until they are closed", .is_flag_only = true},
    {0},
};

static int run(const struct command *command, char *const *args)
{
    bool lazy = false;
    const struct option_group groups[] = {{"Options", options, &lazy}, {0}};
    struct strings operands = {0};
    struct error err;

    int status = command_parse(command, groups, args, &operands);
    if (status == COMMAND_CONTINUE && operands.count != 1)
        status = misused("give one MOUNTPOINT");
    if (status == COMMAND_CONTINUE)
        status = mount_point_unmount(operands.items[0], lazy, &err) < 0 ? fail(&err) : EXIT_DONE;
    strings_free(&operands);
    return status;
}

const struct command unmount_command = {
    .name = "unmount",
    .purpose = "unmount a mount, alive or dead",
    .usage = "  warmfs unmount MOUNTPOINT\n",
    .summary = "Unmounts a mount, also one whose daemon has died. The daemon then exits.",
    .examples = "  warmfs unmount /mnt/data\n"
                "  # While a program still uses it\n"
                "  warmfs unmount --lazy /mnt/data\n",
    .run = run,
};
