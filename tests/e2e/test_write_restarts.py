"""What is open in a mount with --rw outlives the serving process."""

import errno
import io
import mmap
import os
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from data import errno_of, fill, pattern, scramble
from harness import MIB
from killing import await_heir, crash, killed_often, needs_resend
from origins import Bucket
from relays import Usher
from servers import wait_until
from writing import (LARGE, Writer, assert_holds, assert_stored, await_kept, await_releases, brief,
                     need_module, read_anew, write_all)


def kill_at(mount, request):
    os.kill(mount.pid, signal.SIGKILL)
    request.close_connection = True


def kill_once(mount, is_due):
    """A hook for a Meddler. As `intercept`, it also keeps that request from the store."""
    first = threading.Lock()

    def hook(request):
        if not is_due(request) or not first.acquire(blocking=False):
            return False
        kill_at(mount, request)

    return hook


@pytest.mark.parametrize("flags", [["--rw"], ["--rw", "--direct-io"], ["--direct-io"]],
                         ids=" ".join)
def test_readers_keep_their_own_files(warmfs, directory, running, flags):
    files = fill(directory, {str(number): pattern(number, 50000) for number in range(6)})
    mount, readers = warmfs.mount(*directory.source, *flags), {}
    mapped = running(open(mount / "0", "rb"))
    mapping = running(mmap.mmap(mapped.fileno(), 0, mmap.MAP_PRIVATE, mmap.PROT_READ))
    for names in ["012", "345"]:  # the heir's own handles come to lie among the old ones
        readers |= {name: running(open(mount / name, "rb")) for name in names}
        readers.pop(names[1]).close()
        crash(mount)
    assert brief(mapping[:]) == brief(files["0"])
    for name, reader in readers.items():
        assert read_anew(reader) == brief(files[name])
        os.fsync(reader.fileno())
        reader.close()


def test_a_removed_file_stays_for_its_reader_and_then_gives_its_room_back(mount_rw, writable):
    data, mount = fill(writable, {"file": pattern(1, 50000)})["file"], mount_rw(writable)
    with open(mount / "file", "rb") as reader:
        (mount / "file").unlink()
        crash(mount)
        assert read_anew(reader) == brief(data)
        assert mount.writes()["staged_bytes"] == len(data)
    wait_until(lambda: mount.writes()["staged_bytes"] == 0, "the room")


def test_a_listing_neither_skips_nor_repeats_names(mount_rw, directory):
    """What it has given is renamed, so each offset leads to a name at the very start."""
    names = [f"{number:04}".ljust(200, "n") for number in range(400)]
    for name in names:
        (directory.root / name).touch()
    mount, seen = mount_rw(directory), []
    for entry in os.scandir(mount.path):
        seen.append(entry.name)
        os.rename(entry.path, mount / f"-{entry.name}")
        if len(seen) % 100 == 1:
            crash(mount)
    assert seen == names


@pytest.mark.parametrize("end", ["restart", pytest.param("crash", marks=needs_resend)])
def test_a_large_file_carries_on_and_its_first_upload_is_aborted(mount_rw, ushered, end):
    ushered.put("file", b"old")
    mount, data = mount_rw(ushered), pattern(2, LARGE + MIB)
    with Writer(mount / "file") as writer:
        writer.write(data[:LARGE])
        if isinstance(ushered, Bucket):
            wait_until(lambda: ushered.uploaded_bytes("file"), "a part")
        getattr(mount, end)()
        assert (mount.writes()["open_files"], mount.writes()["staged_bytes"]) == (1, LARGE)
        if isinstance(ushered, Bucket):
            wait_until(lambda: not ushered.uploads("file"), "the upload to be aborted")
        writer.write(data[LARGE:])
        assert_stored(ushered, "file", b"old")
        assert writer.close() == ""
    assert_holds(mount, ushered, {"file": data})


@needs_resend
@pytest.mark.parametrize("hook, method, mark", [
    ("intercept", "PUT", "partNumber=3"), ("intercept", "POST", "uploadId"),
    ("observe", "POST", "uploadId")], ids=["part", "before completion", "after completion"])
