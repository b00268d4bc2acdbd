/* The kernel's first request, INIT, which settles what the connection can do. */
#pragma once

#include "fs/intake.h"

/* Answers it. After the session is mounted, and before anything else uses its descriptor. */
int greeting_answer(struct fuse_session *session, struct error *err);
