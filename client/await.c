#include "client/await.h"

struct awaited_read {
    struct latch answered;
    struct error *err;
    char *next;
    ssize_t result;
};

static void take_bytes(void *arg, const struct read_result *result)
{
    struct awaited_read *awaited = arg;

    awaited->result = result->error ? (*awaited->err = *result->error).code : (ssize_t)result->size;
    for (int i = 0; !result->error && i < result->piece_count; i++)
        awaited->next =
            mempcpy(awaited->next, result->pieces[i].iov_base, result->pieces[i].iov_len);
    latch_open(&awaited->answered);
}

ssize_t client_await_read(struct client *client, const struct node *file, uint64_t offset,
                          void *bytes, size_t size, struct error *err)
{
    struct awaited_read awaited = {LATCH_INIT, err, bytes};

    client_read(client, file, offset, size, take_bytes, &awaited);
    latch_wait(&awaited.answered);
    return awaited.result;
}

void awaited_answer_take(void *arg, const struct catalog_answer *answer)
{
    struct awaited_answer *awaited = arg;

    if (answer->node)
        awaited->ino = answer->node->ino;
    else
        *awaited->err = *answer->error;
    latch_open(&awaited->answered);
}

int awaited_answer_wait(struct awaited_answer *awaited)
{
    latch_wait(&awaited->answered);
    return awaited->ino != 0 ? 0 : awaited->err->code;
}
