/*
 * The mounts that this process has mapped. Each place is guarded by one word, a count of its users
 * with a bit that lets more in:
 *
 *     0, free --> 1, being filled --> OPEN | users --> users, shut --> 0, by the last to leave
 *
 * Nobody ever waits for another: two threads that meet a new mount both attach. A count that is
 * never given back, after a fork or a longjmp, only keeps a mapping.
 */
#include <time.h>

#include "client/shim/shim.h"

#define ATTACHMENTS_MAX 32
#define REFUSALS_MAX 64
#define RETRY_MS 1000

#define OPEN (UINT64_C(1) << 63)

struct attachment {
    _Alignas(64) _Atomic uint64_t users;
    _Alignas(64) _Atomic uint64_t device, number;
    struct holdings holdings;
};

static struct attachment attachments[ATTACHMENTS_MAX];

/* By device. Two that share one only put each other off. */
static _Atomic int64_t retry_at_ms[REFUSALS_MAX];

static bool enter(struct attachment *attachment)
{
    for (uint64_t users = attachment->users; users & OPEN;)
        if (atomic_compare_exchange_weak(&attachment->users, &users, users + 1))
            return true;
    return false;
}

static void leave(struct attachment *attachment)
{
    for (uint64_t users = attachment->users; users != 1;)
        if (atomic_compare_exchange_weak(&attachment->users, &users, users - 1))
            return;
    holdings_unmap(&attachment->holdings);
    attachment->users = 0;
}

static bool is_of(const struct attachment *attachment, struct mount_id mount)
{
    return attachment->device == mount.device && attachment->number == mount.number;
}

/* For one who has entered. Shuts it if its daemon has ended, or has other arenas by now. */
static bool stays_open(struct attachment *attachment)
{
    const struct key_table_layout *table = holdings_table(&attachment->holdings);

    if (key_table_is_served(table) && table->arenas_mark == attachment->holdings.arenas_mark)
        return true;
    attachment->users &= ~OPEN;
    return false;
}

static struct attachment *find(struct mount_id mount)
{
    for (struct attachment *at = attachments; at < attachments + ATTACHMENTS_MAX; at++) {
        if (!is_of(at, mount) || !enter(at))
            continue;
        if (is_of(at, mount) && stays_open(at))
            return at;
        leave(at);
    }
    return NULL;
}

/* It first gives up all that are out of date, and so the memory of workers that have gone. */
static struct attachment *take_a_place(void)
{
    struct attachment *taken = NULL;

    for (struct attachment *at = attachments; at < attachments + ATTACHMENTS_MAX; at++) {
        if (enter(at)) {
            (void)stays_open(at);
            leave(at);
        }
        if (!taken && atomic_compare_exchange_strong(&at->users, &(uint64_t){0}, 1))
            taken = at;
    }
    return taken;
}

static struct attachment *attach(struct mount_id mount, int fd)
{
    struct attachment *attachment = take_a_place();

    if (!attachment)
        return NULL;
    bool is_fetched = holdings_fetch(fd, &attachment->holdings);
    struct attachment *earlier = find(mount);
    if (earlier || !is_fetched) {
        leave(attachment);
        return earlier;
    }
    attachment->device = mount.device;
    attachment->number = mount.number;
    attachment->users |= OPEN;
    return attachment;
}

static int64_t now_ms(void)
{
    struct timespec now;

    (void)clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

const struct holdings *attachment_enter(struct mount_id mount, int fd)
{
    _Atomic int64_t *retry_ms = &retry_at_ms[mount.device % REFUSALS_MAX];
    struct attachment *attachment = find(mount);

    if (!attachment && now_ms() >= *retry_ms && !(attachment = attach(mount, fd)))
        *retry_ms = now_ms() + RETRY_MS;
    return attachment ? &attachment->holdings : NULL;
}

void attachment_leave(const struct holdings *holdings)
{
    leave(CONTAINER_OF(holdings, struct attachment, holdings));
}
