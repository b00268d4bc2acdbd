"""What is in the store at each step of writing one file."""

import errno
import mmap
import os
import threading

import pytest

from data import drop_page_cache, errno_of, in_parallel, pattern
from harness import BLOCK, KIB, MIB, sanitizer
from origins import Directory
from processes import memory_kib
from servers import wait_until
from writing import (LARGE, Writer, assert_holds, assert_stored, await_stored, await_tree, brief,
                     read_anew, write_all)


def in_child(action):
    """Returns once a forked child has done it, and has exited with all that it inherited."""
    pid = os.fork()
    if pid == 0:
        status = 1
        try:
            action()
            status = 0
        finally:
            os._exit(status)
    assert os.waitpid(pid, 0)[1] == 0


def test_close_and_fsync_publish_and_nothing_before_them(mount_rw, writable):
    writable.put("file", b"old")
    mount = mount_rw(writable)
    with open(mount / "file", "wb", buffering=0) as file:
        os.close(os.dup(file.fileno()))
        assert_stored(writable, "file", b"old")
        file.write(b"one")
        assert (mount / "file").read_bytes() == b"one"
        assert_stored(writable, "file", b"old")
        os.fsync(file.fileno())
        assert_stored(writable, "file", b"one")
        file.write(b" two")
        os.close(os.dup(file.fileno()))
        assert_stored(writable, "file", b"one two")
        file.write(b" three")
    assert_holds(mount, writable, {"file": b"one two three"})


def test_a_child_publishes_only_if_it_has_written(mount_rw, writable):
    writable.put("file", b"old")
    mount = mount_rw(writable)
    with open(mount / "file", "wb", buffering=0) as file:
        file.write(b"parent")
        in_child(lambda: None)
        assert_stored(writable, "file", b"old")
        in_child(lambda: file.write(b" child"))
        assert_stored(writable, "file", b"parent child")
        file.write(b" parent")
        in_child(file.close)
        assert_stored(writable, "file", b"parent child")
    assert_holds(mount, writable, {"file": b"parent child parent"})


def test_one_thread_writes_and_ends_and_another_closes(mount_rw, directory):
    mount = mount_rw(directory)
    file = open(mount / "file", "wb", buffering=0)
    with open(mount / "file", "ab"):  # so that no release publishes in the place of the close
        for action in [lambda: file.write(b"data"), file.close]:
            thread = threading.Thread(target=action)
            thread.start()
            thread.join()
        assert_stored(directory, "file", b"data")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can make a namespace of process ids")
def test_a_writer_whose_id_the_daemon_cannot_see_publishes_at_close(warmfs, directory):
    point = warmfs.new_folder()
    # LeakSanitizer looks for its threads in /proc, which is that of the outer namespace.
    daemon, _ = warmfs.start("mount", "-f", directory.url, "--rw", point,
                             under=["unshare", "--pid", "--kill-child"],
                             env={"LSAN_OPTIONS": "detect_leaks=0"})
    wait_until(lambda: point in warmfs.mount_points(), "the mount")
    with open(point / "file", "wb", buffering=0) as file:
        file.write(b"data")
        os.close(os.dup(file.fileno()))
        assert_stored(directory, "file", b"data")
    warmfs.execute("fusermount3", "-u", point)
    assert daemon.wait(60) == 0


def test_what_no_close_publishes_is_there_after_unmount(mount_rw, writable):
    writable.put("emptied", b"old")
    mount = mount_rw(writable)
    names = ["emptied", *map(str, range(30))]
    for name in names:
        open(mount / name, "wb").close()
    assert sorted(os.listdir(mount.path)) == sorted(names)
    mount.unmount()
    assert writable.tree() == dict.fromkeys(names, b"")


def test_opening_for_writing_changes_nothing(mount_rw, writable):
    writable.put("file", b"old")
    mount = mount_rw(writable)
    with open(mount / "file", "r+b") as file:
        assert file.read() == b"old"
        writable.put("file", b"another's")
    mount.unmount()
    assert_stored(writable, "file", b"another's")


@pytest.mark.parametrize("flags", [[], ["--direct-io"]], ids=["page cache", "direct"])
def test_writes_land_at_any_offset_and_read_back_while_open(mount_rw, writable, flags):
    expected = bytearray(pattern(1, 2 * BLOCK + 100))
    writable.put("file", bytes(expected))
    mount = mount_rw(writable, *flags)
    with open(mount / "file", "r+b", buffering=0) as file:
        for offset, size in [(BLOCK - 3, 7), (0, 1), (2 * BLOCK + 90, 20), (3 * BLOCK + 1, MIB)]:
            data = pattern(offset, size)
            assert os.pwrite(file.fileno(), data, offset) == size
            expected += bytes(max(offset - len(expected), 0))
            expected[offset:offset + size] = data
            assert (mount / "file").stat().st_size == len(expected)
            assert read_anew(file, 4 * BLOCK) == brief(expected)
    drop_page_cache(mount.path)
    assert_holds(mount, writable, {"file": expected})


