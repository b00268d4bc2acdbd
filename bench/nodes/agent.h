/*
 * The service that `fsbench agent` offers: one run at a time, each in a deputy of its own. It never
 * touches the folder itself, so it goes on answering while the filesystem hangs.
 */
#pragma once

#include "transport/service.h"

struct agent;

/* `deputy` is the command line of each run's process, and outlives the agent. */
int agent_start(char *const *deputy, struct agent **out, struct error *err);

struct service *agent_service(struct agent *agent);

/* Refuses new runs, interrupts the one under way, and gives it some seconds to report. */
void agent_drain(struct agent *agent);

/* Once no more calls can come. NULL is allowed. */
void agent_free(struct agent *agent);
