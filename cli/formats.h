/* Looks over all that is stored before any of it is changed, the log included. */
#pragma once

#include "cli/host.h"

/* Each is -EPROTO if a later release has written there. The first covers --disk-cache too. */
int formats_check_state(const struct host *host, const struct state_dir *state, struct error *err);
int formats_check_staging(const char *folder, struct error *err);
