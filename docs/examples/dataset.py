"""A PyTorch Dataset of every file in a source, read through libwarmfs a batch at a time.

    python3 dataset.py SOURCE [FLAG...]

prints each file's SHA-256, as sha256sum does, by way of a DataLoader with four processes.
"""

import ctypes
import hashlib
import mmap
import os
import stat
import sys
from concurrent.futures import ThreadPoolExecutor
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from itertools import accumulate
from typing import Any, Callable, Optional, Sequence, TypeVar

from torch.utils.data import DataLoader, Dataset

Sample = TypeVar("Sample")
SIZE_UNKNOWN = 2**64 - 1


class Info(ctypes.Structure):
    _fields_ = [("size", c_uint64), ("mtime_ns", c_int64), ("mode", c_uint32),
                ("reserved", c_uint32 * 11)]


class Read(ctypes.Structure):
    _fields_ = [("file", c_void_p), ("path", c_char_p), ("buffer", c_void_p), ("size", c_uint64),
                ("offset", c_uint64), ("result", c_int64), ("reserved", c_uint64 * 2)]


Visit = ctypes.CFUNCTYPE(c_int, c_void_p, c_char_p, POINTER(Info))

lib = ctypes.CDLL("libwarmfs.so.1")
lib.warmfs_error.restype = c_char_p
lib.warmfs_disconnect.restype = None
lib.warmfs_register.argtypes = [c_void_p, c_void_p, c_size_t]
lib.warmfs_unregister.argtypes = [c_void_p, c_void_p]
lib.warmfs_submit.argtypes = [c_void_p, POINTER(Read), c_size_t, POINTER(c_void_p)]


def check(code: int) -> None:
    if code < 0:
        raise OSError(-code, lib.warmfs_error().decode(errors="replace"))


class Connection:
    """For one thread of the process that has made it, since it has one buffer."""

    def __init__(self, source: str, flags: Sequence[str]) -> None:
        self.pid = os.getpid()
        self._fs = c_void_p()
        self._memory = memoryview(b"")
        self._address = 0
        words = (c_char_p * (len(flags) + 1))(*map(os.fsencode, flags))
        check(lib.warmfs_connect(os.fsencode(source), words, byref(self._fs)))

    def __del__(self) -> None:
        """Before the buffer is freed. In a child of fork() it does nothing."""
        lib.warmfs_disconnect(self._fs)

    def walk(self, folder: bytes = b"") -> list[tuple[bytes, int]]:
        """The path and size of each file below `folder`."""
        entries: list[tuple[bytes, int, int]] = []

        def visit(arg: None, name: bytes, info: Any) -> int:
            entries.append((folder + name, info[0].mode, info[0].size))
            return 0

        # On the main thread an interrupt would be raised in `visit`, and lost together with a name.
        with ThreadPoolExecutor() as thread:
            thread.submit(lambda: check(lib.warmfs_list(self._fs, folder, Visit(visit), None))
                          ).result()
        files = []
        for path, mode, size in sorted(entries):
            if stat.S_ISDIR(mode):
                files += self.walk(path + b"/")
            else:
                files.append((path, self._size_of(path) if size == SIZE_UNKNOWN else size))
        return files

    def read(self, files: Sequence[tuple[bytes, int]]) -> list[memoryview]:
        """Whole files, which last until the next read. A byte to spare shows one that has grown."""
        starts = [0, *accumulate(size + 1 for _, size in files)]
        self._reserve(starts[-1])
        reads = (Read * len(files))(*(Read(None, path, self._address + start, size + 1)
                                      for (path, size), start in zip(files, starts)))
        batch = c_void_p()
        try:
            check(lib.warmfs_submit(self._fs, reads, len(reads), byref(batch)))
        finally:  # not even an interrupt may free `reads` under the batch
            if batch:
                check(lib.warmfs_wait(batch, -1))
        for (path, size), read in zip(files, reads):
            if read.result != size:
                raise OSError(f"{os.fsdecode(path)} has changed since it was listed")
        return [self._memory[start:start + size] for (_, size), start in zip(files, starts)]

    def _size_of(self, path: bytes) -> int:
        info = Info()
        check(lib.warmfs_stat(self._fs, path, byref(info)))
        return int(info.size)

    def _reserve(self, size: int) -> None:
        """Results are ignored: memory that cannot be registered is read into all the same."""
        if size > len(self._memory):
            lib.warmfs_unregister(self._fs, self._address)
            memory = mmap.mmap(-1, 2 * size, flags=mmap.MAP_PRIVATE)
            self._memory = memoryview(memory)
            self._address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
            lib.warmfs_register(self._fs, self._address, len(memory))


class Files(Dataset[Sample]):
    """`decode` makes a sample of a file's path and bytes, and must copy what it keeps of those."""

    def __init__(self, source: str, decode: Callable[[str, memoryview], Sample],
                 flags: Sequence[str] = ()) -> None:
        self._source, self._decode, self._flags = source, decode, flags
        self._files = Connection(source, flags).walk()
        self._connection: Optional[Connection] = None

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, index: int) -> Sample:
        return self.__getitems__([index])[0]

    def __getitems__(self, indexes: Sequence[int]) -> list[Sample]:
        """A DataLoader calls this with each batch. Each of its processes connects for itself."""
        if not self._connection or self._connection.pid != os.getpid():
            self._connection = Connection(self._source, self._flags)
        files = [self._files[index] for index in indexes]
        return [self._decode(os.fsdecode(path), data)
                for (path, _), data in zip(files, self._connection.read(files))]

    def __getstate__(self) -> dict[str, Any]:
        """For processes that are spawned and not forked."""
        return {**self.__dict__, "_connection": None}


def describe(path: str, data: memoryview) -> str:
    return f"{hashlib.sha256(data).hexdigest()}  {path}"


if __name__ == "__main__":
    for lines in DataLoader(Files(sys.argv[1], describe, sys.argv[2:]), batch_size=64,
                            shuffle=True, num_workers=4):
        print(*lines, sep="\n")
