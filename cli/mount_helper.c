#include "cli/mount_helper.h"

#include <fcntl.h>
#include <limits.h>
#include <pwd.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/path.h"
#include "cli/command.h"
#include "cli/fstab.h"

#define SYSTEM_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

enum { MOUNT_DONE = 0, MOUNT_MISUSED = 1, MOUNT_SYSTEM_ERROR = 2, MOUNT_FAILED = 32 };

struct request {
    const char *source, *mount_point;
    const char *namespace; /* or NULL */
    struct strings option_lists;
    bool is_sloppy, is_fake, is_verbose;
};

bool mount_helper_is_called(int count, char **words)
{
    /* mount(8) makes a directory's path absolute, and no command has a slash in its name. */
    return (count > 0 && strcmp(path_name(words[0]), MOUNT_HELPER_NAME) == 0) ||
           (count == 5 && strchr(words[1], '/') && strcmp(words[3], "-o") == 0);
}

static int read_request(int count, char **words, struct request *request, struct error *err)
{
    const char **operands[] = {&request->source, &request->mount_point};
    size_t given = 0;

    opterr = 0;
    for (int letter; (letter = getopt(count, words, "-sfnvN:o:t:")) != -1;) {
        request->is_sloppy |= letter == 's';
        request->is_fake |= letter == 'f';
        request->is_verbose |= letter == 'v';
        if (letter == 'N')
            request->namespace = optarg;
        if (letter == 'o' && strings_add(&request->option_lists, err, "%s", optarg) < 0)
            return err->code;
        if (letter == '?' || (letter == 1 && given == ARRAY_SIZE(operands)))
            return error_set(err, -EINVAL, "usage: " MOUNT_HELPER_USAGE);
        if (letter == 1)
            *operands[given++] = optarg;
    }
    return given == ARRAY_SIZE(operands) ? 0
                                         : error_set(err, -EINVAL, "usage: " MOUNT_HELPER_USAGE);
}

static int enter(const char *namespace, struct error *err)
{
    int fd = open(namespace, O_RDONLY | O_CLOEXEC);
    int rc = fd < 0 || setns(fd, CLONE_NEWNS) < 0
                 ? error_sys(err, -errno, "cannot enter the mount namespace %s", namespace)
                 : 0;

    if (fd >= 0)
        close(fd);
    return rc;
}

/* `mount -a` knows what it has mounted by the source as fstab spells it, hence --fsname. */
static int list_words(const struct request *request, struct strings *words, struct error *err)
{
    struct stat status;

    int rc = strings_add(words, err, "warmfs") ?: strings_add(words, err, "mount")
                 ?: strings_add(words, err, "--fsname=%s", request->source);
    for (size_t i = 0; rc == 0 && i < request->option_lists.count; i++)
        rc = fstab_add_flags(words, request->option_lists.items[i], request->is_sloppy, err);
    if (rc < 0 || strings_add(words, err, "--foreground=off") < 0)
        return err->code;

    bool is_sources_file = stat(request->source, &status) == 0 && S_ISREG(status.st_mode);
    return strings_add(words, err, is_sources_file ? "--sources" : "--")
               ?: strings_add(words, err, "%s", request->source)
               ?: strings_add(words, err, "%s", request->mount_point);
}

/* At boot there is neither, and a credential_process or a path with ~ needs them. */
static void complete_environment(void)
{
    const struct passwd *account = getenv("HOME") ? NULL : getpwuid(geteuid());

    if (account)
        (void)setenv("HOME", account->pw_dir, false);
    (void)setenv("PATH", SYSTEM_PATH, false);
}

static void replay(int messages)
{
    char piece[4096];
    ssize_t size;

    for (off_t at = 0; (size = pread(messages, piece, sizeof piece, at)) > 0; at += size)
        (void)fwrite(piece, 1, (size_t)size, stderr);
}

/* It goes by its real path, at which `warmfs restart` looks for the next release. */
static int run_mount(const char *program, char **words, bool is_verbose)
{
    int messages = memfd_create("warmfs-messages", MFD_CLOEXEC);
    int how = 0;

    (void)signal(SIGCHLD, SIG_DFL); /* where it is ignored, no child can be waited for */
    pid_t child = messages < 0 ? -1 : fork();
    if (child == 0) {
        dup2(messages, STDERR_FILENO);
        execv(program, words);
        say("cannot run %s: %s", program, strerror(errno));
        _exit(EXIT_FAILED);
    }
    bool has_run = child > 0 && waitpid(child, &how, 0) == child;
    if (!has_run)
        say("cannot run %s: %s", program, strerror(errno));
    if (how != 0 || is_verbose) /* mount(8) is silent when all is well */
        replay(messages);
    if (messages >= 0)
        close(messages);
    if (WIFSIGNALED(how))
        say("warmfs mount has ended: %s", strsignal(WTERMSIG(how)));
    if (!has_run || how == 0)
        return has_run ? MOUNT_DONE : MOUNT_SYSTEM_ERROR;
    return WIFEXITED(how) && WEXITSTATUS(how) == EXIT_USAGE ? MOUNT_MISUSED : MOUNT_FAILED;
}

static int serve(const struct request *request, struct strings *words, struct error *err)
{
    char program[PATH_MAX];

    if (!realpath("/proc/self/exe", program)) {
        error_sys(err, -errno, "cannot find the program warmfs");
        return MOUNT_SYSTEM_ERROR;
    }
    if (request->namespace && enter(request->namespace, err) < 0)
        return MOUNT_SYSTEM_ERROR;
    if (list_words(request, words, err) < 0)
        return MOUNT_MISUSED;
    err->code = 0;
    complete_environment();
    return request->is_fake ? MOUNT_DONE : run_mount(program, words->items, request->is_verbose);
}

int mount_helper_run(int count, char **words)
{
    struct request request = {0};
    struct strings mount_words = {0};
    struct error err = {0};

    int status = read_request(count, words, &request, &err) < 0
                     ? MOUNT_MISUSED
                     : serve(&request, &mount_words, &err);
    if (err.code < 0)
        say("%s", err.text);
    strings_free(&mount_words);
    strings_free(&request.option_lists);
    return status;
}
