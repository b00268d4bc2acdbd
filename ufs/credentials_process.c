/*
 * Runs a profile's credential_process. Its arguments and all that it prints may hold secrets, so an
 * error gives only the program's name and how it ended. That does not tell a program that was
 * refused from one that reached nobody, so no failure counts as a refusal.
 */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "ufs/credentials_provider.h"

#define TIME_LIMIT_S 15
#define OUTPUT_BYTES_MAX (64 * KIB)
#define POLL_MS 10
#define BLANKS " \t\n"

/* Returns where the word ends, or NULL if a quote or an escape does not. */
static const char *take_word(const char *at, char *word)
{
    char quote = '\0';

    for (; *at && (quote || !strchr(BLANKS, *at)); at++) {
        if (*at == quote) {
            quote = '\0';
        } else if (!quote && (*at == '"' || *at == '\'')) {
            quote = *at;
        } else {
            if (*at == '\\' && (!quote || (quote == '"' && (at[1] == '"' || at[1] == '\\'))))
                at++;
            if (*at == '\0')
                return NULL;
            *word++ = *at;
        }
    }
    *word = '\0';
    return quote ? NULL : at;
}

int provider_split_command(const char *command, struct strings *words, struct error *err)
{
    char *word = malloc(strlen(command) + 1);
    int rc = word ? 0 : error_no_memory(err);

    while (rc == 0 && *(command += strspn(command, BLANKS))) {
        command = take_word(command, word);
        rc = command ? strings_add(words, err, "%s", word)
                     : error_set(err, -EINVAL, "the command ends inside quotes or an escape");
    }
    free(word);
    return rc == 0 && words->count == 0 ? error_set(err, -EINVAL, "the command is empty") : rc;
}

/* Returns an errno. The program gets a group of its own, and none of our signal state or files. */
static int spawn(char *const *words, const char *folder, int output, pid_t *pid)
{
    posix_spawn_file_actions_t files;
    posix_spawnattr_t attributes;
    sigset_t signals;

    posix_spawnattr_init(&attributes);
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(&attributes, &signals);
    sigfillset(&signals);
    posix_spawnattr_setsigdefault(&attributes, &signals);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF |
                                              POSIX_SPAWN_SETPGROUP);

    posix_spawn_file_actions_init(&files);
    bool failed =
        posix_spawn_file_actions_adddup2(&files, output, STDOUT_FILENO) ||
        posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0) ||
        posix_spawn_file_actions_addopen(&files, STDERR_FILENO, "/dev/null", O_WRONLY, 0) ||
        posix_spawn_file_actions_addclosefrom_np(&files, STDERR_FILENO + 1);
    if (!failed && folder && access(folder, X_OK) == 0)
        failed = posix_spawn_file_actions_addchdir_np(&files, folder);
    int code = failed ? ENOMEM : posix_spawnp(pid, words[0], &files, &attributes, words, environ);
    posix_spawn_file_actions_destroy(&files);
    posix_spawnattr_destroy(&attributes);
    return code;
}

/* Takes what is there now. False once the pipe has closed. */
static bool drain(int pipe, struct writer *output)
{
    char piece[4096];
    ssize_t got = -1;

    while (!output->failed && (got = read(pipe, piece, sizeof piece)) > 0)
        put_bytes(output, piece, (size_t)got);
    explicit_bzero(piece, sizeof piece);
    return got != 0;
}

/* Waits for the program's end and not its pipe's, which an agent that it starts may hold open. */
static int collect(pid_t pid, int pipe, const _Atomic bool *stopping, struct writer *output,
                   struct error *err)
{
    int64_t deadline_ms = clock_now_ms() + TIME_LIMIT_S * INT64_C(1000);
    int status = 0;
    bool ended;

    for (;;) {
        ended = waitpid(pid, &status, WNOHANG) != 0;
        bool is_open = drain(pipe, output);
        if (ended || output->failed || *stopping || clock_now_ms() >= deadline_ms)
            break;
        (void)poll(&(struct pollfd){.fd = pipe, .events = POLLIN}, is_open, POLL_MS);
    }
    if (!ended) {
        (void)kill(-pid, SIGKILL);
        (void)waitpid(pid, NULL, 0);
    }
    if (output->failed)
        return error_set(err, -EIO, "it prints over %d KiB", (int)(OUTPUT_BYTES_MAX / KIB));
    if (!ended)
        return error_set(err, -EIO, "it did not end within %d s", TIME_LIMIT_S);
    if (status != 0)
        return error_set(err, -EIO, "it ended with %s %d; run it yourself to see why",
                         WIFEXITED(status) ? "status" : "signal",
                         WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status));
    return 0;
}

static int run(const struct provider_context *context, char *const *words, struct credentials *out,
               struct error *err)
{
    char room[OUTPUT_BYTES_MAX];
    struct writer output = writer_over(room, sizeof room);
    int ends[2];
    pid_t pid;

    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_sys(err, -errno, "cannot make a pipe");
    (void)fcntl(ends[0], F_SETFL, O_NONBLOCK);
    int code = spawn(words, context->folder, ends[1], &pid);
    (void)close(ends[1]);
    int rc = code != 0 ? error_sys(err, -code, "cannot run it")
                       : collect(pid, ends[0], &context->stopping, &output, err);
    (void)close(ends[0]);
    if (rc == 0)
        rc = credentials_from_json(out, CREDENTIALS_OF_PROCESS, room, output.size, err);
    explicit_bzero(room, output.size);
    return rc;
}

int provider_run_process(const struct provider *provider, struct credentials *out,
                         struct error *err)
{
    const char *command = aws_profile_get(&provider->profile, "credential_process");
    struct strings words = {0};

    int rc = provider_split_command(command, &words, err);
    /* Without a shell, NAME=SECRET before the program is taken for its name. */
    if (rc == 0 && run(provider->context, words.items, out, err) < 0)
        rc = error_wrap(err, "%.*s", (int)strcspn(words.items[0], "= "), words.items[0]);
    strings_free(&words);
    return rc;
}
