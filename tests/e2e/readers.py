"""Threads that keep using a mount while a test does things to it."""

import mmap
import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count

from harness import MIB
from servers import WAIT_LIMIT_S, wait_until

READ_BYTES_MAX = 300000


class Repeating:
    """A context manager, within which each step is called again and again on a thread of its own.

    An exception fails the test. `counts` has the calls of each, less those that returned False.
    """

    first_rounds = 0  # that each step has made when the context is entered

    def __init__(self, *steps):
        self._steps, self._stop = steps, threading.Event()
        self.counts = [0] * len(steps)

    def __enter__(self):
        self._pool = ThreadPoolExecutor(len(self._steps))
        self._runs = [self._pool.submit(self._repeat, *item) for item in enumerate(self._steps)]
        try:
            self.go_on()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        self._stop.set()
        self._pool.shutdown()
        for run in self._runs:
            run.result()

    def _repeat(self, index, step):
        while not self._stop.is_set():
            self.counts[index] += step() is not False

    def await_that(self, condition, limit_s=WAIT_LIMIT_S):
        """A step's exception ends the wait."""
        def holds():
            for run in self._runs:
                if run.done():
                    run.result()
            return condition()

        wait_until(holds, "the readers", limit_s)

    def go_on(self, rounds=None):
        """Returns once each step has been made so many times more, or else `first_rounds` times."""
        goals = [made + (rounds or self.first_rounds) for made in self.counts]
        self.await_that(lambda: all(made >= goal for made, goal in zip(self.counts, goals)))


def job(step, threads=4):
    """Threads call step(0), step(1) and so on between them."""
    numbers = count()
    return Repeating(*[lambda: step(next(numbers))] * threads)


class Readers(Repeating):
    """Each read opens one of `files`, a dict of names and their bytes, and checks a piece of it."""

    first_rounds = 100

    def __init__(self, folder, files, threads=4):
        super().__init__(*(partial(self._read, random.Random(seed)) for seed in range(threads)))
        self._folder, self._files = folder, list(files.items())
        self.longest_pause_s = 0
        self.paused_s = 0  # in all reads that took over a second

    def _read(self, chance):
        name, data = chance.choice(self._files)
        offset, size = chance.randrange(len(data)), chance.randint(1, READ_BYTES_MAX)
        began = time.monotonic()
        with open(self._folder / name, "rb", buffering=0) as file:
            got = os.pread(file.fileno(), size, offset)
        took_s = time.monotonic() - began
        self.longest_pause_s = max(self.longest_pause_s, took_s)
        self.paused_s += took_s * (took_s > 1)
        if got != data[offset:offset + size]:
            raise AssertionError(f"wrong bytes in {name} at {offset}")


class MixedReaders(Repeating):
    """They read a flat folder in every way, past the page cache, and keep its files open.

    A wrong byte always fails the test. So does an error, unless `may_fail` puts it in `errors`.
    """

    first_rounds = 2  # so that one has begun and ended

    def __init__(self, folder, files, maps=False, may_fail=False):
        ways = [self._read_open, self._read_open, self._read_anew, self._list]
        ways += [self._read_mapped] if maps else []
        super().__init__(*(partial(self._check, way, random.Random(seed))
                           for seed, way in enumerate(ways)))
        self._folder, self._files, self._may_fail = folder, files, may_fail
        self._descriptors = {name: os.open(folder / name, os.O_RDONLY) for name in files}
        self._maps = {name: mmap.mmap(fd, 0, prot=mmap.PROT_READ)
                      for name, fd in self._descriptors.items() if maps}
        self.errors = []

    def __exit__(self, *exception):
        try:
            super().__exit__()
        finally:
            for mapped in self._maps.values():
                mapped.close()
            for fd in self._descriptors.values():
                os.close(fd)

    def _check(self, way, chance):
        name = chance.choice(list(self._files))
        start = chance.randrange(len(self._files[name]))
        try:
            got, wanted = way(name, start, start + chance.randrange(1, MIB))
        except OSError as error:
            if not self._may_fail:
                raise
            self.errors.append(error)
            return False
        if got != wanted:
            raise AssertionError(f"{way.__name__} is wrong about {name} at {start}")
        return True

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
