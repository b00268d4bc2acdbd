/* What host.c needs of host_files.c, beside what host.h declares. */
#pragma once

#include "cli/host.h"

/* Frees the keys and the sources, once nothing uses them. */
void host_forget(struct host *host);
