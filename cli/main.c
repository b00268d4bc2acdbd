/* The program warmfs: finds the command and runs it. */
#include <string.h>

#include "base/spelling.h"
#include "cli/command.h"
#include "cli/daemon.h"
#include "cli/mount_helper.h"
#include "cli/run_janitor.h"

#ifdef __SANITIZE_ADDRESS__
/* libfuse keeps its copy of the mount point's name if the mount was detached under it. */
const char *__lsan_default_suppressions(void);
const char *__lsan_default_suppressions(void)
{
    return "leak:^fuse_session_mount$";
}

const char *__lsan_default_options(void);
const char *__lsan_default_options(void)
{
    return "print_suppressions=0";
}
#endif

static void print_help(FILE *out)
{
    const struct command_set *set = &warmfs_commands;

    (void)fprintf(out, "warmfs: %s.\n\nUsage:\n", set->purpose);
    for (const struct command *const *command = set->commands; *command; command++)
        (void)fputs((*command)->usage, out);
    (void)fprintf(out, "  warmfs [COMMAND] --help | --version\n\n%s\nExamples:\n%s", set->notes,
                  set->examples);
}

static int start(const char *name, char *const *args)
{
    struct spelling spelling = spelling_of(name, strlen(name));

    for (const struct command *const *command = warmfs_commands.commands; *command; command++) {
        if (strcmp(strcmp(name, "umount") == 0 ? "unmount" : name, (*command)->name) == 0)
            return command_run(&warmfs_commands, *command, args);
        (void)spelling_offer(&spelling, (*command)->name);
    }
    if (*name == '-')
        return misused("flags go after the command; warmfs --help lists them");
    if (spelling_is_near(&spelling))
        return misused("there is no command \"%s\"; did you mean %s? warmfs --help lists them",
                       name, spelling.nearest);
    return misused("there is no command \"%s\"; warmfs --help lists them", name);
}

static int run(int count, char **words)
{
    if (count < 2) {
        print_help(stderr);
        return EXIT_USAGE;
    }
    const char *name = words[1];
    if (strcmp(name, JANITOR_WORD) == 0)
        return janitor_serve(count, words);
    if (strcmp(name, "--version") == 0 || strcmp(name, "-V") == 0 || strcmp(name, "version") == 0) {
        (void)puts("warmfs " WARMFS_VERSION);
        return EXIT_DONE;
    }
    if (strcmp(name, "--help") != 0 && strcmp(name, "-h") != 0 && strcmp(name, "help") != 0)
        return start(name, words + 2);
    if (count > 2)
        return start(words[2], (char *[]){"--help", NULL});
    print_help(stdout);
    return EXIT_DONE;
}

int main(int count, char **words)
{
    daemon_guard_descriptors();
    if (mount_helper_is_called(count, words))
        return mount_helper_run(count, words);
    return finish_output(run(count, words));
}
