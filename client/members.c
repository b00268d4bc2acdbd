/*
 * One thread tends the finder, and tells the owner when the list differs from the last. Starting
 * and reloading each ask that thread for a fresh round, and wait for its outcome under a deadline.
 * So no caller ever waits in a read or a look-up itself.
 *
 * A thread that is stuck when it is told to stop, say on a dead NFS server, is cut off from the
 * owner and left to free everything itself.
 */
#include "client/members.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"
#include "client/hostlist.h"
#include "client/members_settings.h"

#define START_LIMIT_MS 4000
#define RELOAD_LIMIT_MS 10000
#define STOP_LIMIT_MS 1000
/* The first list waits this long for look-ups, so that it is usually whole. */
#define FIRST_LIST_HOLD_MS 500
/* Between rounds, so that a burst of answers makes few lists. */
#define GATHER_MS 20

struct members {
    struct finder_config config;
    const struct finder_ops *ops;
    pthread_t thread;
    bool threaded;

    /* The thread's own. */
    struct finder *finder;
    struct member_list told;
    int logged_code;

    pthread_mutex_t telling; /* held across `changed`, so that stopping can wait one out */
    void (*changed)(void *owner, const struct member *list, size_t count);
    void *owner;

    pthread_mutex_t lock; /* guards all below */
    pthread_cond_t progressed;
    uint64_t rounds_wanted, rounds_done;
    struct error outcome; /* of the last fresh round */
    struct error trouble;
    bool ended, abandoned;
};

static void free_members(struct members *members)
{
    if (members->finder)
        members->ops->close(members->finder);
    if (members->config.wake_fd >= 0)
        (void)close(members->config.wake_fd);
    finder_config_free(&members->config);
    free(members->told.items);
    pthread_mutex_destroy(&members->telling);
    pthread_mutex_destroy(&members->lock);
    pthread_cond_destroy(&members->progressed);
    free(members);
}

static int compare_members(const void *left, const void *right)
{
    return hostlist_order(((const struct member *)left)->name,
                          ((const struct member *)right)->name);
}

static void sort_and_drop_repeats(struct member_list *list)
{
    size_t kept = 0;

    qsort(list->items, list->count, sizeof *list->items, compare_members);
    for (size_t i = 0; i < list->count && kept < MEMBERS_MAX; i++) {
        if (kept == 0 || strcmp(list->items[i].name, list->items[kept - 1].name) != 0)
            memmove(&list->items[kept++], &list->items[i], sizeof *list->items);
    }
    list->count = kept;
}

/* False if there is no memory for it. */
static bool tell_owner(struct members *members)
{
    struct member_list *told = &members->told;
    struct member_list list;

    if (!members->ops->list(members->finder, &list))
        return false;
    sort_and_drop_repeats(&list);
    size_t size = list.count * sizeof *list.items;
    bool same =
        list.count == told->count && (!told->items || memcmp(list.items, told->items, size) == 0);
    free(told->items);
    *told = list;
    pthread_mutex_lock(&members->telling);
    if (!same && !members->config.stopping)
        members->changed(members->owner, list.items, list.count);
    pthread_mutex_unlock(&members->telling);
    return true;
}

/* Once for each kind of trouble, not for each try. */
static void log_trouble(struct members *members, const struct error *trouble)
{
    if (trouble->code == members->logged_code || members->config.stopping)
        return;
    members->logged_code = trouble->code;
    if (trouble->code < 0)
        log_warn("the list of workers may be out of date: %s", trouble->text);
    else
        log_info("the list of workers is up to date again");
}

/* Returns whether the first round is over. Its failure is for members_start() to report. */
static bool record(struct members *members, uint64_t round, const struct findings *found)
{
    pthread_mutex_lock(&members->lock);
    bool started = members->rounds_done > 0;
    members->trouble = found->trouble;
    if (round > members->rounds_done && !found->asking) {
        members->rounds_done = round;
        members->outcome = found->failed ? found->trouble : (struct error){0};
        pthread_cond_broadcast(&members->progressed);
    }
    pthread_mutex_unlock(&members->lock);
    return started;
}

static void rest(struct members *members, int64_t until_ms)
{
    struct pollfd wake = {.fd = members->config.wake_fd, .events = POLLIN};
    eventfd_t count;

    clock_sleep_ms(GATHER_MS);
    int timeout_ms = (int)MIN(MAX(until_ms - clock_now_ms(), 0), INT32_MAX);
    if (members->ops->wait)
        members->ops->wait(members->finder, timeout_ms);
    else
        (void)poll(&wake, 1, timeout_ms);
    (void)eventfd_read(wake.fd, &count);
}

