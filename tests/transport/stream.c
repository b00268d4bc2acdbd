/* What only a link over a Unix socket can meet. */
#include "transport/stream.h"

#include <sys/resource.h>
#include <unistd.h>

#include "base/unix_socket.h"
#include "tests/support/support.h"

static struct {
    struct loop *loop;
    int ends[2];
    struct latch is_down;
    struct error error;
} mount;

static void on_down(struct link *link)
{
    mount.error = link->error;
    link_free(link);
    latch_open(&mount.is_down);
}

static void open_link(void *unused)
{
    static const struct link_events events = {.down = on_down};
    struct stream *stream;

    if (stream_create(mount.ends[0], TRANSPORT_SHM, mount.loop, &stream, &mount.error) == 0)
        stream->link.events = &events;
}

Test(stream, a_mount_that_has_no_descriptor_for_the_arena_does_not_blame_the_worker)
{
    struct msghdr message = {.msg_iov = &(struct iovec){"", 1}, .msg_iovlen = 1};
    union enclosure enclosure;
    struct rlimit usual;

    mount.is_down = LATCH_INIT;
    cr_assert_eq(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, mount.ends), 0);
    assert_ok(loop_start("mount", &mount.loop, &mount.error), mount.error);
    loop_call(mount.loop, open_link, NULL);
    assert_ok(mount.error.code, mount.error);
    enclosure_put(&message, &enclosure, &(int){STDERR_FILENO}, 1);

    /* Below every descriptor that is free, and not so low that Criterion could not poll. */
    int lowest_free = dup(STDERR_FILENO);
    close(lowest_free);
    cr_assert_eq(getrlimit(RLIMIT_NOFILE, &usual), 0);
    cr_assert_eq(setrlimit(RLIMIT_NOFILE, &(struct rlimit){(rlim_t)lowest_free, usual.rlim_max}),
                 0);
    bool has_ended =
        sendmsg(mount.ends[1], &message, 0) == 1 && latch_wait_ms(&mount.is_down, WAIT_LIMIT_MS);
    cr_assert_eq(setrlimit(RLIMIT_NOFILE, &usual), 0);

    cr_assert(has_ended);
    assert_error(mount.error.code, mount.error, -EMFILE, "too many files open");
    loop_stop(mount.loop);
    close(mount.ends[1]);
}
