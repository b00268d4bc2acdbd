"""What programs see in a mount."""

import errno
import mmap
import os
import random
import re
import signal
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from clusters import await_fills
from data import assert_same_tree, drop_page_cache, in_parallel, pattern, write_pattern
from harness import AS_NOBODY, BLOCK, KIB, MIB
from processes import frozen
from servers import wait_until


@pytest.fixture(scope="module")
def tree(scratch):
    root = scratch / "tree"
    for size in [0, 1, 4095, 4096, MIB + 1, BLOCK - 1, BLOCK, BLOCK + 1, 5 * BLOCK + 17]:
        write_pattern(root / "sizes" / str(size), size, size)
    for name in ["a b", "100%", "a+b&c=d", "q?#", "été 日本", "x" * 255, "-rf", "deep/er/still"]:
        write_pattern(root / "names" / name, name, 100)
    for number in range(300):
        write_pattern(root / "many" / f"{number}.bin", number, 800)
    return root


def read_at(path, offset, size):
    with open(path, "rb", buffering=0) as file:
        return os.pread(file.fileno(), size, offset)


def test_every_byte_reads_back_and_is_fetched_once(mount_through, transport, origin, tree):
    origin.upload(tree)
    mount = mount_through(transport, origin)
    size = assert_same_tree(mount.path, tree)
    drop_page_cache(mount.path)
    assert_same_tree(mount.path, tree)
    assert mount.worker()["origin_bytes"] == size
    assert mount.fuse()["read_bytes"] >= 1.9 * size


@pytest.mark.parametrize("flags", [[], ["--direct-io"]])
def test_random_readers_get_the_right_bytes_from_a_cache_of_one_block(
        mount_through, transport, directory, flags):
    data = pattern(1, 3 * BLOCK + 5)
    directory.put("file", data)
    mount = mount_through(transport, directory, "--buffer-size", "4M", *flags, cache_size="4M")

    def check(seed):
        generator = random.Random(seed)
        offset = generator.randrange(1, 4) * BLOCK - generator.randrange(MIB)
        size = generator.randrange(2 * MIB)
        return read_at(mount / "file", offset, size) == data[offset:offset + size]

    assert all(in_parallel(check, range(48), threads=16))
    assert mount.worker()["used_bytes"] <= BLOCK


def test_cold_reads_that_hang_do_not_hold_up_cached_ones(mount_through, transport, bucket, minio):
    data = pattern(6, 2 * MIB)
    names = [f"cold-{number}" for number in range(24)]
    for name in ["cached", *names]:
        bucket.put(name, data)
    mount = mount_through(transport, bucket, "--buffer-size", "4M", "--direct-io")
    os.listdir(mount.path)
    (mount / "cached").read_bytes()
    reads = mount.fuse()["reads"]

    with ThreadPoolExecutor(len(names)) as pool:
        with frozen(minio.process.pid):
            cold = [pool.submit((mount / name).read_bytes) for name in names]
            wait_until(lambda: mount.fuse()["reads"] >= reads + len(names), "the cold reads")
            assert (mount / "cached").read_bytes() == data and mount.worker()["up"]
            assert not any(reading.done() for reading in cold)
        assert all(reading.result() == data for reading in cold)


def test_mmap_statfs_and_attributes(mount_through, bucket):
    data = pattern(2, BLOCK + 100)
    bucket.put("d/file", data)
    mount = mount_through("embedded", bucket, cache_size="64M")
    with open(mount / "d/file", "rb") as file:
        with mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapped:
            assert mapped[-200:] == data[-200:] and mapped[:] == data
    status = (mount / "d/file").stat()
    assert (status.st_mode, status.st_uid) == (stat.S_IFREG | 0o644, os.geteuid())
    assert status.st_mtime > 1.7e9
    space = os.statvfs(mount.path)
    assert space.f_blocks * space.f_frsize == 64 * MIB
    assert len(data) <= (space.f_blocks - space.f_bfree) * space.f_frsize < len(data) + 8 * KIB


@pytest.mark.skipif(tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) < (6, 6),
                    reason="it needs Linux 6.6")
def test_direct_io_allows_a_shared_mapping(mount_through, directory):
    directory.put("file", b"data")
    with open(mount_through("embedded", directory, "--direct-io") / "file", "rb") as file:
        with mmap.mmap(file.fileno(), 0, mmap.MAP_SHARED, mmap.PROT_READ) as mapped:
            assert mapped[:] == b"data"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as two users")
