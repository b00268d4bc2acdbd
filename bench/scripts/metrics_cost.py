"""Warm small-file reads through this build, scraped every second, against another build.

The baseline runs twice, and the ratio between those shows what the machine's noise alone does.
Two mounts of one build can differ for as long as they last, so each is made anew every few rounds.
"""

import argparse
import random
import socket
import threading
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from products import UNPACED, Failure, Mounted, Product, mounted, warmfs, warmfs_shm
from rounds import KIB, SMALL_FILES, Bench
from script import run_workloads

WORKLOADS: dict[str, Callable[..., Product]] = {"embedded": warmfs, "shm": warmfs_shm}
SIZE = 16 * KIB
ROUNDS_OF_A_MOUNT = 10


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


@contextmanager
def scraping(address: str) -> Iterator[None]:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    ended = threading.Event()
    failures: list[OSError] = []

    def scrape() -> None:
        pause_s = random.random()  # a turn may be shorter than a second
        while not ended.wait(pause_s):
            pause_s = 1
            try:
                opener.open(f"http://{address}/metrics", timeout=10).read()
            except OSError as failure:
                failures.append(failure)

    scraper = threading.Thread(target=scrape)
    scraper.start()
    try:
        yield
    finally:
        ended.set()
        scraper.join()
    if failures:
        raise Failure(f"a scrape failed: {failures[0]}")


@dataclass
class Build:
    """A contender. Only its own turns bear its scrapes."""

    bench: Bench
    mount: Callable[[], AbstractContextManager[Mounted]]
    metrics: str | None = None
    turns: int = 0
    stack: ExitStack = field(default_factory=ExitStack)

    def __call__(self) -> tuple[float, str]:
        if self.turns % ROUNDS_OF_A_MOUNT == 0:
            self.stack.close()
            self.mounted = self.stack.enter_context(self.mount())
            self.bench.read(self.mounted)
        self.turns += 1
        with scraping(self.metrics) if self.metrics else nullcontext():
            return self.bench.read(self.mounted, "--order=shuffled")["operations_per_s"], ""


def run(name: str, args: argparse.Namespace) -> None:
    bench = Bench(args.programs, args.repeat)

    with ExitStack() as stack:
        cloud = stack.enter_context(bench.cloud(SMALL_FILES, SIZE, *UNPACED))

        def build(programs: Path, metrics: str | None = None) -> Build:
            product = WORKLOADS[name](*[f"--metrics={metrics}"] if metrics else [])
            return Build(bench, lambda: mounted(product, programs, cloud, SMALL_FILES * SIZE),
                         metrics, stack=stack.enter_context(ExitStack()))

        bench.compare(f"Warm, {SMALL_FILES:,} x 16 KiB shuffled, 8 threads, {name} (files/s)",
                      {"baseline": build(args.baseline.resolve()),
                       "baseline again": build(args.baseline.resolve()),
                       "with metrics": build(args.programs, free_address())}, "baseline")


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/metrics-cost", description=__doc__)
    parser.add_argument("baseline", type=Path, help="the folder of the other build's warmfs")
    run_workloads(parser, WORKLOADS, run, rounds=180)


if __name__ == "__main__":
    main()
