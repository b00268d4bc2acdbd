/* A crew of threads for tasks that block. It starts with one, and hires more as tasks wait. */
#pragma once

#include "base/thread.h"

struct crew;

/* `name` must outlive the crew. With `max_threads` 1, tasks run in order of posting. */
int crew_start(const char *name, unsigned max_threads, struct crew **out, struct error *err);

/* Runs every task, those that tasks post meanwhile too, and frees the crew. */
void crew_stop(struct crew *crew);

/* Any thread. The queue is as long as the callers let it be: each bounds its own tasks. */
void crew_post(struct crew *crew, struct task *task);
