/*
 * Whether this code is a library in somebody else's process. A guest takes no signal, changes no
 * limit and never ends the process; and it keeps nothing for inquiries, which cannot reach it.
 */
#pragma once

#include <stdbool.h>

/* For good, and before anything else. */
void process_become_guest(void);

bool process_is_guest(void);
