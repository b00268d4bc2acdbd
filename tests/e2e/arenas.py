"""What the tests of --arena-file and --verify share."""

import mmap
import os
import signal
import struct

import data
from data import pattern
from harness import BLOCK, KIB
from processes import descriptors
from servers import Port, wait_until

FILES = {"large": pattern(1, 2 * BLOCK + 5),
         **{f"small/{number}": pattern(2 + number, 1 + number * 3 * KIB) for number in range(40)}}
BLOCK_COUNT = 43

# Every read reaches a worker, and no other does.
EXACT = ["--direct-io", "--prefetch", "off", "--metadata-ttl", "forever"]


def read_all(mount, files=FILES):
    return data.read_all(mount, files)


def scribble(path, sample):
    """Flips a bit where a file first holds these bytes."""
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        at = memory.find(sample)
        assert at >= 0
        memory[at] ^= 1


def clear_roster(pid):
    """Leaves an idle worker's blocks unlisted, as if others had taken their slots."""
    (path, *_) = descriptors(pid, "arena")
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        (capacity,) = struct.unpack_from("Q", memory, 24)  # see cache/vault_layout.h
        slots, size = 64 * KIB + capacity, (64 * KIB + capacity) // 256
        memory[slots:slots + size] = bytes(size)


def causes(warmfs, target):
    report = warmfs.report("errors", target)
    return [failure["cause"] for failure in report["errors"] if failure["op"] == "verify"]


def await_worker(mount, **counters):
    """Returns all of its counters, once these have these values."""
    def matches():
        worker = mount.worker()
        return all(worker.get(name) == value for name, value in counters.items()) and worker

    return wait_until(matches, f"a worker with {counters}")


class Service:
    """A context manager: a worker that is started again and again at one address."""

    def __init__(self, warmfs, origin, *flags, listen=None):
        self._warmfs, self._origin, self._flags = warmfs, origin, flags
        self._port = Port()
        self.address = listen or self._port.address

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self._port.close()

    def start(self, *flags):
        self.worker = self._warmfs.worker("--source", *self._origin.source, *self._flags, *flags,
                                          listen=self.address, env=self._origin.env)

    def end(self, how=signal.SIGKILL):
        os.kill(self.worker.process.pid, how)
        assert self.worker.process.wait() == (0 if how == signal.SIGTERM else -how)

    def mount(self, transport, *flags):
        return self._warmfs.mount(*self._origin.source, "--workers", self.address, "--transport",
                                  transport, "--origin-fallback", "off", *EXACT, *flags)
