/*
 * A job is what one fsbench command measures. Its mode describes it, and says how one node does it
 * once. job_conduct() does the rest: the repeats, the nodes, the result and the exit status.
 */
#pragma once

#include "bench/run/result_text.h"
#include "bench/run/trial.h"
#include "cli/remote.h"

struct job_settings {
    uint64_t repeat;
    bool json;
    const char *report; /* a file for the page, or NULL */
    const char *nodes;  /* the agents, or NULL for this process alone */
    int64_t node_timeout_ms, stall_timeout_ms;
};

/* Over struct job_settings. */
extern const struct option_spec job_options[];

/* Only --json and --report, for a mode that measures nothing but this machine. */
extern const struct option_spec *const job_output_options;

struct job {
    const char *mode;
    const struct job_settings *settings;
    const struct remote_settings *keys; /* for the agents */
    /* What an agent is to give the mode: its own flags as "--name=value", and then its operands. */
    const struct strings *flags, *operands;
    /* All that decides the figures, defaults included; `compare` warns if they differ. Borrowed. */
    json_t *parameters;

    /* One node's part in one repeat. It fails only if it cannot go on: a file that fails is a
     * meter_fail(). It leaves nothing behind that the user has not asked for, however it ends. */
    int (*run)(const struct job *job, struct trial *trial, struct error *err);

    /* The rest is optional, and is used where the command was typed. */

    /* Keys that the mode adds to a phase and that add up across nodes, ended by NULL. Of an object,
     * each member does. The total has any other key only if all nodes agree on it. */
    const char *const *sums;
    /* Sets what follows from a phase's other keys. Called for each node's, and for their total. */
    void (*derive)(json_t *phase);
    /* Adds what follows from the whole result. */
    void (*conclude)(const struct job *job, json_t *result);
    const struct column *columns; /* of the table of phases, in the text and on the page */
    /* In place of result_print_text(). */
    int (*print)(const struct job *job, const json_t *result, FILE *out, struct error *err);
};

/* Returns the exit status, which is 1 after any failure or wrong byte on any node. */
int job_conduct(const struct job *job);
