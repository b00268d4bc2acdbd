#include "fs/losses.h"

#include "fs/internal.h"

/* A directory has a lower number than what lies in it, and covers that too. */
#define INODES_AT_ONCE 65536

/* True if there are more. */
static bool report_some(struct losses *losses)
{
    struct names *names = client_names(losses->fs->client);
    struct lost_inodes lost;

    for (int i = 0; i < INODES_AT_ONCE; i++) {
        if (!namespace_next_lost(names, &lost))
            return false;
        if (losses->reported < lost.count) {
            fs_drop_attributes(losses->fs, lost.first + losses->reported++);
        } else {
            namespace_pass_lost(names);
            losses->reported = 0;
        }
    }
    return true;
}

static void report_rest(struct task *task)
{
    struct losses *losses = CONTAINER_OF(task, struct losses, task);

    while (!losses->fs->stopping && report_some(losses))
        continue;
}

void losses_report(struct fs *fs)
{
    struct losses *losses = &fs->losses;

    *losses = (struct losses){fs, .task.run = report_rest};
    client_report_outdated(fs->client, fs_drop_attributes, fs);
    if (report_some(losses))
        crew_post(fs->chores, &losses->task);
}
