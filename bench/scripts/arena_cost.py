"""Cold and warm reads through an embedded worker of this build, against another build's.

Each turn makes a mount, reads everything cold, and then reads it again, warm. The baseline runs
twice, and the ratio between those shows what the machine's noise alone does.
"""

import argparse
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from products import mounted, warmfs
from rounds import KIB, MIB, SMALL_FILES, Bench, drop_page_cache, report
from script import run_workloads


@dataclass
class Workload:
    title: str
    files: int
    size: int
    key: str
    cold: list[str]
    warm: list[str]


WORKLOADS = {
    "large": Workload("2 x 512 MiB, 2 threads (MB/s)", 2, 512 * MIB, "mb_per_s", ["--threads=2"],
                      ["--threads=2"]),
    "small": Workload(f"{SMALL_FILES:,} x 16 KiB shuffled (files/s)", SMALL_FILES, 16 * KIB,
                      "operations_per_s", ["--order=shuffled", "--threads=32"],
                      ["--order=shuffled"]),
}


def run(name: str, args: argparse.Namespace) -> None:
    bench, workload = Bench(args.programs, args.repeat), WORKLOADS[name]
    warm_rates: dict[str, list[float]] = defaultdict(list)

    def turn(contender: str, programs: Path, flags: list[str]) -> tuple[float, str]:
        with TemporaryDirectory(prefix="warmfs-arena-", dir="/dev/shm") as folder:
            product = warmfs(*(flag.replace("FOLDER", folder) for flag in flags))
            with mounted(product, programs, cloud, workload.files * workload.size) as mount:
                cold = bench.read(mount, "--keep-page-cache", *workload.cold)[workload.key]
                warm_rates[contender].append(bench.read(mount, *workload.warm)[workload.key])
                drop_page_cache(mount)
        return cold, ""

    builds: dict[str, tuple[Path, list[str]]] = {
        "baseline": (args.baseline.resolve(), []),
        "baseline again": (args.baseline.resolve(), []),
        "this build": (args.programs, []),
        "with --arena-file": (args.programs, ["--arena-file=FOLDER/arena"]),
        "with --verify": (args.programs, ["--verify"])}
    with bench.cloud(workload.files, workload.size) as cloud:
        bench.compare(f"Cold, {workload.title}",
                      {name: partial(turn, name, *build) for name, build in builds.items()},
                      "baseline")
    report(f"Warm, {workload.title}", warm_rates, defaultdict(list), ("baseline",))


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/arena-cost", description=__doc__)
    parser.add_argument("baseline", type=Path, help="the folder of the other build's warmfs")
    run_workloads(parser, WORKLOADS, run, rounds=9)


if __name__ == "__main__":
    main()
