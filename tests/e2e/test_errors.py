"""What fails is told with its cause, to those who may know."""

import errno
import os
import subprocess
import threading
import time

import pytest

from data import errno_of, fill
from harness import AS_NOBODY, copy_program, skip_unavailable
from odd_server import OddServer
from processes import frozen
from servers import wait_until
from tracing import Trace, errors
from watching import METRICS, meter

AS_STRANGER = ["setpriv", "--reuid=4321", "--regid=4321", "--clear-groups"]


def refuse(server, *names):
    """Has it answer 403 for these, once it has been listed."""
    server.intercept = lambda request: (
        request.path[1:] in names and request.reply(403, b"not for you"))


def test_a_failed_read_is_told_with_its_cause_and_counted(warmfs, running):
    server = running(OddServer({"bad": b"1", "bad too": b"22", "good": b"333"}))
    mount = warmfs.mount(server.url, "--direct-io", "--prefetch", "off", *METRICS)
    assert [(mount / name).stat().st_size for name in server.files] == [1, 2, 3]
    assert (mount / "good").read_bytes() == b"333" and not (mount / "absent").exists()
    assert warmfs.run("errors", mount.path).stdout == "No recent failures.\n"

    refuse(server, "bad", "bad%20too")
    began = time.time()
    for name in ["bad too", "bad", "bad", "bad"]:
        warmfs.execute("dd", f"if={mount / name}", check=False)
    told = errors(warmfs, mount.path)
    assert list(told) == [("read", "/bad too"), ("read", "/bad")]
    failure = told["read", "/bad"]
    assert (failure["result"], failure["errno"], failure["count"], failure["process"]) == (
        "EACCES", errno.EACCES, 3, "dd")
    assert f"{server.url}bad" in failure["cause"] and "403" in failure["cause"]
    assert began <= failure["first_time"] < failure["last_time"] <= time.time()
    assert list(errors(warmfs, mount / "bad")) == [("read", "/bad")]
    assert not errors(warmfs, mount / "good") and not errors(warmfs, mount / "ba")
    assert list(errors(warmfs, "./bad", under=["env", "-C", mount.path])) == [("read", "/bad")]

    heading, cause = warmfs.run("errors", mount / "bad").stdout.splitlines()
    assert f"read /bad: EACCES, for dd ({failure['pid']}), 3 times since" in heading
    assert cause.strip() == failure["cause"]
    reading = meter(mount.log())()
    assert reading("fuse_errors_total") == reading("fuse_errors_total", op="read") == 4
    assert mount.fuse()["read_errors"] == 4


def test_a_path_that_cannot_be_looked_up_can_be_asked_about(warmfs, running):
    server = running(OddServer({"file": b"1"}))
    mount = warmfs.mount(server.url)
    server.intercept = lambda request: request.reply(403)
    odd = os.fsdecode(b"\x1b[2J\n\xff")
    for name in ["folder/file", odd]:
        assert errno_of((mount / name).stat) in [errno.EACCES, errno.EIO]

    asked = len(server.requests)
    assert list(errors(warmfs, mount / "folder/file")) == [("lookup", "/folder")]
    assert errors(warmfs, mount / "folder")["lookup", "/folder"]["pid"] == os.getpid()
    assert len(server.requests) == asked
    text = warmfs.run("errors", mount / odd).stdout
    assert r"lookup /\x1b[2J\x0a\xff:" in text and len(text.splitlines()) == 2


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can mount in a read-only folder")
def test_a_mount_within_another_is_asked_about_its_own_paths(warmfs, directory, running):
    fill(directory, {"a/in ner/hidden": b"1"})
    server = running(OddServer({"bad": b"1"}))
    outer = warmfs.mount(directory.url)
    inner = warmfs.mount(server.url, at=outer / "a/in ner")
    assert (inner / "bad").stat().st_size == 1
    refuse(server, "bad")
    assert errno_of((inner / "bad").read_bytes) == errno.EACCES
    told = [list(errors(warmfs, path))
            for path in [inner.path, inner / "bad", outer / "a", outer / "a/in nerve"]]
    inner.unmount()
    assert told == [[("read", "/bad")], [("read", "/bad")], [], []]


