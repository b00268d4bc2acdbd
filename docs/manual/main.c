/* write_manual PROSE_FOLDER FOLDER: fills FOLDER's man/ and bash-completion/, which must exist. */
#include <limits.h>
#include <stdarg.h>
#include <stdlib.h>

#include "base/text.h"
#include "bench/commands.h"
#include "docs/manual/manual.h"

static void check(int rc, const struct error *err)
{
    if (rc < 0)
        exit(fail(err));
}

PRINTF_LIKE(1) static FILE *create(const char *format, ...)
{
    char path[PATH_MAX];
    struct error err;
    va_list args;

    va_start(args, format);
    (void)vsnprintf(path, sizeof path, format, args);
    va_end(args);
    FILE *out = fopen(path, "we");
    if (!out)
        check(error_sys(&err, -errno, "cannot create %s", path), &err);
    return out;
}

static void finish(FILE *out)
{
    const bool has_failed = ferror(out);
    struct error err;

    if (fclose(out) != 0 || has_failed)
        check(error_sys(&err, -(errno ?: EIO), "cannot write a page"), &err);
}

static void write_program(struct manual *manual, const char *folder)
{
    const struct command *const *commands = manual->set->commands;
    const char *name = manual->set->name;
    struct error err;
    FILE *out;

    for (; commands[manual->count]; manual->count++) {
        struct outline *outline = &manual->outlines[manual->count];

        check(command_outline(commands[manual->count], outline, &err), &err);
        if (outline == manual_default(manual))
            continue;
        out = create("%s/man/man1/%s-%s.1", folder, name, outline->command->name);
        man_write_command(manual, outline, out);
        finish(out);
    }
    out = create("%s/man/man1/%s.1", folder, name);
    man_write_program(manual, out);
    finish(out);
    out = create("%s/bash-completion/completions/%s", folder, name);
    completion_write(manual, out);
    finish(out);
}

/* The caller frees it. */
static char *read_prose(const char *folder, const char *page)
{
    char path[PATH_MAX];
    struct error err;
    char *prose;

    (void)snprintf(path, sizeof path, "%s/%s.man", folder, page);
    check(text_read_file(path, MIB, &prose, &err), &err);
    return prose;
}

int main(int count, char **words)
{
    static struct manual warmfs = {&warmfs_commands}, fsbench = {&fsbench_commands};

    if (count != 3)
        return misused("give the folder of the pages' prose, and a FOLDER to fill");
    write_program(&warmfs, words[2]);
    write_program(&fsbench, words[2]);

    char *prose = read_prose(words[1], "mount.warmfs");
    FILE *out = create("%s/man/man8/mount.warmfs.8", words[2]);
    man_write_mount_helper(prose, out);
    finish(out);
    free(prose);

    prose = read_prose(words[1], "warmfs.conf");
    out = create("%s/man/man5/warmfs.conf.5", words[2]);
    man_write_config(&warmfs, prose, out);
    finish(out);
    free(prose);
    return EXIT_DONE;
}
