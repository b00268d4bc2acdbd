/* fsbench [SOURCE] on one node, once: sets up the origin and a mount, measures, and clears up. */
#pragma once

#include "bench/cloud/plan.h"

int cloud_run(const struct plan *plan, struct trial *trial, struct error *err);
