#include "tests/support/worker_process.h"

#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "tests/support/support.h"

#define ANNOUNCEMENT "listening on "

static bool find_address(const char *log, char address[WORKER_ADDRESS_BYTES])
{
    struct error err;
    char *text;

    assert_ok(text_read_file(log, MIB, &text, &err), err);
    const char *found = strstr(text, ANNOUNCEMENT);
    if (found) {
        found += strlen(ANNOUNCEMENT);
        (void)snprintf(address, WORKER_ADDRESS_BYTES, "%.*s", (int)strcspn(found, " "), found);
    }
    free(text);
    return found;
}

pid_t worker_process_start(const char *source, const char *host, const char *cache_size,
                           char address[WORKER_ADDRESS_BYTES])
{
    const char *log = path_in(temp_folder(), "log");
    const char *program = path_in(require_env("WARMFS_TEST_BIN"), "warmfs");
    char listen[WORKER_ADDRESS_BYTES];
    const char *args[] = {"setpriv",      "--pdeathsig", "KILL",        program,       "worker",
                          "--source",     source,        "--listen",    listen,        "--no-auth",
                          "--cache-size", cache_size,    "--state-dir", temp_folder(), NULL};
    posix_spawn_file_actions_t actions;
    pid_t worker;

    (void)snprintf(listen, sizeof listen, "%s:0", host);
    write_text(log, "");
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log, O_WRONLY, 0);
    cr_assert_eq(posix_spawnp(&worker, args[0], &actions, NULL, (char *const *)args, environ), 0);
    posix_spawn_file_actions_destroy(&actions);
    wait_until(find_address(log, address));
    return worker;
}
