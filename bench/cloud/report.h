/* What follows from the phases' counters, and the table: the hooks of the job. */
#pragma once

#include "bench/run/job.h"

extern const struct column report_columns[];

/* "label_holds", "note" and "served_by". */
void report_derive(json_t *phase);

/* Each phase's "speed_up". */
void report_conclude(const struct job *job, json_t *result);

int report_print(const struct job *job, const json_t *result, FILE *out, struct error *err);
