#include "base/trace.h"

#include <pthread.h>
#include <string.h>

#include "tests/support/support.h"

#define EMITTERS 3
#define PATH_LENGTHS 1500

/* An emitter's events have its number as their pid, and count up in their offsets. */
struct ear {
    uint64_t listener;
    uint64_t heard, lost;
    uint64_t next[EMITTERS];
};

static void emit(pid_t emitter, uint64_t count)
{
    char path[PATH_LENGTHS];

    for (uint64_t i = 0; i < count; i++) {
        memset(path, 'a' + emitter, i % PATH_LENGTHS);
        path[i % PATH_LENGTHS] = '\0';
        trace_emit(&(struct trace_event){
            .op = "read", .path = path, .pid = emitter, .offset = i, .tier = "ram"});
    }
}

static void hear(void *arg, const struct trace_event *event)
{
    struct ear *ear = arg;
    const char letter[] = {(char)('a' + event->pid), '\0'};
    size_t length = event->offset % PATH_LENGTHS;

    if (event->offset < ear->next[event->pid] || strspn(event->path, letter) != length ||
        event->path[length] || *event->server || strcmp(event->tier, "ram") != 0)
        cr_assert_fail("event %ju is damaged or out of order", (uintmax_t)event->offset);
    ear->next[event->pid] = event->offset + 1;
    ear->heard++;
}

static struct ear join(void)
{
    struct ear ear = {0};
    struct error err;

    assert_ok(trace_join(&ear.listener, &err), err);
    return ear;
}

static void catch_up(struct ear *ear)
{
    struct trace_progress progress;
    struct error err;

    do {
        assert_ok(trace_read(ear->listener, hear, ear, &progress, &err), err);
        ear->lost += progress.lost;
    } while (progress.has_more);
}

Test(trace, each_listener_hears_what_ends_while_it_listens)
{
    struct trace_progress progress;
    struct error err;

    cr_assert_not(trace_is_on());
    emit(0, 5);
    struct ear first = join();
    emit(1, 1000);
    struct ear second = join();
    emit(2, 7);
    catch_up(&first);
    trace_leave(first.listener);
    cr_assert(trace_is_on());
    catch_up(&second);
    trace_leave(second.listener);
    cr_assert_not(trace_is_on());
    cr_assert(first.heard == 1007 && second.heard == 7 && first.lost + second.lost == 0);
    assert_error(trace_read(first.listener, hear, &first, &progress, &err), err, -ESRCH, "lapsed");
}

Test(trace, a_slow_listener_is_told_how_many_it_has_lost)
{
    struct ear ear = join();

    emit(0, 25000);
    catch_up(&ear);
    cr_assert(ear.lost > 0 && ear.heard > TRACE_RING_BYTES / PATH_LENGTHS);
    cr_assert(ear.heard + ear.lost == 25000 && ear.next[0] == 25000);
    trace_leave(ear.listener);
}

static void *emit_many(void *emitter)
{
    emit(*(pid_t *)emitter, 8000);
    return NULL;
}

Test(trace, events_of_many_threads_are_whole_and_all_accounted_for)
{
    pid_t emitters[EMITTERS] = {0, 1, 2};
    pthread_t threads[EMITTERS];
    struct ear ear = join();

    for (int i = 0; i < EMITTERS; i++)
        cr_assert_eq(pthread_create(&threads[i], NULL, emit_many, &emitters[i]), 0);
    wait_until((catch_up(&ear), ear.heard + ear.lost >= 8000 * EMITTERS));
    for (int i = 0; i < EMITTERS; i++)
        pthread_join(threads[i], NULL);
    catch_up(&ear);
    cr_assert_eq(ear.heard + ear.lost, 8000 * EMITTERS);
    trace_leave(ear.listener);
}

Test(trace, listeners_are_bounded)
{
    uint64_t listeners[TRACE_LISTENERS_MAX + 1];
    struct error err;

    for (int i = 0; i < TRACE_LISTENERS_MAX; i++)
        listeners[i] = join().listener;
    assert_error(trace_join(&listeners[TRACE_LISTENERS_MAX], &err), err, -EBUSY, "traces running");
    for (int i = 0; i < TRACE_LISTENERS_MAX; i++)
        trace_leave(listeners[i]);
    cr_assert_not(trace_is_on());
}
