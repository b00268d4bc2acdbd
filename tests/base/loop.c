#include "base/loop.h"

#include "base/clock.h"
#include "tests/support/support.h"

#define LAPS 100

struct runner {
    struct task task;
    struct latch started;
    struct loop *loop;
    int laps;
};

/* The pause lets the order to stop get into the queue ahead of the next lap. */
static void run_lap(struct task *task)
{
    struct runner *runner = CONTAINER_OF(task, struct runner, task);

    if (runner->laps == 0) {
        latch_open(&runner->started);
        clock_sleep_ms(100);
    }
    if (++runner->laps < LAPS)
        loop_post(runner->loop, task);
}

Test(loop, stopping_runs_the_tasks_that_tasks_post)
{
    struct runner runner = {{run_lap}, LATCH_INIT};
    struct error err;

    assert_ok(loop_start("test", &runner.loop, &err), err);
    loop_post(runner.loop, &runner.task);
    latch_wait(&runner.started);
    loop_stop(runner.loop);
    cr_assert_eq(runner.laps, LAPS);
}
