#include "tests/library/rig.h"

#include <signal.h>
#include <sys/wait.h>

#include "tests/support/worker_process.h"

struct rig rig_start(const char *transport)
{
    struct rig rig = {temp_folder()};
    char address[WORKER_ADDRESS_BYTES];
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
        rig.worker = worker_process_start(rig.source, "127.0.0.1", "8M", address);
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
