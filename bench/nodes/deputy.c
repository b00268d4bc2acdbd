/*
 * The main thread runs the mode. A second one listens to the coordinator and sends the beats, so
 * these go on while the mode hangs, and say for how long it has. The end of the input acts as
 * Ctrl-C, whether the agent is ending, has lost the coordinator, or has died.
 */
#include "bench/nodes/deputy.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/thread.h"
#include "bench/interrupt.h"
#include "bench/nodes/order.h"
#include "bench/nodes/permit.h"
#include "bench/nodes/protocol.h"
#include "bench/run/result_json.h"
#include "cli/command.h"
#include "cli/daemon.h"

#define AGENT_FD STDIN_FILENO
#define INTERRUPT_POLL_MS 50

struct shown {
    char label[32], text[96];
    double share;
};

struct deputy {
    struct trial trial;
    pthread_mutex_t speaking; /* keeps messages whole; it guards no data */
    struct latch finished;

    pthread_mutex_t lock; /* over the rest */
    pthread_cond_t arrived;
    json_t *inbox;     /* the coordinator sends one message, and then waits to hear */
    bool is_cut_off;   /* the input has ended */
    int64_t active_ms; /* when the mode last did anything */
    struct shown progress;
};

static struct deputy *serving;

/* Takes `message`. What cannot be said fails the run, by its absence. */
static void speak(struct deputy *deputy, json_t *message)
{
    struct evbuffer *line = evbuffer_new();
    struct error err;
    bool is_going = line && message_put(line, message, &err) == 0;

    pthread_mutex_lock(&deputy->speaking);
    while (is_going && evbuffer_get_length(line) > 0)
        is_going = evbuffer_write(line, AGENT_FD) >= 0 || errno == EINTR;
    pthread_mutex_unlock(&deputy->speaking);
    if (!is_going)
        interrupt_request();
    if (line)
        evbuffer_free(line);
    json_decref(message);
}

static void beat(struct deputy *deputy)
{
    pthread_mutex_lock(&deputy->lock);
    json_t *message = json_pack("{s:{s:I, s:o, s:f, s:o}}", "beat",                          //
                                "idle_ms", (json_int_t)(clock_now_ms() - deputy->active_ms), //
                                "label", result_text(deputy->progress.label),                //
                                "share", deputy->progress.share,                             //
                                "text", result_text(deputy->progress.text));
    pthread_mutex_unlock(&deputy->lock);
    speak(deputy, message);
}

/* False once the input has ended, or makes no sense. */
static bool listen_once(struct deputy *deputy, struct evbuffer *input)
{
    struct pollfd agent = {AGENT_FD, POLLIN};
    struct error err;
    json_t *message;
    int rc;

    if (poll(&agent, 1, BEAT_MS) <= 0)
        return true;
    if (evbuffer_read(input, AGENT_FD, -1) <= 0)
        return false;
    while ((rc = message_take(input, &message, &err)) > 0) {
        if (json_object_get(message, "interrupt")) {
            interrupt_request();
            json_decref(message);
            continue;
        }
        pthread_mutex_lock(&deputy->lock);
        json_decref(deputy->inbox);
        deputy->inbox = message;
        pthread_cond_signal(&deputy->arrived);
        pthread_mutex_unlock(&deputy->lock);
    }
    return rc == 0;
}

static void *keep_in_touch(void *arg)
{
    struct deputy *deputy = arg;
    struct evbuffer *input = evbuffer_new();

    for (int64_t due_ms = 0; input && listen_once(deputy, input);) {
        if (clock_now_ms() >= due_ms) {
            due_ms = clock_now_ms() + BEAT_MS / 2;
            beat(deputy);
        }
    }
    if (input)
        evbuffer_free(input);
    interrupt_request();
    pthread_mutex_lock(&deputy->lock);
    deputy->is_cut_off = true;
    pthread_mutex_unlock(&deputy->lock);
    while (!latch_wait_ms(&deputy->finished, BEAT_MS))
        beat(deputy);
    return NULL;
}

/*
 * For a message with `key`; NULL if Ctrl-C or the end of the input comes first. The deadline is the
 * agent's, which ends the input once the coordinator is silent.
 */
static json_t *await_message(struct deputy *deputy, const char *key, bool outlasts_interrupt)
{
    json_t *message = NULL;

    pthread_mutex_lock(&deputy->lock);
    while (!json_object_get(deputy->inbox, key) && !deputy->is_cut_off &&
           (outlasts_interrupt || !interrupt_pending())) {
        cond_wait_ms(&deputy->arrived, &deputy->lock, INTERRUPT_POLL_MS);
        deputy->active_ms = clock_now_ms();
    }
    if (json_object_get(deputy->inbox, key)) {
        message = deputy->inbox;
        deputy->inbox = NULL;
    }
    pthread_mutex_unlock(&deputy->lock);
    return message;
}

