/* The program fsbench: finds the mode and runs it. */
#include <stdlib.h>
#include <string.h>

#include "bench/commands.h"
#include "bench/interrupt.h"
#include "bench/layers/shim_reader.h"
#include "bench/nodes/deputy.h"
#include "cli/daemon.h"

#ifdef __SANITIZE_ADDRESS__
/* The shim's reader has that library ahead of the sanitizer's. */
const char *__asan_default_options(void);
const char *__asan_default_options(void)
{
    return "verify_asan_link_order=0";
}
#endif

#ifdef __SANITIZE_THREAD__
/* It would see the shim's calls to libc, but not the atomics that order them. */
const char *__tsan_default_suppressions(void);
const char *__tsan_default_suppressions(void)
{
    return "called_from_lib:shim.so";
}
#endif

/* With no mode named, the help lists them all. */
static int run_default(char *const *args)
{
    struct command whole = cloud_command;
    char *usage = NULL;
    struct error err;
    size_t size;

    FILE *out = open_memstream(&usage, &size);
    if (!out) {
        error_no_memory(&err);
        return fail(&err);
    }
    for (const struct command *const *command = fsbench_commands.commands; *command; command++)
        (void)fputs((*command)->usage, out);
    (void)fprintf(out, "\n%s", fsbench_commands.notes);
    if (fclose(out) == 0)
        whole.usage = usage;
    int status = command_run(&fsbench_commands, &whole, args);
    free(usage);
    return status;
}

static int run(char *const *args)
{
    for (const struct command *const *command = fsbench_commands.commands; *command; command++)
        if (*args && strcmp(*args, (*command)->name) == 0)
            return command_run(&fsbench_commands, *command, args + 1);
    return run_default(args);
}

/* `help [MODE]` and `version` are words, as they are to warmfs, and not a SOURCE. */
static int run_typed(char *const *args)
{
    if (*args && strcmp(*args, "help") == 0)
        return run((char *[]){args[1] ?: "--help", "--help", NULL});
    if (*args && !args[1] && strcmp(*args, "version") == 0)
        return run((char *[]){"--version", NULL});
    return run(args);
}

int main(int count, char **words)
{
    bool is_deputy = count > 1 && strcmp(words[1], DEPUTY_WORD) == 0;

    daemon_guard_descriptors();
    if (count > 1 && strcmp(words[1], SHIM_READER_WORD) == 0)
        return shim_reader_serve(words + 2);
    int status = finish_output(is_deputy ? deputy_serve(words + 2, run) : run_typed(words + 1));
    interrupt_pass_on();
    return status;
}
