/* An answer's way back to its asker: in the ioctl's buffer, or in parts from the shelf. */
#include <stdlib.h>
#include <string.h>

#include "fs/control_answers.h"
#include "fs/internal.h"

void control_reply(fuse_req_t request, json_t *answer)
{
    char text[CONTROL_ANSWER_BYTES];
    size_t size = answer ? json_dumpb(answer, text, sizeof text, JSON_COMPACT) : 0;

    json_decref(answer);
    if (size == 0 || size >= sizeof text) {
        respond_code(request, size == 0 ? -ENOMEM : -EOVERFLOW);
        return;
    }
    text[size] = '\0';
    fuse_reply_ioctl(request, 0, text, size + 1);
}

void control_reply_error(fuse_req_t request, const struct error *err)
{
    control_reply(request, json_pack("{s:o}", "error", control_text(err->text)));
}

void control_reply_at_length(fuse_req_t request, json_t *answer)
{
    char *text = answer ? json_dumps(answer, JSON_COMPACT) : NULL;
    size_t size = text ? strlen(text) : 0;

    if (size < CONTROL_ANSWER_BYTES) {
        free(text);
        control_reply(request, answer);
        return;
    }
    json_decref(answer);
    uint64_t ticket = shelf_put(&fs_of(request)->shelf, fuse_req_ctx(request)->uid, text);
    control_reply(request, ticket ? json_pack("{s:I, s:I}", "ticket", (json_int_t)ticket, "length",
                                              (json_int_t)size)
                                  : NULL);
}

void control_reply_part(fuse_req_t request, uint64_t ticket)
{
    char text[CONTROL_ANSWER_BYTES];
    size_t size = shelf_take(&fs_of(request)->shelf, ticket, text, sizeof text - 1);

    text[size] = '\0';
    fuse_reply_ioctl(request, 0, text, size + 1);
}
