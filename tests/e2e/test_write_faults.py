"""A write that fails says so, leaves the old object, and keeps the data."""

import errno
import os

import pytest

from data import errno_of, fill, pattern
from harness import MIB
from origins import Bucket, Directory
from servers import wait_until
from writing import (LARGE, Writer, assert_holds, assert_stored, await_kept, await_releases,
                     await_tree, read_anew, write_all)

LOCKED = {"locked/": None, "locked/file": b"old"}


@pytest.fixture
def mount_locked(mount_rw, writable):
    """Mounts `writable`, which holds LOCKED and refuses any change in that folder."""
    writable.put("locked/file", b"old")
    if isinstance(writable, Bucket):
        credentials = writable.credentials_that_cannot_change("locked/")
        yield lambda *flags, **options: mount_rw(writable, *flags, env=credentials, **options)
        return
    under = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    (writable.root / "locked").chmod(0o555)
    yield lambda *flags, **options: mount_rw(writable, *flags, under=under, **options)
    (writable.root / "locked").chmod(0o755)


@pytest.mark.parametrize("size", [1000, LARGE], ids=["small", "large"])
def test_a_refused_file_fails_at_fsync_and_close_and_is_kept(mount_locked, writable, size):
    mount, data = mount_locked(), pattern(1, size)
    file = open(mount / "locked/file", "wb")
    try:
        file.write(data[:-10])
        file.flush()
        assert errno_of(lambda: os.fsync(file.fileno())) == errno.EACCES
        file.write(data[-10:])
    finally:
        assert errno_of(file.close) == errno.EACCES
    kept = await_kept(mount, f"{writable.url}locked/file", data)
    assert str(kept) in mount.log() and mount.writes()["failed_publishes"] >= 1
    assert_holds(mount, writable, LOCKED)


def test_a_kept_file_outlasts_the_mount_and_holds_its_room_until_deleted(
        warmfs, mount_locked, writable):
    staging, data = warmfs.new_folder(), pattern(2, 6 * MIB)
    flags = ["--staging-dir", staging, "--staging-size", "8M"]
    mount = mount_locked(*flags)
    assert errno_of(lambda: (mount / "locked/file").write_bytes(data)) == errno.EACCES
    mount.unmount()

    mount = mount_locked(*flags, at=mount.path)
    kept = await_kept(mount, f"{writable.url}locked/file", data)
    assert kept.parent.parent == staging
    assert mount_locked(*flags).writes()["kept"] == []
    with open(mount / "file", "wb", buffering=0) as file:
        assert errno_of(lambda: write_all(file, data)) == errno.ENOSPC
        file.truncate(0)
    kept.unlink()
    (mount / "file").write_bytes(data)
    assert_stored(writable, "file", data)
    assert mount.writes()["kept"] == []


def test_a_refused_file_is_saved_by_renaming_it_while_it_is_open(mount_locked, writable):
    if os.geteuid() != 0 and isinstance(writable, Directory):
        pytest.skip("the kernel lets only root create a file in a read-only folder")
    mount = mount_locked()
    with open(mount / "locked/new", "wb", buffering=0) as file:
        file.write(b"data")
        assert errno_of(lambda: os.fsync(file.fileno())) == errno.EACCES
        (mount / "locked/new").rename(mount / "saved")
    assert_holds(mount, writable, LOCKED | {"saved": b"data"})
    assert mount.writes()["kept"] == []


def test_a_name_does_not_lead_to_what_a_failed_rename_has_replaced(mount_rw, bucket, meddled):
    fill(bucket, {"tmp": b"tmp", "last": b"old"})
    mount = mount_rw(bucket, "--metadata-ttl", "forever")
    meddled.intercept = lambda request: request.command == "DELETE" and request.reply(403)
    with open(mount / "last", "rb") as reader:
        assert errno_of(lambda: os.replace(mount / "tmp", mount / "last")) == errno.EACCES
        (mount / "last").write_bytes(b"new")
        assert_stored(bucket, "last", b"new")
        assert read_anew(reader) == b"old"


def test_refused_changes_of_names_lose_nothing(mount_locked, writable):
    tree = fill(writable, {"file": b"data", "d/file": b"more"}) | {"d/": None} | LOCKED
    mount = mount_locked()
    for change in [(mount / "locked/file").unlink, (mount / "locked/new").mkdir,
                   lambda: (mount / "file").rename(mount / "locked/file"),
                   lambda: (mount / "d").rename(mount / "locked/d"),
                   lambda: os.truncate(mount / "locked/file", 1)]:
        assert errno_of(change) == errno.EACCES
        assert_holds(mount, writable, tree)


