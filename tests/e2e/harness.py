"""Runs the built programs as a user would, and checks that they leave nothing behind."""

import ctypes
import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
import threading
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import pytest

from processes import marked_with, parent_of
from servers import Unavailable, isolated_environment, spawn, wait_until

BIN = Path(os.environ.get("WARMFS_TEST_BIN") or Path(__file__).parents[2] / "build" / "bin")
KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
BLOCK = 4 * MIB
COMMAND_LIMIT_S = 120
REFUSAL_LIMIT_S = 20
NOBODY = 65534
AS_NOBODY = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
CLONE_NEWNS, MS_REC, MS_SLAVE, MNT_DETACH = 0x20000, 0x4000, 0x80000, 2


@cache
def sanitizer():
    """That of the programs: "asan", "tsan" or None."""
    found = re.search(rb"__([at]san)_init", (BIN / "warmfs").read_bytes())
    return found and found[1].decode()


def copy_program(program, place):
    """Any user may run the copy, whatever the umask of its build."""
    os.chmod(shutil.copy(program, place), 0o755)


def fuse_mounts(pid="self"):
    rows = (line.split() for line in Path(f"/proc/{pid}/mounts").read_bytes().splitlines())
    return [Path(os.fsdecode(re.sub(rb"\\(\d{3})", lambda m: bytes([int(m[1], 8)]), row[1])))
            for row in rows if row[2].startswith(b"fuse")]


def keep_mounts_apart():
    """From those of other suites, whose daemons any `unshare --mount` here would keep alive."""
    libc = ctypes.CDLL(None)
    if libc.unshare(CLONE_NEWNS) < 0 or libc.mount(None, b"/", None, MS_REC | MS_SLAVE, None) < 0:
        return
    for path in fuse_mounts():
        if path.is_relative_to(tempfile.gettempdir()):
            libc.umount2(bytes(path), MNT_DETACH)


def skip_unavailable(reason):
    """For want of FUSE, a server or RDMA: a skip that says why, or with CI=true a failure."""
    if os.environ.get("CI") == "true":
        pytest.fail(f"must not be skipped in CI: {reason}", pytrace=False)
    pytest.skip(str(reason))


def available(server, *args, **options):
    """Makes a Server, or skips the test if that is not installed."""
    try:
        return server(*args, **options)
    except Unavailable as reason:
        skip_unavailable(reason)


def patiently(args):
    """A busy machine stalls a sound worker for longer than the default, and that spoils counts."""
    flags = {str(arg).partition("=")[0] for arg in args}
    is_due = "--workers" in flags and "--worker-timeout" not in flags
    return [*args, "--worker-timeout=1m"] if is_due else args


class Holder:
    """A command that makes a namespace, prints "ready", and keeps it until its input ends."""

    def __init__(self, command, why_not, **options):
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                                         **options)
        self.pid = self._process.pid
        if self._process.stdout.readline() != b"ready\n":
            self.close()
            skip_unavailable(why_not)

    def close(self):
        if self._process.returncode is None:
            self._process.communicate()


class Worker:
    def __init__(self, process, log):
        self.process, self.log = process, log
        self.address = wait_until(self._listening, "the worker to listen")

    def _listening(self):
        assert self.process.poll() is None, self.log.read_text()
        found = re.search(r"listening on (\S+:\d+)", self.log.read_text(errors="replace"))
        return found and found[1]

    def stop(self):
        self.process.terminate()
        assert self.process.wait(COMMAND_LIMIT_S) == 0, self.log.read_text()


