/* Where the doctor's tests collect findings. */
#pragma once

#include "cli/doctor_findings.h"
#include "tests/support/support.h"

extern struct findings rig_findings;

void rig_clear(void);

/* Fails the test unless "STATUS: FINDING -> CURE" of the first such check holds `words`. */
void assert_says(const char *check, const char *words);
