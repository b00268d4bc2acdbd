"""Threads that keep reading a mount, past the page cache, while a test does things to it."""

import mmap
import os
import random
import re
import threading

from harness import MIB, skip_unavailable
from servers import wait_until


def kernel_resends():
    return tuple(map(int, re.match(r"(\d+)\.(\d+)", os.uname().release).groups())) >= (6, 9)


def need_resend():
    if not kernel_resends():
        skip_unavailable("before Linux 6.9, requests in flight fail with their process")


class Readers:
    """A context manager. `files` is a flat folder, as a name's bytes. Files stay open throughout.

    A wrong byte always fails the test, and so does an error unless `may_fail`.
    """

    def __init__(self, folder, files, maps=False, may_fail=False):
        self._folder, self._files, self._may_fail = folder, files, may_fail
        self._descriptors = {name: os.open(folder / name, os.O_RDONLY) for name in files}
        self._maps = {name: mmap.mmap(fd, 0, prot=mmap.PROT_READ)
                      for name, fd in self._descriptors.items() if maps}
        ways = [self._read_open, self._read_open, self._read_anew, self._list]
        ways += [self._read_mapped] if maps else []
        self._counts = [0] * len(ways)
        self._stop = threading.Event()
        self._threads = [threading.Thread(target=self._run, args=item, daemon=True)
                         for item in enumerate(ways)]
        self.errors, self.wrong = [], []

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        self.await_progress()
        return self

    def __exit__(self, *exception):
        self._stop.set()
        for thread in self._threads:
            thread.join()
        for mapped in self._maps.values():
            mapped.close()
        for fd in self._descriptors.values():
            os.close(fd)
        assert not self.wrong
        assert self._may_fail or not self.errors

    def await_progress(self):
        """Until each has begun and finished a read."""
        before = list(self._counts)
        wait_until(lambda: self.wrong or self.errors and not self._may_fail or
                   all(now > then + 1 for now, then in zip(self._counts, before)), "every reader")

    def _run(self, index, way):
        chance = random.Random(index)
        while not self._stop.is_set():
            name = chance.choice(list(self._files))
            start = chance.randrange(len(self._files[name]))
            try:
                got, wanted = way(name, start, start + chance.randrange(1, MIB))
            except OSError as error:
                self.errors.append((way.__name__, name, error))
                continue
            if got != wanted:
                self.wrong.append((way.__name__, name, start))
            self._counts[index] += 1

    def _read_open(self, name, start, end):
        os.posix_fadvise(self._descriptors[name], 0, 0, os.POSIX_FADV_DONTNEED)
        wanted, got = self._files[name][start:end], b""
        while len(got) < len(wanted) and (
                piece := os.pread(self._descriptors[name], end - start - len(got),
                                  start + len(got))):
            got += piece
        return got, wanted

    def _read_anew(self, name, start, end):
        with open(self._folder / name, "rb") as file:
            file.seek(start)
            return file.read(end - start), self._files[name][start:end]

    def _read_mapped(self, name, start, end):
        got = self._maps[name][start:end]
        self._maps[name].madvise(mmap.MADV_DONTNEED)
        return got, self._files[name][start:end]

    def _list(self, name, start, end):
        return sorted(os.listdir(self._folder)), sorted(self._files)
