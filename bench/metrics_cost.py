"""Warm small-file reads through this build, scraped every second, against another build.

The baseline runs twice, as two mounts. The ratio between those shows what the machine's noise
alone does.
"""

import argparse
import socket
import threading
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from peers import KIB, SMALL_FILES, Bench
from products import Failure, Mounted, Product, mounted, warmfs, warmfs_shm
from script import run_workloads

WORKLOADS: dict[str, Callable[..., Product]] = {"embedded": warmfs, "shm": warmfs_shm}
SIZE = 16 * KIB


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


@contextmanager
def scraping(address: str) -> Iterator[None]:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    ended = threading.Event()
    failures: list[OSError] = []

    def scrape() -> None:
        while not ended.wait(1):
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


def run(name: str, args: argparse.Namespace) -> None:
    bench = Bench(args.programs, args.repeat, limit_s=120)
    product, address = WORKLOADS[name], free_address()

    def read(mount: Mounted) -> tuple[float, str]:
        return bench.read(mount, "--order=shuffled")["operations_per_s"], ""

    with ExitStack() as stack:
        cloud = stack.enter_context(
            bench.cloud(SMALL_FILES, SIZE, "--origin-delay=0", "--origin-rate=0"))

        def start(programs: Path, *flags: str) -> Mounted:
            return stack.enter_context(
                mounted(product(*flags), programs, cloud, SMALL_FILES * SIZE))

        mounts = {"baseline": start(args.baseline.resolve()),
                  "baseline again": start(args.baseline.resolve()),
                  "with metrics": start(args.programs, f"--metrics={address}")}
        for mount in mounts.values():
            read(mount)
        stack.enter_context(scraping(address))
        bench.compare(f"Warm, {SMALL_FILES:,} x 16 KiB shuffled, 8 threads, {name} (files/s)",
                      {title: partial(read, mount) for title, mount in mounts.items()}, "baseline")


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/metrics-cost", description=__doc__)
    parser.add_argument("baseline", type=Path, help="the folder of the other build's warmfs")
    parser.add_argument("--repeat", type=int, default=60, help="rounds (default: 60)")
    run_workloads(parser, WORKLOADS, run)


if __name__ == "__main__":
    main()
