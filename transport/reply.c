#include "transport/reply.h"

#include <stdlib.h>
#include <string.h>

static void free_reply(struct lease *lease)
{
    free(CONTAINER_OF(lease, struct heap_reply, lease));
}

struct heap_reply *heap_reply_create(size_t size)
{
    struct heap_reply *reply = malloc(sizeof *reply + size);

    if (reply)
        reply->lease = (struct lease){free_reply};
    return reply;
}

void reply_copy(struct call *call, const struct writer *reply)
{
    if (reply->size > call->reply_limit) {
        error_set(&call->error, -EINVAL, "a reply of %zu bytes does not fit the caller's %zu",
                  reply->size, call->reply_limit);
        call_fail(call);
        return;
    }

    struct heap_reply *copy = reply->failed ? NULL : heap_reply_create(reply->size);
    if (!copy) {
        reply_no_memory(call);
        return;
    }
    memcpy(copy->data, reply->data, reply->size);
    call_reply(call, copy->data, reply->size, &copy->lease);
}

void reply_error(struct call *call, const struct error *err)
{
    call->error = *err;
    call_fail(call);
}

void reply_no_memory(struct call *call)
{
    error_no_memory(&call->error);
    call_fail(call);
}

void reply_malformed(struct call *call, const char *what)
{
    error_set(&call->error, -EINVAL, "malformed %s call", what);
    call_fail(call);
}
