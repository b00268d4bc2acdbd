/* A job on the agents of --nodes, seen from where it was typed. */
#pragma once

#include "bench/run/result.h"

/*
 * Returns once every node has ended or is lost, which `result` is told. It fails only for a cause
 * on this machine.
 */
int coordinator_run(const struct job *job, const struct strings *nodes, uint64_t token,
                    struct result *result, struct error *err);
