#include "bench/nodes/child.h"

#include <event2/bufferevent.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"
#include "bench/nodes/protocol.h"

#define OUTPUT_BYTES_MAX MIB
#define COMPLAINT_BYTES_MAX (16 * KIB)

struct child {
    pid_t pid; /* 0 once it has been reaped */
    int status;
    struct bufferevent *talk;       /* its standard input, in both directions */
    struct bufferevent *complaints; /* its standard output and error */
    unsigned open_streams;
    bool is_stopped;
    void (*heard)(void *arg);
    void *arg;
    char last_words[ERROR_TEXT_MAX];
};

static void on_talk(struct bufferevent *stream, void *arg)
{
    struct child *child = arg;

    child->heard(child->arg);
}

/* A mode that refuses its flags says why only here. */
static void on_complaint(struct bufferevent *stream, void *arg)
{
    struct evbuffer *input = bufferevent_get_input(stream);
    struct child *child = arg;

    for (char *line; (line = evbuffer_readln(input, NULL, EVBUFFER_EOL_LF)); free(line)) {
        const char *words = text_starts_with(line, "fsbench: ") ? strchr(line, ' ') + 1 : line;

        log_info("the run says: %s", words);
        (void)text_escape(child->last_words, sizeof child->last_words, words);
    }
    if (evbuffer_get_length(input) > COMPLAINT_BYTES_MAX)
        evbuffer_drain(input, evbuffer_get_length(input));
}

static void on_stream_end(struct bufferevent *stream, short what, void *arg)
{
    struct child *child = arg;

    if (what & BEV_EVENT_READING)
        child->open_streams--;
    child->heard(child->arg);
}

/* Returns the far end. */
static int open_stream(struct child *child, struct loop *loop, bufferevent_data_cb on_read,
                       struct bufferevent **out, struct error *err)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return error_sys(err, -errno, "cannot make a socket");
    evutil_make_socket_nonblocking(ends[0]);
    *out = bufferevent_socket_new(loop_base(loop), ends[0], BEV_OPT_CLOSE_ON_FREE);
    if (!*out) {
        close(ends[0]);
        close(ends[1]);
        return error_no_memory(err);
    }
    bufferevent_setcb(*out, on_read, NULL, on_stream_end, child);
    bufferevent_setwatermark(*out, EV_READ, 0, OUTPUT_BYTES_MAX);
    bufferevent_enable(*out, EV_READ);
    child->open_streams++;
    return ends[1];
}

/* In a process group of its own, so that a Ctrl-C at the agent's terminal reaches it only once. */
static int spawn(struct child *child, char *const *words, int talk, int complaints,
                 struct error *err)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t none;

    sigemptyset(&none);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETPGROUP);
    posix_spawn_file_actions_init(&actions);
    int code = posix_spawn_file_actions_adddup2(&actions, talk, STDIN_FILENO)
                   ?: posix_spawn_file_actions_adddup2(&actions, complaints, STDOUT_FILENO)
                   ?: posix_spawn_file_actions_adddup2(&actions, complaints, STDERR_FILENO)
                   ?: posix_spawn(&child->pid, "/proc/self/exe", &actions, &attributes, words, environ);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return code ? error_sys(err, -code, "cannot start a process") : 0;
}

int child_start(struct loop *loop, char *const *words, void (*heard)(void *arg), void *arg,
                struct child **out, struct error *err)
{
    struct child *child = malloc(sizeof *child);

    if (!child)
        return error_no_memory(err);
    *child = (struct child){.heard = heard, .arg = arg};
    int talk = open_stream(child, loop, on_talk, &child->talk, err);
    int complaints =
        talk < 0 ? talk : open_stream(child, loop, on_complaint, &child->complaints, err);
    int rc = complaints < 0 ? complaints : spawn(child, words, talk, complaints, err);
    if (talk >= 0)
        close(talk);
    if (complaints >= 0)
        close(complaints);
    if (rc < 0)
        child_free(child);
    else
        *out = child;
    return rc;
}

void child_free(struct child *child)
{
    if (!child)
        return;
    if (child->talk)
        bufferevent_free(child->talk);
    if (child->complaints)
        bufferevent_free(child->complaints);
    free(child);
}

pid_t child_pid(const struct child *child)
{
    return child->pid;
}

struct evbuffer *child_output(struct child *child)
{
    return bufferevent_get_input(child->talk);
}

int child_send(struct child *child, const void *bytes, size_t size, struct error *err)
{
    if (child->is_stopped)
        return 0;
    if (evbuffer_get_length(bufferevent_get_output(child->talk)) > MESSAGE_BYTES_MAX)
        return error_set(err, -ENOBUFS, "its run does not listen");
    return bufferevent_write(child->talk, bytes, size) < 0 ? error_no_memory(err) : 0;
}

void child_stop(struct child *child)
{
    child->is_stopped = true;
    bufferevent_disable(child->talk, EV_WRITE);
    (void)shutdown(bufferevent_getfd(child->talk), SHUT_WR);
}

void child_kill(struct child *child)
{
    if (child->pid > 0)
        (void)kill(child->pid, SIGKILL);
}

const char *child_end(struct child *child)
{
    if (child->open_streams > 0)
        return NULL;
    if (child->pid > 0 && waitpid(child->pid, &child->status, WNOHANG) == 0)
        return NULL;
    child->pid = 0;
    if (WIFSIGNALED(child->status))
        (void)snprintf(child->last_words, sizeof child->last_words, "its run was ended by SIG%s",
                       sigabbrev_np(WTERMSIG(child->status)) ?: "RT");
    return *child->last_words ? child->last_words : "its run ended without a result";
}
