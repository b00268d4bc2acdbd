/*
 * A user's load, pin, unpin or free, on a thread of its own. Its owner adds paths, has it plan,
 * sees whether the data fits, and lets it go ahead. It works only while its owner keeps watching.
 * The paths and files are kept on disk, and memory holds a few bits for each block.
 *
 * Any thread, and only job_watch() and job_destroy() wait.
 */
#pragma once

#include "client/client.h"

#define JOB_FAILURES_NAMED 20
#define JOB_PATH_MAX 4095

/* The numbers of both are part of the interface between releases. */
enum job_kind { JOB_LOAD, JOB_PIN, JOB_UNPIN, JOB_FREE };

enum job_phase {
    JOB_GATHERING, /* takes paths, until job_plan() */
    JOB_PLANNING,  /* lists, and asks the workers what they hold */
    JOB_READY,     /* has changed nothing, and waits for job_go() */
    JOB_WORKING,
    JOB_ENDED,
};

struct job;

/* The hooks are called on the job's thread. */
struct job_config {
    struct client *client;
    enum job_kind kind;
    bool is_list;            /* a load goes through all of it in order, even if it cannot fit */
    uint64_t list_bytes_max; /* that its paths may take in `state_dir` */
    const char *state_dir;   /* outlives the job */
    const char *top_name;    /* as does this: what to call the top of the tree */
    /* `access` is of R_OK and X_OK. */
    bool (*permits)(void *owner, const struct node *node, int access);
    /* A file has changed at the origin, and is now stale. */
    void (*outdated)(void *owner, uint64_t ino);
    /* A file is being freed. It may block. */
    void (*freed)(void *owner, uint64_t ino);
    /* Asked while nobody watches. True cancels the job. */
    bool (*is_abandoned)(void *owner, int64_t silent_ms);
    void *owner;
};

/* By name, since that is how they travel. */
#define JOB_COUNTS(X)                                                                         \
    X(files)                                                                                  \
    X(bytes)                                                                                  \
    X(resident_bytes) /* of those, at the last check, on every worker that is to have them */ \
    X(missing_files)                                                                          \
    X(due_bytes)      /* what it has fetched and still means to, replicas included */         \
    X(fetched_bytes)  /* likewise */                                                          \
    X(released_bytes) /* of pins */                                                           \
    X(freed_bytes)                                                                            \
    X(pinned_files) /* that a free has left */                                                \
    X(workers_down)                                                                           \
    X(failures)

struct job_counts {
#define DECLARE_COUNT(name) uint64_t name;
    JOB_COUNTS(DECLARE_COUNT)
#undef DECLARE_COUNT
};

struct job_status {
    enum job_phase phase;
    struct job_counts counts;
    struct error misfit; /* why the data cannot fit, if it cannot */
    struct error error;  /* why it has ended early, if it has */
};

/* The strings last as long as the job. */
struct job_failure {
    char *subject; /* a path, or a worker's address */
    char *cause;
    bool is_worker;
};

int job_start(const struct job_config *config, struct job **out, struct error *err);

/* Cancels it, and waits for its thread. */
void job_destroy(struct job *job);

/*
 * `path` leads from the node `anchor`, which the user calls `anchor_name`. It need not exist.
 * -EINVAL unless it is "" or names joined by single slashes, and after job_plan().
 */
int job_add(struct job *job, uint64_t anchor, const char *anchor_name, const char *path,
            struct error *err);

void job_plan(struct job *job);

/* A rate of 0 is no limit. */
void job_go(struct job *job, uint64_t bytes_per_s);

/* As job_go(), for a list that has been gone through already: it fetches only what fits. */
void job_top_up(struct job *job, uint64_t bytes_per_s);

/* It begins no more fetches, and a pin takes back the pins that it has made. */
void job_cancel(struct job *job);

/* Waits for up to `ms` while it is busy. */
void job_watch(struct job *job, int64_t ms, struct job_status *out);

/* For how long nobody has watched it or added to it. */
int64_t job_silent_ms(const struct job *job);

bool job_has_ended(struct job *job);

/* Once it has ended. NULL after the last that is named. */
const struct job_failure *job_failure(struct job *job, size_t index);