def test_a_file_shrinks_and_grows_with_zeros(mount_rw, writable):
    data = pattern(2, BLOCK + 10)
    writable.put("file", data)
    mount = mount_rw(writable)
    os.truncate(mount / "file", BLOCK + 5)
    assert_stored(writable, "file", data[:BLOCK + 5])
    with open(mount / "file", "r+b", buffering=0) as file:
        file.truncate(3)
        file.truncate(5000)
        assert read_anew(file) == brief(data[:3] + bytes(4997))
    assert_stored(writable, "file", data[:3] + bytes(4997))
    with open(mount / "file", "r+b", buffering=0) as file:
        os.posix_fallocate(file.fileno(), 0, 10)
        os.posix_fallocate(file.fileno(), 0, 9000)
        os.fsync(file.fileno())
    assert_holds(mount, writable, {"file": data[:3] + bytes(8997)})


def test_appending_goes_to_the_end_of_the_latest_version(mount_rw, writable):
    writable.put("log", b"1")
    mount = mount_rw(writable, "--metadata-ttl", "forever")
    assert (mount / "log").read_bytes() == b"1"
    writable.put("log", b"1 2")
    with open(mount / "log", "ab") as file:
        file.write(b" 3")
    assert_holds(mount, writable, {"log": b"1 2 3"})


def test_threads_that_append_lose_no_line(mount_rw, writable):
    mount = mount_rw(writable)
    lines = [b"line %d\n" % number for number in range(60)]

    def append(line):
        with open(mount / "log", "ab") as file:
            file.write(line)
        assert line in writable.get("log")

    in_parallel(append, lines, threads=4)
    assert sorted(writable.get("log").splitlines(keepends=True)) == sorted(lines)


def test_a_shared_mapping_is_published(mount_rw, writable):
    expected = bytearray(pattern(3, BLOCK + 100))
    writable.put("file", bytes(expected))
    mount = mount_rw(writable)
    with open(mount / "file", "r+b", buffering=0) as file:
        with mmap.mmap(file.fileno(), 0) as mapped:
            mapped[5:10] = expected[5:10] = b"first"
            mapped.flush()
            assert_stored(writable, "file", expected)
            mapped[-6:] = expected[-6:] = b"second"
    assert_stored(writable, "file", expected)

    with open(mount / "file", "r+b", buffering=0) as file:
        mapped = mmap.mmap(file.fileno(), 0)
    with mapped:
        mapped[MIB:MIB + 5] = expected[MIB:MIB + 5] = b"third"
    await_stored(writable, "file", expected)


@pytest.mark.parametrize("fate", ["unlinked", "replaced"])
def test_a_file_without_a_name_is_still_read_and_written(mount_rw, writable, fate):
    data = pattern(4, BLOCK + 100)
    for name in ["read", "written"]:
        writable.put(name, data)
    mount = mount_rw(writable, "--prefetch", "off")
    with (open(mount / "read", "rb", buffering=0) as read,
          open(mount / "written", "r+b", buffering=0) as written,
          open(mount / "new", "w+b", buffering=0) as new):
        for name in ["read", "written", "new"]:
            if fate == "unlinked":
                (mount / name).unlink()
            else:
                (mount / "other").write_bytes(b"other")
                (mount / "other").replace(mount / name)
        for file in [written, new]:
            file.write(b"head")
            os.fsync(file.fileno())
        assert [read_anew(file, 2 * BLOCK) for file in [read, written, new]] == [
            brief(data), brief(b"head" + data[4:]), b"head"]
    wait_until(lambda: not mount.writes()["staged_bytes"], "staging to empty")
    assert_holds(mount, writable,
                 dict.fromkeys(["read", "written", "new"] * (fate == "replaced"), b"other"))


def test_attributes_show_and_a_directory_keeps_them(mount_rw, writable):
    writable.put("d/file", b"data")
    mount = mount_rw(writable)
    owner = (1234, 5678) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    for name, mode in [("d/file", 0o640), ("d", 0o750)]:
        os.chmod(mount / name, mode)
        os.chown(mount / name, *owner)
        os.utime(mount / name, (1e9, 1e9))
        for root in [mount.path, *([writable.root] if isinstance(writable, Directory) else [])]:
            seen = (root / name).stat()
            assert (seen.st_mode & 0o7777, seen.st_uid, seen.st_gid, seen.st_mtime) == (
                mode, *owner, 1e9)
    assert_holds(mount, writable, {"d/": None, "d/file": b"data"})


