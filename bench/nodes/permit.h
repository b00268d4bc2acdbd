/* What an agent lets a coordinator ask for. Whatever is not named here is refused. */
#pragma once

#include "base/options.h"

/* What the agent was started with. */
struct confines {
    const char *folder;         /* a real path */
    const struct strings *urls; /* the sources and endpoints of --allow */
};

/* The mode, and its flags as "--name=value". This much is the same on every node. */
int permit_command(const char *mode, const struct strings *flags, struct error *err);

/*
 * That, and whether each place that the command names is within the confines. Adds the operands to
 * `args` as the mode is to see them: a DIR from the folder, and a SOURCE from the root.
 */
int permit_places(const struct confines *confines, const char *mode, const struct strings *flags,
                  const struct strings *operands, struct strings *args, struct error *err);