def test_a_close_outlasts_a_kill_in_its_upload(mount_rw, bucket, running, hook, method, mark):
    usher = running(Usher(bucket.flags[1]))  # a part that lands late would outlast the abort
    bucket.flags = ("--endpoint", usher.url)
    mount, data = mount_rw(bucket), pattern(3, LARGE)
    setattr(usher, hook, kill_once(mount, lambda it: it.command == method and mark in it.path))
    (mount / "file").write_bytes(data)
    assert_stored(bucket, "file", data)
    await_heir(mount)
    wait_until(lambda: not bucket.uploads("file"), "the first upload to be aborted")
    await_releases(mount)
    assert mount.writes()["kept"] == []


@needs_resend
@pytest.mark.parametrize("method, key", [("PUT", "/new/7"), ("DELETE", "/old/7")])
def test_a_directory_is_renamed_through_a_kill(mount_rw, bucket, meddled, method, key):
    """The copy of a file that went in parts has another ETag, which its reader must come to use."""
    files = fill(bucket, {f"old/{number}": pattern(number, 100) for number in range(20)})
    mount = mount_rw(bucket)
    (mount / "old/parts").write_bytes(files.setdefault("old/parts", pattern(4, 17 * MIB)))
    meddled.observe = kill_once(mount, lambda it: it.command == method and it.path.endswith(key))
    with open(mount / "old/parts", "rb") as reader:
        (mount / "old").rename(mount / "new")
        await_heir(mount)
        assert read_anew(reader) == brief(files["old/parts"][:MIB])
    assert_holds(mount, bucket, {"new/": None} | {f"new/{name[4:]}": data
                                                  for name, data in files.items()})


@needs_resend
def test_only_the_close_of_the_process_that_wrote_publishes(mount_rw, directory):
    directory.put("file", b"old")
    mount = mount_rw(directory)
    with open(mount / "file", "wb", buffering=0) as file:
        file.write(b"half")
        crash(mount)
        subprocess.run(["true"], stdout=file, check=True)
        assert_stored(directory, "file", b"old")
        copy = os.dup(file.fileno())
    assert_stored(directory, "file", b"half")
    os.close(copy)


@needs_resend
def test_a_file_with_a_failed_write_stays_unpublished(mount_rw, directory):
    directory.put("file", b"old")
    mount = mount_rw(directory, "--staging-size", "1M")
    file = open(mount / "file", "wb", buffering=0)
    assert errno_of(lambda: write_all(file, bytes(2 * MIB))) == errno.ENOSPC
    crash(mount)
    assert errno_of(file.close) == errno.ENOSPC
    await_releases(mount)
    assert_holds(mount, directory, {"file": b"old"})


@needs_resend
def test_a_file_that_was_refused_is_kept_once(mount_rw, bucket):
    mount = mount_rw(bucket, env=bucket.credentials_that_cannot_change())
    file = open(mount / "file", "wb", buffering=0)
    file.write(b"data")
    assert errno_of(lambda: os.fsync(file.fileno())) == errno.EACCES
    crash(mount)
    assert errno_of(file.close) == errno.EACCES
    await_kept(mount, f"{bucket.url}file", b"data")
    mount.crash()
    await_kept(mount, f"{bucket.url}file", b"data")
    assert mount.writes()["staged_bytes"] == 4


@needs_resend
def test_a_resize_that_failed_leaves_nothing_to_publish(mount_rw, directory):
    directory.put("file", b"old")
    mount = mount_rw(directory, "--staging-size", "1M")
    with open(mount / "file", "r+b") as file:
        assert errno_of(lambda: file.truncate(2 * MIB)) == errno.ENOSPC
        directory.put("file", b"newer, from elsewhere")
        crash(mount)
    await_releases(mount)
    assert_stored(directory, "file", b"newer, from elsewhere")


@needs_resend
def test_a_resize_that_was_made_and_not_recorded_is_published(warmfs, mount_rw, directory):
    """It is made here, since its call is resent unless the caller is killed too."""
    staging = warmfs.new_folder()
    mount = mount_rw(directory, "--staging-dir", staging)
    with open(mount / "file", "wb", buffering=0) as file:
        file.write(b"data")
        os.fsync(file.fileno())
        os.truncate(*staging.glob("*/2*"), 2)
        crash(mount)
    assert_holds(mount, directory, {"file": b"da"})


