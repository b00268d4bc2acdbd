#include "cli/formats.h"

#include <dirent.h>
#include <fnmatch.h>

#include "cache/disk_files.h"
#include "cache/namespace.h"
#include "client/staging.h"
#include "ufs/journal.h"
#include "ufs/keepsake.h"
#include "worker/ledger.h"

static int check_journals(const char *folder, struct error *err)
{
    DIR *listing = opendir(folder);
    int rc = 0;

    if (!listing)
        return 0;
    for (const struct dirent *file; rc == 0 && (file = readdir(listing));) {
        char path[PATH_MAX + NAME_MAX + 2];

        (void)snprintf(path, sizeof path, "%s/%s", folder, file->d_name);
        if (fnmatch("*.upload", file->d_name, 0) == 0)
            rc = journal_check_format(path, err);
    }
    (void)closedir(listing);
    return rc;
}

int formats_check_staging(const char *folder, struct error *err)
{
    return staging_check_format(folder, err) ?: check_journals(folder, err);
}

int formats_check_state(const struct host *host, const struct state_dir *state, struct error *err)
{
    static const struct {
        const char *below;
        int (*check)(const char *folder, struct error *err);
    } parts[] = {
        {"", state_check_identity},          {"", namespace_check_format},
        {"/worker", namespace_check_format}, {"/fallback", namespace_check_format},
        {"", ledger_check_format},           {"", keepsakes_check_format},
        {"/staging", formats_check_staging},
    };
    const struct strings *disks = &host->settings->disk_folders;
    char path[2 * PATH_MAX];
    int rc = 0;

    for (size_t i = 0; rc == 0 && i < ARRAY_SIZE(parts); i++) {
        (void)snprintf(path, sizeof path, "%s%s", state->path, parts[i].below);
        rc = parts[i].check(path, err);
    }
    for (size_t i = 0; rc == 0 && i < disks->count; i++) {
        (void)snprintf(path, sizeof path, "%s/%s", host->working_dir, disks->items[i]);
        rc = disk_files_check_format(*disks->items[i] == '/' ? disks->items[i] : path, err);
    }
    return rc;
}
