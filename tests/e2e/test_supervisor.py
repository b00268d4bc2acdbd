"""A mount outlives its serving process."""

import ctypes
import errno
import itertools
import os
import re
import shutil
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest

from data import errno_of, fill, pattern, write_pattern
from harness import BLOCK, MIB, Mount, skip_unavailable
from killing import need_resend
from odd_server import HeldServer
from processes import frozen, of_threads, states
from readers import MixedReaders
from servers import Port, wait_until

FILES = {"large": pattern(1, 2 * BLOCK + 1), "medium": pattern(2, 300000), "small": b"small"}
A_CRASH = signal.SIGUSR1  # ends a process as SIGSEGV does, with no core or sanitizer's report
PTRACE_SEIZE, PTRACE_INTERRUPT, WAIT_FOR_THREADS = 0x4206, 0x4207, 0x40000000


def threads_with(pid, file, word):
    with suppress(FileNotFoundError, ProcessLookupError):  # it has just ended
        return [thread for thread, text in of_threads(pid, file).items() if word in text]
    return []


def causes(warmfs, mount):
    return [error["cause"] for error in warmfs.report("errors", mount.path)["errors"]]


def start_in_front(warmfs, *args):
    path = warmfs.new_folder()
    process, log = warmfs.start("mount", "-f", *args, path)
    wait_until(lambda: "mounted" in log.read_text(), "the mount")
    return Mount(warmfs, path), process, log


@pytest.fixture
def held():
    with HeldServer(FILES, lambda name: name == "large") as server:
        yield server


@pytest.mark.parametrize("transport, flags", [
    ("embedded", []), ("shm", []), ("tcp", []), ("embedded", ["--direct-io"])])
def test_no_read_fails_through_kills(warmfs, mount_through, directory, transport, flags):
    need_resend()
    mount = mount_through(transport, directory, *flags)
    fill(directory, FILES)
    inode = (mount / "large").stat().st_ino
    with MixedReaders(mount.path, FILES, maps=True) as readers:
        for _ in range(8):  # more than would make a crash loop
            killed = mount.pid
            mount.crash()
            readers.go_on()
    assert (mount / "large").stat().st_ino == inode
    assert f"process {killed} was killed by SIGKILL" in causes(warmfs, mount)


def test_a_kill_during_a_reply_from_pages_that_are_not_mapped_yet(warmfs, mount_through, directory):
    need_resend()
    write_pattern(directory.root / "file", 1, 128 * MIB)
    mount = mount_through("shm", directory, "--direct-io")
    warmfs.run("load", mount.path)
    done = threading.Event()

    def read_on(seed):
        with open(mount / "file", "rb", buffering=0) as file:
            for number in itertools.takewhile(lambda _: not done.is_set(), itertools.count(seed)):
                assert len(os.pread(file.fileno(), MIB, number % 128 * MIB)) == MIB

    with ThreadPoolExecutor() as pool:
        readers = [pool.submit(read_on, seed) for seed in [0, 40, 80]]
        try:
            for _ in range(40):
                mount.crash()
        finally:
            done.set()
        assert [reader.exception() for reader in readers] == [None] * 3


def test_a_read_that_waits_for_the_origin_is_answered_by_the_heir(warmfs, held):
    need_resend()
    mount = warmfs.mount(held.url)
    with ThreadPoolExecutor() as pool:
        read = pool.submit((mount / "large").read_bytes)
        held.await_asked()
        mount.crash(A_CRASH)
        held.release.set()
        assert read.result() == FILES["large"]


def test_an_ordinary_user_gets_an_heir_which_unmounts(warmfs, directory):
    fill(directory, FILES)
    warmfs.become_ordinary_user()
    mount = warmfs.mount(directory.url)
    mount.crash()
    assert warmfs.execute("cat", mount / "small").stdout == "small"
    os.kill(mount.supervisor, signal.SIGTERM)
    mount.wait_until_gone()


def test_the_supervisor_is_small(warmfs, directory):
    mount = warmfs.mount(directory.url)
    process = Path(f"/proc/{mount.supervisor}")
    mount.crash()
    before = len(list((process / "fd").iterdir()))
    for _ in range(3):
        mount.crash()
    wait_until(lambda: len(list((process / "fd").iterdir())) <= before, "its descriptors to close")
    assert not re.search(r"\.mdb|warmfs-arena|infiniband", (process / "maps").read_text())
    assert ".mdb" in Path(f"/proc/{mount.pid}/maps").read_text()
    assert Path(f"/proc/{mount.pid}/comm").read_text() == "warmfs\n"


