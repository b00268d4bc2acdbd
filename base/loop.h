/* A thread that runs a libevent loop and owns what is registered with it. It waits for no peer. */
#pragma once

#include <event2/event.h>

#include "base/thread.h"

struct loop;

int loop_start(const char *name, struct loop **out, struct error *err);

/* Waits for its holds, runs the tasks still posted, and frees it. Free its events first. */
void loop_stop(struct loop *loop);

/* Events may be added and activated from any thread; their callbacks run on the loop's. */
struct event_base *loop_base(const struct loop *loop);

/* Runs `task` on the loop, in order of posting and never before returning. Any thread. */
void loop_post(struct loop *loop, struct task *task);

/* Runs `function` on the loop, after the tasks already posted, and waits. Any other thread. */
void loop_call(struct loop *loop, void (*function)(void *arg), void *arg);

/* Keeps it running for a task that another thread is yet to post. Both on the loop. */
void loop_hold(struct loop *loop);
void loop_let_go(struct loop *loop);

bool loop_is_current(const struct loop *loop);

/*
 * Has every loop of the process wait between two callbacks, where it holds no library's lock, as
 * far as they get there within `timeout_ms`. One thread at a time, and not a loop's.
 */
void loops_pause(int64_t timeout_ms);
void loops_resume(void);

/* In place of loops_resume() in a child of fork(), which has none of them. */
void loops_forget(void);
