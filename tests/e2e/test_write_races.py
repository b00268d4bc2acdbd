"""Writes that meet other calls, a disk that is really full, or the end of the mount."""

import errno
import mmap
import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import pytest

from data import errno_of, fill, pattern
from harness import AS_NOBODY, KIB, MIB, NOBODY
from readers import Repeating
from servers import wait_until
from writing import Writer, assert_stored, await_releases, brief

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can mount and force")


@pytest.fixture
def small_disk(filesystem):
    return filesystem("tmpfs", 4)


@contextmanager
def full(disk):
    assert errno_of(lambda: (disk / "filler").write_bytes(bytes(4 * MIB))) == errno.ENOSPC
    try:
        yield
    finally:
        (disk / "filler").unlink()


def test_a_directory_is_used_while_it_is_being_renamed(mount_rw, directory):
    files = fill(directory, {f"0/in/{number}": pattern(number, 5000) for number in range(3)})
    files = {Path(name).name: data for name, data in files.items()}
    mount = mount_rw(directory, "--metadata-ttl", "0s", "--direct-io")
    folder = os.open(mount / "0/in", os.O_RDONLY)
    opener = partial(os.open, mode=0o644, dir_fd=folder)

    def rename():
        for number in range(100):
            (mount / str(number)).rename(mount / str(number + 1))

    def read():
        for name, data in files.items():
            with open(name, "rb", opener=opener) as file:
                assert file.read() == data

    def replace():
        data = os.urandom(3000)
        with open("new", "wb", opener=opener) as file:
            file.write(data)
        os.rename("new", "latest", src_dir_fd=folder, dst_dir_fd=folder)
        with open("latest", "rb", opener=opener) as file:
            assert file.read() == data

    def list_names():
        assert set(files) <= set(os.listdir(folder))

    try:
        with Repeating(read, replace, list_names):
            rename()
    finally:
        os.close(folder)


def test_reads_that_begin_while_a_large_directory_is_being_renamed_go_on(mount_rw, directory):
    (directory.root / "0").mkdir()
    for number in range(2000):
        (directory.root / f"0/{number:04}").write_bytes(b"data")
    mount = mount_rw(directory, "--direct-io")
    paths = sorted((mount / "0").iterdir())[:4]

    def rename():
        for number in range(50):
            (mount / str(number)).rename(mount / str(number + 1))

    def read(file):
        time.sleep(random.uniform(0, 0.01))  # so as to begin at any point of a rename
        assert os.pread(file.fileno(), 10, 0) == b"data"

    with ExitStack() as stack:
        files = [stack.enter_context(open(path, "rb")) for path in paths]
        with Repeating(*(partial(read, file) for file in files)):
            rename()


def test_a_file_that_is_opened_while_it_is_being_replaced_can_be_read(mount_rw, bucket, meddled):
    fill(bucket, {"file": b"old", "new": b"new"})
    mount = mount_rw(bucket)
    opening = []

    def open_during_the_copy(request):
        if request.command == "PUT" and not opening:
            opening.append(pool.submit(open, mount / "file", "rb"))
            with suppress(TimeoutError):
                opening[0].result(0.3)
        return False

    with ThreadPoolExecutor() as pool:
        meddled.intercept = open_during_the_copy
        (mount / "new").rename(mount / "file")
        with opening[0].result() as file:
            assert file.read() in [b"old", b"new"]


def test_an_open_that_came_too_late_finds_the_next_file_saved(mount_rw, bucket, meddled):
    """The kernel gives an open only two tries. Through /proc, both are for the replaced file."""
    bucket.put("file", b"first")
    mount = mount_rw(bucket)

    def replace():
        (mount / "new").write_bytes(b"next")
        (mount / "new").rename(mount / "file")

    def is_saved_after_a_miss():
        replaced = os.open(mount / "file", os.O_PATH)
        try:
            replace()
            assert errno_of(lambda: open(f"/proc/self/fd/{replaced}", "rb")) == errno.ESTALE
        finally:
            os.close(replaced)
        replace()
        return f"GET /{bucket.name}/file" in meddled.requests

    wait_until(is_saved_after_a_miss, "a replaced file to be fetched")


def test_a_mapping_that_could_not_be_written_back_leaves_none_of_its_bytes(mount_rw, directory):
    data = pattern(1, 2 * MIB)
    directory.put("file", data)
    mount = mount_rw(directory, "--staging-size", "1M")
    file = open(mount / "file", "r+b")
    with mmap.mmap(file.fileno(), 0) as mapping:
        mapping[:3] = b"new"
        assert errno_of(mapping.flush) == errno.ENOSPC
    assert errno_of(file.close) == errno.ENOSPC
    await_releases(mount)
    assert brief((mount / "file").read_bytes()) == brief(data)


