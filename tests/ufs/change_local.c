/* What holds for changes to a directory alone. Seccomp stands in for filesystems that differ. */
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "tests/ufs/writing.h"

static struct store store;
static struct staged staged;
static struct error err;

static void start(void)
{
    store_create_with(&store, STORE_LOCAL, "--rw", SMALL_PARTS, NULL);
}

static const char *at(const char *name)
{
    return path_in(store.folder, "%s", name);
}

static struct stat status_of(const char *name)
{
    struct stat status;

    cr_assert_eq(lstat(at(name), &status), 0, "%s", name);
    return status;
}

static int publish(const char *name, const struct attributes *attributes)
{
    staged_open(&staged, &store, name);
    staged_write(&staged, 2, 0, 10);
    int rc = staged_publish(&staged, attributes, &err);
    staged_close(&staged);
    return rc;
}

static int move_file(const char *from, const char *to)
{
    return store_move(&store, from, to, store_version(&store, from), &(struct moving){0}, &err);
}

/* For this test's process, and calls whose third argument has all of `flags`. */
static int filter_call(unsigned number, unsigned flags, unsigned action)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 4),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
        BPF_STMT(BPF_ALU | BPF_AND | BPF_K, flags),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, flags, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, action),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    const struct sock_fprog program = {ARRAY_SIZE(steps), steps};
    unsigned options = SECCOMP_FILTER_FLAG_TSYNC | SECCOMP_FILTER_FLAG_TSYNC_ESRCH |
                       (action == SECCOMP_RET_USER_NOTIF ? SECCOMP_FILTER_FLAG_NEW_LISTENER : 0);

    (void)prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    int result = (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, options, &program);
    if (result < 0)
        skip_unavailable("the kernel has no seccomp filters");
    return result;
}

static void fail_call(unsigned number, unsigned flags, unsigned code)
{
    filter_call(number, flags, SECCOMP_RET_ERRNO | code);
}

/* Until the descriptor that it returns is closed; from then on the call fails with ENOSYS. */
static int hang_call(unsigned number)
{
    return filter_call(number, 0, SECCOMP_RET_USER_NOTIF);
}

static void act_as_nfs(void)
{
    fail_call(SYS_openat, O_TMPFILE, EOPNOTSUPP);
    fail_call(SYS_copy_file_range, 0, EXDEV);
}

Test(change_local, a_temporary_with_a_name_is_hidden_and_does_not_stay)
{
    struct found found[2];

    start();
    act_as_nfs();
    staged_open(&staged, &store, "file");
    staged_write(&staged, 2, 0, PART + 1);
    wait_until(staged_bytes_sent(&staged) >= PART);
    cr_assert(store_unfinished(&store, "file") == 1 && store_list(&store, "", found, 2, &err) == 1);
    staged_finish(&staged);

    staged_open(&staged, &store, "abandoned");
    staged_write(&staged, 2, 0, PART + 1);
    wait_until(store_unfinished(&store, "abandoned") == 1);
    staged_close(&staged);
    assert_error(
        ufs_check_name(store.ufs, store_path(&store, ".warmfs-upload-0123456789abcdef"), &err), err,
        -EPERM, "kept");
    store_finish(&store);
}

Test(change_local, the_journal_clears_a_temporary_that_was_left)
{
    struct store later = {0};

    start();
    act_as_nfs();
    staged_open(&staged, &store, "file");
    staged_write(&staged, 2, 0, PART + 1);
    wait_until(staged_bytes_sent(&staged) >= PART);
    ufs_engine_stop(store.engine);
    upload_free(staged.upload);
    cr_assert_eq(store_unfinished(&store, "file"), 1);

    assert_ok(store_open(&later, store.folder, "--rw", SMALL_PARTS, &err), err);
    assert_ok(upload_abort_left(later.ufs, staged.journal, &err), err);
    cr_assert(store_unfinished(&store, "file") == 0 && access(staged.journal, F_OK) < 0);
    store_finish(&later);
    store_finish(&store);
}

Test(change_local, a_full_disk_or_a_failed_sync_leaves_the_old_file)
{
    start();
    fail_call(SYS_fsync, 0, EIO);
    assert_error(publish("first", NO_ATTRIBUTES), err, -EIO, "first");
    fail_call(SYS_copy_file_range, 0, ENOSPC);
    staged_open(&staged, &store, "first");
    staged_write(&staged, 2, 0, 3 * PART);
    assert_error(staged_publish(&staged, NO_ATTRIBUTES, &err), err, -ENOSPC, "No space");
    staged_close(&staged);
    cr_assert(store_holds(&store, "first", 1, 1));
    store_finish(&store);
}

