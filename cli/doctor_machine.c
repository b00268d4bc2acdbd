#include "cli/doctor_machine.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/sysfs.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/run_program.h"
#include "fs/mount_point.h"
#include "transport/pool.h"
#include "transport/rdma_memory.h"

#define HUGE_PAGES "/sys/kernel/mm/transparent_hugepage"
#define MEMLOCK_CURE \
    "ulimit -l unlimited; LimitMEMLOCK=infinity in a unit; --ulimit memlock=-1 for Docker"

static bool may_mount_alone(void)
{
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};

    return syscall(SYS_capget, &(struct __user_cap_header_struct){_LINUX_CAPABILITY_VERSION_3},
                   sets) == 0 &&
           (sets[CAP_TO_INDEX(CAP_SYS_ADMIN)].effective & CAP_TO_MASK(CAP_SYS_ADMIN));
}

static bool becomes_root(const char *program, const struct stat *status)
{
    struct statvfs filesystem;

    return (status->st_mode & S_ISUID) && status->st_uid == 0 &&
           statvfs(program, &filesystem) == 0 && !(filesystem.f_flag & ST_NOSUID) &&
           prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) != 1 &&
           prctl(PR_CAPBSET_READ, CAP_SYS_ADMIN, 0, 0, 0) != 0;
}

static bool users_may_allow_others(void)
{
    struct error err;
    bool is_allowed = false;
    char *text;

    if (text_read_file(sysfs_path("/etc/fuse.conf").text, MIB, &text, &err) < 0)
        return false;
    for (char *rest = text, *line; !is_allowed && (line = strsep(&rest, "\n"));)
        is_allowed = strcmp(text_trim(strsep(&line, "#")), "user_allow_other") == 0;
    free(text);
    return is_allowed;
}

/* Docker's profile forbids mount() even to root, and no profile's rules can be read from within. */
static void check_confinement(struct check check, const char *right)
{
    char profile[128];

    sysfs_line(profile, sizeof profile, "/proc/self/attr/current");
    if (strstr(profile, " (enforce)"))
        check_unknown(
            check, "try a mount; give a container --security-opt apparmor=unconfined if it fails",
            "/dev/fuse opens, but the AppArmor profile %s may forbid mounting", profile);
    else
        check_pass(check, "/dev/fuse opens, and this user may %s", right);
}

void doctor_check_fuse(const struct settings *settings, struct findings *findings)
{
    const struct check check = {findings, "fuse"};
    char helper[PATH_MAX];
    struct stat status;

    int fd = open(sysfs_path("/dev/fuse").text, O_RDWR | O_CLOEXEC);
    if (fd < 0) {
        int code = errno;
        check_fail(check,
                   code == EACCES ? "have root run chmod 666 /dev/fuse"
                                  : "modprobe fuse, or give the container --device /dev/fuse",
                   "cannot open /dev/fuse: %s", strerror(code));
        return;
    }
    close(fd);
    if (may_mount_alone())
        check_confinement(check, "mount");
    else if (!program_find("fusermount3", helper, &status))
        check_fail(check, "install the package fuse3",
                   "this user needs fusermount3 to mount, and it is not on PATH");
    else if (!becomes_root(helper, &status))
        check_fail(check,
                   "make it setuid root; give a container --cap-add SYS_ADMIN, without "
                   "no-new-privileges",
                   "%s cannot gain the right to mount", helper);
    else if (settings->allow_other && geteuid() != 0 && !users_may_allow_others())
        check_fail(check, "add the line user_allow_other to /etc/fuse.conf",
                   "only root may give --allow-other");
    else if (access("/etc/mtab", F_OK) < 0)
        check_warn(check, MTAB_CURE, "%s can mount, but cannot unmount without /etc/mtab", helper);
    else
        check_confinement(check, phrase("mount by %s", helper).text);
}

