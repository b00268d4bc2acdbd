#include "client/tree_path.h"

#include <string.h>

void tree_path(const struct client *client, const struct node *node, const char *child,
               char out[TREE_PATH_BYTES])
{
    const struct source *source = client_source(client, node);
    const char *parts[] = {source ? source->name : NULL,
                           source ? path_below(source->prefix, node->path) : NULL, child};
    const size_t lengths_max[] = {NAME_LENGTH_MAX, PATH_LENGTH_MAX, NAME_LENGTH_MAX};
    char *end = out;

    for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
        if (parts[i] && *parts[i]) {
            *end++ = '/';
            end = mempcpy(end, parts[i], strnlen(parts[i], lengths_max[i]));
        }
    }
    if (end == out)
        *end++ = '/';
    *end = '\0';
}
