#include "bench/nodes/protocol.h"

#include <stdlib.h>

int message_put(struct evbuffer *stream, const json_t *message, struct error *err)
{
    char *line = json_dumps(message, JSON_COMPACT);
    int rc = line && evbuffer_add_printf(stream, "%s\n", line) > 0 ? 0 : error_no_memory(err);

    free(line);
    return rc;
}

int message_take(struct evbuffer *stream, json_t **message, struct error *err)
{
    size_t length;
    char *line = evbuffer_readln(stream, &length, EVBUFFER_EOL_LF);

    if (!line && evbuffer_get_length(stream) > MESSAGE_BYTES_MAX)
        return error_set(err, -EMSGSIZE, "a message is over %d MiB",
                         (int)(MESSAGE_BYTES_MAX / MIB));
    if (!line)
        return 0;
    *message = json_loadb(line, length, 0, NULL);
    free(line);
    return *message ? 1 : error_set(err, -EPROTO, "a message is not JSON");
}