def test_read_only_credentials_read_and_fail_to_write(warmfs, mount_rw, bucket):
    bucket.put("file", b"old")
    credentials = bucket.credentials_that_cannot_change()
    mount = mount_rw(bucket, env=credentials)
    (warmfs.folder / "new").write_bytes(b"new")
    result = warmfs.execute("cp", "new", mount / "file", check=False, env={"LC_ALL": "C"})
    assert result.returncode == 1 and "Permission denied" in result.stderr
    await_kept(mount, f"{bucket.url}file", b"new")
    assert_holds(mount, bucket, {"file": b"old"})
    assert "AccessDenied" in mount.log()
    assert not any(secret in mount.log() for secret in [credentials["AWS_SECRET_ACCESS_KEY"],
                                                        credentials["AWS_SESSION_TOKEN"]])


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can mount a small filesystem")
def test_a_full_directory_keeps_its_old_file(mount_rw, filesystem):
    small, data = Directory(filesystem("tmpfs", 1)), pattern(3, 2 * MIB)
    small.put("file", b"old")
    mount = mount_rw(small)
    assert errno_of(lambda: (mount / "file").write_bytes(data)) == errno.ENOSPC
    await_kept(mount, f"{small.url}file", data)
    assert_holds(mount, small, {"file": b"old"})


@pytest.mark.parametrize("size", [1000, LARGE], ids=["small", "large"])
def test_bytes_that_are_damaged_on_the_way_are_not_stored(mount_rw, bucket, meddled, size):
    damaged, data = [], pattern(4, size)

    def damage_the_first_body(request):
        if request.command == "PUT" and request.body and not damaged:
            damaged.append(request.path)
            request.body[500] ^= 1
        return False

    meddled.intercept = damage_the_first_body
    (mount_rw(bucket) / "file").write_bytes(data)
    assert damaged
    assert_stored(bucket, "file", data)


def test_an_upload_whose_completion_is_refused_is_aborted(mount_rw, bucket, meddled):
    bucket.put("file", b"old")
    mount, data = mount_rw(bucket), pattern(5, LARGE)
    meddled.intercept = lambda request: (
        request.command == "POST" and "uploadId" in request.path and
        request.reply(200, b"<Error><Code>AccessDenied</Code></Error>"))
    assert errno_of(lambda: (mount / "file").write_bytes(data)) in [errno.EACCES, errno.EIO]
    await_kept(mount, f"{bucket.url}file", data)
    assert_stored(bucket, "file", b"old")
    wait_until(lambda: not bucket.uploads("file"), "the upload to be aborted")


def test_a_directory_stays_whole_if_one_file_cannot_be_copied(mount_rw, bucket, meddled):
    files = fill(bucket, {f"old/{number}": pattern(number, 100) for number in range(20)})
    mount = mount_rw(bucket)
    meddled.intercept = lambda request: (
        request.command == "PUT" and request.path.endswith("/new/13") and
        request.reply(403, b"<Error><Code>AccessDenied</Code></Error>"))
    assert errno_of(lambda: (mount / "old").rename(mount / "new")) == errno.EACCES
    assert {name: bucket.get(name) for name in files} == files
    assert {name: (mount / name).read_bytes() for name in files} == files


def test_a_killed_daemon_leaves_the_old_object_and_the_next_clears_up(warmfs, mount_rw, ushered):
    ushered.put("file", b"old")
    mount = mount_rw(ushered)
    (mount / "acknowledged").write_bytes(b"safe")
    with Writer(mount / "file") as writer:
        writer.write(pattern(6, LARGE))
        if isinstance(ushered, Bucket):
            wait_until(lambda: ushered.uploaded_bytes("file"), "a part")
        mount.kill()
        assert writer.close() != ""
    warmfs.execute("fusermount3", "-uz", mount.path)
    assert_stored(ushered, "file", b"old")

    mount = mount_rw(ushered, at=mount.path)
    if isinstance(ushered, Bucket):
        wait_until(lambda: not ushered.uploads("file"), "the upload to be aborted")
    await_tree(ushered, {"file": b"old", "acknowledged": b"safe"})
    assert (mount / "file").read_bytes() == b"old"


def test_an_upload_goes_on_when_the_killed_store_is_back(own_minio, mount_rw):
    bucket, data = Bucket(own_minio), pattern(7, 2 * LARGE)
    mount = mount_rw(bucket)
    with Writer(mount / "file") as writer:
        writer.write(data[:LARGE])
        wait_until(lambda: bucket.uploaded_bytes("file"), "a part")
        own_minio.stop()
        writer.write(data[LARGE:])
        own_minio.start()
        assert writer.close() == ""
    assert_stored(bucket, "file", data)


def test_a_store_that_stays_dead_loses_nothing_that_was_acknowledged(own_minio, mount_rw):
    bucket, data = Bucket(own_minio), pattern(8, LARGE)
    mount = mount_rw(bucket)
    acknowledged = {"file": b"old", "large": pattern(9, LARGE)}
    for name, content in acknowledged.items():
        (mount / name).write_bytes(content)
    await_releases(mount)
    with Writer(mount / "file") as writer:
        writer.write(data)
        wait_until(lambda: bucket.uploaded_bytes("file"), "a part")
        own_minio.stop()
        assert "Input/output error" in writer.close()
    own_minio.start()
    kept = await_kept(mount, f"{bucket.url}file", data)
    assert_holds(mount, bucket, acknowledged)
    (mount / "file").write_bytes(kept.read_bytes())
    assert_stored(bucket, "file", data)