@needs_resend
def test_a_truncate_beside_an_idle_writer_is_published_through_a_kill(mount_rw, bucket, meddled):
    bucket.put("file", b"old")
    mount = mount_rw(bucket)
    meddled.intercept = kill_once(mount, lambda it: it.command == "PUT")
    with open(mount / "file", "r+b"):
        os.truncate(mount / "file", 1)
        assert_stored(bucket, "file", b"o")
    await_heir(mount)


def race_a_rename_with_a_truncate(mount, meddled, top):
    """Both are resent, in an order of the kernel's. Returns whether the rename came first."""
    renames, puts = [], []

    def intercept(request):
        if request.command != "PUT":
            return False
        if not renames:
            renames.append(pool.submit(os.rename, top / "d", top / "e"))
            time.sleep(0.1)
            return kill_at(mount, request)
        puts.append("copy" if "x-amz-copy-source" in request.headers else "truncate")
        if puts == ["copy"]:
            time.sleep(6)  # an heir waits 5 s for a call to come again
        return False

    meddled.intercept = intercept
    with ThreadPoolExecutor() as pool:
        os.truncate(top / "d/file", 0)
    renames[0].result()
    await_heir(mount)
    await_releases(mount)
    return puts[0] == "copy"


@needs_resend
def test_a_truncate_that_a_long_rename_overtakes_is_not_lost(mount_rw, bucket, meddled):
    mount = mount_rw(bucket)
    for attempt in range(50):
        bucket.put(f"{attempt}/d/file", b"old")
        was_overtaken = race_a_rename_with_a_truncate(mount, meddled, mount / str(attempt))
        assert_stored(bucket, f"{attempt}/e/file", b"")
        if was_overtaken:
            break
    else:
        pytest.skip("this kernel always resent the truncate first")
    assert mount.writes()["kept"] == []


@needs_resend
@pytest.mark.parametrize("method, remove", [
    ("DELETE", os.unlink), ("PUT", lambda path: os.replace(path.with_name("other"), path))],
    ids=["removed", "replaced"])
def test_a_file_has_no_link_if_a_look_up_and_a_kill_meet_its_removal(mount_rw, bucket, meddled,
                                                                     method, remove):
    fill(bucket, {"file": b"old", "other": b"another"})
    mount = mount_rw(bucket, "--metadata-ttl", "5ms")

    def is_due(request):
        if request.command != method:
            return False
        meddled.observe = lambda request: None
        time.sleep(0.1)
        pool.submit(os.path.exists, mount / "file")  # the kernel holds back its answer
        time.sleep(0.5)
        return True

    with open(mount / "file", "rb") as reader, ThreadPoolExecutor() as pool:
        meddled.observe = kill_once(mount, is_due)
        remove(mount / "file")
        await_heir(mount)
        wait_until(lambda: os.fstat(reader.fileno()).st_nlink == 0, "it to have no link")
        assert read_anew(reader) == b"old"


def crash_as_if_publishing(mount, staging, destination):
    """The mark is made here, since a call overtakes the heir's own publishing only by chance."""
    (staged,) = staging.glob("*/2*")
    os.symlink(destination, f"{staged}.to")
    crash(mount)


DISCARDS = pytest.mark.parametrize("discard", [os.unlink, lambda path: os.truncate(path, 0)],
                                   ids=["removed", "emptied"])


@needs_resend
@DISCARDS
def test_a_discarded_draft_is_not_kept_for_a_publishing_that_was_cut_short(warmfs, mount_rw,
                                                                           directory, discard):
    staging = warmfs.new_folder()
    mount = mount_rw(directory, "--staging-dir", staging)
    with open(mount / "file", "wb", buffering=0) as file:
        file.write(b"data")
        crash_as_if_publishing(mount, staging, f"{directory.url}file")
        discard(mount / "file")
    wait_until(lambda: not list(staging.glob("*/2*")), "staging to be empty")


