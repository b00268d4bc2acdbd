"""What the tests of load, pin, unpin and free share."""

import json
import threading
from contextlib import contextmanager

from clusters import await_up, workers_flags
from data import pattern
from harness import BLOCK

TREE = {"a/large": pattern(1, 2 * BLOCK + 5), "a/empty": b"", "ab/one block": pattern(2, BLOCK),
        **{f"a/{number % 3}/{number}": pattern(number, 3000) for number in range(60)}}
TREE_BYTES = sum(map(len, TREE.values()))


def blocks(folder, count, seed=0):
    """Files of one block each."""
    base = pattern(seed, BLOCK - 4)
    return {f"{folder}/{number:02}": base + number.to_bytes(4, "big") for number in range(count)}


def order(warmfs, *args, status=0, **options):
    """The command's report, with what it said under "stderr"."""
    result = warmfs.run(*args, "--json", check=False, **options)
    assert result.returncode == status, result.stderr
    report = json.loads(result.stdout)
    assert (report["schema"], report["complete"]) == (1, status == 0)
    return report | {"stderr": result.stderr}


def failures(report):
    return {failure.get("path") or failure["worker"]: failure["cause"]
            for failure in report["failures"]}


def cached(warmfs, *paths):
    return warmfs.report("status", *paths)["cached_bytes"]


@contextmanager
def holding_back(server, name):
    """Meanwhile no load that takes in this file can end."""
    may_answer = threading.Event()
    server.intercept = lambda request: (
        (request.command, request.path) == ("GET", f"/{name}") and not may_answer.wait(60))
    try:
        yield
    finally:
        may_answer.set()


class Cluster:
    """Workers that keep their addresses and state across restarts, and a mount on them."""

    def __init__(self, warmfs, origin, count, *flags, cache_size="64M", transport="tcp"):
        self._warmfs, self._origin = warmfs, origin
        self._flags = ["--source", *origin.source, "--cache-size", cache_size, *flags]
        self._states = [warmfs.new_folder() for _ in range(count)]
        self.workers = [self._start(state, "127.0.0.1:0") for state in self._states]
        self.mount = warmfs.mount(*origin.source, *workers_flags(self.workers),
                                  "--transport", transport, "--origin-fallback", "off")

    def _start(self, state, listen, *flags):
        return self._warmfs.worker(*self._flags, *flags, "--state-dir", state, listen=listen,
                                   env=self._origin.env)

    def kill(self, index):
        self.workers[index].process.kill()
        self.workers[index].process.wait()

    def revive(self, index, *flags):
        self.workers[index] = self._start(self._states[index], self.workers[index].address, *flags)
        await_up(self.mount, sum(worker.process.poll() is None for worker in self.workers))
