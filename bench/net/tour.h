/* One node's way through every point of a run. All nodes take each step together. */
#pragma once

#include "bench/net/sweeps.h"
#include "bench/run/trial.h"

/* `workers` is a list of names, or NULL if the nodes are to read from each other. */
int tour_run(const struct net_settings *settings, const char *workers, const struct keyring *keys,
             struct trial *trial, struct error *err);
