/* Answers queries from a manifest's table, and asks the back end what the table cannot tell. */
#pragma once

#include "ufs/backend.h"
#include "ufs/manifest_table.h"

/* Ends the query, perhaps later. The table is needed only until this returns. */
void manifest_answer(struct ufs *ufs, const struct manifest_table *table, struct query *query);
