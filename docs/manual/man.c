/* The pages, in man(7). They hold no date, so that a build can be repeated. */
#include <ctype.h>
#include <string.h>

#include "cli/config.h"
#include "cli/mount_helper.h"
#include "docs/manual/manual.h"

/* Flags and commands must survive being copied, so nothing may become a typographer's sign. */
static void put_span(const char *text, size_t length, FILE *out)
{
    static const char *const escapes[128] = {
        ['-'] = "\\-",   ['\\'] = "\\e",  ['\''] = "\\(aq", ['"'] = "\\(dq",
        ['`'] = "\\(ga", ['~'] = "\\(ti", ['^'] = "\\(ha"};

    for (size_t i = 0; i < length; i++) {
        const char *escape = isascii(text[i]) ? escapes[(int)text[i]] : NULL;

        if (text[i] == '.' && (i == 0 || text[i - 1] == '\n'))
            (void)fputs("\\&", out);
        (void)(escape ? fputs(escape, out) : fputc(text[i], out));
    }
}

static void put_text(const char *text, FILE *out)
{
    put_span(text, strlen(text), out);
}

/* Lines of the help. One that is too long goes on below, further in. */
static void put_lines(const char *lines, FILE *out)
{
    while (*lines) {
        lines += strspn(lines, " ");
        size_t length = strcspn(lines, "\n");

        (void)fputs(*lines == '#' ? ".in +4n\n.ti -4n\n\\fI" : ".in +4n\n.ti -4n\n\\fB", out);
        put_span(lines, length, out);
        (void)fputs("\\fR\n.in\n", out);
        lines += length + (lines[length] == '\n');
    }
}

static void put_head(const char *program, const char *command, int section, const char *purpose,
                     FILE *out)
{
    char name[64];

    (void)snprintf(name, sizeof name, "%s%s%s", program, command ? "-" : "", command ?: "");
    (void)fputs(".TH ", out);
    for (const char *at = name; *at; at++)
        (void)fputc(toupper((unsigned char)*at), out);
    (void)fprintf(out, " %d \"\" \"warmfs " WARMFS_VERSION "\" \"warmfs manual\"\n", section);
    (void)fputs(".nh\n.ad l\n.SH NAME\n", out);
    put_text(name, out);
    (void)fputs(" \\- ", out);
    put_text(purpose, out);
    (void)fputc('\n', out);
}

/* `dashes` is "\\-\\-" for a flag, and "" for a key. */
static void put_option(const struct option_spec *spec, const char *dashes, FILE *out)
{
    (void)fputs(".TP\n", out);
    if (spec->letter)
        (void)fprintf(out, "\\fB\\-%c\\fR, ", spec->letter);
    (void)fprintf(out, "\\fB%s", dashes);
    put_text(spec->name, out);
    if (spec->value_name) {
        (void)fputs(*dashes ? "\\fR \\fI" : "\\fR = \\fI", out);
        put_text(spec->value_name, out);
    }
    (void)fputs("\\fR\n", out);
    put_text(spec->help, out);
    if (spec->preset) {
        (void)fputs(" (default: ", out);
        put_text(spec->preset, out);
        (void)fputc(')', out);
    }
    (void)fputc('\n', out);
}

static void put_options(const struct manual *manual, const struct option_group *groups, FILE *out)
{
    for (; groups->specs; groups++) {
        if (groups->title) {
            (void)fputs(".SS ", out);
            put_text(groups->title, out);
            (void)fputc('\n', out);
        }
        for (const struct option_spec *spec = groups->specs; spec->name; spec++) {
            put_option(spec, "\\-\\-", out);
            if (!spec->is_flag_only)
                (void)fprintf(out, ".br\nVariable: %s\n",
                              config_variable_name(manual->set->host, spec->name).text);
        }
    }
}

static void put_all_options(const struct manual *manual, const struct outline *outline, FILE *out)
{
    const struct option_group common[] = {{"Every command", command_common_options}, {0}};

    (void)fputs(".SH OPTIONS\n", out);
    if (outline)
        put_options(manual, outline->groups, out);
    put_options(manual, common, out);
    put_option(&(struct option_spec){"help", .help = "print the help", .letter = 'h'}, "\\-\\-",
               out);
}

