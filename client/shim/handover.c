/*
 * Gets a mount's key table and arenas from its daemon. What libc makes a point of cancellation is
 * called by number, so that no thread ends here with descriptors open.
 */
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/region.h"
#include "base/unix_socket.h"
#include "client/shim/shim.h"

#define PATIENCE_S 10
#define DESCRIPTORS_MAX (1 + SHIM_ARENAS_MAX)
_Static_assert(DESCRIPTORS_MAX <= ENCLOSED_MAX, "one message holds them");

struct delivery {
    struct shim_handover handover;
    int fds[DESCRIPTORS_MAX];
    size_t fd_count;
};

static bool dial(int line, const struct shim_invitation *invitation)
{
    const struct timeval patience = {PATIENCE_S};
    struct unix_address daemon = unix_address_of(invitation->socket, sizeof invitation->socket);

    return setsockopt(line, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience) == 0 &&
           setsockopt(line, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience) == 0 &&
           TEMP_FAILURE_RETRY(syscall(SYS_connect, line, &daemon.address, daemon.size)) == 0;
}

/* Even if it fails, the descriptors that it has got are in `out`. */
static bool receive(int line, struct delivery *out)
{
    struct msghdr message = {.msg_iov = &(struct iovec){&out->handover, sizeof out->handover},
                             .msg_iovlen = 1};
    union enclosure enclosure;

    enclosure_expect(&message, &enclosure, DESCRIPTORS_MAX);
    long size = TEMP_FAILURE_RETRY(syscall(SYS_recvmsg, line, &message, MSG_CMSG_CLOEXEC));
    return size > 0 && enclosure_get(&message, out->fds, &out->fd_count) &&
           size == sizeof out->handover && out->fd_count > 0 &&
           out->fd_count - 1 == out->handover.arena_count;
}

/*
 * Maps all of it for reading, and lets the bytes from `write_from` to `write_end` be written. It
 * starts at a huge page, and is not committed even for a program that locks all its memory.
 */
static bool map(int fd, uint64_t write_from, uint64_t write_end, struct mapping *out)
{
    struct statfs filesystem;
    struct stat status;

    if (fstat(fd, &status) < 0 || fstatfs(fd, &filesystem) < 0 ||
        !region_keeps_its_size(fcntl(fd, F_GET_SEALS), status.st_mode) ||
        write_end > (uint64_t)status.st_size)
        return false;
    size_t page_bytes = (size_t)filesystem.f_bsize;
    size_t size = round_up((uint64_t)status.st_size, page_bytes);
    uint8_t *base = region_map_aligned(fd, size, page_bytes, PROT_NONE);
    if (base == MAP_FAILED)
        return false;
    *out = (struct mapping){base, size};
    (void)munlock(base, size);
    (void)madvise(base, size, MADV_HUGEPAGE);
    (void)madvise(base, size, MADV_DONTDUMP);
    write_from = round_down(write_from, page_bytes);
    return mprotect(base, size, PROT_READ) == 0 &&
           mprotect(base + write_from, round_up(write_end, page_bytes) - write_from,
                    PROT_READ | PROT_WRITE) == 0;
}

static bool map_table(int fd, struct holdings *holdings)
{
    if (!map(fd, 0, 0, &holdings->table))
        return false;
    const struct key_table_layout *table = holdings_table(holdings);

    holdings->slot_count = table->slot_count;
    return table->version == SHIM_VERSION && holdings->slot_count > 0 &&
           holdings->slot_count <= (holdings->table.size - sizeof *table) / sizeof *table->slots;
}

/* One of another version is passed over, and its blocks are misses. */
static bool map_arena(int fd, const struct roster_plan *plan, struct holdings *holdings)
{
    if (plan->version != ROSTER_VERSION)
        return true;
    struct local_arena *arena = &holdings->arenas[holdings->arena_count++];

    *arena = (struct local_arena){.plan = *plan};
    return roster_plan_is_sound(plan) &&
           map(fd, plan->marks_offset, plan->seats_offset, &arena->memory);
}

static bool map_all(const struct delivery *delivery, struct holdings *holdings)
{
    bool is_mapped = map_table(delivery->fds[0], holdings);

    holdings->arenas_mark = delivery->handover.arenas_mark;
    for (size_t i = 0; is_mapped && i < delivery->handover.arena_count; i++)
        is_mapped = map_arena(delivery->fds[1 + i], &delivery->handover.plans[i], holdings);
    return is_mapped;
}

/* Under `ulimit -v`, an arena would take room that the program is counting on. */
static bool has_address_space(void)
{
    struct rlimit limit;

    return getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur == RLIM_INFINITY;
}

bool holdings_fetch(int fd, struct holdings *out)
{
    struct shim_invitation invitation = {0};
    struct delivery delivery = {0};

    if (!has_address_space() || ioctl(fd, SHIM_IOCTL, &invitation) < 0 ||
        invitation.version != SHIM_VERSION)
        return false;
    int line = (int)syscall(SYS_socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (line < 0)
        return false;
    bool is_fetched =
        dial(line, &invitation) && receive(line, &delivery) &&
        memcmp(delivery.handover.token, invitation.token, sizeof invitation.token) == 0 &&
        map_all(&delivery, out);
    (void)syscall(SYS_close, line);
    for (size_t i = 0; i < delivery.fd_count; i++)
        (void)syscall(SYS_close, delivery.fds[i]);
    if (!is_fetched)
        holdings_unmap(out);
    return is_fetched;
}

static void unmap(const struct mapping *mapping)
{
    if (mapping->base)
        (void)munmap(mapping->base, mapping->size);
}

void holdings_unmap(struct holdings *holdings)
{
    unmap(&holdings->table);
    for (size_t i = 0; i < holdings->arena_count; i++)
        unmap(&holdings->arenas[i].memory);
    *holdings = (struct holdings){0};
}