def test_errors_answers_while_the_origin_hangs(warmfs, running):
    server, thawed = running(OddServer({"file": b"1"})), threading.Event()
    mount = warmfs.mount(server.url, *METRICS)
    scrape = meter(mount.log())
    server.intercept = lambda request: not thawed.wait()
    with subprocess.Popen(["cat", mount / "file"], stdout=subprocess.PIPE) as reader:
        try:
            wait_until(lambda: scrape()("fuse_oldest_request_seconds") > 0.2, "a stuck request")
            assert errors(warmfs, mount / "file") == {}
            assert scrape()("fuse_requests_in_flight") == 1
        finally:
            thawed.set()
        assert reader.stdout.read() == b"1"
    wait_until(lambda: scrape()("fuse_requests_in_flight") == 0, "the last reply")
    assert scrape()("fuse_oldest_request_seconds") == 0


def test_a_worker_tells_its_own_failures_and_a_mount_does_without_it(warmfs, directory):
    fill(directory, {"gone": b"1"})
    worker = warmfs.worker("--source", directory.url)
    mount = warmfs.mount(directory.url, "--workers", worker.address, "--origin-fallback", "off")
    assert (mount / "gone").stat().st_size == 1
    directory.delete("gone")
    assert errno_of((mount / "gone").read_bytes) in [errno.ESTALE, errno.ENOENT]
    with frozen(worker.process.pid):
        told = errors(warmfs, mount.path)
    assert told["read", "/gone"]["result"] == "ESTALE"
    assert worker.address in told["read", "/gone"]["cause"]
    assert ("read", f"{directory.url}gone") in errors(warmfs, worker.address)


def test_failed_writes_and_publishes_are_told_but_ordinary_answers_are_not(
        warmfs, mount_rw, bucket):
    fill(bucket, {"locked/file": b"old", "full/file": b"1"})
    flags = ["--staging-dir", warmfs.new_folder(), "--staging-size", "1M", *METRICS]
    mount = mount_rw(bucket, *flags, env=bucket.credentials_that_cannot_change("locked/"))
    scrape = meter(mount.log())
    assert errno_of((mount / "full").rmdir) == errno.ENOTEMPTY
    assert errno_of(lambda: (mount / "link").symlink_to("x")) == errno.EPERM
    assert errors(warmfs, mount.path) == {} and scrape()("fuse_errors_total") == 0

    assert errno_of((mount / "locked/file").unlink) == errno.EACCES
    assert errno_of(lambda: (mount / "locked/new").write_bytes(b"new")) == errno.EACCES
    assert errno_of(lambda: (mount / "large").write_bytes(bytes(2 << 20))) == errno.ENOSPC
    told = errors(warmfs, mount.path)
    assert "AccessDenied" in told["unlink", "/locked/file"]["cause"]
    assert "--staging-size" in told["write", "/large"]["cause"]
    (kept,) = wait_until(lambda: mount.writes()["kept"], "the file to be kept")
    assert kept["file"] in told["publish", "/locked/new"]["cause"]
    assert told["flush", "/locked/new"]["pid"] == os.getpid()
    reading = scrape()
    assert reading("publishes_total", result="failed") == reading("kept_files") == 1
    assert reading("waits_total", resource="staging_room") > 0

    mount.unmount()
    mount = mount_rw(bucket, *flags, "--state-dir", warmfs.new_folder(), at=mount.path)
    assert kept["file"] in errors(warmfs, mount.path)["publish", f"{bucket.url}locked/new"]["cause"]
    scrape = meter(mount.log())
    assert scrape()("staging_used_bytes") == 3
    os.unlink(kept["file"])
    wait_until(lambda: scrape()("kept_files") == 0, "the removal to be noticed")


@pytest.fixture
def shared(warmfs):
    """Lets other users run the programs."""
    if os.geteuid() != 0:
        skip_unavailable("only root can act as another user")
    warmfs.bin, program = warmfs.new_folder(), warmfs.bin / "warmfs"
    copy_program(program, warmfs.bin)


