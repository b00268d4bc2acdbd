#include "cli/command.h"

#include <errno.h>
#include <stdarg.h>
#include <string.h>

#include "base/text.h"

const struct option_spec command_key_options[] = {
    {"key-file", OPTION_TEXT, 0, "FILE", NULL, "the mount's key, if it is another user's"},
    {0},
};

/* One that is ignored, as under nohup, stays so. */
void command_hold_ending_signals(sigset_t *held)
{
    static const int ending[] = {SIGINT, SIGTERM, SIGHUP};
    struct sigaction action;

    (void)sigemptyset(held);
    for (size_t i = 0; i < ARRAY_SIZE(ending); i++)
        if (sigaction(ending[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            (void)sigaddset(held, ending[i]);
    (void)sigprocmask(SIG_BLOCK, held, NULL);
}

static void say_list(const char *format, va_list args)
{
    char text[2048];
    char escaped[4 * sizeof text];

    (void)vsnprintf(text, sizeof text, format, args);
    text_escape(escaped, sizeof escaped, text);
    (void)fprintf(stderr, "%s: %s\n", program_invocation_short_name, escaped);
}

void say(const char *format, ...)
{
    va_list args;

    va_start(args, format);
    say_list(format, args);
    va_end(args);
}

int fail(const struct error *err)
{
    say("%s", err->text);
    return EXIT_FAILED;
}

int misused(const char *format, ...)
{
    va_list args;

    va_start(args, format);
    say_list(format, args);
    va_end(args);
    return EXIT_USAGE;
}

int command_parse(const struct command *command, const struct option_group *groups,
                  char *const *args, struct strings *operands)
{
    struct error err;

    int rc = options_parse(groups, args, operands, &err);
    if (rc < 0)
        return misused("%s", err.text);
    if (rc != OPTIONS_HELP)
        return COMMAND_CONTINUE;
    (void)printf("Usage:\n%s\n%s\n", command->usage, command->summary);
    options_print_help(groups, stdout);
    return EXIT_DONE;
}

int finish_output(int status)
{
    if (fflush(stdout) == 0 && !ferror(stdout))
        return status;
    say("cannot write to standard output: %s", strerror(errno));
    return EXIT_FAILED;
}
