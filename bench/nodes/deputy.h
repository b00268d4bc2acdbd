/*
 * The process in which an agent has one run done. It takes the coordinator's order from its
 * standard input, holds it to the agent's confines, and runs the mode as if it had been typed here.
 */
#pragma once

#include "bench/run/trial.h"

/* fsbench --deputy FOLDER KEY_FILE [URL...], which only an agent types. */
#define DEPUTY_WORD "--deputy"

/* `args` follow that word, and `run` runs a command line. Returns the exit status. */
int deputy_serve(char *const *args, int (*run)(char *const *args));

/* While `run` runs: the trial that reaches the coordinator, and its root. Otherwise NULL and -1. */
struct trial *deputy_trial(void);
int deputy_root(void);
