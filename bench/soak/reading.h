/* One thread that reads a mount in every way, and checks all that it gets. */
#pragma once

#include "bench/soak/tally.h"
#include "bench/soak/truth.h"

/* Until the tally ends. Fails only for want of memory. */
int soak_read(struct hand *hand, const struct truth *truth, struct error *err);
