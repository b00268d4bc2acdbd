"""The serving process is killed before one step after another of each change, and nobody notices.

A sample of the steps is tried. WARMFS_TEST_STRIDE=1 tries all, and WARMFS_TEST_SEED picks others.
"""

import ctypes
import mmap
import os
import random
from itertools import count

import pytest

from data import fill, pattern
from killing import Ambush, needs_resend
from origins import tree_of
from servers import wait_until
from writing import await_releases, await_stored, await_tree, brief, read_anew

pytestmark = [needs_resend, pytest.mark.time_limit(600)]

STRIDE = int(os.environ.get("WARMFS_TEST_STRIDE", 29))
OLD, NEW = pattern(1, 5000), pattern(2, 9000)
AT_FDCWD, RENAME_NOREPLACE = -100, 1


# Each finds `file` and `d/file` in `top`, and returns what it has changed, with False for what
# has gone. stored(name) reads the store.

def save_a_checkpoint(top, stored):
    with open(top / "file", "rb") as reader:
        with open(top / "tmp", "xb") as file:
            file.write(NEW)
        assert stored("tmp") == NEW
        with open(top / "tmp", "rb") as follower:
            os.replace(top / "tmp", top / "file")
            assert (stored("tmp"), stored("file")) == (None, NEW)
            assert (read_anew(reader), read_anew(follower)) == (brief(OLD), brief(NEW))
    return {"file": NEW}


def append_and_cut(top, stored):
    with open(top / "file", "ab", buffering=0) as file:
        file.write(NEW)
        os.fsync(file.fileno())
        assert stored("file") == OLD + NEW
        file.truncate(100)
        file.write(b"end")
        assert stored("file") == OLD + NEW
    assert stored("file") == OLD[:100] + b"end"
    return {"file": OLD[:100] + b"end"}


def overwrite_and_truncate(top, stored):
    with open(top / "file", "rb") as reader:
        with open(top / "file", "wb") as file:
            assert stored("file") == OLD
            file.write(NEW)
        assert (stored("file"), read_anew(reader)) == (NEW, brief(NEW))
    os.truncate(top / "d/file", 10)
    assert stored("d/file") == OLD[:10]
    return {"file": NEW, "d/file": OLD[:10]}


def extend(top, stored):
    with open(top / "file", "r+b") as file:
        os.posix_fallocate(file.fileno(), 0, len(OLD) + 10)
        copy = os.dup(file.fileno())  # holds the release off
    published = stored("file")
    os.close(copy)
    assert published == OLD + bytes(10)
    return {"file": published}


def publish_at_the_release(top, stored):
    os.close(os.open(top / "empty", os.O_WRONLY | os.O_CREAT))
    with open(top / "file", "r+b") as file:
        mapping = mmap.mmap(file.fileno(), 0)
    mapping[:3] = b"new"
    mapping.close()
    os.mknod(top / "node")
    return {"empty": b"", "node": b"", "file": b"new" + OLD[3:]}


def truncate_beside_a_writer(top, stored):
    with open(top / "file", "r+b", buffering=0) as file:
        os.truncate(top / "file", 20)
        assert stored("file") == OLD[:20]
        file.write(b"new")
        os.truncate(top / "file", 10)
        assert stored("file") == OLD[:20]
        (top / "file").unlink()
    return {"file": False}


def make_and_remove(top, stored):
    (top / "made").mkdir()
    with open(top / "d/file", "rb") as reader:
        os.chmod(reader.fileno(), 0o600)
        os.utime(reader.fileno(), (7, 7))
        (top / "d/file").unlink()
        (top / "d").rmdir()
        assert read_anew(reader) == brief(OLD)
    with open(top / "scratch", "w+b", buffering=0) as file:
        (top / "scratch").unlink()
        file.write(NEW)
        assert read_anew(file) == brief(NEW)
    return {"made/": None, "d/": False, "d/file": False}


def rename_a_directory(top, stored):
    with open(top / "d/file", "rb") as reader, open(top / "d/draft", "wb", buffering=0) as file:
        file.write(NEW)
        names = (bytes(top / "d"), bytes(top / "e"))
        assert ctypes.CDLL(None).renameat2(AT_FDCWD, names[0], AT_FDCWD, names[1],
                                           RENAME_NOREPLACE) == 0
        assert (stored("d/file"), stored("e/file")) == (None, OLD)
        assert read_anew(reader) == brief(OLD)
    return {"d/": False, "d/file": False, "e/": None, "e/file": OLD, "e/draft": NEW}