class Mount:
    """`mount / "name"` is a path in it."""

    def __init__(self, warmfs, path):
        self._warmfs, self.path = warmfs, path
        self.first_counters = self.counters()
        self.pid = self.first_counters["mounts"][0]["pid"]
        self.supervisor = parent_of(self.pid)

    def serving_pid(self):
        return self.counters()["mounts"][0]["pid"]

    def await_heir(self):
        """Waits until another process than `pid` serves, which is then `pid`."""
        def heir():
            result = self._warmfs.run("status", "--no-walk", self.path, "--json", check=False)
            pid = result.returncode == 0 and json.loads(result.stdout)["mounts"][0]["pid"]
            return pid != self.pid and pid

        self.pid = wait_until(heir, "an heir to serve")

    def crash(self, how=signal.SIGKILL):
        """Signals the serving process, and waits for its heir."""
        os.kill(self.pid, how)
        self.await_heir()

    def restart(self):
        self._warmfs.run("restart", self.path)
        self.await_heir()

    def kill(self):
        """Kills the supervisor too, which leaves a dead mount."""
        os.kill(self.supervisor, signal.SIGSTOP)
        for pid in [self.pid, self.supervisor]:
            os.kill(pid, signal.SIGKILL)
        wait_until(self._has_ended, "the daemon to die")

    def _has_ended(self):
        return not {self.pid, self.supervisor} & self._warmfs.processes()

    def __truediv__(self, name):
        return self.path / name

    def counters(self):
        return self._warmfs.report("status", "--no-walk", self.path)

    def fuse(self):
        return self.counters()["fuse"]

    def writes(self):
        return self.counters()["writes"]

    def worker(self):
        (worker,) = self.workers()
        return worker

    def workers(self):
        return self.counters()["workers"]

    def log(self):
        state_dir = self.counters()["mounts"][0]["state_dir"]  # an heir's may be another
        return Path(state_dir, "log").read_text(errors="replace")

    def unmount(self):
        self._warmfs.run("unmount", self.path)
        self.wait_until_gone()

    def wait_until_gone(self):
        wait_until(self._has_ended, "the daemon to end")
        assert self.path not in self._warmfs.mount_points()


