/* Serves RESIDENT: which tiers hold which blocks. */
#pragma once

#include "transport/service.h"
#include "worker/tiers.h"

void resident_answer(struct tiers *tiers, struct call *call);
