/* What a run of `fsbench net` comes to. It reads only the phases, so any can be tested. */
#pragma once

#include <jansson.h>

/* As a share of its neighbours. A link at half the speed must not slip through. */
#define ADVICE_FAR_BELOW 0.6
#define ADVICE_GAIN_MIN 0.1

/* Gives every phase its "flagged": why it stands out, or null. */
void advice_flag(json_t *phases);

/* An array of "flag" and "reason": each sweep's best, if it beats the control by more than noise.
 */
json_t *advice_recommend(const json_t *phases);