static void *run(void *arg)
{
    struct members *members = arg;
    const int64_t hold_until_ms = clock_now_ms() + FIRST_LIST_HOLD_MS;
    bool untold = false;

    for (uint64_t round = 0; !members->config.stopping;) {
        struct findings found = {0};

        pthread_mutex_lock(&members->lock);
        bool afresh = round != members->rounds_wanted;
        round = members->rounds_wanted;
        pthread_mutex_unlock(&members->lock);

        members->ops->tend(members->finder, afresh, &found);
        untold |= found.news;
        if (found.asking && !members->told.items && clock_now_ms() < hold_until_ms)
            found.due_ms = MIN(found.due_ms, hold_until_ms);
        else if (untold)
            untold = !tell_owner(members);
        if (record(members, round, &found))
            log_trouble(members, &found.trouble);
        rest(members, found.due_ms);
    }
    members->ops->close(members->finder);
    members->finder = NULL;

    pthread_mutex_lock(&members->lock);
    bool abandoned = members->abandoned;
    members->ended = true;
    pthread_cond_broadcast(&members->progressed);
    pthread_mutex_unlock(&members->lock);
    if (abandoned)
        free_members(members);
    return NULL;
}

static struct timespec deadline_in(int64_t limit_ms)
{
    struct timespec now;

    (void)clock_gettime(CLOCK_MONOTONIC, &now);
    int64_t end_ns = timespec_to_ns(now) + limit_ms * NS_PER_MS;
    return (struct timespec){end_ns / NS_PER_S, end_ns % NS_PER_S};
}

/* Under the lock. False at the deadline. */
static bool await_progress(struct members *members, const struct timespec *deadline)
{
    return pthread_cond_clockwait(&members->progressed, &members->lock, CLOCK_MONOTONIC,
                                  deadline) == 0;
}

static int await_round(struct members *members, uint64_t round, int64_t limit_ms, struct error *err)
{
    const struct timespec deadline = deadline_in(limit_ms);

    pthread_mutex_lock(&members->lock);
    while (members->rounds_done < round && await_progress(members, &deadline)) {
    }
    if (members->rounds_done >= round) {
        *err = members->outcome;
    } else {
        (void)error_set(err, -EHOSTUNREACH, "no answer yet from %s", members->config.place);
        if (members->trouble.code == 0)
            members->trouble = *err;
    }
    pthread_mutex_unlock(&members->lock);
    return err->code;
}

static int make_first_attempt(struct members *members, struct error *err)
{
    if (members->finder->constant) {
        members->ops->tend(members->finder, true, &(struct findings){0});
        return tell_owner(members) ? 0 : error_no_memory(err);
    }
    members->rounds_wanted = 1;
    int rc = thread_start(&members->thread, "members", run, members, err);
    if (rc < 0)
        return rc;
    members->threaded = true;
    rc = await_round(members, 1, START_LIMIT_MS, err);
    return rc == -EHOSTUNREACH ? 0 : rc;
}

int members_start(const struct members_config *config, struct members **out, struct error *err)
{
    struct members *members = calloc(1, sizeof *members);
    struct finder *finder;
    int rc;

    if (!members)
        return error_no_memory(err);
    pthread_mutex_init(&members->telling, NULL);
    pthread_mutex_init(&members->lock, NULL);
    pthread_cond_init(&members->progressed, NULL);
    members->changed = config->changed;
    members->owner = config->owner;
    members->config.wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (members->config.wake_fd < 0)
        rc = error_sys(err, -errno, "cannot create an eventfd");
    else
        rc = finder_open(config, &members->config, &members->ops, &finder, err);
    if (rc == 0) {
        members->finder = finder;
        rc = make_first_attempt(members, err);
        if (config->is_patient && members->threaded)
            rc = 0;
    }
    if (rc < 0) {
        members_stop(members);
        return rc;
    }
    *out = members;
    return 0;
}

int members_trouble(struct members *members, struct error *err)
{
    pthread_mutex_lock(&members->lock);
    *err = members->trouble;
    pthread_mutex_unlock(&members->lock);
    return err->code;
}

int members_reload(struct members *members, struct error *err)
{
    if (!members->threaded)
        return 0;
    pthread_mutex_lock(&members->lock);
    uint64_t round = ++members->rounds_wanted;
    pthread_mutex_unlock(&members->lock);
    (void)eventfd_write(members->config.wake_fd, 1);
    return await_round(members, round, RELOAD_LIMIT_MS, err);
}

/* False if the thread is stuck, and now owns `members`. */
static bool end_thread(struct members *members)
{
    const struct timespec deadline = deadline_in(STOP_LIMIT_MS);
    const pthread_t thread = members->thread;

    pthread_mutex_lock(&members->telling);
    members->config.stopping = true;
    pthread_mutex_unlock(&members->telling);
    (void)eventfd_write(members->config.wake_fd, 1);

    pthread_mutex_lock(&members->lock);
    while (!members->ended && await_progress(members, &deadline)) {
    }
    bool ended = members->ended;
    members->abandoned = !ended;
    pthread_mutex_unlock(&members->lock);
    if (ended)
        pthread_join(thread, NULL);
    else
        pthread_detach(thread);
    return ended;
}

void members_stop(struct members *members)
{
    if (members && (!members->threaded || end_thread(members)))
        free_members(members);
}
