/* Writes the man pages and the bash completion from the programs' own tables, during the build. */
#pragma once

#include "cli/command.h"

struct manual {
    const struct command_set *set;
    struct outline outlines[COMMANDS_MAX];
    size_t count;
};

/* fsbench runs its first mode when none is named. */
static inline const struct outline *manual_default(const struct manual *manual)
{
    return manual->set->host ? manual->outlines : NULL;
}

/* PROGRAM(1), and PROGRAM-COMMAND(1). */
void man_write_program(const struct manual *manual, FILE *out);
void man_write_command(const struct manual *manual, const struct outline *outline, FILE *out);

/* warmfs.conf(5): its header, `prose`, which is roff, and the keys. */
void man_write_config(const struct manual *manual, const char *prose, FILE *out);

/* mount.warmfs(8): its header, and `prose`. */
void man_write_mount_helper(const char *prose, FILE *out);

void completion_write(const struct manual *manual, FILE *out);
