/* The program warmfs: finds the command and runs it. */
#include <string.h>

#include "cli/command.h"
#include "cli/daemon.h"
#include "cli/mount_helper.h"
#include "cli/run_janitor.h"

static const struct command *const commands[] = {
    &mount_command,     &unmount_command, &worker_command, &status_command,  &load_command,
    &pin_command,       &unpin_command,   &free_command,   &refresh_command, &reload_command,
    &restart_command,   &keygen_command,  &top_command,    &errors_command,  &trace_command,
    &log_level_command, &doctor_command,  &run_command,
};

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
    (void)fputs("warmfs mounts a bucket, web folder or directory, and keeps its data in RAM.\n\n"
                "Usage:\n",
                out);
    for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
        (void)fputs(commands[i]->usage, out);
    (void)fputs("\nSOURCE is s3://BUCKET/PREFIX, http(s)://HOST/FOLDER/ or a directory.\n"
                "warmfs COMMAND --help shows a command's options.\n",
                out);
}

static const struct command *find_command(const char *name)
{
    if (strcmp(name, "umount") == 0)
        return &unmount_command;
    for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
        if (strcmp(name, commands[i]->name) == 0)
            return commands[i];
    return NULL;
}

static int run(int count, char **words)
{
    if (count < 2) {
        print_help(stderr);
        return EXIT_USAGE;
    }
    const char *name = words[1];
    const struct command *command = find_command(name);
    if (command)
        return command->run(command, words + 2);

    if (strcmp(name, JANITOR_WORD) == 0)
        return janitor_serve(count, words);
    if (strcmp(name, "--version") == 0 || strcmp(name, "version") == 0) {
        (void)puts("warmfs " WARMFS_VERSION);
        return EXIT_DONE;
    }
    if (strcmp(name, "--help") != 0 && strcmp(name, "-h") != 0 && strcmp(name, "help") != 0)
        return misused("there is no command \"%s\"; warmfs --help lists them", name);
    command = count > 2 ? find_command(words[2]) : NULL;
    if (command)
        return command->run(command, (char *[]){"--help", NULL});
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
