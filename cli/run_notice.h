/* Tells a user beforehand, in a line on standard error, where the shim will not help the job. */
#pragma once

#include "base/options.h"

/* If the loader will not put it into `program`, which is looked up as by execvp(). */
bool notice_program(const char *program);

/*
 * About the mounts that refuse it. Root is refused by no worker, so it asks only those that are the
 * job's `own`. A mount that is dead or frozen is passed over. Call it before there are threads.
 */
void notice_mounts(const struct strings *own);
