"""Readers that check every byte, and go on until they are told to stop."""

import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from servers import wait_until

READ_BYTES_MAX = 300000


class Readers:
    """A context manager over `files`, a dict of names and their bytes. Any error ends the test."""

    def __init__(self, folder, files, threads=4):
        self._folder, self._files, self._threads = folder, dict(files), threads
        self._stop = threading.Event()
        self._counts = [0] * threads
        self.longest_pause_s = 0
        self.paused_s = 0  # in all reads that took over a second

    def __enter__(self):
        self._pool = ThreadPoolExecutor(self._threads)
        self._readers = [self._pool.submit(self._read, number) for number in range(self._threads)]
        self.go_on()
        return self

    def _read(self, number):
        generator, names = random.Random(number), list(self._files)
        while not self._stop.is_set():
            name = generator.choice(names)
            data = self._files[name]
            offset = generator.randrange(len(data))
            size = generator.randint(1, READ_BYTES_MAX)
            began = time.monotonic()
            with open(self._folder / name, "rb", buffering=0) as file:
                got = os.pread(file.fileno(), size, offset)
            took_s = time.monotonic() - began
            self.longest_pause_s = max(self.longest_pause_s, took_s)
            self.paused_s += took_s * (took_s > 1)
            if got != data[offset:offset + size]:
                raise AssertionError(f"wrong bytes in {name} at {offset}")
            self._counts[number] += 1

    def go_on(self, reads=100):
        """Returns once each thread has made so many more reads."""
        goals = [count + reads for count in self._counts]

        def have_read():
            for reader in self._readers:
                assert not reader.done() or reader.result()
            return all(count >= goal for count, goal in zip(self._counts, goals))

        wait_until(have_read, "the readers", 60)

    def __exit__(self, *exception):
        self._stop.set()
        self._pool.shutdown()
        for reader in self._readers:
            reader.result()
