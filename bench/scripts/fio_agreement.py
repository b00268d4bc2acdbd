"""fsbench read and fio do the same work on one warm mount, in turns.

They agree if their medians differ by no more than the wider of their two ranges. The exit status
is 1 if they do not. The mount's counters must show that every byte of each run came through FUSE,
and the origin's that none came from there.
"""

import argparse
import json
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from products import UNPACED, Cloud, Failure, Mounted, mounted, run_together, warmfs
from rounds import GIB, KIB, MIB, Bench, drop_page_cache, report
from script import run_workloads


@dataclass
class Workload:
    threads: int  # and as many files, since each of fio's jobs has its own
    size: int
    block: int
    reads: int = 0  # at random, by each thread; 0 reads the files through

    @property
    def bytes_read(self) -> int:
        return self.threads * (self.reads * self.block or self.size)

    def __str__(self) -> str:
        work = f"{self.threads * self.reads:,} random" if self.reads else "Sequential"
        unit = "reads" if self.reads else "MB"
        return (f"{work} reads of {self.block // KIB:,} KiB in {self.threads} x "
                f"{self.size // MIB:,} MiB, a thread for each ({unit}/s)")


WORKLOADS = {"sequential": Workload(1, GIB, MIB),
             "sequential-threads": Workload(2, 512 * MIB, MIB),
             "random": Workload(1, GIB, 4 * KIB, 40000),
             "random-threads": Workload(4, 256 * MIB, 4 * KIB, 20000)}


def read_fsbench(bench: Bench, mount: Mounted, workload: Workload) -> tuple[int, float]:
    """Each reader gives the bytes that it has read, and its rate."""
    order = ["--order=random", f"--reads={workload.threads * workload.reads}"]
    result = bench.read(mount, f"--threads={workload.threads}", f"--block-size={workload.block}",
                        *(order if workload.reads else []))
    return result["bytes"], result["operations_per_s" if workload.reads else "mb_per_s"]


def read_fio(bench: Bench, mount: Mounted, workload: Workload) -> tuple[int, float]:
    # fio's own hint for a sequential job doubles the kernel's read-ahead; fsbench gives none.
    # Its own buffer starts 16 bytes into a page, where some processors copy much more slowly.
    order = (["--rw=randread", "--fadvise_hint=random", f"--number_ios={workload.reads}"]
             if workload.reads else ["--rw=read", "--fadvise_hint=0"])
    jobs = [flag for path in sorted(mount.point.glob("files/*/*"))
            for flag in [f"--name={path.name}", f"--filename={path}"]]
    output = run_together([[
        "fio", "--readonly", "--output-format=json", "--ioengine=psync", "--thread",
        "--group_reporting", "--invalidate=0", "--iomem=mmap", f"--bs={workload.block}", *order,
        *jobs]], bench.limit_s)[0]
    result = json.loads(output)["jobs"][0]["read"]
    return result["io_bytes"], result["iops"] if workload.reads else result["bw_bytes"] / 1e6


def fuse_bytes(bench: Bench, mount: Mounted) -> Any:
    return bench.status(mount)["fuse"]["read_bytes"]


def measure(bench: Bench, cloud: Cloud, mount: Mounted, workload: Workload,
            read: Callable[[], tuple[int, float]]) -> float:
    drop_page_cache(mount)
    fuse_before, origin_before = fuse_bytes(bench, mount), cloud.counters()["bytes"]
    count, rate = read()
    if count != workload.bytes_read:
        raise Failure(f"{count} bytes were read, and not {workload.bytes_read}")
    if (through := fuse_bytes(bench, mount) - fuse_before) < 0.99 * count:
        raise Failure(f"only {through} of {count} bytes came through FUSE")
    if fetched := cloud.counters()["bytes"] - origin_before:
        raise Failure(f"not warm: {fetched} bytes came from the origin")
    return rate


def agree(bench: Bench, workload: Workload) -> bool:
    data_bytes = max(workload.threads * workload.size, 64 * MIB)
    with (bench.cloud(workload.threads, workload.size, *UNPACED) as cloud,
          mounted(warmfs(), bench.programs, cloud, data_bytes) as mount):
        bench.read(mount, "--keep-page-cache")
        readers = {"fsbench": partial(read_fsbench, bench, mount, workload),
                   "fio": partial(read_fio, bench, mount, workload)}
        rates: dict[str, list[float]] = {name: [] for name in readers}
        for number in range(bench.rounds):
            for name in sorted(readers, reverse=number % 2 == 1):
                rates[name].append(measure(bench, cloud, mount, workload, readers[name]))

    report(str(workload), rates, {name: [] for name in rates}, ("fio",))
    ours, theirs = (statistics.median(own) for own in rates.values())
    spread = max(max(own) - min(own) for own in rates.values())
    holds = abs(ours - theirs) <= spread
    print(f"They {'agree' if holds else 'DO NOT agree'}: fsbench's median is "
          f"{ours / theirs - 1:+.1%} from fio's, and the wider range is {spread / theirs:.1%}.")
    return holds


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/fio-agreement", description=__doc__)
    parser.add_argument("--shrink", type=int, default=1, choices=[1, 4, 16, 64],
                        help="do so many times less work (default: 1)")
    verdicts: list[bool] = []

    def run(name: str, args: argparse.Namespace) -> None:
        if args.repeat < 3:
            parser.error("a spread needs a --repeat of at least 3")
        whole = WORKLOADS[name]
        workload = replace(whole, size=whole.size // args.shrink, reads=whole.reads // args.shrink)
        verdicts.append(agree(Bench(args.programs, args.repeat), workload))

    run_workloads(parser, WORKLOADS, run, rounds=9)
    sys.exit(0 if all(verdicts) else 1)


if __name__ == "__main__":
    main()