def test_parts_reach_the_store_before_close_and_the_object_only_then(mount_rw, bucket):
    data, mount = pattern(5, LARGE), mount_rw(bucket)
    with Writer(mount / "file") as writer:
        writer.write(data)
        wait_until(lambda: bucket.uploaded_bytes("file") >= LARGE // 2, "the parts")
        assert bucket.keys() == []
        writes = mount.writes()
        assert (writes["open_files"], writes["published_files"]) == (1, 0)
        assert writes["staged_bytes"] >= LARGE
        assert writer.close() == ""
    assert_stored(bucket, "file", data)
    assert bucket.uploads("file") == []
    wait_until(lambda: not mount.writes()["staged_bytes"], "staging to empty")
    writes = mount.writes()
    assert (writes["published_files"], writes["published_bytes"]) == (1, LARGE)


@pytest.mark.parametrize("change", ["header", "truncate", "rename", "unlink"])
def test_a_file_changes_after_its_first_parts_have_gone(mount_rw, writable, change):
    data, mount = pattern(6, LARGE), mount_rw(writable)
    with open(mount / "file", "wb", buffering=0) as file:
        write_all(file, data)
        if not isinstance(writable, Directory):
            wait_until(lambda: writable.uploaded_bytes("file") >= LARGE // 2, "the parts")
        if change == "header":
            os.pwrite(file.fileno(), b"header", 0)
            expected = {"file": b"header" + data[6:]}
        elif change == "truncate":
            file.truncate(MIB)
            file.truncate(LARGE)
            expected = {"file": data[:MIB] + bytes(LARGE - MIB)}
        elif change == "rename":
            (mount / "file").rename(mount / "final")
            expected = {"final": data}
        else:
            (mount / "file").unlink()
            expected = {}
    for name in ["file", "final"]:
        assert_stored(writable, name, expected.get(name))
    await_tree(writable, expected)
    if not isinstance(writable, Directory):
        wait_until(lambda: not writable.uploads("file"), "the upload to be aborted")


def test_memory_does_not_grow_with_the_file(warmfs, mount_rw, writable):
    # AddressSanitizer's quarantine would.
    mount = mount_rw(writable,
                     env={"ASAN_OPTIONS": f"{warmfs.env['ASAN_OPTIONS']}:quarantine_size_mb=4"})
    piece, pieces = pattern(7, MIB), 192
    # ThreadSanitizer keeps two bytes beside each, and megabytes for each thread that load starts.
    growth_max = 48 * MIB * (3 if sanitizer() == "tsan" else 1)

    def peak_kib():
        return memory_kib(mount.pid, "VmHWM")

    def peak_after_writing(count):
        with open(mount / "file", "wb") as file:
            for _ in range(count):
                file.write(piece)
        return peak_kib()

    before_kib = peak_after_writing(64)
    assert (peak_after_writing(pieces) - before_kib) * KIB < growth_max
    with mmap.mmap(-1, pieces * MIB) as aligned:
        for _ in range(pieces):
            aligned.write(piece)
        fd = os.open(mount / "direct", os.O_WRONLY | os.O_CREAT | os.O_DIRECT)
        assert os.write(fd, aligned) == pieces * MIB
        os.unlink(mount / "direct")
        os.close(fd)
    assert (peak_kib() - before_kib) * KIB < growth_max
    stored = writable.get("file")
    assert (len(stored), stored.count(piece)) == (pieces * MIB, pieces)
    (mount / "file").unlink()


def test_a_write_beyond_the_staging_room_fails_and_publishes_nothing(mount_rw, writable):
    writable.put("file", b"old")
    mount = mount_rw(writable, "--staging-size", "8M")
    room = os.statvfs(mount.path)
    assert (room.f_blocks * room.f_frsize, room.f_bavail * room.f_frsize) == (8 * MIB, 8 * MIB)
    file = open(mount / "file", "wb", buffering=0)
    try:
        assert errno_of(lambda: write_all(file, bytes(9 * MIB))) == errno.ENOSPC
    finally:
        assert errno_of(file.close) == errno.ENOSPC
    assert_stored(writable, "file", b"old")

    def shows_the_old_file():
        """close() does not wait for the release, so an open may get the draft, and lose it."""
        try:
            return (mount / "file").read_bytes() == b"old"
        except OSError as error:
            assert error.errno in [errno.ESTALE, errno.EIO]
            return False

    wait_until(shows_the_old_file, "the old file to show")


def test_staging_room_comes_back_with_truncation_and_with_each_publish(mount_rw, directory):
    mount, data = mount_rw(directory, "--staging-size", "8M"), pattern(8, 6 * MIB)
    with open(mount / "0", "wb", buffering=0) as file:
        assert errno_of(lambda: write_all(file, data * 2)) == errno.ENOSPC
        file.truncate(len(data))
    for number in range(1, 6):
        (mount / str(number)).write_bytes(data)
    assert_holds(mount, directory, {str(number): data for number in range(6)})
