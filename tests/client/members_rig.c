#include "tests/client/members_rig.h"

#include <dirent.h>
#include <fcntl.h>
#include <net/if.h>
#include <sched.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <unistd.h>

#include "client/hostlist.h"

#define STOP_MS_MAX 6000 /* the second for which a stop waits, and a stall */

static void on_change(void *owner, const struct member *list, size_t count)
{
    struct node *node = owner;
    struct member *copy = calloc(count + 1, sizeof *copy);

    if (!copy)
        abort();
    memcpy(copy, list, count * sizeof *copy);
    pthread_mutex_lock(&node->lock);
    free(node->list);
    node->list = copy;
    node->count = count;
    node->changes++;
    pthread_mutex_unlock(&node->lock);
}

static void forget(struct node *node)
{
    free(node->list);
    node->list = NULL;
    node->count = 0;
    node->changes = 0;
}

int node_try_start(struct node *node, struct error *err)
{
    const struct members_config config = {
        .settings = &node->settings,
        .working_dir = node->working_dir,
        .advertised = node->advertised ? &node->address : NULL,
        .worker_id = node->worker_id,
        .changed = on_change,
        .owner = node,
    };

    cr_assert(!node->advertised || hostlist_is_numeric(node->advertised, &node->address));
    int rc = members_start(&config, &node->members, err);
    if (rc < 0)
        forget(node);
    return rc;
}

void node_start(struct node *node)
{
    struct error err;

    assert_ok(node_try_start(node, &err), err);
}

void node_stop(struct node *node)
{
    const int64_t began_ms = clock_true_ms();

    members_stop(node->members);
    forget(node);
    cr_assert_lt(clock_true_ms() - began_ms, STOP_MS_MAX);
}

bool node_sees(struct node *node, const char *names)
{
    char seen[1024] = "";
    size_t used = 0;

    pthread_mutex_lock(&node->lock);
    for (size_t i = 0; i < node->count && used < sizeof seen; i++)
        used +=
            (size_t)snprintf(seen + used, sizeof seen - used, i ? " %s" : "%s", node->list[i].name);
    pthread_mutex_unlock(&node->lock);
    return strcmp(seen, names) == 0;
}

bool node_resolves(struct node *node, const char *name, const char *address)
{
    bool matches = false;

    pthread_mutex_lock(&node->lock);
    for (size_t i = 0; i < node->count; i++) {
        const struct addresses *found = &node->list[i].addresses;

        if (strcmp(node->list[i].name, name) == 0)
            matches = found->count ? strcmp(address_format(found->items).text, address) == 0
                                   : *address == '\0';
    }
    pthread_mutex_unlock(&node->lock);
    return matches;
}

size_t node_count_resolved(struct node *node)
{
    size_t count = 0;

    pthread_mutex_lock(&node->lock);
    for (size_t i = 0; i < node->count; i++)
        count += node->list[i].addresses.count > 0;
    pthread_mutex_unlock(&node->lock);
    return count;
}

unsigned node_changes(struct node *node)
{
    pthread_mutex_lock(&node->lock);
    unsigned changes = node->changes;
    pthread_mutex_unlock(&node->lock);
    return changes;
}

bool node_has_trouble(struct node *node, const char *words)
{
    struct error err;

    return members_trouble(node->members, &err) < 0 ? words && strstr(err.text, words) : !words;
}

static bool is_named(const char *thread, const char *name)
{
    char text[64];

    (void)snprintf(text, sizeof text, "/proc/self/task/%.20s/comm", thread);
    int fd = open(text, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    ssize_t size = read(fd, text, sizeof text);
    close(fd);
    return size >= (ssize_t)strlen(name) && memcmp(text, name, strlen(name)) == 0;
}

int count_threads(const char *name)
{
    DIR *tasks = opendir("/proc/self/task");
    int count = 0;

    cr_assert_not_null(tasks);
    for (const struct dirent *entry; (entry = readdir(tasks));)
        count += entry->d_name[0] != '.' && is_named(entry->d_name, name);
    closedir(tasks);
    return count;
}

static void cover(const char *path, const char *text)
{
    const char *ours = path_in(temp_folder(), "cover");

    write_text(ours, text);
    if (mount(ours, path, NULL, MS_BIND, NULL) < 0)
        skip_unavailable("the resolver's files in /etc cannot be covered with the test's own");
}

void enter_private_network(void)
{
    struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP};

    if (unshare(CLONE_NEWNS | CLONE_NEWNET) < 0 ||
        mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
        skip_unavailable("it needs namespaces of its own; run it as root or under unshare -r");
    cover("/etc/nsswitch.conf", "hosts: dns\n");
    cover("/etc/resolv.conf", "nameserver 127.0.0.1\nsearch .\noptions timeout:30 attempts:5\n");
    /* nscd would ask the machine's name server on the test's behalf. */
    cr_assert(mount("none", "/var/run/nscd", "tmpfs", 0, NULL) == 0 || errno == ENOENT);
    int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    cr_assert_eq(ioctl(fd, SIOCSIFFLAGS, &loopback), 0);
    close(fd);
}
