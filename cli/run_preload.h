/* Has the dynamic loader put the shim into a job. */
#pragma once

#include "base/error.h"

/*
 * The value of LD_PRELOAD for a job, which the caller frees: what is there now, and then the shim
 * that belongs to this program, in place of any other.
 */
int preload_compose(char **out, struct error *err);
