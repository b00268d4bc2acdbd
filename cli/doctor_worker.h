/* The checks of one worker, over the link that a mount would have. */
#pragma once

#include "cli/doctor_exam.h"
#include "cli/settings.h"
#include "transport/channel.h"

/* What should be the same on all workers. */
enum trait { TRAIT_RELEASE, TRAIT_DRIVERS, TRAIT_FIRMWARE, TRAIT_RATES, TRAITS };

/* What all visits share. It outlives them. */
struct rounds {
    const struct settings *settings;
    const struct sources *sources;
    const struct keyring *keys;
    struct loop *loop;
    struct pool *pool;
    bool has_rdma; /* this machine */
};

/* Starts zeroed but for `member`. */
struct visit {
    struct member member;

    const struct rounds *rounds;
    struct exam exam;
    bool has_traits;              /* to be read only once the exam is done */
    bool has_rdma;                /* likewise */
    struct phrase traits[TRAITS]; /* "" for those of RDMA if it has none */
};

void visit_begin(struct visit *visit, const struct rounds *rounds, struct examiner *examiner);

/* Has `service` send a few MiB, and checks every byte. -EBADMSG if one is wrong. */
int visit_transfer(struct service *service, uint64_t *bytes, struct error *err);

/* Of a worker's answer to the inquiry "metrics". */
void visit_note_traits(struct visit *visit, const json_t *metrics);

/* Its ports, NUMA placement and counters, by its metrics before and after the transfer. */
void visit_judge_rdma(const json_t *before, const json_t *after, bool by_rdma, struct check check);

/* Once their exams have run. */
void visits_compare(const struct visit *visits, size_t count, struct findings *findings);
