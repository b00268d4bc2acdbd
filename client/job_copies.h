/*
 * What load and pin know of their blocks. A copy is one block on one of its replicas' workers.
 * Copies are numbered in the order of the list of files, and each fact about one is a bit in a set.
 */
#pragma once

#include "client/job_state.h"

#define RECASTS_MAX 16 /* passes that end because the workers have changed */

struct copy {
    struct docket docket;
    struct range block;
    struct depot *depot; /* NULL if no worker serves its source */
};

struct loading {
    struct job *job;
    struct job_counts *counts;
    bool is_pin;
    uint64_t ticket;
    bool has_worked; /* through one whole round */
    bool has_pinned;
    bool has_pinned_all; /* on the present cast of workers */
    unsigned recasts;
    struct error fatal; /* ends the pass, and the job */

    /* As of the last survey. The two totals leave out the copies that have failed. */
    struct bits missing;
    struct bits loose; /* resident, but not kept */
    uint64_t missing_bytes, loose_count;
    bool fits;
    bool is_tight; /* it would nearly fill some worker */
    bool must_rank_again;

    struct bits failed;
    struct {
        uint64_t ino;
        char *text;
    } causes[JOB_FAILURES_NAMED];
    size_t cause_count;
    unsigned failures_in_a_row;
    struct error surrender; /* ends the fetching, but not before a verdict */
    uint64_t last_changed;  /* a file, since they were listed; else 0 */

    uint64_t size_above, size_max; /* of the blocks that this pass fetches */
    uint64_t resume_at; /* of a list that cannot fit: the copies before it have had their turn */
    uint64_t first_lost;
    int64_t paced_ns; /* when what has been asked for so far is due */
};

typedef int copy_visitor(struct loading *loading, const struct copy *copy, struct error *err);

static inline bool is_streaming(const struct loading *loading)
{
    return loading->job->is_in_order && !loading->fits && !loading->is_pin;
}

/* As job_check(), and -EAGAIN if the pass must end and a survey follow. */
int copies_check(struct loading *loading, struct error *err);

/* Offers every copy to `visit`, which sends those that it wants to. Fails as copies_check(). */
int copies_pass(struct loading *loading, enum op op, copy_visitor *visit, courier_heard *heard,
                struct error *err);
void copies_send(struct loading *loading, const struct copy *copy);

/* It is not tried again, until the failures are forgotten. */
void copies_fail(struct loading *loading, const struct docket *docket, const char *cause);
void copies_forget_failures(struct loading *loading);

/* Asks the workers about every copy, and judges whether they fit. */
int copies_survey(struct loading *loading, struct error *err);

/* Counts by what the last survey found. In a verdict, each file that is missing is a failure. */
int copies_add_up(struct loading *loading, bool is_verdict, struct error *err);