def test_other_users_get_in_with_allow_other_and_only_as_the_modes_say(
        warmfs, mount_through, web_folder):
    web_folder.put("file", b"data")
    for flags, allowed in [([], False), (["--allow-other"], True),
                           (["--allow-other", "--file-mode=600"], False)]:
        path = mount_through("embedded", web_folder, *flags) / "file"
        result = warmfs.execute("cat", path, under=AS_NOBODY, check=False)
        assert (result.stdout == "data") == allowed


def test_files_without_owners_get_those_that_are_given(warmfs, mount_through, bucket, directory):
    flags = ["--uid", "1234", "--gid", "5678", "--file-mode", "0604", "--dir-mode", "705"]
    shown = []
    for origin in [bucket, directory]:
        origin.put("d/file", b"")
        mount = mount_through("embedded", origin, *flags)
        shown.append([(status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode))
                      for status in map(os.stat, [mount / "d", mount / "d/file"])])
    assert shown[0] == [(1234, 5678, 0o705), (1234, 5678, 0o604)]
    assert shown[1][1][::2] == (os.geteuid(), (directory.root / "d/file").stat().st_mode & 0o777)
    assert "octal" in warmfs.refused("mount", directory.url, "/mnt", "--file-mode", "rw", status=2)


def test_memory_is_taken_as_the_cache_fills_unless_it_is_reserved(warmfs, directory):
    def resident_bytes(*flags):
        mount = warmfs.mount(directory.url, "--cache-size", "1G", *flags)
        with open(f"/proc/{mount.pid}/statm") as figures:
            return int(figures.read().split()[1]) * mmap.PAGESIZE

    assert resident_bytes() < 256 * MIB <= resident_bytes("--cache-reserve", "256M")


def test_what_cannot_be_done_has_its_errno(mount_through, directory):
    directory.put("file", b"x")
    mount = mount_through("embedded", directory)
    for action, code in [(lambda: (mount / "new").touch(), errno.EROFS),
                         (lambda: (mount / "file").write_text(""), errno.EROFS),
                         (lambda: (mount / "file").unlink(), errno.EROFS),
                         (lambda: (mount / "none").stat(), errno.ENOENT),
                         (lambda: (mount / "file/below").stat(), errno.ENOTDIR),
                         (lambda: (mount / ("x" * 256)).stat(), errno.ENAMETOOLONG)]:
        with pytest.raises(OSError) as raised:
            action()
        assert raised.value.errno == code


def test_a_listing_brings_the_attributes_along(mount_through, transport, directory):
    names = [f"{number:05}-{'n' * 80}" for number in range(5000)]
    for name in names:
        (directory.root / name).touch()
    mount = mount_through(transport, directory)
    assert sorted(os.listdir(mount.path)) == names
    before = mount.fuse()
    assert len({(mount / name).stat().st_ino for name in names}) == len(names)
    after = mount.fuse()
    assert (after["lookups"], after["getattrs"]) == (before["lookups"], before["getattrs"])


def test_a_changed_file_is_never_mixed_and_reopens_as_the_new_one(mount_through, transport, origin):
    old, new = pattern(3, 3 * BLOCK), pattern(4, 3 * BLOCK)
    origin.put("file", old)
    mount = mount_through(transport, origin, "--prefetch", "off", "--metadata-ttl", "forever")
    with open(mount / "file", "rb", buffering=0) as file:
        inode = os.fstat(file.fileno()).st_ino
        assert file.read(100) == old[:100]
        await_fills(mount)
        origin.put("file", new)
        with pytest.raises(OSError) as raised:
            os.pread(file.fileno(), 100, 2 * BLOCK)
        assert raised.value.errno in (errno.ESTALE, errno.EIO)
    assert (mount / "file").read_bytes() == new
    assert (mount / "file").stat().st_ino != inode


def test_changes_show_after_the_ttl_and_not_before(mount_through, transport, bucket):
    bucket.put("kept", b"old")
    bucket.put("gone", b"old")
    patient = mount_through(transport, bucket, "--metadata-ttl", "forever")
    eager = mount_through(transport, bucket, "--metadata-ttl", "200ms")
    for mount in [patient, eager]:
        assert {path.name: path.read_bytes() for path in mount.path.iterdir()} == {
            "kept": b"old", "gone": b"old"}
    bucket.put("kept", b"newer")
    bucket.put("added", b"")
    bucket.delete("gone")
    wait_until(lambda: sorted(os.listdir(eager.path)) == ["added", "kept"], "the new listing")
    assert (eager / "kept").read_bytes() == b"newer"
    assert sorted(os.listdir(patient.path)) == ["gone", "kept"]
    assert (patient / "kept").read_bytes() == b"old"


