/* One soak, from the start of its processes to their end. */
#pragma once

#include "bench/soak/terms.h"

/* Before there are threads. A call that fails is in the phase; this fails for all else. */
int soak_run(const struct terms *terms, struct trial *trial, struct error *err);
