/* Both ends are one program, so a workload and its result cross the line as they lie in memory. */
#include "bench/layers/shim_reader.h"

#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench/interrupt.h"
#include "cli/command.h"

#define INTERRUPT_POLL_MS 100

static bool send_whole(int line, const void *bytes, size_t size)
{
    return send(line, bytes, size, MSG_NOSIGNAL) == (ssize_t)size;
}

static bool receive_whole(int line, void *bytes, size_t size)
{
    return recv(line, bytes, size, MSG_WAITALL) == (ssize_t)size;
}

int shim_reader_start(struct shim_reader *reader, const struct own_mount *mount, const char *files,
                      struct error *err)
{
    const char *const args[] = {SHIM_READER_WORD, files, mount->point, NULL};
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return error_sys(err, -errno, "cannot make a socket for the reader");
    *reader = (struct shim_reader){mount, 0, ends[0]};
    int rc = own_mount_run_self(mount, args, ends[1], &reader->pid, err);
    close(ends[1]);
    return rc;
}

int shim_reader_run(const struct shim_reader *reader, const struct workload *workload,
                    struct workload_result *out, struct error *err)
{
    char cause[sizeof err->text];

    if (send_whole(reader->line, workload, sizeof *workload)) {
        while (poll(&(struct pollfd){reader->line, POLLIN}, 1, INTERRUPT_POLL_MS) <= 0)
            if (interrupt_check(err) < 0)
                return err->code;
        if (receive_whole(reader->line, out, sizeof *out))
            return 0;
    }
    own_mount_last_error(reader->mount, cause, sizeof cause);
    return error_set(err, -EIO, "%s", *cause ? cause : "the reader has ended");
}

void shim_reader_stop(struct shim_reader *reader)
{
    if (!reader->mount)
        return;
    close(reader->line);
    if (reader->pid > 0 && interrupt_pending())
        kill(reader->pid, SIGKILL);
    if (reader->pid > 0)
        (void)waitpid(reader->pid, NULL, 0);
    *reader = (struct shim_reader){0};
}

int shim_reader_serve(char *const *args)
{
    static struct workload_result result; /* its histogram is large */
    struct folder_medium folder = {0};
    struct snapshot tree = {0};
    struct workload workload;
    struct error err;

    if (!args[0] || !args[1])
        return misused(SHIM_READER_WORD " is for fsbench layers");
    int rc = snapshot_take(&tree, args[0], &err);
    if (rc == 0)
        rc = folder_medium_open(&folder, &tree, args[1], &err);
    while (rc == 0 && receive_whole(STDIN_FILENO, &workload, sizeof workload)) {
        workload.tree = &tree;
        rc = workload_run(&workload, &folder.medium, &result, &err);
        if (rc == 0 && !send_whole(STDIN_FILENO, &result, sizeof result))
            break;
    }
    folder_medium_close(&folder);
    snapshot_free(&tree);
    return rc < 0 ? fail(&err) : EXIT_DONE;
}