def test_a_frozen_process_is_replaced(warmfs, directory):
    need_resend()
    fill(directory, FILES)
    mount = warmfs.mount(directory.url, "--hang-timeout=3s")
    stopped = mount.pid
    with MixedReaders(mount.path, FILES) as readers:
        mount.crash(signal.SIGSTOP)
        readers.go_on()
    assert f"process {stopped} was frozen" in mount.log()


@contextmanager
def threads_held(threads):
    """As in a deadlock, the rest of their process runs on. A tracer must reap them."""
    libc = ctypes.CDLL(None, use_errno=True)
    for thread in threads:
        if libc.ptrace(PTRACE_SEIZE, thread, None, None) < 0:
            skip_unavailable("cannot trace a thread")
        libc.ptrace(PTRACE_INTERRUPT, thread, None, None)
        os.waitpid(thread, WAIT_FOR_THREADS)
    yield
    for thread in threads:
        assert os.WIFSIGNALED(os.waitpid(thread, WAIT_FOR_THREADS)[1])


def test_a_process_that_takes_no_requests_is_replaced(warmfs, directory):
    need_resend()
    fill(directory, FILES)
    mount = warmfs.mount(directory.url, "--hang-timeout=3s")
    with ThreadPoolExecutor() as pool:
        with threads_held(threads_with(mount.pid, "comm", "warmfs-fuse")):
            read = pool.submit((mount / "large").read_bytes)
        assert read.result() == FILES["large"]
    assert f"process {mount.pid} had hung" in mount.log()


def test_a_process_that_has_lost_a_read_is_replaced(warmfs, held):
    need_resend()
    mount = warmfs.mount(held.url, "--hang-timeout=2s")
    with ThreadPoolExecutor() as pool:
        read = pool.submit((mount / "large").read_bytes)
        held.await_asked()
        with threads_held(threads_with(mount.pid, "comm", "warmfs-http")):
            held.release.set()
        assert read.result() == FILES["large"]
    assert f"process {mount.pid} had hung" in mount.log()


def test_a_pause_of_both_processes_is_no_hang(warmfs, directory):
    mount = warmfs.mount(directory.url, "--hang-timeout=8s")
    with frozen(mount.pid):
        with frozen(mount.supervisor):
            time.sleep(9)
        wait_until(lambda: states(mount.supervisor) == {"S"}, "the supervisor to look round")
    assert mount.serving_pid() == mount.pid


def test_a_crash_loop_first_fails_the_requests_in_flight_and_then_ends(warmfs, held):
    need_resend()
    mount, process, log = start_in_front(warmfs, held.url, "--direct-io")
    with ThreadPoolExecutor() as pool:
        read = pool.submit((mount / "large").read_bytes)
        for _ in range(3):
            held.await_asked()
            assert not read.done()
            held.asked.clear()
            mount.crash(A_CRASH)
        assert read.exception().errno == errno.ECONNABORTED
    assert (mount / "small").read_bytes() == b"small"
    mount.crash(A_CRASH)
    os.kill(mount.pid, A_CRASH)
    assert process.wait(30) == 1
    assert log.read_text().splitlines()[-1] == (
        f"warmfs: giving up on {mount.path} after 5 crashes in a row; "
        f"the last: process {mount.pid} was killed by SIGUSR1")
    assert errno_of(lambda: os.listdir(mount.path)) == errno.ENOTCONN
    assert "has ended" in warmfs.refused("status", mount.path)
    mount.unmount()


def test_heirs_that_crash_as_they_start_fail_the_requests_in_flight(warmfs, held):
    """A request that is sent again can end an heir before that has said that it serves."""
    need_resend()
    log = warmfs.folder / "own-log"
    mount = warmfs.mount(held.url, "--direct-io", "--log-file", log)
    seen = {mount.supervisor, mount.pid}
    with ThreadPoolExecutor() as pool:
        read = pool.submit((mount / "large").read_bytes)
        held.await_asked()
        log.unlink()
        os.mkfifo(log)  # each heir waits to open it
        os.kill(mount.pid, signal.SIGKILL)
        for is_last in [False, False, True]:
            (heir,) = wait_until(lambda: warmfs.processes() - seen, "an heir")
            seen.add(heir)
            assert not read.done()
            with frozen(mount.supervisor):  # so that neither this heir nor the next starts too soon
                os.kill(heir, A_CRASH)
                if is_last:
                    log.unlink()
        mount.await_heir()
        held.release.set()
        assert read.exception().errno == errno.ECONNABORTED


