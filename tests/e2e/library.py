"""libwarmfs over ctypes, call for call."""

import ctypes
import functools
import mmap
import os
import sys
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_uint32, c_uint64, c_void_p
from pathlib import Path

BUILD = Path(os.environ.get("WARMFS_TEST_BIN") or Path(__file__).parents[2] / "build/bin").parent
LIBRARY = BUILD / "lib" / "libwarmfs.so.1"
SIZE_UNKNOWN = 2**64 - 1


class Info(ctypes.Structure):
    _fields_ = [("size", c_uint64), ("mtime_ns", c_int64), ("mode", c_uint32),
                ("reserved", c_uint32 * 11)]


class Read(ctypes.Structure):
    _fields_ = [("file", c_void_p), ("path", c_char_p), ("buffer", c_void_p), ("size", c_uint64),
                ("offset", c_uint64), ("result", c_int64), ("reserved", c_uint64 * 2)]


@functools.cache
def load():
    lib = ctypes.CDLL(LIBRARY)
    lib.warmfs_error.restype = c_char_p
    lib.warmfs_pread.restype = lib.warmfs_counter.restype = c_int64
    return lib


def call(name, *args):
    result = getattr(load(), f"warmfs_{name}")(*args)
    if result < 0:
        raise OSError(-result, load().warmfs_error().decode())
    return result


def job(name, *args):
    """The command that runs a function of library_jobs.py in a fresh process."""
    return [sys.executable, "-B", Path(__file__).with_name("library_jobs.py"), name, *args]


class Memory(mmap.mmap):
    def __new__(cls, size):
        return super().__new__(cls, -1, size, flags=mmap.MAP_PRIVATE)

    def at(self, offset=0):
        return c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(self)) + offset)


class Batch:
    """Reads files of the given sizes into `memory`, one after the other from its second byte."""

    def __init__(self, fs, sizes, memory):
        self._memory, self._starts, self._handle = memory, {}, c_void_p()
        self._reads = (Read * len(sizes))()
        start = 1
        for index, (name, size) in enumerate(sizes.items()):
            self._reads[index] = Read(None, name.encode(), memory.at(start), size)
            self._starts[name], start = start, start + size
        call("submit", fs, self._reads, c_uint64(len(sizes)), byref(self._handle))

    def wait(self, timeout_ms=-1):
        call("wait", self._handle, timeout_ms)
        return {name: self._memory[start:start + read.result]
                for (name, start), read in zip(self._starts.items(), self._reads)}


class Connection:
    """A context manager. Failures are OSErrors."""

    def __init__(self, source, *flags):
        self._fs = c_void_p()
        words = (c_char_p * (len(flags) + 1))(*map(os.fsencode, flags))
        call("connect", source and os.fsencode(source), words, byref(self._fs))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    def close(self):
        load().warmfs_disconnect(self._fs)
        self._fs = None

    def size(self, path):
        info = Info()
        call("stat", self._fs, path.encode(), byref(info))
        return info.size

    def list(self, path):
        """Each name's size."""
        sizes = {}

        @ctypes.CFUNCTYPE(c_int, c_void_p, c_char_p, POINTER(Info))
        def visit(arg, name, info):
            sizes[name.decode()] = info[0].size
            return 0

        call("list", self._fs, path.encode(), visit, None)
        return sizes

    def read(self, path, memory=None, piece_bytes=None):
        info, file = Info(), c_void_p()
        call("open", self._fs, path.encode(), byref(info), byref(file))
        memory, size = memory or Memory(info.size + 1), 0
        try:
            while size < info.size:
                wanted = min(piece_bytes or info.size, info.size - size)
                size += call("pread", file, memory.at(size), c_uint64(wanted), c_uint64(size))
        finally:
            load().warmfs_close(file)
        return memory[:size]

    def submit(self, files, memory=None):
        """`files` has the bytes that are due, by name."""
        sizes = {name: len(data) for name, data in files.items()}
        return Batch(self._fs, sizes, memory or Memory(sum(sizes.values()) + 2))

    def register(self, size):
        memory = Memory(size)
        call("register", self._fs, memory.at(), c_uint64(size))
        return memory

    def unregister(self, memory):
        call("unregister", self._fs, memory.at())

    def counters(self):
        return {kind: call("counter", self._fs, f"{kind}_bytes".encode())
                for kind in ["direct", "copied"]}
