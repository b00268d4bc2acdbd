"""Making, renaming and removing names, and what is refused."""

import ctypes
import errno
import os
import stat

import pytest

from data import drop_page_cache, errno_of, fill, pattern
from harness import BLOCK
from origins import Directory
from writing import assert_holds, assert_stored, await_releases, await_tree

AT_FDCWD, RENAME_NOREPLACE, RENAME_EXCHANGE = -100, 1, 2


def rename_with(flags, old, new):
    if ctypes.CDLL(None, use_errno=True).renameat2(AT_FDCWD, bytes(old), AT_FDCWD, bytes(new),
                                                   flags):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def changes_to(folder):
    """Each kind of change to a folder that holds "file" and "d/"."""
    return [lambda: open(folder / "new", "wb"), lambda: open(folder / "file", "r+b"),
            lambda: os.truncate(folder / "file", 0), lambda: (folder / "file").chmod(0o600),
            lambda: (folder / "file").rename(folder / "new"), (folder / "file").unlink,
            (folder / "new").mkdir, (folder / "d").rmdir]


@pytest.mark.parametrize("state", ["closed", "synced", "unpublished"])
def test_a_temporary_file_is_renamed_over_the_old_one(mount_rw, writable, state):
    writable.put("x", b"old")
    mount = mount_rw(writable)
    with open(mount / "x.tmp", "wb", buffering=0) as file:
        file.write(b"new")
        os.chmod(mount / "x.tmp", 0o600)
        if state != "unpublished":
            os.fsync(file.fileno())
        if state == "closed":
            file.close()
        (mount / "x.tmp").replace(mount / "x")
        assert writable.tree() == {"x": b"old" if state == "unpublished" else b"new"}
        assert (os.listdir(mount.path), (mount / "x").read_bytes()) == (["x"], b"new")
        if state != "closed":
            file.write(b"er")
    assert_holds(mount, writable, {"x": b"new" if state == "closed" else b"newer"})
    assert (mount / "x").stat().st_mode & 0o777 == 0o600


def test_a_directory_is_renamed_with_its_open_files(mount_rw, writable):
    data = pattern(1, BLOCK + 1)
    fill(writable, {"a/read": data, "a/sub/written": b"old", "a-neighbour": b"1", "ab/c": b"2"})
    mount = mount_rw(writable)
    (mount / "a/hollow").mkdir()
    (mount / "b").mkdir()
    with (open(mount / "a/read", "rb") as read, open(mount / "a/sub/written", "ab") as written,
          open(mount / "a/sub/new", "wb", buffering=0) as new):
        new.write(b"before")
        (mount / "a").rename(mount / "b")
        assert read.read() == data
        written.write(b"er")
        new.write(b" and after")
    assert_holds(mount, writable, {
        "b/": None, "b/hollow/": None, "b/sub/": None, "b/read": data, "b/sub/written": b"older",
        "b/sub/new": b"before and after", "a-neighbour": b"1", "ab/": None, "ab/c": b"2"})


@pytest.mark.parametrize("ttl", ["1ms", "forever"])
def test_a_file_keeps_its_inode_through_publish_and_rename(warmfs, mount_rw, writable, ttl):
    mount = mount_rw(writable, "--metadata-ttl", ttl)
    (mount / "d").mkdir()
    with open(mount / "d/a", "wb") as file:
        inode = os.fstat(file.fileno()).st_ino
        file.write(b"data")

    def assert_kept(folder, name):
        await_releases(mount)
        warmfs.run("refresh", mount.path)
        assert {entry.name: entry.inode() for entry in os.scandir(mount / folder)} == {name: inode}
        assert (mount / folder / name).stat().st_ino == inode

    assert_kept("d", "a")
    (mount / "d/a").rename(mount / "d/b")
    assert_kept("d", "b")
    (mount / "d/b").write_bytes(b"other data")
    assert_kept("d", "b")
    (mount / "d").rename(mount / "e")
    assert_kept("e", "b")
    drop_page_cache(mount.path)
    assert (mount / "e/b").read_bytes() == b"other data"


def test_directories_are_made_and_outlast_their_last_file(mount_rw, writable):
    fill(writable, {"unlinked/file": b"1", "moved/file": b"2", "nested/inner/file": b"3"})
    mount = mount_rw(writable, "--metadata-ttl", "1ms")
    (mount / "made").mkdir()
    (mount / "unlinked/file").unlink()
    (mount / "moved/file").rename(mount / "file")
    (mount / "nested/inner/file").unlink()
    (mount / "nested/inner").rmdir()
    folders = dict.fromkeys(["made/", "unlinked/", "moved/", "nested/"])
    assert writable.tree() == folders | {"file": b"2"}
    assert_holds(mount, writable, folders | {"file": b"2"})
    for name in folders:
        (mount / name).rmdir()
    assert writable.tree() == {"file": b"2"}