#define DEADLINE_MS (4 * WAIT_LIMIT_MS)

static void *skip_once_it_hangs(void *hang)
{
    if (poll(&(struct pollfd){*(int *)hang, POLLIN}, 1, WAIT_LIMIT_MS) == 1)
        clock_skip_ms(DEADLINE_MS);
    return NULL;
}

Test(change_local, a_publish_that_hangs_fails_and_is_not_carried_out_later)
{
    const struct ufs_limits limits = {.deadline_ms = DEADLINE_MS};
    pthread_t skipper;

    store_create_with(&store, STORE_LOCAL, "--rw", limits, NULL);
    int hang = hang_call(SYS_fchownat);
    assert_ok(thread_start(&skipper, "skipper", skip_once_it_hangs, &hang, &err), err);
    staged_open(&staged, &store, "first");
    staged_write(&staged, 2, 0, 10);
    assert_error(staged_publish(&staged, NO_ATTRIBUTES, &err), err, -EIO, "may be hung");
    pthread_join(skipper, NULL);
    close(hang); /* an owner that cannot be given would not stop it */
    wait_until(count_descriptors(store.folder) == 2); /* the temporary's, and its folder's */
    staged_close(&staged);
    cr_assert(store_holds(&store, "first", 1, 1));
    store_finish(&store);
}

Test(change_local, a_file_goes_to_the_folder_that_has_the_path_by_then)
{
    start();
    cr_assert_eq(mkdir(at("folder"), 0755), 0);
    staged_open(&staged, &store, "folder/file");
    staged_write(&staged, 2, 0, PART + 1);
    wait_until(staged_bytes_sent(&staged) >= PART);
    cr_assert(rmdir(at("folder")) == 0 && mkdir(at("folder"), 0755) == 0);
    staged_finish(&staged);
    store_finish(&store);
}

Test(change_local, a_large_hole_takes_no_room)
{
    start();
    staged_open(&staged, &store, "file");
    staged_write(&staged, 2, 8 * PART, 1);
    staged_finish(&staged);
    cr_assert_lt(status_of("file").st_blocks * 512, (off_t)PART);
    store_finish(&store);
}

Test(change_local, attributes_are_given_or_else_inherited_and_never_set_id)
{
    const struct attributes given = {ATTRIBUTE_MODE | ATTRIBUTE_UID | ATTRIBUTE_MTIME, 06750, 4321,
                                     0, -1};
    char value[8] = "";

    start();
    assert_ok(publish("file", &given), err);
    struct stat status = status_of("file");
    cr_assert(status.st_mode == (S_IFREG | 0750) && timespec_to_ns(status.st_mtim) == -1);
    cr_assert_eq(status.st_uid, geteuid() == 0 ? 4321 : geteuid());

    bool has_xattrs = setxattr(at("file"), "user.note", "kept", 4, 0) == 0;
    assert_ok(publish("file", NO_ATTRIBUTES), err);
    cr_assert(status_of("file").st_mode == status.st_mode &&
              status_of("file").st_uid == status.st_uid);
    (void)getxattr(at("file"), "user.note", value, sizeof value - 1);
    cr_assert_str_eq(value, has_xattrs ? "kept" : "");

    cr_assert_eq(chmod(store.folder, 02755), 0);
    assert_ok(
        ufs_make_directory(store.ufs, store_path(&store, "folder"), &given, &staged.stored, &err),
        err);
    cr_assert_eq(status_of("folder").st_mode, S_IFDIR | S_ISGID | 0750);
    cr_assert_str_eq(staged.stored.entry.version, store_version(&store, "folder"));
    store_finish(&store);
}

