/* From the flags to a finder. */
#pragma once

#include "client/members_finder.h"

/*
 * Fills the zeroed `config`, but for its wake_fd, and opens the finder that the settings name.
 * The config needs finder_config_free() whatever comes of that.
 */
int finder_open(const struct members_config *from, struct finder_config *config,
                const struct finder_ops **ops, struct finder **out, struct error *err);

void finder_config_free(struct finder_config *config);
