/* What a node is called in a client's tree, as opposed to its store. */
#pragma once

#include "client/client.h"

/* A source's name, a path in it and one more name, with their slashes and a NUL. */
#define TREE_PATH_BYTES (PATH_LENGTH_MAX + 2 * NAME_LENGTH_MAX + 4)

/* "/" for the top, and else "/a/b". `child` is a name to add, or "". */
void tree_path(const struct client *client, const struct node *node, const char *child,
               char out[TREE_PATH_BYTES]);
