"""Writes as other mounts and workers see them."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

import pytest

from clusters import await_fills, total, workers_flags
from data import fill, pattern
from harness import BLOCK, MIB
from orders import cached
from origins import tree_of
from servers import Port, wait_until
from writing import LARGE, assert_holds, assert_stored, brief


def start_workers(warmfs, origin, *flags, count=2):
    workers = [warmfs.worker("--source", *origin.source, "--cache-size", "128M", *flags,
                             env=origin.env) for _ in range(count)]
    return workers_flags(workers)


def test_the_writer_and_a_fresh_mount_see_each_change_at_once(warmfs, writable):
    fill(writable, dict.fromkeys(["changed", "gone", "moved", "d/file"], b"old"))
    flags = [*writable.source, "--metadata-ttl", "forever",
             *start_workers(warmfs, writable, "--metadata-ttl", "forever")]
    mount = warmfs.mount(*flags, "--rw", env=writable.env)
    tree_of(mount.path)
    (mount / "changed").write_bytes(b"new")
    (mount / "added").write_bytes(b"added")
    (mount / "gone").unlink()
    (mount / "d").rename(mount / "e")
    (mount / "moved").rename(mount / "e/moved")
    (mount / "made").mkdir()
    tree = {"changed": b"new", "added": b"added", "e/": None, "e/file": b"old", "e/moved": b"old",
            "made/": None}
    fresh = warmfs.mount(*flags)
    assert not (fresh / "d/file").exists()
    assert tree_of(fresh.path) == tree
    assert_holds(mount, writable, tree)


def test_a_fresh_mount_sees_nothing_of_a_directory_that_had_the_name_before(warmfs, writable):
    fill(writable, {f"{top}/{folder}/{name}": top.encode()
                    for top in ["x", "y"] for folder in "abcdef" for name in [top, "both"]})
    flags = [*writable.source, "--metadata-ttl", "forever",
             *start_workers(warmfs, writable, "--metadata-ttl", "forever")]
    mount = warmfs.mount(*flags, "--rw", env=writable.env)
    tree_of(mount.path)
    (mount / "x").rename(mount / "z")
    (mount / "y").rename(mount / "x")
    (mount / "y/a").mkdir(parents=True)
    fresh = warmfs.mount(*flags)
    assert not (fresh / "x/a/x").exists()
    assert tree_of(fresh.path) == writable.tree()


@pytest.mark.parametrize("through", ["embedded", "workers"])
def test_a_running_mount_finds_a_new_name_and_a_change_within_its_ttl(warmfs, writable, through):
    writable.put("file", b"old")
    flags = [*writable.source, *(start_workers(warmfs, writable) if through == "workers" else [])]
    mount, patient, eager = (warmfs.mount(*flags, *more, env=writable.env) for more in [
        ["--rw"], ["--metadata-ttl", "forever"], ["--metadata-ttl", "200ms"]])
    for reader in [patient, eager]:
        assert (reader / "file").read_bytes() == b"old"
    (mount / "new").write_bytes(b"new")
    assert (patient / "new").read_bytes() == b"new"

    assert not (patient / "awaited").exists()
    (mount / "awaited").write_bytes(b"here")
    (mount / "file").write_bytes(b"changed")
    wait_until((patient / "awaited").exists, "the name")
    wait_until(lambda: (eager / "file").stat().st_size == 7, "the change")
    assert (eager / "file").read_bytes() == b"changed"


def test_warm_writes_leave_a_checkpoint_in_the_workers_under_its_final_name(warmfs, writable):
    flags = [*writable.source, *start_workers(warmfs, writable)]
    data = pattern(1, 5 * BLOCK + 1)
    plain = warmfs.mount(*flags, "--rw", env=writable.env)
    (plain / "cold").write_bytes(data)
    mount = warmfs.mount(*flags, "--rw", "--warm-writes", env=writable.env)
    (mount / "last.tmp").write_bytes(data)
    (mount / "last.tmp").rename(mount / "last")

    other = warmfs.mount(*flags)
    wait_until(lambda: cached(warmfs, other / "last") == len(data), "the workers to load it")
    await_fills(other)
    before = total(other, "origin_bytes")
    assert brief((other / "last").read_bytes()) == brief(data)
    assert (total(other, "origin_bytes"), cached(warmfs, other / "cold")) == (before, 0)


def test_a_mount_writes_with_its_own_credentials(warmfs, mount_rw, bucket):
    read_only = bucket.credentials_that_cannot_change()
    weak, strong = (warmfs.worker("--source", *bucket.source, "--rw", env=credentials)
                    for credentials in [read_only, bucket.env])
    mount = mount_rw(bucket, worker=weak)
    (mount / "file").write_bytes(b"data")
    with pytest.raises(PermissionError):
        (mount_rw(bucket, worker=strong, env=read_only) / "other").write_bytes(b"data")
    assert_holds(mount, bucket, {"file": b"data"})


def test_a_mount_does_not_write_to_another_endpoint_than_its_workers_read(warmfs, bucket):
    workers = start_workers(warmfs, bucket, count=1)
    with closing(Port()) as other:
        warmfs.refused("mount", bucket.url, "--endpoint", f"http://{other.address}", "--rw",
                       *workers, warmfs.new_folder(), env=bucket.env)


@pytest.mark.parametrize("size, rounds", [(100000, 15), (LARGE, 2)], ids=["small", "large"])
def test_two_mounts_that_write_one_path_never_mix(mount_rw, writable, size, rounds):
    versions = [pattern(1, size), pattern(2, size - 1000)]
    writable.put("file", versions[0])
    mounts, in_step = [mount_rw(writable) for _ in versions], threading.Barrier(2, timeout=60)

    def write(mount, data):
        for _ in range(rounds):
            with open(mount / "file", "wb") as file:
                for offset in range(0, size, MIB):
                    file.write(data[offset:offset + MIB])
                    in_step.wait()

    whole = list(map(brief, versions))
    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(write, *pair) for pair in zip(mounts, versions)]
        while wait(writers, timeout=0.02 if size < MIB else 0.1).not_done:
            assert brief(writable.get("file")) in whole
        for writer in writers:
            writer.result()
    assert brief(writable.tree()) in [{"file": version} for version in whole]


def test_an_edit_in_place_is_never_made_to_another_writers_bytes(mount_rw, writable):
    old, theirs = pattern(1, 3 * BLOCK), pattern(2, 3 * BLOCK)
    writable.put("file", old)
    mount, other = mount_rw(writable, "--prefetch", "off"), mount_rw(writable)
    try:
        with open(mount / "file", "r+b", buffering=0) as file:
            assert os.pread(file.fileno(), 4, 0) == old[:4]
            (other / "file").write_bytes(theirs)
            file.write(b"head")
    except OSError:
        assert_stored(writable, "file", theirs)
    else:
        assert_stored(writable, "file", b"head" + old[4:])