def test_a_directory_with_a_file_that_only_one_side_knows_is_not_empty(mount_rw, writable):
    mount = mount_rw(writable, "--metadata-ttl", "forever")
    for name in ["ours", "theirs", "other"]:
        (mount / name).mkdir()
        assert os.listdir(mount / name) == []
    writable.put("theirs/file", b"theirs")
    with open(mount / "ours/file", "wb") as file:
        for name in ["ours", "theirs"]:
            assert errno_of((mount / name).rmdir) == errno.ENOTEMPTY
            assert errno_of(lambda: (mount / "other").rename(mount / name)) == errno.ENOTEMPTY
        file.write(b"ours")
    assert writable.tree() == {"ours/": None, "theirs/": None, "other/": None,
                               "ours/file": b"ours", "theirs/file": b"theirs"}


def test_every_entry_is_renamed_during_a_scan_of_its_directory(warmfs, mount_rw, writable):
    # Long names, so that the scan takes many requests.
    files = {f"{number:04}{'n' * 200}": b"%d" % number for number in range(400)}
    tree = Directory(warmfs.new_folder())
    fill(tree, files)
    writable.upload(tree.root)
    mount, seen = mount_rw(writable), []
    with os.scandir(mount.path) as entries:
        for entry in entries:
            if entry.name in files:  # whether the scan meets the new names too is left open
                seen.append(entry.name)
                os.rename(entry.path, mount / f"{entry.name[3::-1]}.done")
    assert sorted(seen) == sorted(files)
    renamed = {f"{name[3::-1]}.done": data for name, data in files.items()}
    assert sorted(os.listdir(mount.path)) == sorted(renamed)
    await_tree(writable, renamed)


def test_what_cannot_be_done_is_refused_with_its_errno(mount_rw, writable):
    tree = fill(writable, {"a": b"a", "b": b"b"})
    mount = mount_rw(writable)
    a, b, new = mount / "a", mount / "b", mount / "new"
    refusals = {
        "symlink": (errno.EPERM, lambda: os.symlink("a", new)),
        "link": (errno.EPERM, lambda: os.link(a, new)),
        "fifo": (errno.EPERM, lambda: os.mkfifo(new)),
        "exchange": (errno.EINVAL, lambda: rename_with(RENAME_EXCHANGE, a, b)),
        "no replace": (errno.EEXIST, lambda: rename_with(RENAME_NOREPLACE, a, b)),
        "exclusive": (errno.EEXIST, lambda: open(a, "xb")),
        "xattr": (errno.EOPNOTSUPP, lambda: os.setxattr(a, "user.name", b"value")),
        "long name": (errno.ENAMETOOLONG, lambda: open(mount / ("n" * 1024 + "n"), "wb"))}
    assert {name: errno_of(action) for name, (_, action) in refusals.items()} == {
        name: code for name, (code, _) in refusals.items()}
    assert_holds(mount, writable, tree)

    rename_with(RENAME_NOREPLACE, a, new)
    os.mknod(a, stat.S_IFREG | 0o644)
    assert_holds(mount, writable, {"a": b"", "b": b"b", "new": b"a"})


def test_only_the_sources_marked_rw_are_writable(warmfs, bucket, new_origin):
    folder, fixed = new_origin("directory"), new_origin("directory")
    fixed.put("file", b"fixed")
    (fixed.root / "d").mkdir()
    bucket.put("runs/file", b"data")
    sources = warmfs.folder / "sources.ini"
    sources.write_text(f"[bucket]\nurl = {bucket.url}runs\nendpoint = {bucket.flags[1]}\n"
                       f"rw = true\n[folder]\nurl = {folder.url}\nrw = true\n"
                       f"[fixed]\nurl = {fixed.url}\n")
    mount = warmfs.mount("--sources", sources, env=bucket.env)
    for root in [mount / "fixed", warmfs.mount(fixed.url).path]:
        assert {errno_of(change) for change in changes_to(root)} == {errno.EROFS}
    for change in [lambda: open(mount / "new", "wb"), (mount / "new").mkdir,
                   (mount / "folder").rmdir, lambda: (mount / "folder").rename(mount / "new")]:
        assert errno_of(change) == errno.EROFS
    assert fixed.tree() == {"file": b"fixed", "d/": None}

    assert errno_of(lambda: (mount / "bucket/file").rename(mount / "folder/file")) == errno.EXDEV
    warmfs.execute("mv", mount / "bucket/file", mount / "folder/file")
    warmfs.execute("cp", mount / "fixed/file", mount / "bucket/copy")
    assert_stored(folder, "file", b"data")
    assert bucket.tree() == {"runs/": None, "runs/copy": b"fixed"}


def test_a_source_that_cannot_be_written_is_refused_at_mount(warmfs, web_folder, bucket):
    def refusal(*args, **options):
        return warmfs.refused("mount", *args, "--rw", warmfs.new_folder(), **options)

    assert "rw" in refusal(web_folder.url, status=2)
    bucket.put("list", b"path\tsize\nlist\t1\n")
    assert "manifest" in refusal(*bucket.source, "--manifest", f"{bucket.url}list", env=bucket.env,
                                 status=2)
    worker = warmfs.worker("--source", *bucket.source, env=bucket.env)
    assert "credentials" in refusal(*bucket.source, "--workers", worker.address)
