/* Turns a job's paths into its list of files, as far as its user may read them. */
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "client/internal.h"
#include "client/job_state.h"
#include "client/pathfinder.h"
#include "client/walk.h"

struct planning {
    struct walker walker;
    struct job *job;
    struct pathfinder *tops;
    struct pathfinder *versions; /* of files that a listing has given bare, or that are stale */
    struct bits seen;            /* files and directories, by namespace_serial() */
};

static bool permits(const struct job *job, const struct node *node, int access)
{
    return job->config.permits(job->config.owner, node, access);
}

static bool may_search(void *owner, const struct node *directory)
{
    return permits(((struct planning *)owner)->job, directory, X_OK);
}

/* False for a node that has been met before, and for one that is not the user's to read. */
static bool admit(struct planning *planning, const struct node *node, int access)
{
    if (!bits_add(&planning->seen, namespace_serial(node->ino)))
        return false;
    if (permits(planning->job, node, access))
        return true;
    job_fail_path(planning->job, node->ino, "", "permission denied");
    return false;
}

static int add_file(struct planning *planning, const struct node *file, struct error *err)
{
    struct job *job = planning->job;
    uint8_t memory[sizeof file->ino + 1 + NODE_RECORD_MAX];
    struct writer record = writer_over(memory, sizeof memory);

    if (file->is_draft || !admit(planning, file, R_OK))
        return 0;
    put_u64(&record, file->ino);
    put_u8(&record, (uint8_t)clamp(client_replicas(job->client, file), 1, SOURCE_REPLICAS_MAX));
    node_put(&record, file); /* whole, because the mount itself may change it between two passes */
    job->status.counts.files++;
    job->status.counts.bytes += file->entry.size;
    return spool_add(&job->files, &record, err);
}

static int found_version(void *owner, uint64_t directory, const char *name, uint64_t ino,
                         const struct error *cause, struct error *err)
{
    struct planning *planning = owner;
    struct node_copy found;

    if (cause && cause->code != -ENOENT)
        job_fail_path(planning->job, directory, name, cause->text);
    if (cause)
        return job_check(planning->job, err);
    if (namespace_get(client_names(planning->job->client), ino, &found, err) < 0)
        return err->code;
    if (S_ISREG(found.node.entry.mode))
        return add_file(planning, &found.node, err);
    job_fail_path(planning->job, ino, "", "it has just become a directory");
    return 0;
}

static int visit_file(struct walker *walker, const struct node *file, struct error *err)
{
    struct planning *planning = CONTAINER_OF(walker, struct planning, walker);

    if (job_check(planning->job, err) < 0)
        return err->code;
    if (file->stale || entry_is_bare(&file->entry))
        return pathfinder_add(planning->versions, file->parent, file->entry.name, err);
    return add_file(planning, file, err);
}

static bool enter_directory(struct walker *walker, const struct node *directory)
{
    return admit(CONTAINER_OF(walker, struct planning, walker), directory, R_OK | X_OK);
}

static void note_unlistable(struct walker *walker, const struct node *directory,
                            const struct error *cause)
{
    job_fail_path(CONTAINER_OF(walker, struct planning, walker)->job, directory->ino, "",
                  cause->text);
}

static bool is_cancelled(struct walker *walker)
{
    struct error ignored;

    return job_check(CONTAINER_OF(walker, struct planning, walker)->job, &ignored) < 0;
}

static int found_top(void *owner, uint64_t anchor, const char *path, uint64_t ino,
                     const struct error *cause, struct error *err)
{
    struct planning *planning = owner;

    if (job_check(planning->job, err) < 0)
        return err->code;
    if (cause) {
        job_fail_path(planning->job, anchor, path, cause->text);
        return 0;
    }
    int rc = walk_tree(planning->job->client, ino, &planning->walker, err);
    return rc < 0 ? rc : pathfinder_drain(planning->versions, err);
}

static int follow_paths(struct planning *planning, struct error *err)
{
    const char *path;
    uint64_t anchor;

    int rc = spool_rewind(&planning->job->paths, err);
    while (rc == 0 && (rc = job_next_path(planning->job, &anchor, &path, err)) > 0)
        rc = pathfinder_add(planning->tops, anchor, path, err);
    if (rc == 0)
        rc = pathfinder_drain(planning->tops, err);
    return rc == 0 && planning->seen.failed ? error_no_memory(err) : rc;
}

int job_list_files(struct job *job, struct error *err)
{
    struct planning planning = {{visit_file, enter_directory, note_unlistable, is_cancelled}, job};

    job->planned_ns = clock_now_ns();
    job_forget_failures(job);
    job->status.counts.files = job->status.counts.bytes = 0;
    spool_close(&job->files);
    if (spool_open(&job->files, job->config.state_dir, err) < 0)
        return err->code;
    planning.tops = pathfinder_create(
        &(struct pathfinder_config){job->client, may_search, found_top, &planning});
    planning.versions = pathfinder_create(
        &(struct pathfinder_config){job->client, may_search, found_version, &planning});

    int rc =
        planning.tops && planning.versions ? follow_paths(&planning, err) : error_no_memory(err);
    pathfinder_destroy(planning.tops);
    pathfinder_destroy(planning.versions);
    bits_clear(&planning.seen);
    return rc;
}

int job_next_file(struct job *job, struct planned_file *out, struct error *err)
{
    struct reader record;

    int rc = spool_next(&job->files, &record, err);
    if (rc <= 0)
        return rc;
    out->copy.node = (struct node){.ino = get_u64(&record)};
    out->replicas = get_u8(&record);
    size_t size = MIN(record.left, sizeof out->copy.record);
    record = reader_over(memcpy(out->copy.record, record.next, size), size);
    return node_get(&record, &out->copy.node)
               ? 1
               : error_set(err, -EIO, "the job's list of files is damaged");
}

int job_next_path(struct job *job, uint64_t *anchor, const char **path, struct error *err)
{
    struct reader record;

    int rc = spool_next(&job->paths, &record, err);
    if (rc <= 0)
        return rc;
    *anchor = get_u64(&record);
    *path = get_string(&record, JOB_PATH_MAX);
    return 1;
}
