#include "cli/formats.h"

#include <fnmatch.h>

#include "base/formats.h"
#include "cache/disk_files.h"
#include "cache/namespace.h"
#include "client/staging.h"
#include "ufs/journal.h"
#include "ufs/keepsake.h"
#include "worker/ledger.h"

static int check_journal(const char *path, const void *none, struct error *err)
{
    return fnmatch("*.upload", path, 0) == 0 ? journal_check_format(path, err) : 0;
}

int formats_check_staging(const char *folder, struct error *err)
{
    return staging_check_format(folder, err)
               ?: formats_check_each(folder, check_journal, NULL, err);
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
    for (size_t i = 0; rc == 0 && i < disks->count; i++)
        rc = disk_files_check_format(daemon_whole_path(host->working_dir, disks->items[i]).text,
                                     err);
    return rc;
}
