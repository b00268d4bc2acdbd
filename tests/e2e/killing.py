"""Kills a mount's serving process at an exact step of its work.

Nothing here starts a program, since its fork would flush the files that the test has open.
"""

import ctypes
import os
import platform
import random
import re
import signal
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count, takewhile

import pytest

from harness import skip_unavailable
from processes import children
from servers import wait_until

# The calls by which a process changes what outlives it: its records, namespace and staging, the
# store, the workers and the kernel.
STEPS = {  # x86-64, aarch64
    "pwrite64": (18, 68), "writev": (20, 66), "pwritev": (296, 70), "ftruncate": (77, 46),
    "sendto": (44, 206), "copy_file_range": (326, 285), "fsync": (74, 82), "fchmod": (91, 52),
    "utimensat": (280, 88), "mkdirat": (258, 34), "unlinkat": (263, 35), "renameat": (264, 38),
    "linkat": (265, 37), "symlinkat": (266, 36), "sendmsg": (46, 211)}

PTRACE_SYSCALL, PTRACE_SEIZE, PTRACE_INTERRUPT, PTRACE_GET_SYSCALL_INFO = 24, 0x4206, 0x4207, 0x420e
FOLLOW_CALLS_AND_THREADS = 1 | 8
OWN_TRACEES = 0x40000000 | 0x20000000  # __WALL | __WNOTHREAD
AT_A_CALL, ENTRY = signal.SIGTRAP | 0x80, 1

libc = ctypes.CDLL(None, use_errno=True)
libc.ptrace.argtypes = [ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p]


def kernel_resends():
    return tuple(map(int, re.match(r"(\d+)\.(\d+)", os.uname().release).groups())) >= (6, 9)


def need_resend():
    if not kernel_resends():
        skip_unavailable("before Linux 6.9, requests in flight fail with their process")


needs_resend = pytest.mark.skipif(not kernel_resends(), reason="Linux resends requests from 6.9")


def await_heir(mount):
    """As mount.await_heir(). Only a process that serves can answer statfs."""
    mount.pid = min(wait_until(lambda: set(children(mount.supervisor)) - {mount.pid}, "an heir"))
    os.statvfs(mount.path)


def crash(mount):
    os.kill(mount.pid, signal.SIGKILL)
    await_heir(mount)


@contextmanager
def killed_often(mount, seed, kills, within_s):
    """Kills `kills` processes, each at a random time `within_s` after it has begun to answer.

    It gives rounds for a loop: one, and then more as long as kills are to come.
    """
    done, times = threading.Event(), random.Random(seed)

    def kill():
        for _ in range(kills):
            if done.wait(times.uniform(0, within_s)):
                break
            crash(mount)

    with ThreadPoolExecutor() as pool:
        killing = pool.submit(kill)
        try:
            yield takewhile(lambda number: number == 1 or not killing.done(), count(1))
        finally:
            done.set()
        killing.result()


class Ambush:
    """A context manager that kills the process before its `step`th step, or else at the end.

    Then `victim` names the call that was not made, or is None.
    """

    def __init__(self, mount, step):
        column = ["x86_64", "aarch64"].index(platform.machine())
        self._names = {numbers[column]: name for name, numbers in STEPS.items()}
        self._mount, self._left, self.victim = mount, step, None
        self._is_set, self._refusal = threading.Event(), None
        self._tracer = threading.Thread(target=self._trace)

    def __enter__(self):
        self._tracer.start()
        self._is_set.wait()
        if self._refusal:
            skip_unavailable(f"cannot trace the serving process: {self._refusal}")
        return self

    def __exit__(self, *exception):
        with suppress(ProcessLookupError):
            os.kill(self._mount.pid, signal.SIGKILL)
        self._tracer.join()
        await_heir(self._mount)

    def _seize(self):
        for thread in map(int, os.listdir(f"/proc/{self._mount.pid}/task")):
            if libc.ptrace(PTRACE_SEIZE, thread, 0, FOLLOW_CALLS_AND_THREADS) == 0:
                libc.ptrace(PTRACE_INTERRUPT, thread, 0, 0)
            elif thread == self._mount.pid:
                self._refusal = os.strerror(ctypes.get_errno())
                return

    def _call_entered(self, thread):
        info = ctypes.create_string_buffer(88)
        libc.ptrace(PTRACE_GET_SYSCALL_INFO, thread, len(info), info)
        kind, number = struct.unpack_from("B23xQ", info)
        return kind == ENTRY and self._names.get(number)

    def _trace(self):
        self._seize()
        self._is_set.set()
        with suppress(ChildProcessError):
            while True:
                thread, status = os.waitpid(-1, OWN_TRACEES)
                if os.WIFSTOPPED(status) and not self.victim:
                    self._go_on(thread, status)

    def _go_on(self, thread, status):
        stop, is_event = os.WSTOPSIG(status), status >> 16
        if stop == AT_A_CALL and (name := self._call_entered(thread)):
            self._left -= 1
            if self._left == 0:
                self.victim = name
                os.kill(self._mount.pid, signal.SIGKILL)
                return
        libc.ptrace(PTRACE_SYSCALL, thread, 0, 0 if stop == AT_A_CALL or is_event else stop)