@pytest.mark.parametrize("prefetch", ["auto", "off"])
def test_a_sequential_reader_is_read_ahead_of(mount_through, transport, directory, prefetch):
    write_pattern(directory.root / "file", 5, 16 * BLOCK)
    mount = mount_through(transport, directory, "--direct-io", "--prefetch", prefetch)
    for offset in range(0, BLOCK, MIB):
        read_at(mount / "file", offset, MIB)
    if prefetch == "auto":
        wait_until(lambda: mount.worker()["origin_bytes"] >= 6 * BLOCK, "read-ahead")
    else:
        assert mount.worker()["blocks"] == 1


@pytest.mark.parametrize("separate", [False, True])
def test_a_sources_file_gives_a_subdirectory_for_each(warmfs, bucket, new_origin, separate):
    web, local = new_origin("json"), new_origin("directory")
    for name, origin in [("s3", bucket), ("web", web), ("my files", local)]:
        origin.put("train/file", name.encode())
    sources = warmfs.folder / "sources.ini"
    sources.write_text(f"[s3]\nurl = {bucket.url}train\nendpoint = {bucket.flags[1]}\n"
                       f"[web]\nurl = {web.url}train/\n[my files]\nurl = {local.url}train\n")
    if separate:
        worker = warmfs.worker("--sources", sources, env=bucket.env)
        mount = warmfs.mount("--sources", sources, "--workers", worker.address)
    else:
        mount = warmfs.mount("--sources", sources, env=bucket.env)
    assert sorted(os.listdir(mount.path)) == ["my files", "s3", "web"]
    for folder in mount.path.iterdir():
        assert (folder / "file").read_text() == folder.name
    assert not (mount / "other").exists()


def test_status_adds_up_each_path(warmfs, mount_through, transport, bucket):
    bucket.put("a/read", bytes(1000))
    bucket.put("a/b/unread", bytes(BLOCK + 1))
    bucket.put("c", bytes(7))
    mount = mount_through(transport, bucket)
    (mount / "a/read").read_bytes()
    await_fills(mount)
    report = warmfs.report("status", mount / "a", mount / "c")
    assert [report[key] for key in ["schema", "files", "bytes", "cached_bytes"]] == [
        1, 3, BLOCK + 1008, 1000]
    assert report["paths"][1].items() >= {"path": str(mount / "c"), "source": f"{bucket.url}c",
                                          "files": 1, "bytes": 7, "cached_bytes": 0}.items()
    (worker,) = report["workers"]
    assert worker["up"] and f"warmfs {worker['version']}\n" == warmfs.run("--version").stdout
    assert "3 files, 4.0 MiB, of which 1000 B cached" in warmfs.run("status", mount.path).stdout


@pytest.mark.parametrize("way", ["fusermount3", "signal"])
def test_the_daemon_ends_with_its_mount(warmfs, directory, way):
    point = warmfs.new_folder() / "a, b\\c"
    point.mkdir()
    mount = warmfs.mount(directory.url, at=point)
    if way == "signal":
        os.kill(mount.pid, signal.SIGTERM)
    else:
        warmfs.execute("fusermount3", "-u", point)
    mount.wait_until_gone()


def test_a_dead_mount_is_named_as_such_and_can_be_unmounted(warmfs, directory):
    mount = warmfs.mount(directory.url)
    assert "warmfs unmount" in warmfs.refused("mount", directory.url, mount.path)
    mount.kill()
    assert "has ended" in warmfs.refused("status", mount.path)
    mount.unmount()


def test_a_mount_in_use_stays_unless_unmounted_lazily(warmfs, directory):
    directory.put("file", b"data")
    mount = warmfs.mount(directory.url)
    with open(mount / "file", "rb") as file:
        assert "--lazy" in warmfs.refused("unmount", mount.path)
        warmfs.run("unmount", "--lazy", mount.path)
        assert file.read() == b"data"
    mount.wait_until_gone()


def test_a_daemon_that_was_unmounted_lazily_leaves_its_successor_alone(warmfs, directory):
    directory.put("file", b"data")
    # libfuse frees its copy of the path only when it unmounts.
    old = warmfs.mount(directory.url, env={"LSAN_OPTIONS": "detect_leaks=0"})
    with open(old / "file", "rb"):
        warmfs.run("unmount", "--lazy", old.path)
        new = warmfs.mount(directory.url, at=old.path)
        os.kill(old.pid, signal.SIGTERM)
        wait_until(lambda: old.pid not in warmfs.processes(), "the old daemon to end")
    assert (new / "file").read_bytes() == b"data"


def test_an_ordinary_user_mounts_through_fusermount3(warmfs, mount_through, transport, directory):
    directory.put("file", b"data")
    warmfs.become_ordinary_user()
    mount = mount_through(transport, directory)
    assert warmfs.execute("cat", mount / "file").stdout == "data"
    mount.unmount()
