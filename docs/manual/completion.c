/* A bash completion that needs only bash: it works with or without the bash-completion package. */
#include <string.h>

#include "docs/manual/manual.h"

/* @ stands for the program's name. */
static const char logic[] =
    "_@_complete() {\n"
    "    local word=$2 before=$3 command=${COMP_WORDS[1]} commands='' flags='' values='' i\n"
    "    COMPREPLY=()\n"
    "    for ((i = 1; i < COMP_CWORD; i++)); do\n"
    "        [[ ${COMP_WORDS[i]} == -- ]] || continue\n"
    "        if [[ $command == run ]] && ((i + 1 == COMP_CWORD)); then\n"
    "            mapfile -t COMPREPLY < <(compgen -c -- \"$word\")\n"
    "        fi\n"
    "        return 0\n"
    "    done\n"
    "    [[ $before == = ]] && before=${COMP_WORDS[COMP_CWORD - 2]}\n"
    "    ((COMP_CWORD > 1)) || command=\n"
    "    _@_tables \"$command\" \"$before\"\n"
    "    case $values in\n"
    "    '<file>') return 0 ;;\n"
    "    '<folder>')\n"
    "        compopt +o default -o dirnames\n"
    "        return 0\n"
    "        ;;\n"
    "    '<other>') compopt +o default && return 0 ;;\n"
    "    ?*) compopt +o default ;;\n"
    "    *)\n"
    "        if [[ $word == -* ]]; then\n"
    "            values=$flags\n"
    "        elif ((COMP_CWORD == 1)) || [[ $command == help ]]; then\n"
    "            values=$commands\n"
    "        fi\n"
    "        ;;\n"
    "    esac\n"
    "    mapfile -t COMPREPLY < <(compgen -W \"$values\" -- \"$word\")\n"
    "}\n"
    "\n"
    "complete -o default -F _@_complete @\n";

static void put_values(const struct option_spec *spec, FILE *out)
{
    static const char *const files[] = {"FILE", "FILE_OR_URL", "PATH", "SOURCE", "SOURCE=DIR"};
    const char *kind = strcmp(spec->value_name, "DIR") == 0 ? "<folder>" : "<other>";

    for (size_t i = 0; i < ARRAY_SIZE(files); i++)
        if (strcmp(spec->value_name, files[i]) == 0)
            kind = "<file>";
    (void)fprintf(out, "        --%s", spec->name);
    if (spec->letter)
        (void)fprintf(out, " | -%c", spec->letter);
    (void)fprintf(out, ") values='%s", spec->choices ? "" : kind);
    for (size_t i = 0; spec->choices && spec->choices[i]; i++)
        (void)fprintf(out, "%s%s", i ? " " : "", spec->choices[i]);
    (void)fputs("' ;;\n", out);
}

static void put_groups(const struct option_group *groups, FILE *out)
{
    (void)fputs("        flags+='", out);
    for (const struct option_group *group = groups; group->specs; group++)
        for (const struct option_spec *spec = group->specs; spec->name; spec++)
            (void)fprintf(out, " --%s", spec->name);
    (void)fputs("'\n        case $2 in\n", out);
    for (const struct option_group *group = groups; group->specs; group++)
        for (const struct option_spec *spec = group->specs; spec->name; spec++)
            if (spec->kind != OPTION_SWITCH)
                put_values(spec, out);
    (void)fputs("        esac\n", out);
}

static void put_command(const char *pattern, const struct outline *outline, FILE *out)
{
    (void)fprintf(out, "    %s)\n", pattern);
    put_groups(outline->groups, out);
    put_groups((struct option_group[]){{NULL, command_common_options}, {0}}, out);
    (void)fputs("        ;;\n", out);
}

void completion_write(const struct manual *manual, FILE *out)
{
    const struct outline *usual = manual_default(manual);
    const char *name = manual->set->name;

    (void)fprintf(
        out,
        "# shellcheck shell=bash\n# Completion for %s, made from its tables of options.\n\n"
        "# COMMAND WORD: sets the caller's commands, flags, and the values that may follow "
        "WORD.\n_%s_tables() {\n    commands='",
        name, name);
    for (size_t i = usual ? 1 : 0; i < manual->count; i++)
        (void)fprintf(out, " %s", manual->outlines[i].command->name);
    (void)fputs("'\n    flags=--help\n    case $1 in\n", out);
    for (size_t i = usual ? 1 : 0; i < manual->count; i++)
        put_command(manual->outlines[i].command->name, &manual->outlines[i], out);
    if (usual)
        put_command("*", usual, out);
    else
        (void)fputs("    *) flags+=' --version' ;;\n", out);
    (void)fputs("    esac\n}\n\n", out);
    for (const char *at = logic; *at; at++)
        (void)(*at == '@' ? fputs(name, out) : fputc(*at, out));
}