def test_chmod_after_a_failed_close_changes_the_file_that_has_stayed(mount_rw, directory):
    directory.put("file", b"old")
    mount = mount_rw(directory, "--staging-size", "1M")
    file = open(mount / "file", "wb", buffering=0)
    assert errno_of(lambda: os.pwrite(file.fileno(), b"x", 2 * MIB)) == errno.ENOSPC
    assert errno_of(file.close) == errno.ENOSPC
    await_releases(mount)
    (mount / "file").chmod(0o600)
    assert (directory.root / "file").stat().st_mode & 0o777 == 0o600


@needs_root
def test_a_file_is_published_once_each_failed_write_is_repeated(mount_rw, directory, small_disk):
    mount, piece = mount_rw(directory, "--staging-dir", small_disk), pattern(2, 4 * KIB)
    with open(mount / "file", "wb", buffering=0) as file:
        for offset in [MIB, 0]:
            with full(small_disk):
                assert errno_of(lambda: os.pwrite(file.fileno(), piece, offset)) == errno.ENOSPC
            os.pwrite(file.fileno(), piece, offset)
    assert_stored(directory, "file", piece.ljust(MIB, b"\0") + piece)


@needs_root
def test_a_file_that_is_kept_on_a_full_disk_outlasts_the_mount(mount_rw, bucket, meddled,
                                                               small_disk):
    mount = mount_rw(bucket, "--staging-dir", small_disk)
    meddled.intercept = lambda request: (
        request.command == "PUT" and
        request.reply(403, b"<Error><Code>AccessDenied</Code></Error>"))
    file = open(mount / ("n" * 200), "wb", buffering=0)  # a short link would need no room
    file.write(b"checkpoint")
    with full(small_disk):
        assert errno_of(file.close) == errno.EACCES
    mount.unmount()
    (kept,) = mount_rw(bucket, "--staging-dir", small_disk, at=mount.path).writes()["kept"]
    assert Path(kept["file"]).read_bytes() == b"checkpoint"


@needs_root
def test_a_rename_on_a_full_state_disk_loses_no_file(mount_rw, directory, small_disk):
    mount = mount_rw(directory, "--state-dir", small_disk / "state")
    names = [str(number) for number in range(20)]
    with ExitStack() as stack:
        for name in names:
            stack.enter_context(open(mount / name, "wb", buffering=0)).write(name.encode())
        with full(small_disk):
            for number in range(1000):
                (mount / f"{number:0200}").mkdir()
            for name in names:
                (mount / name).rename(mount / name.ljust(250, "n"))
    for name in names:
        assert_stored(directory, name.ljust(250, "n"), name.encode())


@needs_root
def test_a_forced_unmount_publishes_no_half_written_file(warmfs, mount_rw, directory):
    directory.put("file", b"old")
    staging = warmfs.new_folder()
    mount = mount_rw(directory, "--staging-dir", staging)
    with Writer(mount / "file") as writer:
        writer.write(b"half")
        open(mount / "file", "ab").close()
        warmfs.execute("umount", "--force", "--lazy", mount.path)
        mount.wait_until_gone()
    assert_stored(directory, "file", b"old")
    (link,) = staging.glob("*/*.to")
    assert link.with_suffix("").read_bytes() == b"half"


@needs_root
def test_a_sticky_directory_guards_its_files_from_other_users(warmfs, mount_rw, directory):
    directory.put("shared/file", b"data")
    (directory.root / "shared").chmod(0o1777)
    mount = mount_rw(directory, "--allow-other")
    os.utime(mount / "shared")
    warmfs.execute(*AS_NOBODY, "rm", "-f", mount / "shared/file", check=False)
    assert_stored(directory, "shared/file", b"data")


def test_chmod_of_a_directory_waits_for_no_upload_in_it(mount_rw, bucket, meddled):
    mount = mount_rw(bucket)
    (mount / "run").mkdir()
    arrived, may_pass = threading.Event(), threading.Event()

    def hold(request):
        if request.command == "PUT":
            arrived.set()
            may_pass.wait(20)
        return False

    meddled.intercept = hold
    with ThreadPoolExecutor() as pool:
        written = pool.submit((mount / "run/file").write_bytes, b"data")
        assert arrived.wait(60)
        (mount / "run").chmod(0o700)
        assert bucket.get("run/file") is None
        may_pass.set()
        written.result()
    assert_stored(bucket, "run/file", b"data")


@needs_root
def test_new_names_take_the_group_that_their_directory_passes_on(mount_rw, directory):
    (directory.root / "team").mkdir()
    os.chown(directory.root / "team", 0, NOBODY)
    (directory.root / "team").chmod(0o2775)
    mount = mount_rw(directory)
    (mount / "team/file").write_bytes(b"data")
    (mount / "team/folder").mkdir()
    with open(mount / "team/own", "wb") as file:
        os.fchown(file.fileno(), -1, 7)
        file.write(b"data")
    assert {path.name: path.stat().st_gid for path in (directory.root / "team").iterdir()} == {
        "file": NOBODY, "folder": NOBODY, "own": 7}
