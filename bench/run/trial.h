/*
 * One node's part in a job. A mode never asks whether it runs alone or under an agent: it reports
 * to its trial, meets the other nodes through it, and opens paths with it. One thread at a time,
 * but for trial_open().
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"

struct trial;

/* Each takes the JSON that it is given. */
struct trial_ops {
    void (*tell)(struct trial *trial, json_t *news); /* result_take() says what news is */
    int (*meet)(struct trial *trial, json_t *offer, json_t **offers, struct error *err);
    void (*show)(struct trial *trial, const char *label, double share, const char *text);
    bool (*part)(struct trial *trial); /* NULL for a process alone */
};

struct trial {
    const struct trial_ops *ops;
    unsigned node, node_count;
    const char *const *node_names; /* as they were given; NULL for a process alone */
    unsigned repeat;               /* from 0 */
    uint64_t token;                /* random, and the same on every node and in every repeat */
    int root;                      /* the folder that an agent confines it to, or -1 */
    bool has_failures;             /* of a phase so far; no repeat follows */
    bool is_stalled;               /* set by the meter while it shows progress but counts nothing */
};

/*
 * Returns once every node that is still running has come, which gives a common start. `offer` is
 * taken, and may be NULL. Unless NULL, `offers` gets an array with each node's, or null for one
 * that has ended or is lost. -EINTR after Ctrl-C.
 */
int trial_meet(struct trial *trial, json_t *offer, json_t **offers, struct error *err);

/* A meeting after which `is_so` is true if it was on any node. A failure leaves it alone. */
int trial_meet_any(struct trial *trial, bool *is_so, struct error *err);

/* Returns once every node has come here or has ended, after Ctrl-C too: for cleaning up what the
 * nodes share. Meanwhile the others' meetings do without this node. False if it has been cut off
 * from the run, so that the others may still be at work. */
bool trial_part(struct trial *trial);

/* Takes a phase from meter_end() or score_describe(). Its name is the same on every node, and is
 * used once in a repeat. */
void trial_add_phase(struct trial *trial, json_t *phase);

/* A sentence that the reader of the figures needs. One that has been said is not repeated. */
void trial_note(struct trial *trial, const char *format, ...) PRINTF_LIKE(2);

/* Sets a key of the result, such as "files", and takes `value`. Each node's also stays with it. */
void trial_set(struct trial *trial, const char *key, json_t *value);

/* Progress: `share` is from 0 to 1, or negative if it is not known. A NULL `label` wipes it.
 * Under an agent a change in it is the sign that long work outside a meter does not hang. */
void trial_show(struct trial *trial, const char *label, double share, const char *text);

/* Opens the DIR of a command. Under an agent it must lie in the agent's folder. */
int trial_open_folder(const struct trial *trial, const char *path, struct error *err);

/* As openat() with O_CLOEXEC, but returns a negative errno. Under an agent, a path or a link that
 * leads out of `folder` is -EXDEV. Any thread. */
int trial_open(const struct trial *trial, int folder, const char *path, int flags, mode_t mode);
