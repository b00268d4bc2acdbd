/* Who may trace a mount, or change anything in it: its own user, root, and holders of its key. */
#include <unistd.h>

#include "base/clock.h"
#include "fs/control_answers.h"
#include "fs/internal.h"

bool control_is_from_owner(fuse_req_t request)
{
    return fuse_req_ctx(request)->uid == 0 || fuse_req_ctx(request)->uid == geteuid();
}

static struct challenged asker_of(fuse_req_t request, fuse_ino_t ino)
{
    return (struct challenged){fuse_req_ctx(request)->uid, fuse_req_ctx(request)->pid, ino};
}

void control_answer_challenge(fuse_req_t request, fuse_ino_t ino)
{
    static const struct error keyless = {-EACCES, "the mount has no key, so leave out --key-file"};
    struct fs *fs = fs_of(request);

    if (control_is_from_owner(request)) {
        control_reply(request, json_object());
    } else if (!fs->config.keys) {
        control_reply_error(request, &keyless);
    } else {
        uint64_t nonce = challenges_issue(&fs->challenges, asker_of(request, ino), clock_now_ns());
        control_reply(request, nonce ? json_pack("{s:I}", "nonce", (json_int_t)nonce) : NULL);
    }
}

int control_check_signature(fuse_req_t request, fuse_ino_t ino, struct reader *fields,
                            struct error *err)
{
    struct fs *fs = fs_of(request);
    struct signed_question asked = {get_u64(fields), gateway_device(fs->gateway)};
    uint8_t signature[SIGNATURE_BYTES];

    get_bytes(fields, signature, sizeof signature);
    asked.question = get_u8(fields);
    size_t size = get_u16(fields);
    if (fields->failed || size > fields->left)
        return error_set(err, -EINVAL, "a signed question is malformed");
    asked.fields = *fields = reader_over(fields->next, size);

    if (!challenges_redeem(&fs->challenges, asked.nonce, asker_of(request, ino), clock_now_ns()))
        return error_set(err, -EACCES, "the challenge has been used or has lapsed; ask again");
    if (!question_verify(&asked, fs->config.keys, signature))
        return error_set(err, -EACCES, "the mount does not accept this key");
    return asked.question;
}
