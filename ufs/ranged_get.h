/*
 * A read as HTTP GETs, each checked against the version, and resumed where the last broke off.
 * One that lags far behind its fellows is raced by a second. One whose server ignores Range, or
 * gives no length, is handed to a convoy.
 */
#pragma once

#include "ufs/backend.h"

void ranged_get(struct ufs *ufs, const struct get_dialect *dialect, struct ufs_read *read);