def test_another_user_learns_only_of_what_it_can_read(warmfs, shared, directory):
    names = ["open", "closed", "private/inner", "passage/known", "listed/inner", "ours/inner"]
    fill(directory, {name: b"1" for name in names})
    modes = {name: 0o644 for name in names} | {
        "closed": 0o600, "private": 0o700, "passage": 0o711, "listed": 0o744, "ours": 0o750}
    for name, mode in modes.items():
        (directory.root / name).chmod(mode)
    os.chown(directory.root / "ours", 0, 4242)
    worker = warmfs.worker("--source", directory.url)
    mount = warmfs.mount(directory.url, "--allow-other", "--prefetch", "off", "--workers",
                         worker.address)
    for name in names:
        with open(mount / name, "rb") as file:
            directory.delete(name)
            assert errno_of(file.read) == errno.ESTALE
    worker.stop()
    wait_until(lambda: len(errors(warmfs, mount.path)) > len(names), "the worker to be missed")

    def seen(name, user=AS_NOBODY):
        return {path for _, path in errors(warmfs, mount / name, under=user)}

    assert seen("", user=()) == {worker.address, *(f"/{name}" for name in names)}
    assert seen("") == {"/open"}
    assert seen("", user=[*AS_NOBODY[:-1], "--groups=4242"]) == {"/open", "/ours/inner"}
    assert seen("passage/known") == {"/passage/known"}
    for name in ["closed", "private", "private/inner", "passage", "listed", "listed/inner"]:
        assert seen(name) == set(), name


def test_another_user_does_not_learn_where_a_rename_led(warmfs, shared, mount_rw, bucket):
    fill(bucket, {"locked/file": b"1"})
    mount = mount_rw(bucket, "--allow-other", env=bucket.credentials_that_cannot_change("locked/"))
    with open(mount / "open", "wb", buffering=0) as file:
        os.fchmod(file.fileno(), 0o644)
        os.fsync(file.fileno())
        file.write(b"1")
        assert errno_of(lambda: (mount / "open").rename(mount / "locked/secret")) == errno.EACCES
        subprocess.run(["true"], check=True)  # whose close is told of that failure

    assert "secret" in errors(warmfs, mount.path)["rename", "/open"]["cause"]
    told = errors(warmfs, mount.path, under=AS_NOBODY)
    assert ("flush", "/open") in told and "secret" not in str(told)


def test_only_the_owner_and_holders_of_the_key_may_trace_or_change(warmfs, shared, directory):
    fill(directory, {"file": b"1"})
    (directory.root / "file").chmod(0o644)
    folder = warmfs.new_folder()
    key, wrong = folder / "key", folder / "wrong"
    for file in [key, wrong]:
        warmfs.run("keygen", file)
        os.chown(file, 4321, -1)
    mount = warmfs.mount(directory.url, "--allow-other", "--key-file", key)
    keyless = warmfs.mount(directory.url, "--allow-other")

    for command in ["status", "load", "errors"]:
        warmfs.run(command, mount / "file", under=AS_STRANGER)
    for command in [["trace", "--duration=1ms"], ["log-level"], ["reload"], ["refresh"], ["pin"],
                    ["unpin"], ["free"]]:
        def refusal(*args):
            return warmfs.refused(*command, *args, under=AS_STRANGER)

        assert "own user and root" in refusal(mount.path)
        assert "does not accept this key" in refusal(mount.path, "--key-file", wrong)
        assert "has no key" in refusal(keyless.path, "--key-file", key)
        warmfs.run(*command, mount.path, "--key-file", key, under=AS_STRANGER)
    warmfs.run("refresh", keyless.path, "--key-file", key)

    trace = Trace(warmfs, mount.path, "--json", "--op=read", "--key-file", key, under=AS_STRANGER)
    assert (mount / "file").read_bytes() == b"1"
    assert [event["path"] for event in trace.events()] == ["/file"]


def test_an_ordinary_user_may_trace_its_own_mount(warmfs, directory):
    fill(directory, {"file": b"1"})
    warmfs.become_ordinary_user()
    mount = warmfs.mount(directory.url)
    trace = Trace(warmfs, mount.path, "--json", "--op=read")
    warmfs.execute("cat", mount / "file")
    assert [event["process"] for event in trace.events()] == ["cat"]
    warmfs.run("refresh", mount.path)


@pytest.mark.parametrize("command", ["errors", "trace"])
def test_a_wrong_target_is_named(warmfs, command):
    assert "HOST:PORT" in warmfs.refused(command, status=2)
    assert "HOST:PORT" in warmfs.refused(command, "a", "b", status=2)
    assert "not in a warmfs mount" in warmfs.refused(command, warmfs.folder)
    assert "No such file" in warmfs.refused(command, warmfs.folder / "absent")
