/* What host.c needs of host_files.c, beside host_read() and host_reload(). */
#pragma once

#include "cli/host.h"

int host_check_not_nested(const struct host *host, const struct sources *sources,
                          struct error *err);

/* Frees the keys and the sources, once nothing uses them. */
void host_forget(struct host *host);