/* Before Linux 6.1, shared memory cannot be gathered into huge pages on request. */
static bool kernel_lacks_collapse(void)
{
    char release[72];

    return sysfs_line(release, sizeof release, "/proc/sys/kernel/osrelease") &&
           strverscmp(release, "6.1") < 0;
}

void doctor_check_huge_pages(struct findings *findings)
{
    const struct check check = {findings, "huge-pages"};
    char private[128], shared[128];

    if (!sysfs_line(private, sizeof private, HUGE_PAGES "/enabled") ||
        !sysfs_line(shared, sizeof shared, HUGE_PAGES "/shmem_enabled"))
        check_unknown(check, "use a kernel with CONFIG_TRANSPARENT_HUGEPAGE, and mount /sys",
                      HUGE_PAGES " is not shown");
    else if (strstr(private, "[never]"))
        check_warn(check, "echo madvise >" HUGE_PAGES "/enabled",
                   "transparent huge pages are off, so a cache fills and registers more slowly");
    else if (strstr(shared, "[deny]") || (strstr(shared, "[never]") && kernel_lacks_collapse()))
        check_warn(check, "echo advise >" HUGE_PAGES "/shmem_enabled",
                   "shared memory, which holds a worker's cache, gets no huge pages");
    else
        check_pass(check, "the cache and the buffers can have transparent huge pages");
}

/* A capability that is held only in a user namespace does not lift the limit. */
static bool is_in_user_namespace(void)
{
    char map[64];

    return sysfs_line(map, sizeof map, "/proc/self/uid_map") && !strstr(map, "4294967295");
}

uint64_t doctor_memlock_limit(void)
{
    return rdma_may_pass_memlock() && !is_in_user_namespace() ? UINT64_MAX : rdma_memlock_limit();
}

void doctor_judge_memlock(const struct settings *settings, struct memlock memlock,
                          struct findings *findings)
{
    const struct check check = {findings, "memlock"};
    const uint64_t limit = memlock.limit;
    const unsigned devices = memlock.devices;
    bool is_required = settings->transport == TRANSPORT_RDMA;
    uint64_t share = limit / MAX(devices, 1U);
    uint64_t pinnable = share - share / 4; /* as a pool spares some for the queues */
    uint64_t cache_bytes = settings_have_worker(settings) ? settings->cache_bytes : 0;
    bool holds_buffers = settings->buffer_bytes + (settings->listen ? cache_bytes : 0) <= pinnable;
    struct phrase words = phrase("the limit of %s", units_size(limit).text);

    if (devices > 1)
        words = phrase("the limit of %s, over %u devices,", units_size(limit).text, devices);
    if (limit == UINT64_MAX)
        check_pass(check, "there is no limit");
    else if (devices == 0)
        check_pass(check, "%s does not matter without RDMA", words.text);
    else if (limit <= POOL_BYTES_MIN)
        check_note(check, grade_fail_if(is_required), MEMLOCK_CURE,
                   "%s is too low for any use of RDMA", words.text);
    else if (memlock.pages_on_demand && settings->rdma.paging == RDMA_PAGING_ON)
        check_pass(check, "%s need hold only the queues, under --rdma-on-demand on", words.text);
    else if (cache_bytes < share && holds_buffers)
        check_pass(check, "%s holds what RDMA pins", words.text);
    else if (memlock.pages_on_demand)
        check_warn(check, MEMLOCK_CURE, "%s is too low to pin all, so RDMA waits for page faults",
                   words.text);
    else if (cache_bytes >= share)
        check_note(check, grade_fail_if(is_required && settings->listen && cache_bytes >= limit),
                   MEMLOCK_CURE, "%s is too low for a worker here to pin a --cache-size of %s",
                   words.text, units_size(cache_bytes).text);
    else
        check_warn(check, MEMLOCK_CURE, "%s lets RDMA use only part of a --buffer-size of %s",
                   words.text, units_size(settings->buffer_bytes).text);
}
