/* The parts of the page that list things. Each prints its own heading, or nothing. */
#pragma once

#include "bench/run/result_text.h"

/* With a table of each phase's nodes. */
void tables_print_phases(const json_t *phases, const struct column *columns, FILE *out);

void tables_print_nodes(const json_t *nodes, FILE *out);

/* The parameters, the keys that the mode has added, and the machine. */
void tables_print_setup(const json_t *result, FILE *out);
