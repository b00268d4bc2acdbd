#include "bench/meta/scratch.h"

#include <assert.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "bench/team.h"

enum file_name { FIRST_NAME = 1, SECOND_NAME = 2 };

struct name {
    char text[32];
};

static struct name folder_name(size_t folder)
{
    struct name name;

    (void)snprintf(name.text, sizeof name.text, "%03zu", folder);
    return name;
}

static struct name file_name(size_t file, enum file_name which)
{
    struct name name;

    (void)snprintf(name.text, sizeof name.text, "%07zu.%s", file,
                   which == FIRST_NAME ? "new" : "renamed");
    return name;
}

/* Files that follow each other lie apart, so that the threads meet in one folder seldom. */
static size_t folder_of(const struct scratch *scratch, size_t file)
{
    assert(scratch->folder_count > 0);
    return file % scratch->folder_count;
}

static int explain(const struct scratch *scratch, int code, const char *verb, size_t file,
                   enum file_name which, struct error *err)
{
    return error_sys(err, code, "cannot %s %s/%s/%s", verb, scratch->name,
                     folder_name(folder_of(scratch, file)).text, file_name(file, which).text);
}

void scratch_name(const struct trial *trial, unsigned node, char name[SCRATCH_NAME_BYTES])
{
    (void)snprintf(name, SCRATCH_NAME_BYTES, "fsbench-meta-%016jx-%u-%u", (uintmax_t)trial->token,
                   trial->repeat, node);
}

static int open_folder(const struct scratch *scratch, int parent, const char *name)
{
    return trial_open(scratch->trial, parent, name, O_PATH | O_DIRECTORY | O_NOFOLLOW, 0);
}

int scratch_make(struct scratch *scratch, struct trial *trial, int parent, size_t folders,
                 size_t files, struct error *err)
{
    *scratch = (struct scratch){.parent = parent, .folder_count = folders, .file_count = files};
    scratch_name(trial, trial->node, scratch->name);
    if (mkdirat(parent, scratch->name, 0755) < 0)
        return error_sys(err, -errno, "cannot make the folder %s", scratch->name);
    scratch->trial = trial;
    scratch->fd = open_folder(scratch, parent, scratch->name);
    if (scratch->fd < 0)
        return error_sys(err, scratch->fd, "cannot open %s", scratch->name);
    for (size_t i = 0; i < folders; i++) {
        const struct name name = folder_name(i);

        if (mkdirat(scratch->fd, name.text, 0755) < 0)
            return error_sys(err, -errno, "cannot make the folder %s/%s", scratch->name, name.text);
        scratch->folders_made++;
        scratch->folders[i] = open_folder(scratch, scratch->fd, name.text);
        if (scratch->folders[i] < 0)
            return error_sys(err, scratch->folders[i], "cannot open %s/%s", scratch->name,
                             name.text);
    }
    scratch->names = calloc(files, sizeof *scratch->names);
    return scratch->names ? 0 : error_no_memory(err);
}

int scratch_add_folders(const struct scratch *scratch, const char *name, struct strings *folders,
                        struct error *err)
{
    int rc = 0;

    for (size_t i = 0; rc == 0 && i < scratch->folder_count; i++)
        rc = strings_add(folders, err, "%s/%s", name, folder_name(i).text);
    return rc;
}

void scratch_new_file(const struct scratch *scratch, const char *name, size_t file,
                      char path[SCRATCH_PATH_BYTES])
{
    (void)snprintf(path, SCRATCH_PATH_BYTES, "%s/%s/%s", name,
                   folder_name(folder_of(scratch, file)).text, file_name(file, FIRST_NAME).text);
}

int scratch_create(struct scratch *scratch, size_t file, struct error *err)
{
    int fd = trial_open(scratch->trial, scratch->folders[folder_of(scratch, file)],
                        file_name(file, FIRST_NAME).text, O_WRONLY | O_CREAT | O_EXCL, 0644);

    if (fd != -EEXIST) /* a network filesystem may fail after it has made the name */
        scratch->names[file] = FIRST_NAME;
    int rc = fd < 0 ? fd : close(fd) < 0 ? -errno : 0;
    return rc < 0 ? explain(scratch, rc, "create", file, FIRST_NAME, err) : 0;
}

int scratch_rename(struct scratch *scratch, size_t file, struct error *err)
{
    int folder = scratch->folders[folder_of(scratch, file)];

    /* Where a rename is a copy and a delete, one that fails may leave both. */
    scratch->names[file] |= SECOND_NAME;
    if (renameat(folder, file_name(file, FIRST_NAME).text, folder,
                 file_name(file, SECOND_NAME).text) < 0)
        return explain(scratch, -errno, "rename", file, FIRST_NAME, err);
    scratch->names[file] = SECOND_NAME;
    return 0;
}

static int unlink_name(struct scratch *scratch, size_t file, enum file_name which)
{
    if (unlinkat(scratch->folders[folder_of(scratch, file)], file_name(file, which).text, 0) < 0)
        return -errno;
    scratch->names[file] &= (uint8_t)~which;
    return 0;
}

int scratch_delete(struct scratch *scratch, size_t file, struct error *err)
{
    enum file_name which = scratch->names[file] & FIRST_NAME ? FIRST_NAME : SECOND_NAME;
    int rc = unlink_name(scratch, file, which);

    return rc < 0 ? explain(scratch, rc, "delete", file, which, err) : 0;
}

/* A file that stays shows when its folder does. A store that is down is not asked for each. */
static bool sweep_file(void *arg, unsigned thread, size_t file)
{
    struct scratch *scratch = arg;
    bool goes_on = true;

    for (enum file_name which = FIRST_NAME; which <= SECOND_NAME; which++)
        if (scratch->names[file] & which)
            goes_on &= unlink_name(scratch, file, which) != -ETIMEDOUT;
    return goes_on;
}

static void show_sweep(void *arg, size_t taken)
{
    const struct scratch *scratch = arg;

    trial_show(scratch->trial, "removing", (double)taken / (double)scratch->file_count, "");
}

int scratch_remove(struct scratch *scratch, unsigned threads, struct error *err)
{
    const struct team team = {threads,    scratch->names ? scratch->file_count : 0,
                              sweep_file, show_sweep,
                              scratch,    .outlasts_interrupt = true};

    if (!scratch->trial)
        return 0;
    if (team_run(&team, err) < 0)
        for (size_t file = 0; file < team.items; file++)
            sweep_file(scratch, 0, file);
    for (size_t i = 0; i < scratch->folders_made; i++) {
        if (scratch->folders[i] >= 0)
            close(scratch->folders[i]);
        (void)unlinkat(scratch->fd, folder_name(i).text, AT_REMOVEDIR);
    }
    if (scratch->fd >= 0)
        close(scratch->fd);
    free(scratch->names);
    scratch->trial = NULL;
    if (unlinkat(scratch->parent, scratch->name, AT_REMOVEDIR) < 0 && errno != ENOENT)
        return error_sys(err, -errno, "cannot remove the folder %s", scratch->name);
    return 0;
}
