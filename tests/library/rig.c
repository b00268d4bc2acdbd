#include "tests/library/rig.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/text.h"

#define ANNOUNCEMENT "listening on "

static bool find_address(const char *log, char address[80])
{
    struct error err;
    char *text;

    assert_ok(text_read_file(log, MIB, &text, &err), err);
    const char *found = strstr(text, ANNOUNCEMENT);
    if (found) {
        found += strlen(ANNOUNCEMENT);
        (void)snprintf(address, 80, "%.*s", (int)strcspn(found, " "), found);
    }
    free(text);
    return found;
}

/* It cannot outlive the test. */
static void start_worker(struct rig *rig, char address[80])
{
    const char *log = path_in(temp_folder(), "log");
    const char *program = path_in(require_env("WARMFS_TEST_BIN"), "warmfs");
    const char *args[] = {"setpriv",      "--pdeathsig", "KILL",        program,       "worker",
                          "--source",     rig->source,   "--listen",    "127.0.0.1:0", "--no-auth",
                          "--cache-size", "8M",          "--state-dir", temp_folder(), NULL};
    posix_spawn_file_actions_t actions;

    write_text(log, "");
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log, O_WRONLY, 0);
    cr_assert_eq(posix_spawnp(&rig->worker, args[0], &actions, NULL, (char *const *)args, environ),
                 0);
    posix_spawn_file_actions_destroy(&actions);
    wait_until(find_address(log, address));
}

struct rig rig_start(const char *transport)
{
    struct rig rig = {temp_folder()};
    char address[80];
    const char *embedded[] = {"--cache-size=8M", NULL};
    const char *remote[] = {"--workers",
                            address,
                            "--transport",
                            transport,
                            "--no-auth",
                            "--buffer-size=4M",
                            "--worker-timeout=1m",
                            "--origin-fallback=off",
                            NULL};

    write_pattern(path_in(rig.source, "large"), LARGE_SEED, LARGE_BYTES);
    for (size_t i = 0; i < SMALL_FILES; i++)
        write_pattern(path_in(rig.source, "a/b/%zu", i), i, small_bytes(i));
    if (strcmp(transport, "embedded") != 0)
        start_worker(&rig, address);
    assert_works(warmfs_connect(rig.source, rig.worker ? remote : embedded, &rig.fs));
    return rig;
}

void rig_freeze(const struct rig *rig)
{
    cr_assert_eq(kill(rig->worker, SIGSTOP), 0);
    cr_assert_eq(waitpid(rig->worker, NULL, WUNTRACED), rig->worker);
}

void rig_stop(struct rig *rig)
{
    int status;

    warmfs_disconnect(rig->fs);
    if (!rig->worker)
        return;
    cr_assert(kill(rig->worker, SIGCONT) == 0 && kill(rig->worker, SIGTERM) == 0);
    cr_assert(waitpid(rig->worker, &status, 0) == rig->worker && status == 0);
}
