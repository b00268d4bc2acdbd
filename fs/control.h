/*
 * How commands talk to a mount's daemon: by ioctl on any file or directory in the mount. That works
 * from other containers, and whoever can open a path can ask about it. Answers are JSON objects.
 *
 * The trusted are the daemon's own user and root, and whoever signs a question with its key.
 */
#pragma once

#include <fcntl.h>
#include <jansson.h>
#include <sys/ioctl.h>

#include "base/bytes.h"
#include "base/error.h"
#include "transport/keyring.h"

/* The numbers are part of the interface between releases. */
enum control_question {
    /*
     * {"source": URL of this very path, or null at the top of a mount of several sources,
     *  "source_flags": ["--endpoint=...", ...], "mount_flags": ["--workers=...", ...],
     *  "state_dir", "generation": the serving processes before this one, "pid", "version",
     *  "worker": the address of its embedded worker, if that listens}
     * Mounting "source" with both lists of flags shows the same files the same way. "mount_flags"
     * leaves out what belongs to this mount alone, such as --state-dir. Flags that hold secrets go
     * only to the daemon's own user and root; others find them, masked, in "withheld_flags".
     */
    CONTROL_DESCRIBE = 1,
    /*
     * {"fuse": {"reads", "read_bytes", "read_errors", "lookups", "getattrs", "readdirs"},
     *  "fallback": {"reads", "read_bytes", "origin_bytes", "queries"},
     *  "workers": [{"address", "transport", "transport_reason", "up", "version", "id",
     *               "capacity_bytes", "used_bytes", "blocks", "busy_blocks", "pinned_bytes",
     *               "filling_blocks", "hits", "misses", "evictions", "roster_seats",
     *               "origin_requests", "origin_retries", "origin_bytes", "origin_raced_bytes"}]}
     * "transport" is "embedded", "shm", "rdma" or "tcp". A worker that is not up has a null
     * "version", an "error", "timed_out", and no numbers. Those cover all of a worker's clients.
     * The workers come in pages: an answer with "next" is followed by asking with that as `first`.
     * control_ask() does so.
     */
    CONTROL_COUNTERS = 2,
    /*
     * What docs/commands.md gives for one of status's "paths", less "path" and "source", listing
     * what it must. The asker's number is how many children or blocks it wants. See
     * control_ask_usage().
     */
    CONTROL_USAGE = 3,
    /* {}, once this path and all below it show what the origin held when the question was asked.
     * Only for the trusted. */
    CONTROL_REFRESH = 4,
    /* {}, once the daemon has read its files again. Only for the trusted. */
    CONTROL_RELOAD = 5,

    /*
     * A load, pin, unpin or free is a job (client/job.h), which only the user who opened it can
     * reach. The asker puts the fields that are given here at the start of the buffer.
     *
     * u8 enum job_kind, u8 is_list -> {"job"}. Only the trusted may do more than load.
     */
    CONTROL_JOB_OPEN = 6,
    /* u64 job, string what the asker calls this very path, u16 count, that many strings: paths
     * from here -> {} */
    CONTROL_JOB_ADD = 7,
    /*
     * u64 job, u8 enum control_step, u64 bytes a second -> {"phase": enum job_phase, "misfit": text
     * or null, "fault": text or null, and each field of struct job_counts}, within a moment. The
     * job pauses unless it is asked about, and ends with the process that opened it.
     */
    CONTROL_JOB_STEP = 8,
    /* u64 job, u32 index -> {"path" or "worker", "cause"}, or {} after the last that is named */
    CONTROL_JOB_FAILURE = 9,

    /* string question, string path from here that it is about -> its answer (fs/inquiry.h). */
    CONTROL_INQUIRE = 10,

    /* {"nonce"}, for one CONTROL_SIGNED by this thread on this path; or {} if it needs none. */
    CONTROL_CHALLENGE = 11,
    /* u64 nonce, signature (fs/challenges.h), u8 question, u16 length, its fields -> its answer */
    CONTROL_SIGNED = 12,

    /* {"served": whether the asker's shim would get an arena, "reason": why not, or ""} */
    CONTROL_SHIM = 13,

    /* A long answer comes as {"ticket", "length"}, and control_call() then fetches it. This gives
     * the next part of its text. The asker's number is its ticket. */
    CONTROL_PART = 16,
};

enum control_step {
    CONTROL_STEP_PLAN,
    CONTROL_STEP_GO,
    CONTROL_STEP_CANCEL,
    CONTROL_STEP_CLOSE,  /* cancels it too, and it can be asked about no more */
    CONTROL_STEP_TOP_UP, /* as GO, but of a list too it fetches only what fits */
};

/* The kernel rounds a time-out up to its clock's next tick but one. */
#define CONTROL_KERNEL_TICK_MS 20

/* The caller owns `answer`. -ENOTTY if `path` exists but is not in a warmfs mount. */
int control_ask(const char *path, enum control_question question, json_t **answer,
                struct error *err);

#define CONTROL_USAGE_ITEMS_MAX 100000

int control_ask_usage(const char *path, uint64_t items_max, json_t **answer, struct error *err);

/* No reader has a use for this mix, so it tells a command's own opens from those of programs. */
#define CONTROL_OPEN_MARK (O_RDONLY | O_NONBLOCK | O_DSYNC)
#define CONTROL_OPEN_FLAGS (CONTROL_OPEN_MARK | O_CLOEXEC)

/* Opens a file or directory in some FUSE mount, and otherwise fails with -ENOTTY. No device is ever
 * opened. */
int control_open(const char *path);

/* Words a failure of control_open(). */
int control_explain(const char *path, int code, struct error *err);

/* For a question with fields, by what control_open() gave, even a failure. `path` is for errors. */
int control_call(int fd, const char *path, enum control_question question,
                 const struct writer *fields, json_t **answer, struct error *err);

/* Likewise, and signs it with the first of `keys` if that is needed. They may be NULL. */
int control_call_with_key(int fd, const char *path, const struct keyring *keys,
                          enum control_question question, const struct writer *fields,
                          json_t **answer, struct error *err);

/* The daemon's answer to one who is not trusted. */
static inline int control_refuse(const char *action, struct error *err)
{
    return error_set(err, -EACCES,
                     "%s is only for the mount's own user and root, or with its key (--key-file)",
                     action);
}

/*
 * An answer is JSON text and a NUL in a buffer of this size. A failure is {"error": its cause}.
 * Where a question takes a number, the asker puts it, as a u64, at the start of the buffer.
 */
#define CONTROL_ANSWER_BYTES 16383
#define CONTROL_TAKES_INPUT(question)                                 \
    ((question) == CONTROL_COUNTERS || (question) == CONTROL_USAGE || \
     (question) == CONTROL_PART || (question) == CONTROL_SIGNED ||    \
     ((question) >= CONTROL_JOB_OPEN && (question) <= CONTROL_INQUIRE))
#define CONTROL_IOCTL(question)                                                                 \
    _IOC(_IOC_READ | (CONTROL_TAKES_INPUT(question) ? _IOC_WRITE : 0), 0xB7, 0xC0 + (question), \
         CONTROL_ANSWER_BYTES)

/* A JSON string of any bytes: those that are not UTF-8 are escaped as in the log. */
json_t *control_text(const char *text);

/* 0 if it is missing. */
static inline uint64_t control_count(const json_t *object, const char *key)
{
    return (uint64_t)json_integer_value(json_object_get(object, key));
}

static inline void control_set_count(json_t *object, const char *key, uint64_t value)
{
    json_object_set_new(object, key, json_integer((json_int_t)value));
}
