#include "cli/command.h"

#include <sys/resource.h>

#include "tests/support/support.h"

/* Each command that reads a config file lists the options of all the others. */
Test(command, listing_the_options_of_a_command_needs_no_descriptor)
{
    struct rlimit before;
    struct outline outline;
    struct error err;
    int rc = 0;

    cr_assert_eq(getrlimit(RLIMIT_NOFILE, &before), 0);
    cr_assert_eq(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, before.rlim_max}), 0);
    for (const struct command *const *at = warmfs_commands.commands; rc == 0 && *at; at++)
        rc = command_outline(*at, &outline, &err);
    cr_assert_eq(setrlimit(RLIMIT_NOFILE, &before), 0);
    assert_ok(rc, err);
}