def test_an_heir_follows_the_state_folder_or_makes_it_anew(warmfs, directory):
    fill(directory, FILES)
    state, moved = warmfs.folder / "first", warmfs.folder / "moved"
    mount = warmfs.mount(directory.url, "--state-dir", state)
    state.rename(moved)
    mount.crash()
    assert mount.counters()["mounts"][0]["state_dir"] == str(moved)
    shutil.rmtree(moved)
    mount.crash()
    assert (mount / "small").read_bytes() == b"small" and "taking over" in mount.log()


@contextmanager
def between_processes(mount):
    with frozen(mount.supervisor):
        os.kill(mount.pid, signal.SIGKILL)
        process = Path(f"/proc/{mount.pid}")
        wait_until(lambda: "zombie" in (process / "status").read_text() and
                   len(list((process / "task").iterdir())) == 1, "the serving process to die")
        yield


def test_heirs_that_cannot_start_leave_their_cause_in_the_log(warmfs, directory, running):
    log, address = warmfs.folder / "own-log", running(closing(Port())).address
    mount = warmfs.mount(directory.url, "--log-file", log, "--listen", address)
    with between_processes(mount):
        running(socket.create_server(("127.0.0.1", int(address.split(":")[1]))))
    wait_until(lambda: not warmfs.processes(), "the supervisor to give up")
    assert re.search(r"giving up on .* could not start: .*in use", log.read_text())
    assert f"process {mount.pid} was killed by SIGKILL" in log.read_text()
    mount.unmount()


def test_mounting_over_a_dead_mount_clears_it(warmfs, directory):
    fill(directory, FILES)
    dead = warmfs.mount(directory.url)
    in_use = os.open(dead / "large", os.O_PATH)
    dead.kill()
    mount = warmfs.mount(directory.url, at=dead.path)
    os.close(in_use)
    assert (mount / "small").read_bytes() == b"small"
    mount.unmount()


def test_the_state_folder_stays_locked_between_processes(warmfs, directory):
    state = warmfs.new_folder()
    mount = warmfs.mount(directory.url, "--state-dir", state)
    with between_processes(mount):
        assert "another warmfs uses" in warmfs.refused("worker", "--source", directory.url,
                                                       "--listen=127.0.0.1:0", "--state-dir", state)
    mount.await_heir()


def test_an_heir_needs_none_of_the_files_that_were_read(warmfs, directory):
    fill(directory, {"a/file": b"a", "b/file": b"b"})
    (warmfs.folder / "sources").write_text(f"[a]\nurl = {directory.url}/a\n")
    (warmfs.folder / "flags").write_text("--metadata-ttl=1h\n")
    warmfs.run("keygen", "key")
    worker = warmfs.worker("--source", directory.url, "--key-file=key")
    mount = warmfs.mount("--sources=sources", "--source-flags=flags", "--key-file=key",
                         "--workers", worker.address, "--origin-fallback=off", "--log-file=own-log")
    with open(warmfs.folder / "sources", "a") as sources:
        sources.write(f"[b]\nurl = {directory.url}/b\n")
    warmfs.run("reload", mount.path)
    for name in ["sources", "flags", "key"]:
        (warmfs.folder / name).unlink()
    mount.crash()
    assert [(mount / name / "file").read_text() for name in "ab"] == ["a", "b"]
    assert "taking over" in (warmfs.folder / "own-log").read_text()


def test_a_kill_while_free_waits_for_a_read_hangs_nobody(warmfs, held):
    need_resend()
    mount = warmfs.mount(held.url)
    with ThreadPoolExecutor() as pool:
        read = pool.submit((mount / "large").read_bytes)
        held.await_asked()
        free, log = warmfs.start("free", mount / "large")
        wait_until(lambda: any(threads_with(pid, "wchan", "folio") for pid in warmfs.processes()),
                   "free to wait")
        mount.crash()
        held.release.set()
        assert read.result() == FILES["large"]
    assert free.wait(30) == 1 and "run the command again" in log.read_text()


def test_a_mount_outlives_its_supervisor(warmfs, directory):
    fill(directory, FILES)
    mount = warmfs.mount(directory.url)
    os.kill(mount.supervisor, signal.SIGKILL)
    wait_until(lambda: "the supervisor has gone" in mount.log(), "the warning")
    assert (mount / "large").read_bytes() == FILES["large"]
    warmfs.run("free", mount.path)
    assert "its supervisor has gone" in warmfs.refused("restart", mount.path)
    os.kill(mount.pid, signal.SIGUSR2)  # a restart that was under way can only end the mount
    mount.wait_until_gone()


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_a_mount_in_front_ends_with_the_process_that_was_started(warmfs, directory, how):
    mount, process, _ = start_in_front(warmfs, directory.url)
    mount.crash()
    process.send_signal(how)
    assert process.wait(60) == (-how if how == signal.SIGKILL else 0)
    mount.wait_until_gone()
