#include "cli/run_notice.h"

#include <elf.h>
#include <link.h>
#include <mntent.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/run_program.h"
#include "fs/control.h"

#define ANSWERS_WAIT_S 2
#define REMARK_SEPARATOR "; "

/* The loader itself has no interpreter either, but it has a name among the dynamic entries. */
static bool has_own_name(int fd, const ElfW(Phdr) * dynamic)
{
    ElfW(Dyn) entry;

    for (size_t at = 0; at < dynamic->p_filesz; at += sizeof entry) {
        if (pread(fd, &entry, sizeof entry, (off_t)(dynamic->p_offset + at)) != sizeof entry)
            break;
        if (entry.d_tag == DT_SONAME)
            return true;
    }
    return false;
}

static bool is_static(const char *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ElfW(Ehdr) head;
    ElfW(Phdr) segment;

    if (fd < 0)
        return false;
    bool verdict = read(fd, &head, sizeof head) == sizeof head &&
                   memcmp(head.e_ident, ELFMAG, SELFMAG) == 0 && head.e_phentsize == sizeof segment;
    for (size_t i = 0; verdict && i < head.e_phnum; i++)
        verdict = pread(fd, &segment, sizeof segment, (off_t)(head.e_phoff + i * sizeof segment)) ==
                      sizeof segment &&
                  segment.p_type != PT_INTERP &&
                  !(segment.p_type == PT_DYNAMIC && has_own_name(fd, &segment));
    close(fd);
    return verdict;
}

bool notice_program(const char *program)
{
    char path[PATH_MAX];
    struct stat status;

    if (!program_find(program, path, &status))
        return false;
    if (((status.st_mode & S_ISUID) && status.st_uid != getuid()) ||
        ((status.st_mode & S_ISGID) && status.st_gid != getgid()))
        say("%s reads through plain FUSE: it is a set-id program", path);
    else if (is_static(path))
        say("%s reads through plain FUSE: it is statically linked", path);
    else
        return false;
    return true;
}

/* A fork whose time is limited, and that holds nothing open but `remarks`, as its output. */
static pid_t fork_briefly(int remarks)
{
    pid_t child = fork();
    sigset_t none;

    if (child != 0)
        return child;
    (void)signal(SIGALRM, SIG_DFL);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    alarm(ANSWERS_WAIT_S);
    dup2(remarks, STDOUT_FILENO);
    close(STDIN_FILENO);
    closefrom(STDERR_FILENO);
    return 0;
}

static void start_asking(const char *mount_point)
{
    struct error ignored; /* the job finds out, if it goes there */
    json_t *answer;

    if (fork_briefly(STDOUT_FILENO) != 0)
        return;
    if (control_ask(mount_point, CONTROL_SHIM, &answer, &ignored) == 0 &&
        json_is_false(json_object_get(answer, "served")))
        (void)dprintf(STDOUT_FILENO, REMARK_SEPARATOR "%.400s is read through plain FUSE: %.400s",
                      mount_point, json_string_value(json_object_get(answer, "reason")) ?: "");
    _exit(EXIT_DONE);
}

static _Noreturn void ask_all(const struct strings *mount_points)
{
    for (size_t i = 0; i < mount_points->count; i++)
        start_asking(mount_points->items[i]);
    while (wait(NULL) > 0)
        continue;
    _exit(EXIT_DONE);
}

/*
 * No signal frees a process whose question a daemon has taken. So the askers are grandchildren:
 * their parent can always be waited for, and the job inherits no child that it does not know.
 */
static void ask_and_tell(const struct strings *mount_points)
{
    char remarks[2000];
    int ends[2];

    if (mount_points->count == 0 || pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0)
        return;
    pid_t child = fork_briefly(ends[1]);
    if (child == 0)
        ask_all(mount_points);
    if (child > 0)
        (void)waitpid(child, NULL, 0);
    ssize_t length = read(ends[0], remarks, sizeof remarks - 1);
    close(ends[0]);
    close(ends[1]);
    if (length > 0) {
        remarks[length] = '\0';
        say("%s", remarks + strlen(REMARK_SEPARATOR));
    }
}

void notice_mounts(const struct strings *own)
{
    FILE *table = geteuid() == 0 ? NULL : setmntent("/proc/self/mounts", "re");
    struct strings visible = {0};
    char strings[4 * PATH_MAX];
    struct error ignored; /* that mount is left out */
    struct mntent mount;

    while (table && getmntent_r(table, &mount, strings, sizeof strings))
        if (strcmp(mount.mnt_type, "fuse.warmfs") == 0)
            (void)strings_add(&visible, &ignored, "%s", mount.mnt_dir);
    if (table)
        endmntent(table);
    ask_and_tell(table ? &visible : own);
    strings_free(&visible);
}
