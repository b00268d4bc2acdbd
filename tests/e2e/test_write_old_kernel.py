"""Writers across a restart on a kernel that fails requests in flight, and does not resend them."""

import errno
import os
from contextlib import suppress
from itertools import count

import pytest

from data import errno_of, fill
from harness import skip_unavailable
from killing import Ambush, crash, kernel_resends
from origins import tree_of
from servers import wait_until
from writing import Writer, assert_holds, assert_stored, await_kept, await_releases, read_anew

pytestmark = pytest.mark.time_limit(600)

STRIDE = int(os.environ.get("WARMFS_TEST_STRIDE", 35))


@pytest.fixture
def mount(mount_rw, directory):
    if kernel_resends():
        skip_unavailable("run it under tests/support/rdma-vm")
    return mount_rw(directory)


def test_a_writer_outlasts_a_restart_and_is_told_of_a_crash(warmfs, mount, directory):
    fill(directory, {"file": b"old", "other": b"other"})
    with Writer(mount / "whole") as writer:
        writer.write(b"first ")
        mount.restart()
        writer.write(b"second")
        assert writer.close() == ""
    assert_stored(directory, "whole", b"first second")
    await_releases(mount)

    file = open(mount / "file", "wb", buffering=0)
    with open(mount / "other", "rb") as reader:
        file.write(b"a draft")
        assert (mount / "file").read_bytes() == b"a draft"
        crash(mount)
        assert read_anew(reader) == b"other"
    assert_holds(mount, directory, {"file": b"old", "other": b"other", "whole": b"first second"})
    for call in [lambda: file.write(b"more"), lambda: os.fsync(file.fileno()), file.close]:
        assert errno_of(call) == errno.EIO
    assert "has not been resent" in warmfs.run("errors", mount.path).stdout
    await_kept(mount, f"{directory.url}file", b"a draft")
    assert_stored(directory, "file", b"old")


def test_a_kill_at_any_step_leaves_a_checkpoint_old_or_new(mount, directory):
    for step in count(STRIDE, STRIDE):
        fill(directory, {f"{step}/last": b"old"})
        top, is_saved = mount / str(step), False
        with Ambush(mount, step) as ambush, suppress(OSError):
            with open(top / "tmp", "wb", buffering=0) as file:
                file.write(b"one ")
                file.write(b"two")
            os.replace(top / "tmp", top / "last")
            is_saved = True
        wait_until(lambda: tree_of(top) == tree_of(directory.root / str(step)), "both to agree")
        tree = tree_of(top)
        print(f"step {step}: {ambush.victim}: {tree}")
        assert tree in [{"last": b"one two"}] + (not is_saved) * [
            {"last": b"old"}, {"last": b"old", "tmp": b"one two"}]
        if not ambush.victim:
            break
    assert step > STRIDE and is_saved