Test(change_local, attributes_change_only_on_the_version_named)
{
    const struct attributes given = {ATTRIBUTE_MODE | ATTRIBUTE_MTIME, 0400, .mtime_ns = 5};
    struct stored stored;

    start();
    const char *path = store_path(&store, "first");
    char *settled = (char *)store_version(&store, "first");
    *strchr(settled, '~') = '\0';
    assert_ok(ufs_set_attributes(store.ufs, path, settled, &given, &stored, &err), err);
    cr_assert_str_eq(stored.entry.version, store_version(&store, "first"));
    cr_assert(status_of("first").st_mode == (S_IFREG | 0400) && stored.entry.mtime_ns == 5);
    assert_error(ufs_set_attributes(store.ufs, path, settled, &given, &stored, &err), err, -ESTALE,
                 "changed");
    assert_ok(ufs_set_attributes(store.ufs, store_path(&store, ""), NULL,
                                 &(struct attributes){ATTRIBUTE_MODE, 0711}, &stored, &err),
              err);
    cr_assert_eq(status_of(".").st_mode, S_IFDIR | 0711);
    store_finish(&store);
}

Test(change_local, a_publish_follows_a_link_and_other_changes_act_on_it)
{
    start();
    cr_assert(mkdir(at("folder"), 0755) == 0 && symlink("first", at("link")) == 0 &&
              symlink(at("folder"), at("way")) == 0);
    assert_ok(publish("link", NO_ATTRIBUTES), err);
    assert_ok(publish("way/file", NO_ATTRIBUTES), err);
    cr_assert(store_holds(&store, "first", 2, 10) && store_holds(&store, "folder/file", 2, 10));

    assert_error(move_file("link", "folder/link"), err, -EXDEV, "relative link");
    assert_ok(move_file("link", "moved"), err);
    cr_assert(S_ISLNK(status_of("moved").st_mode));
    assert_ok(ufs_remove_file(store.ufs, store_path(&store, "moved"), &err), err);
    assert_error(ufs_remove_directory(store.ufs, store_path(&store, "way"), &err), err, -ENOTEMPTY,
                 "way");
    store_remove(&store, "folder/file");
    assert_ok(ufs_remove_directory(store.ufs, store_path(&store, "way"), &err), err);
    cr_assert(store_has(&store, "first") && store_has(&store, "folder") &&
              !store_has(&store, "way"));
    store_finish(&store);
}

Test(change_local, a_move_onto_another_name_of_the_same_file_keeps_the_file)
{
    start();
    cr_assert(symlink("first", at("soft")) == 0 && link(at("first"), at("hard")) == 0 &&
              symlink(".", at("here")) == 0);
    assert_ok(move_file("first", "here/first"), err);
    assert_ok(move_file("soft", "first"), err);
    assert_ok(move_file("hard", "first"), err);
    cr_assert(store_holds(&store, "first", 1, 1) && !store_has(&store, "soft") &&
              !store_has(&store, "hard"));
    store_finish(&store);
}

Test(change_local, nothing_is_written_through_a_link_that_leads_out)
{
    const char *allowed = temp_folder(), *other = temp_folder();

    write_pattern(path_in(allowed, "file"), 1, 1);
    store_create_with(&store, STORE_LOCAL, "--rw", SMALL_PARTS, NULL);
    store_finish(&store);
    const struct strings flags = {
        (char *[]){"--rw", (char *)path_in("--allow-links-into=", "%s", allowed + 1)}, 2};
    store.sources = (struct sources){0};
    assert_ok(sources_add(&store.sources, NULL, store.folder, &flags, &err), err);
    assert_ok(ufs_engine_start(&SMALL_PARTS, &store.engine, &err), err);
    assert_ok(ufs_open(store.engine, store.sources.items, &store.ufs, &err), err);
    cr_assert(symlink(allowed, at("allowed")) == 0 && symlink("allowed/file", at("link")) == 0 &&
              symlink(other, at("other")) == 0 && mkfifo(at("pipe"), 0600) == 0);

    assert_error(publish("link", NO_ATTRIBUTES), err, -EROFS, "--allow-links-into");
    assert_error(publish("allowed/new", NO_ATTRIBUTES), err, -EROFS, "--allow-links-into");
    assert_error(ufs_remove_file(store.ufs, store_path(&store, "allowed/file"), &err), err, -EROFS,
                 "");
    assert_error(move_file("first", "allowed/file"), err, -EROFS, "");
    assert_error(publish("other/new", NO_ATTRIBUTES), err, -ENOENT, "leads out");
    assert_error(publish("other", NO_ATTRIBUTES), err, -EEXIST, "does not show");
    assert_error(publish("pipe", NO_ATTRIBUTES), err, -EEXIST, "does not show");
    cr_assert(store_holds(&store, "allowed/file", 1, 1) && rmdir(other) == 0);
    store_finish(&store);
}
