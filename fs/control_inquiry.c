/* CONTROL_INQUIRE: finds out who asks, and about what. */
#include <stdlib.h>

#include "fs/inquiry.h"
#include "fs/internal.h"

struct inquiry_errand {
    struct task task;
    fuse_req_t request;
    fuse_ino_t ino;
    json_t *question;
};

static void serve(struct task *task)
{
    struct inquiry_errand *errand = CONTAINER_OF(task, struct inquiry_errand, task);
    const struct asker asker = {fs_is_trusted(errand->request)};
    json_t *answer = NULL;
    struct error err;

    if (inquiry_answer(errand->question, &asker, &answer, &err) < 0)
        fs_reply_error(errand->request, &err);
    else
        fs_reply_at_length(errand->request, answer);
    json_decref(errand->question);
    free(errand);
}

void fs_inquire(fuse_req_t request, fuse_ino_t ino, struct reader *asked)
{
    const char *text = get_string(asked, INQUIRY_QUESTION_BYTES_MAX);
    struct inquiry_errand *errand = malloc(sizeof *errand);

    if (!errand) {
        fs_reply(request, NULL);
        return;
    }
    *errand = (struct inquiry_errand){{serve}, request, ino, json_loads(text, 0, NULL)};
    crew_post(fs_of(request)->inquirers, &errand->task);
}