void man_write_command(const struct manual *manual, const struct outline *outline, FILE *out)
{
    const struct command *command = outline->command;

    put_head(manual->set->name, command->name, 1, command->purpose, out);
    (void)fputs(".SH SYNOPSIS\n", out);
    put_lines(command->usage, out);
    (void)fputs(".SH DESCRIPTION\n", out);
    put_text(command->summary, out);
    (void)fputc('\n', out);
    put_all_options(manual, outline, out);
    (void)fputs(".SH EXAMPLES\n", out);
    put_lines(command->examples, out);
    (void)fprintf(out, ".SH SEE ALSO\n.BR %s (1),\n.BR warmfs.conf (5)\n", manual->set->name);
}

static void put_commands(const struct manual *manual, FILE *out)
{
    (void)fputs(".SH COMMANDS\n", out);
    for (size_t i = 0; i < manual->count; i++) {
        const struct command *command = manual->outlines[i].command;

        if (&manual->outlines[i] == manual_default(manual))
            continue;
        (void)fprintf(out, ".TP\n.BR %s\\-", manual->set->name);
        put_text(command->name, out);
        (void)fputs(" (1)\n", out);
        put_text(command->purpose, out);
        (void)fputc('\n', out);
    }
}

void man_write_program(const struct manual *manual, FILE *out)
{
    const struct outline *usual = manual_default(manual);
    const struct command_set *set = manual->set;

    put_head(set->name, NULL, 1, set->purpose, out);
    (void)fputs(".SH SYNOPSIS\n", out);
    for (size_t i = 0; i < manual->count; i++)
        put_lines(manual->outlines[i].command->usage, out);
    (void)fputs(".SH DESCRIPTION\n", out);
    if (usual) {
        put_text(usual->command->summary, out);
        (void)fputs("\n.PP\n", out);
    }
    put_text(set->notes, out);
    put_commands(manual, out);
    put_all_options(manual, usual, out);
    (void)fputs(".SH EXIT STATUS\n0 for done, 1 for failed, and 2 for wrong usage.\n"
                "Results go to standard output, and messages to standard error.\n.SH EXAMPLES\n",
                out);
    put_lines(set->examples, out);
    (void)fprintf(out, ".SH SEE ALSO\n.BR %s (1),\n.BR warmfs.conf (5)\n",
                  set->host ? set->host->name : "fsbench");
}

/* Whether a command before the `index`th has this very row. */
static bool is_listed(const struct manual *manual, size_t index, const struct option_spec *spec)
{
    for (size_t i = 0; i < index; i++)
        if (config_find(manual->outlines[i].groups, spec->name) == spec)
            return true;
    return false;
}

static void put_key(const struct manual *manual, const struct option_spec *spec, FILE *out)
{
    const char *lead = ".br\nOf: ";

    put_option(spec, "", out);
    for (size_t i = 0; i < manual->count; i++) {
        if (config_find(manual->outlines[i].groups, spec->name) == spec) {
            (void)fputs(lead, out);
            put_text(manual->outlines[i].command->name, out);
            lead = ", ";
        }
    }
    (void)fputc('\n', out);
}

void man_write_config(const struct manual *manual, const char *prose, FILE *out)
{
    put_head("warmfs.conf", NULL, 5, "settings for warmfs and fsbench", out);
    (void)fprintf(out, "%s.SH KEYS\nThose of fsbench are on its own pages.\n", prose);
    for (size_t i = 0; i < manual->count; i++)
        for (const struct option_group *group = manual->outlines[i].groups; group->specs; group++)
            for (const struct option_spec *spec = group->specs; spec->name; spec++)
                if (!spec->is_flag_only && !is_listed(manual, i, spec))
                    put_key(manual, spec, out);
    (void)fputs(".SH SEE ALSO\n.BR warmfs (1),\n.BR fsbench (1)\n", out);
}

void man_write_mount_helper(const char *prose, FILE *out)
{
    put_head(MOUNT_HELPER_NAME, NULL, 8, "mount warmfs from fstab or with mount -t warmfs", out);
    (void)fputs(".SH SYNOPSIS\n", out);
    put_lines(MOUNT_HELPER_USAGE, out);
    (void)fputs(prose, out);
    (void)fputs(".SH SEE ALSO\n.BR warmfs\\-mount (1),\n.BR fstab (5),\n.BR warmfs.conf (5),\n"
                ".BR mount (8)\n",
                out);
}
