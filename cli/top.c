/* warmfs top: one loop waits for readings, the next interval, keys and signals. */
#include <signal.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "cli/command.h"
#include "cli/top_screen.h"
#include "cli/top_views.h"

#define INTERVAL_MIN_MS 100
#define INTERVAL_MAX_MS (24 * 3600 * 1000)
#define PLAIN_COLUMNS 100

struct choices {
    int64_t interval_ms;
    uint64_t count;
    bool json;
};

static const struct option_spec options[] = {
    {"interval", OPTION_DURATION, offsetof(struct choices, interval_ms), "DURATION", "2s",
     "between readings"},
    {"count", OPTION_COUNT, offsetof(struct choices, count), "N", NULL,
     "print so many reports as plain lines, and end", .min = 1},
    {"json", OPTION_SWITCH, offsetof(struct choices, json), NULL, NULL,
     "print each report as a line of JSON"},
    {0},
};

struct top {
    const struct choices *choices;
    struct watch *watch;
    const struct report *report; /* the last, or NULL */
    bool uses_screen;
    struct screen screen;
    int signals;
    uint64_t printed;
    bool is_over;
};

static int draw(struct top *top, struct error *err)
{
    if (!top->uses_screen || !top->report)
        return 0;
    screen_take(&top->screen);
    int rc = screen_draw(top->report, err);
    top->is_over |= fflush(stdout) != 0;
    return rc;
}

static int print(struct top *top, struct error *err)
{
    if (top->report->state == WATCH_STARTING)
        return 0;
    if (top->printed++ > 0 && !top->choices->json)
        (void)putchar('\n');
    int rc = top->choices->json
                 ? top_print_json(top->report, stdout, err)
                 : top_print_text(top->report, PLAIN_COLUMNS, TOP_ROWS_ALL, stdout, err);
    top->is_over |= fflush(stdout) != 0 || top->printed == top->choices->count;
    return rc;
}

static int take_signal(struct top *top, struct error *err)
{
    struct signalfd_siginfo signal;

    if (read(top->signals, &signal, sizeof signal) != sizeof signal)
        return 0;
    if (signal.ssi_signo == SIGTSTP) {
        screen_give_back(&top->screen);
        (void)raise(SIGSTOP);
    } else if (signal.ssi_signo != SIGWINCH) {
        top->is_over = true;
        return 0;
    }
    return draw(top, err);
}

static void take_key(struct top *top)
{
    char key;

    top->is_over |= read(STDIN_FILENO, &key, 1) != 1 || key == 'q' || key == 'Q';
}

/* Returns at `due_ms`, or sooner if anything happens. */
static int attend(struct top *top, int64_t due_ms, struct error *err)
{
    struct pollfd fds[2 + WATCH_FDS] = {{top->signals, POLLIN},
                                        {top->screen.has_keys ? STDIN_FILENO : -1, POLLIN}};

    watch_fds(top->watch, fds + 2);
    if (poll(fds, ARRAY_SIZE(fds), (int)MAX(due_ms - clock_now_ms(), 0)) < 0 && errno != EINTR)
        return error_sys(err, -errno, "cannot wait");
    if (fds[1].revents)
        take_key(top);
    return (fds[0].revents ? take_signal(top, err) : 0) ?: watch_hear(top->watch, err);
}

static int take_turn(struct top *top, struct error *err)
{
    int64_t next_ms = clock_now_ms() + top->choices->interval_ms;
    int rc = 0;

    watch_ask(top->watch);
    while (rc == 0 && !top->is_over && clock_now_ms() < watch_due_ms(top->watch))
        rc = attend(top, watch_due_ms(top->watch), err);
    if (rc < 0 || top->is_over)
        return rc;
    rc = watch_conclude(top->watch, &top->report, err);
    if (rc == 0)
        rc = top->uses_screen ? draw(top, err) : print(top, err);
    /* After a late reading, so that the next interval is not too short to mean anything. */
    next_ms = MAX(next_ms, clock_now_ms() + top->choices->interval_ms / 2);
    while (rc == 0 && !top->is_over && clock_now_ms() < next_ms)
        rc = attend(top, next_ms, err);
    return rc;
}

static int catch_signals(struct top *top, struct error *err)
{
    static const int caught[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGWINCH};
    sigset_t set;

    (void)sigemptyset(&set);
    for (size_t i = 0; i < ARRAY_SIZE(caught); i++)
        (void)sigaddset(&set, caught[i]);
    top->signals = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
    if (top->signals < 0)
        return error_sys(err, -errno, "cannot catch signals");
    (void)sigprocmask(SIG_BLOCK, &set, NULL);
    return 0;
}

static int follow(const char *target, const struct choices *choices,
                  const struct remote_settings *settings)
{
    struct top top = {choices, .signals = -1};
    struct error err;

    top.uses_screen = !choices->json && choices->count == 0 && screen_is_possible();
    int rc = watch_start(target, settings, &top.watch, &err);
    /* Plain output has nothing to restore, and may be blocked when a signal comes. */
    if (rc == 0 && top.uses_screen)
        rc = catch_signals(&top, &err);
    while (rc == 0 && !top.is_over)
        rc = take_turn(&top, &err);
    screen_give_back(&top.screen);
    if (rc == 0 && top.report && !watch_has_heard(top.watch))
        rc = error_set(&err, -ETIMEDOUT, "%s has not answered", target);
    watch_stop(top.watch);
    if (top.signals >= 0)
        close(top.signals);
    return rc < 0 ? fail(&err) : EXIT_DONE;
}

static int run(const struct command *command, char *const *args)
{
    struct choices choices = {0};
    struct remote_settings settings = {0};
    const struct option_group groups[] = {
        {"Options", options, &choices}, {"For a worker", remote_options, &settings}, {0}};
    struct strings targets = {0};

    options_preset(groups);
    int status = remote_parse(command, groups, args, &targets, &settings);
    if (status == COMMAND_CONTINUE && targets.count != 1)
        status = misused("give one mount point, or one worker's HOST:PORT");
    if (status == COMMAND_CONTINUE &&
        (choices.interval_ms < INTERVAL_MIN_MS || choices.interval_ms > INTERVAL_MAX_MS))
        status = misused("--interval must be from 100ms to 1d");
    if (status == COMMAND_CONTINUE)
        status = follow(targets.items[0], &choices, &settings);
    strings_free(&targets);
    return status;
}

const struct command top_command = {
    .name = "top",
    .purpose = "watch a mount or a worker",
    .usage = "  warmfs top TARGET\n",
    .summary = "Shows what a mount, or the worker at HOST:PORT, is doing, and names what holds it\n"
               "back. On a terminal it redraws in place, until q is pressed.",
    .examples = "  warmfs top /mnt/data\n"
                "  # One report on a worker, for a script\n"
                "  warmfs top gpu01:7460 --key-file cluster.key --count 1 --json\n",
    .run = run,
};