def rename_open_files(top, stored):
    with open(top / "new", "wb", buffering=0) as file:
        file.write(NEW)
        (top / "new").rename(top / "file")
        assert stored("file") == OLD
        os.fsync(file.fileno())
        file.write(b"more")
        (top / "file").rename(top / "d/file")
        assert (stored("file"), stored("d/file")) == (None, NEW + b"more")
        file.write(b"end")
    return {"file": False, "d/file": NEW + b"moreend"}


def make_an_empty_file(top, stored):
    os.close(os.open(top / "empty", os.O_WRONLY | os.O_CREAT))
    return {"empty": b""}


def sync_directory(path):
    """It waits for the files that are published at their release."""
    directory = os.open(path, os.O_RDONLY)
    os.fsync(directory)
    os.close(directory)


def kill_at_steps(mount, origin, change, stride):
    """Yields the folder of each attempt, by its name, with the tree that it must have."""
    seed = f"{os.environ.get('WARMFS_TEST_SEED', 1)} {change.__name__}"
    for step in count(random.Random(seed).randint(1, stride), stride):
        top = mount / str(step)
        fill(origin, {f"{step}/file": OLD, f"{step}/d/file": OLD})
        tree = tree_of(top)
        with Ambush(mount, step) as ambush:
            tree |= change(top, lambda name: origin.get(f"{step}/{name}"))
            tree = {name: data for name, data in tree.items() if data is not False}
            for name, data in tree.items():
                if data is not None:
                    await_stored(origin, f"{step}/{name}", data)
            sync_directory(top)
        print(f"step {step}: {ambush.victim}")
        assert brief(tree_of(top)) == brief(tree)
        yield top.name, tree
        if not ambush.victim:
            break
    assert step > stride


CHANGES = [save_a_checkpoint, append_and_cut, overwrite_and_truncate, extend,
           publish_at_the_release, truncate_beside_a_writer, make_and_remove,
           rename_a_directory, rename_open_files]


@pytest.mark.parametrize("change", CHANGES)
def test_a_kill_at_any_step_goes_unnoticed(warmfs, mount_rw, ushered, change):
    staging = warmfs.new_folder()
    mount, whole = mount_rw(ushered, "--staging-dir", staging, "--metadata-ttl", "forever"), {}
    for folder, tree in kill_at_steps(mount, ushered, change, STRIDE):
        whole |= {f"{folder}/{name}": data for name, data in ({"": None} | tree).items()}
    await_tree(ushered, whole)
    wait_until(lambda: [path.name for path in staging.glob("*/2*")] == [], "staging to be empty")
    writes = mount.writes()
    assert (writes["open_files"], writes["staged_bytes"]) == (0, 0)


def test_a_draft_that_is_renamed_leaves_another_writers_file_under_its_old_name(mount_rw,
                                                                                directory):
    mount = mount_rw(directory)
    for step in count(4, 4):
        directory.put(f"{step}/file", OLD)
        with open(mount / f"{step}/tmp", "wb", buffering=0) as file:
            file.write(NEW)
            directory.put(f"{step}/tmp", b"theirs")
            with Ambush(mount, step) as ambush:
                os.rename(mount / f"{step}/tmp", mount / f"{step}/file")
        assert (directory.get(f"{step}/tmp"), directory.get(f"{step}/file")) == (b"theirs", NEW)
        if not ambush.victim:
            break
    assert step > 16


@pytest.mark.parametrize("change, stride", [(make_an_empty_file, 1),
                                            *((change, STRIDE) for change in CHANGES)])
def test_the_workers_are_told_despite_a_kill_at_any_step(warmfs, mount_rw, ushered, change, stride):
    flags = ["--metadata-ttl", "forever"]
    worker = warmfs.worker("--source", *ushered.source, *flags, "--cache-size", "128M",
                           env=ushered.env)
    writer, other = (mount_rw(ushered, *flags, worker=worker) for _ in range(2))
    for folder, tree in kill_at_steps(writer, ushered, change, stride):
        await_releases(writer)
        assert brief(tree_of(other / folder)) == brief(tree)