static void tell(struct trial *trial, json_t *news)
{
    struct deputy *deputy = CONTAINER_OF(trial, struct deputy, trial);

    pthread_mutex_lock(&deputy->lock);
    deputy->active_ms = clock_now_ms();
    pthread_mutex_unlock(&deputy->lock);
    speak(deputy, news);
}

static int meet(struct trial *trial, json_t *offer, json_t **offers, struct error *err)
{
    tell(trial, json_pack("{s:o}", "meet", offer));
    json_t *answer = await_message(CONTAINER_OF(trial, struct deputy, trial), "offers", false);
    if (!answer)
        return error_set(err, -EINTR, "interrupted");
    *offers = json_incref(json_object_get(answer, "offers"));
    json_decref(answer);
    return 0;
}

static bool part(struct trial *trial)
{
    tell(trial, json_pack("{s:b}", "part", true));
    json_t *answer = await_message(CONTAINER_OF(trial, struct deputy, trial), "parted", true);
    bool has_parted = answer != NULL;

    json_decref(answer);
    return has_parted;
}

static void show(struct trial *trial, const char *label, double share, const char *text)
{
    struct deputy *deputy = CONTAINER_OF(trial, struct deputy, trial);
    struct shown now = {.share = share >= 0 ? MIN(share, 1) : -1};

    (void)snprintf(now.label, sizeof now.label, "%s", label ?: "");
    (void)snprintf(now.text, sizeof now.text, "%s", text);
    pthread_mutex_lock(&deputy->lock);
    const struct shown *before = &deputy->progress;
    bool has_changed = now.share != before->share || strcmp(now.label, before->label) != 0 ||
                       strcmp(now.text, before->text) != 0;
    if (has_changed && !trial->is_stalled)
        deputy->active_ms = clock_now_ms();
    deputy->progress = now;
    pthread_mutex_unlock(&deputy->lock);
}

static int write_command(const struct order *order, char *const *args, struct strings *words,
                         struct error *err)
{
    struct strings urls = {(char **)args + 2};

    while (urls.items[urls.count])
        urls.count++;
    int rc = strings_add(words, err, "%s", order->mode);
    for (size_t i = 0; rc == 0 && i < order->flags.count; i++)
        rc = strings_add(words, err, "%s", order->flags.items[i]);
    if (rc < 0 || strings_add(words, err, "--repeat=%lld", order->repeat) < 0 ||
        strings_add(words, err, "--key-file=%s", args[1]) < 0 || strings_add(words, err, "--") < 0)
        return err->code;
    return permit_places(&(struct confines){args[0], &urls}, order->mode, &order->flags,
                         &order->operands, words, err);
}

/* For each run anew, so that an idle agent keeps no mount busy, and follows one that is remade. */
static int enter_folder(struct trial *trial, const char *folder, struct error *err)
{
    trial->root = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (trial->root < 0 || fchdir(trial->root) < 0)
        return error_sys(err, -errno, "the agent's folder, %s", folder);
    return 0;
}

static int obey(struct deputy *deputy, char *const *args, int (*run)(char *const *args))
{
    struct strings words = {0};
    struct order order = {0};
    struct error err;

    json_t *message = await_message(deputy, "mode", false);
    int rc = message ? order_read(message, &order, &deputy->trial, &err)
                     : error_set(&err, -EINTR, "interrupted");
    if (rc == 0)
        rc = enter_folder(&deputy->trial, args[0], &err);
    if (rc == 0)
        rc = write_command(&order, args, &words, &err);
    serving = deputy;
    int status = rc == 0 ? run(words.items) : fail(&err);
    serving = NULL;
    if (deputy->trial.root >= 0)
        close(deputy->trial.root);
    strings_free(&words);
    order_free(&order);
    json_decref(message);
    return status;
}

int deputy_serve(char *const *args, int (*run)(char *const *args))
{
    static const struct trial_ops ops = {tell, meet, show, part};
    struct deputy deputy = {
        {&ops, .root = -1},        PTHREAD_MUTEX_INITIALIZER, LATCH_INIT,
        PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER,  .active_ms = clock_now_ms()};
    struct error err;
    pthread_t thread;

    /* A process that the mode starts must not keep the socket open. */
    if (!args[0] || !args[1] || isfdtype(AGENT_FD, S_IFSOCK) != 1 ||
        fcntl(AGENT_FD, F_SETFD, FD_CLOEXEC) < 0)
        return misused(DEPUTY_WORD " is only for `fsbench agent` to use");
    (void)pthread_setname_np(pthread_self(), "fsbench"); /* or top shows "exe" */
    daemon_prepare();
    interrupt_watch();
    if (thread_start(&thread, "deputy", keep_in_touch, &deputy, &err) < 0)
        return fail(&err);
    int status = obey(&deputy, args, run);
    latch_open(&deputy.finished);
    (void)shutdown(AGENT_FD, SHUT_RD);
    pthread_join(thread, NULL);
    json_decref(deputy.inbox);
    return status;
}

struct trial *deputy_trial(void)
{
    return serving ? &serving->trial : NULL;
}

int deputy_root(void)
{
    return serving ? serving->trial.root : -1;
}
