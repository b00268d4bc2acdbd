/* For threads that can wait for a client's answers. */
#pragma once

#include "base/thread.h"
#include "client/client.h"

/* As client_read(), into `bytes`. Returns how many there were, or a negative errno. */
ssize_t client_await_read(struct client *client, const struct node *file, uint64_t offset,
                          void *bytes, size_t size, struct error *err);

/* Serves one question to a catalog, with awaited_answer_take() as its catalog_done. */
struct awaited_answer {
    struct latch answered;
    struct error *err;
    uint64_t ino; /* of the answer's node; 0 after an error */
};

#define AWAITED_ANSWER_INIT(err) ((struct awaited_answer){LATCH_INIT, (err)})

void awaited_answer_take(void *arg, const struct catalog_answer *answer);

/* Returns 0, or the answer's error. */
int awaited_answer_wait(struct awaited_answer *awaited);