@needs_resend
def test_nor_is_one_that_is_still_open_when_the_mount_ends(warmfs, mount_rw, directory):
    staging = warmfs.new_folder()
    mount = mount_rw(directory, "--staging-dir", staging)
    with Writer(mount / "file") as writer:
        writer.write(b"data")
        crash_as_if_publishing(mount, staging, f"{directory.url}file")
        (mount / "file").unlink()
        os.kill(mount.supervisor, signal.SIGTERM)
        mount.wait_until_gone()
    assert not list(staging.glob("*/2*"))


@needs_resend
@DISCARDS
def test_a_discarded_draft_is_kept_if_it_had_been_refused(mount_rw, bucket, meddled, discard):
    mount = mount_rw(bucket)
    with open(mount / "file", "wb", buffering=0) as file:
        file.write(b"data")
        meddled.intercept = lambda request: request.command == "PUT" and request.reply(403)
        assert errno_of(lambda: os.fsync(file.fileno())) == errno.EACCES
        meddled.intercept = lambda request: False
        file.write(b" and more")
        crash(mount)
        discard(mount / "file")
    await_releases(mount)
    await_kept(mount, f"{bucket.url}file", b"data and more")


@pytest.mark.parametrize("leave", [lambda path: None, os.mkdir], ids=["gone", "unopenable"])
def test_a_draft_whose_bytes_are_lost_fails_and_shows_none_of_them(warmfs, mount_rw, writable,
                                                                   leave):
    writable.put("file", b"old")
    staging = warmfs.new_folder()
    mount = mount_rw(writable, "--staging-dir", staging)
    file = open(mount / "file", "wb", buffering=0)
    file.write(b"a draft")
    assert (mount / "file").read_bytes() == b"a draft"
    (staged,) = staging.glob("*/2*")
    staged.unlink()
    leave(staged)
    crash(mount)
    assert_holds(mount, writable, {"file": b"old"})
    for call in [lambda: file.write(b"more"), lambda: os.fsync(file.fileno()), file.close]:
        assert errno_of(call) == errno.EIO
    assert "some of its bytes are lost" in warmfs.run("errors", mount.path).stdout
    (mount / "file").write_bytes(b"new")
    assert_holds(mount, writable, {"file": b"new"})


def test_names_that_the_kernel_knows_can_be_changed_after_a_rebuild(warmfs, mount_rw, directory):
    fill(directory, {"removed": b"one", "moved": b"two"})
    state = warmfs.new_folder()
    mount = mount_rw(directory, "--state-dir", state, "--metadata-ttl", "forever")
    assert (mount / "removed").exists() and (mount / "moved").exists()
    scramble(state / "namespace-1.mdb")
    crash(mount)
    (mount / "removed").unlink()
    (mount / "moved").rename(mount / "new")
    assert_holds(mount, directory, {"new": b"two"})


@needs_resend
def test_no_write_fails_while_the_kernel_hands_it_to_a_dying_process(mount_rw, directory):
    mount, data = mount_rw(directory), pattern(5, MIB)
    with open(mount / "file", "wb") as file, killed_often(mount, 1, 20, 0.01) as rounds:
        for _ in rounds:
            assert os.pwrite(file.fileno(), data, 0) == MIB
    assert_stored(directory, "file", data)


@needs_resend
def test_checkpoints_are_saved_through_kills(mount_rw, ushered):
    torch, mount = need_module("torch"), mount_rw(ushered)
    with killed_often(mount, 1, 6, 0.15) as steps:
        for step in steps:
            weights = torch.rand(MIB // 2, generator=torch.Generator().manual_seed(step))
            with open(mount / "last.tmp", "wb") as file:  # by path, it holds Python's lock
                torch.save({"step": step, "weights": weights}, file)
            os.replace(mount / "last.tmp", mount / "last.pt")
            for source in [io.BytesIO(ushered.get("last.pt")), mount / "last.pt"]:
                loaded = torch.load(source)
                assert loaded["step"] == step and torch.equal(loaded["weights"], weights)
    wait_until(lambda: list(ushered.tree()) == ["last.pt"], "the store to be tidy")
