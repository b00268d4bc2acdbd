"""Programs that use libwarmfs, and need a process of their own: library_jobs.py NAME ARGUMENT...

Each is given a source with the files of FILES, and flags. It fails by an assertion.
"""

import ctypes
import errno
import importlib
import os
import random
import re
import resource
import select
import signal
import subprocess
import sys
import threading
import time
import traceback
from contextlib import contextmanager
from pathlib import Path

from library import Connection, load

FILES = {f"folder/{number}": random.Random(number).randbytes(3000 * number) for number in range(9)}
BYTES = sum(map(len, FILES.values()))
NOBODY = 65534
LIMIT_S = 100


@contextmanager
def fails(code, words):
    try:
        yield
    except OSError as error:
        assert error.errno == code and words in error.strerror, error
    else:
        raise AssertionError("it did not fail")


def in_child(function):
    if (child := os.fork()) == 0:
        signal.alarm(LIMIT_S)
        try:
            function()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


def state_of_process():
    status = Path("/proc/self/status").read_text()
    fields = dict(re.findall(r"^(SigBlk|SigIgn|SigCgt|Umask|Cpus_allowed):\s*(.*)", status, re.M))
    return fields | {"cwd": os.getcwd(), "limits": Path("/proc/self/limits").read_text(),
                     "environment": subprocess.check_output("env")}


def resources():
    return {(kind, name) for kind in ["fd", "task"] for name in os.listdir(f"/proc/self/{kind}")}


def be_a_guest(*source):
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    for limit in [resource.RLIMIT_NOFILE, resource.RLIMIT_MEMLOCK]:
        resource.setrlimit(limit, (256, resource.getrlimit(limit)[1]))
    first = threading.Thread()  # for which libc takes signals of its own
    first.start()
    first.join()
    before, held = state_of_process(), resources()
    with Connection(*source) as fs:
        assert fs.submit(FILES).wait() == FILES
        with fails(errno.ENOENT, "no such file"):
            fs.read("none")
        assert state_of_process() == before
    deadline = time.monotonic() + LIMIT_S
    while resources() - held:  # the kernel shows a thread for a moment after it has been joined
        assert time.monotonic() < deadline, resources() - held
        time.sleep(0.01)


def fork_while_busy(*source):
    """Other threads read, connect and disconnect all the while."""
    stop, faults = threading.Event(), []

    def repeat(function):
        try:
            while not stop.is_set():
                function()
        except BaseException as fault:
            faults.append(fault)

    def read(fs):
        assert fs.submit(FILES).wait() == FILES

    def connect_and_read():
        with Connection(*source) as fs:
            read(fs)

    def child():
        for inherited in [lambda: shared.read("folder/1"), lambda: shared.list(""), batch.wait]:
            with fails(errno.ECHILD, "before fork(); connect again"):
                inherited()
        shared.close()
        connect_and_read()

    load()
    with Connection(*source) as shared:
        threads = [threading.Thread(target=repeat, args=[function])
                   for function in [lambda: read(shared), connect_and_read]]
        for thread in threads:
            thread.start()
        try:
            for _ in range(8):
                batch = shared.submit(FILES)
                in_child(child)
                assert batch.wait() == FILES
        finally:
            stop.set()
            for thread in threads:
                thread.join()
    assert not faults, faults


def exit_while_busy(*source):
    """The origin is being asked while libcrypto is taken apart, and for a while afterwards."""
    libc = ctypes.CDLL(None)
    libc["__cxa_atexit"](libc.usleep, ctypes.c_void_p(200_000), None)
    importlib.import_module("ssl")  # which has libcrypto add its handler, after that one
    batch = Connection(*source).submit({f"none{number}/x": b"" for number in range(3000)})
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(batch))  # which must outlast the interpreter


def leave_a_child(*source):
    """Disconnects at the first byte of its input. The child stays until that ends."""
    with Connection(*source) as fs:
        size = sum(map(len, fs.submit(FILES).wait().values()))
        if os.fork() == 0:
            ended = select.poll()
            ended.register(0, select.POLLHUP)
            ended.poll()
            os._exit(0)
        print(size, flush=True)
        os.read(0, 1)


def fork_around_rdma(*source):
    """As another user than the worker's, so that `auto` gets no shm."""
    def read_directly():
        with Connection(*source) as fs:
            memory, deadline = fs.register(BYTES + 2), time.monotonic() + LIMIT_S
            while fs.counters()["direct"] < BYTES:
                assert fs.submit(FILES, memory).wait() == FILES and time.monotonic() < deadline

    def read_by_tcp():
        with Connection(*source) as fs:
            assert fs.submit(FILES, fs.register(BYTES + 2)).wait() == FILES
            assert fs.counters() == {"direct": 0, "copied": BYTES}
        with fails(errno.ENOTCONN, "forked from one that had used RDMA"):
            Connection(*source, "--transport", "rdma")

    load()
    resource.setrlimit(resource.RLIMIT_MEMLOCK, (8 << 20, 8 << 20))
    os.setuid(NOBODY)
    with Connection(*source) as fs:
        assert len(fs.list("folder")) == len(FILES)
        in_child(read_directly)
    read_directly()
    in_child(read_by_tcp)
    with Connection(*source, "--transport", "rdma") as fs, fails(errno.ENOMEM, "memlock limit"):
        fs.register(8 << 20)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
