/* The kernel's first request, INIT, which settles what the connection can do. */
#pragma once

#include "fs/intake.h"

/* As it came. */
struct greeting {
    uint8_t request[256];
    size_t size;
};

/* Answers it. After the session is mounted, and before anything else uses its descriptor. */
int greeting_answer(struct fuse_session *session, struct greeting *out, struct error *err);

/* Has a new session on an old connection believe that it has answered that request. */
int greeting_replay(struct fuse_session *session, const struct greeting *greeting,
                    struct error *err);

/* Whether the kernel can send requests again, as it can from Linux 6.9. */
bool greeting_offers_resend(const struct greeting *greeting);
