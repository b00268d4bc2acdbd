/* What the files behind verdict.h share. */
#pragma once

#include "cli/verdict.h"

enum part { PART_APPLICATION, PART_MOUNT, PART_NETWORK, PART_WORKER, PART_ORIGIN, PARTS };

struct inquest {
    const struct activity *activity;
    double requests, errors, errors_ever, bytes; /* over all operations */
    double hits;                                 /* in any tier */
    /* Of the operations that programs wait for, which on a worker are not all. */
    double awaited, request_load;
    double naming_load; /* within that */
    double loads[PARTS];
    double upload_load; /* within the origin's */
    double total_load;
    bool is_stuck; /* a request is old, and what completes does not account for the wait */
    enum part bottleneck;
};

/* Gives the summary, and clears the rest. */
void finding_begin(struct finding *finding, const char *blame, const char *cause,
                   const char *subject, const char *format, ...) PRINTF_LIKE(5);

/* Adds a sentence to the evidence. */
void finding_add(struct finding *finding, const char *format, ...) PRINTF_LIKE(2);

/* Adds how much of requests' time goes to a part: "...% of their time is WHOM". */
void finding_add_time(const struct inquest *inquest, enum part part, const char *whom,
                      struct finding *finding);

/* Fills in `verdict`. False if no symptom is decisive, and its first finding is still to make. */
bool inquest_find_symptoms(const struct inquest *inquest, struct verdict *verdict);
