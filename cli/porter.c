#include "cli/porter.h"

#include <stdlib.h>
#include <string.h>

#include "fs/inquiry.h"
#include "transport/messages.h"
#include "transport/reply.h"

struct visitor {
    struct task task;
    struct porter *porter;
    struct call *call;
    /* Fills `reply`, or sets the call's error. */
    int (*serve)(struct porter *porter, struct call *call, struct writer *reply);
};

static int reload(struct porter *porter, struct call *call, struct writer *reply)
{
    return porter->reload(porter->owner, &call->error);
}

/* Whoever can make a call has shown the key, if there is one. */
static int shelve_answer(struct porter *porter, const char *text, uint64_t *ticket,
                         struct error *err)
{
    json_t *question = json_loads(text, 0, NULL);
    json_t *answer = NULL;

    int rc = inquiry_answer(question,
                            &(struct asker){.is_trusted = true, .succession = porter->succession},
                            &answer, err);
    char *whole = rc == 0 ? json_dumps(answer, JSON_COMPACT) : NULL;
    json_decref(question);
    json_decref(answer);
    *ticket = whole ? shelf_put(&porter->shelf, 0, whole) : 0;
    return rc == 0 && *ticket == 0 ? error_no_memory(err) : rc;
}

static int inquire(struct porter *porter, struct call *call, struct writer *reply)
{
    struct reader body = reader_over(call->body, call->body_size);
    uint64_t ticket = get_u64(&body);
    const char *question = get_string(&body, INQUIRY_QUESTION_BYTES_MAX);

    if (body.failed || call->reply_limit <= sizeof ticket)
        return error_set(&call->error, -EINVAL, "malformed INQUIRE call");
    if (ticket == 0 && shelve_answer(porter, question, &ticket, &call->error) < 0)
        return call->error.code;

    size_t room = call->reply_limit - sizeof ticket;
    char *part = malloc(room);
    if (!part)
        return error_no_memory(&call->error);
    put_u64(reply, ticket);
    put_bytes(reply, part, shelf_take(&porter->shelf, ticket, part, room));
    free(part);
    return 0;
}

static void attend(struct task *task)
{
    struct visitor visitor = *CONTAINER_OF(task, struct visitor, task);
    struct writer reply = {0};

    free(CONTAINER_OF(task, struct visitor, task));
    if (visitor.serve(visitor.porter, visitor.call, &reply) < 0)
        call_fail(visitor.call);
    else if (reply.size == 0 && !reply.failed)
        call_reply(visitor.call, NULL, 0, NULL);
    else
        reply_copy(visitor.call, &reply);
    writer_free(&reply);
}

static void submit(struct service *service, struct call *call)
{
    struct porter *porter = CONTAINER_OF(service, struct porter, service);
    bool is_reload = call->op == OP_RELOAD;

    if (call->op == OP_TESTBED_OPEN || call->op == OP_TESTBED_CLOSE) {
        service_submit(testbeds_service(porter->testbeds), call);
        return;
    }
    if (!is_reload && call->op != OP_INQUIRE) {
        service_submit(porter->worker, call);
        return;
    }
    struct visitor *visitor = malloc(sizeof *visitor);
    if (!visitor) {
        reply_no_memory(call);
        return;
    }
    *visitor = (struct visitor){{attend}, porter, call, is_reload ? reload : inquire};
    crew_post(is_reload ? porter->reloader : porter->inquirer, &visitor->task);
}

int porter_start(struct porter *porter, struct error *err)
{
    porter->service.submit = submit;
    shelf_init(&porter->shelf);
    int rc = testbeds_create(&porter->transport, &porter->testbeds, err);
    if (rc == 0)
        rc = crew_start("warmfs-reload", 1, &porter->reloader, err);
    return rc < 0 ? rc : crew_start("warmfs-inquire", 1, &porter->inquirer, err);
}

void porter_stop(struct porter *porter)
{
    testbeds_free(porter->testbeds);
    crew_stop(porter->reloader);
    crew_stop(porter->inquirer);
    shelf_clear(&porter->shelf);
}
