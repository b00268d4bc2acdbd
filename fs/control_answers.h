/* The daemon's side of control questions (control.h), whose requests are not watched. */
#pragma once

#include "fs/control.h"
#include "fs/intake.h"

struct fs;

/* The FUSE operation. It never waits. */
void control_on_ioctl(fuse_req_t request, fuse_ino_t ino, unsigned command, void *arg,
                      struct fuse_file_info *file, unsigned flags, const void *input,
                      size_t input_size, size_t output_size);

/* Each replies, or has a crew do so. Only the first waits, for the workers from `first` on. */
void control_answer_counters(struct fs *fs, fuse_req_t request, uint64_t first);
void control_answer_inquiry(fuse_req_t request, fuse_ino_t ino, bool is_trusted,
                            struct reader *asked);
void control_answer_challenge(fuse_req_t request, fuse_ino_t ino);

/*
 * Any thread. Each takes `answer`, for which NULL means that memory ran out. One that is too long
 * is EOVERFLOW from the first, and goes on the shelf with the second.
 */
void control_reply(fuse_req_t request, json_t *answer);
void control_reply_at_length(fuse_req_t request, json_t *answer);

void control_reply_part(fuse_req_t request, uint64_t ticket);
void control_reply_error(fuse_req_t request, const struct error *err);

/* Whether it comes from the daemon's own user or root. */
bool control_is_from_owner(fuse_req_t request);

/* Of CONTROL_SIGNED. Returns the question within, and leaves its own in `fields`. */
int control_check_signature(fuse_req_t request, fuse_ino_t ino, struct reader *fields,
                            struct error *err);
