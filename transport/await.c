#include "transport/await.h"

#include "base/thread.h"

struct awaited_call {
    struct call call;
    struct latch answered;
};

static void end_wait(struct call *call)
{
    latch_open(&CONTAINER_OF(call, struct awaited_call, call)->answered);
}

int service_await(struct service *service, struct call *call, struct error *err)
{
    struct awaited_call awaited = {*call, LATCH_INIT};

    awaited.call.done = end_wait;
    service_submit(service, &awaited.call);
    latch_wait(&awaited.answered);
    *call = awaited.call;
    *err = call->error;
    return err->code;
}