class Warmfs:
    """One test's programs. Their state, keys, mount points and TMPDIR are all under `folder`.

    Every method that starts one takes `env`, which adds to the environment, and `under`, a command
    to run it under.
    """

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="warmfs-e2e-")).resolve()
        self.folder.chmod(0o755)
        self.bin = BIN
        self.reports = self.new_folder()
        # A daemon's standard error is nobody's to read, so the sanitizers write files.
        options = f"log_path={self.reports}/report:print_stacktrace=1"
        self.env = isolated_environment() | {
            "WARMFS_STATE_ROOT": str(self.folder / "state"), "TMPDIR": str(self.new_folder()),
            "ASAN_OPTIONS": options, "UBSAN_OPTIONS": options, "TSAN_OPTIONS": options}
        self._as_user = []
        self._namespace = None
        self._mounts, self._workers = [], []

    def new_folder(self):
        path = Path(tempfile.mkdtemp(dir=self.folder))
        path.chmod(0o755)
        shutil.chown(path, self.folder.stat().st_uid)
        return path

    def execute(self, *command, env=None, under=(), check=True, limit_s=COMMAND_LIMIT_S):
        """Runs any command as the test's user."""
        result = subprocess.run(list(map(str, [*self._as_user, *under, *command])),
                                env=self.env | (env or {}), cwd=self.folder, timeout=limit_s,
                                stdin=subprocess.DEVNULL, capture_output=True, text=True)
        assert not check or result.returncode == 0, result.stderr
        return result

    def run(self, *args, **options):
        return self.execute(self.bin / "warmfs", *args, **options)

    def fsbench(self, *args, **options):
        return self.execute(self.bin / "fsbench", *args, **options)

    def report(self, *args, **options):
        return json.loads(self.run(*args, "--json", **options).stdout)

    def measure(self, *args, status=0, **options):
        """fsbench's report."""
        result = self.fsbench(*args, "--json", check=False, **options)
        assert result.returncode == status, result.stderr
        return json.loads(result.stdout)

    def refused(self, *args, status=1, program="warmfs", **options):
        """Returns the one line with which a command fails, soon and without a trace."""
        mount_points, processes = self.mount_points(), self.processes()
        result = self.execute(self.bin / program, *args, check=False, limit_s=REFUSAL_LIMIT_S,
                              **options)
        assert (result.returncode, result.stdout) == (status, ""), result.stderr
        assert len(result.stderr.splitlines()) == 1, result.stderr
        assert self.mount_points() == mount_points
        # A child that was killed, or has given the cause, may still be on its way out.
        wait_until(lambda: self.processes() == processes, "the same processes as before",
                   REFUSAL_LIMIT_S)
        return result.stderr

    def start(self, *args, env=None, under=()):
        """Starts a warmfs command that stays in front. Returns the process and its log."""
        log = self.new_folder() / "log"
        return spawn([*self._as_user, *under, self.bin / "warmfs", *args], log,
                     env=self.env | (env or {}), cwd=self.folder), log

    def worker(self, *args, listen="127.0.0.1:0", **options):
        worker = Worker(*self.start("worker", "--listen", listen, *patiently(args), **options))
        self._workers.append(worker)
        return worker

    def mount(self, *args, at=None, patient=True, **options):
        """`args` are those of `warmfs mount` without the mount point."""
        path = at or self.new_folder()
        self.run("mount", *(patiently(args) if patient else args), path, **options)
        mount = Mount(self, path)
        self._mounts.append(mount)
        return mount

    def become_ordinary_user(self):
        """From here on commands have no privileges. Root's get a /dev/fuse of their own."""
        if os.geteuid() != 0:
            return
        self.bin, device = self.new_folder(), self.new_folder()
        for program in ["warmfs", "fsbench"]:
            copy_program(BIN / program, self.bin)
        for path in [self.folder, *self.folder.iterdir()]:
            shutil.chown(path, NOBODY)
        script = ('mount -t tmpfs dev "$0" && cp -a /dev/fuse "$0" && chmod 666 "$0/fuse" && '
                  'mount --bind "$0/fuse" /dev/fuse && echo ready && exec cat')
        self._namespace = Holder(["unshare", "--mount", "sh", "-c", script, device],
                                 "cannot make a private mount namespace")
        self._as_user = [*self.in_namespace(), *AS_NOBODY, "--pdeathsig=keep"]

    def in_namespace(self):
        return ["nsenter", "--mount", f"--target={self._namespace.pid}"] if self._namespace else []

    def mount_points(self):
        paths = fuse_mounts(self._namespace.pid if self._namespace else "self")
        return {path for path in paths if path.is_relative_to(self.folder)}

    def processes(self):
        """The ids of what this test started, daemons included, known by their environment."""
        return marked_with(f"WARMFS_STATE_ROOT={self.folder}/")

    def await_no_processes(self):
        wait_until(lambda: not self.processes(), "every process to end")

    def kill_processes(self):
        for how in [signal.SIGSTOP, signal.SIGKILL]:  # so that no supervisor starts an heir
            for pid in self.processes():
                with suppress(ProcessLookupError):
                    os.kill(pid, how)

    @contextmanager
    def time_limit(self, seconds):
        """No signal frees a reader from a hung mount, but the daemon's death does."""
        expired = threading.Event()
        timer = threading.Timer(seconds, lambda: (expired.set(), self.kill_processes()))
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            assert not expired.is_set(), f"the test took more than {seconds} s"

    def close(self):
        """Ends in good order what the test left running, and then by force whatever is left."""
        try:
            self._end_in_order()
        finally:
            self.kill_processes()
            for path in self.mount_points():
                subprocess.run([*self.in_namespace(), "fusermount3", "-uz", path], check=True)
            if self._namespace:
                self._namespace.close()
            for log in self.folder.rglob("log"):
                print(f"--- {log}\n{log.read_text(errors='replace')[-8000:]}")
            reports = "".join(path.read_text() for path in self.reports.iterdir())
            shutil.rmtree(self.folder)
            assert not reports, reports

    def _end_in_order(self):
        for mount in self._mounts:
            is_running = {mount.pid, mount.supervisor} & self.processes()
            if is_running and mount.path in self.mount_points():  # or else it is just ending
                wait_until(lambda: not any(worker.get("busy_blocks")
                                           for worker in mount.workers()), "pins to end")
                mount.unmount()
        for worker in self._workers:
            if worker.process.returncode is None:
                worker.stop()
        assert not self.mount_points()
        self.await_no_processes()
