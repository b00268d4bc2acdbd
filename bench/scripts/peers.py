"""Runs the same workloads through warmfs, rclone mount and s3fs, on a simulated cloud.

Within each round the contenders take turns, and a ratio is the median of the rounds' own ratios.
"""

import argparse
import json
import re
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from products import (UNPACED, Cloud, Failure, Mounted, Product, mounted, rclone, rclone_uncached,
                      run_together, s3fs, s3fs_direct, warmfs, warmfs_reserved, warmfs_shm)
from rounds import GIB, KIB, MIB, SMALL_FILES, Bench, Contender, drop_page_cache
from script import run_workloads

RANGE_BYTES = 4 * MIB
PEERS: dict[str, Product] = {"rclone": rclone, "s3fs": s3fs}
BEST_PEER = "|".join(PEERS)


def warm(bench: Bench, title: str, files: int, size: int, key: str, flags: list[str],
         products: dict[str, Product], *yardsticks: str) -> None:
    with ExitStack() as stack:
        cloud = stack.enter_context(bench.cloud(files, size, *UNPACED))
        mounts: dict[str, Mounted] = {}

        def run(name: str) -> tuple[float, str]:
            if name not in mounts:
                mounts[name] = stack.enter_context(
                    mounted(products[name], bench.programs, cloud, files * size))
                bench.read(mounts[name], "--keep-page-cache")
            before = cloud.counters()["bytes"]
            rate = bench.read(mounts[name], *flags)[key]
            drop_page_cache(mounts[name])
            if fetched := cloud.counters()["bytes"] - before:
                raise Failure(f"not warm: {fetched} bytes came from the origin")
            return rate, ""

        bench.compare(title, {name: partial(run, name) for name in products}, *yardsticks)


def warm_large(bench: Bench) -> None:
    warm(bench, "Warm, 2 x 512 MiB, 2 threads (MB/s)", 2, 512 * MIB, "mb_per_s", ["--threads=2"],
         {"warmfs": warmfs(), "warmfs --direct-io": warmfs("--direct-io"),
          "warmfs shm": warmfs_shm(), "warmfs shm --direct-io": warmfs_shm("--direct-io"),
          **PEERS, "s3fs direct_io": s3fs_direct}, BEST_PEER, "s3fs direct_io")


def warm_small(bench: Bench) -> None:
    warm(bench, f"Warm, {SMALL_FILES:,} x 16 KiB shuffled, 8 threads (files/s)", SMALL_FILES,
         16 * KIB, "operations_per_s", ["--order=shuffled"], {"warmfs": warmfs()} | PEERS,
         "rclone")


def curl_ranges(bench: Bench, cloud: Cloud, keeps: bool) -> tuple[float, str]:
    command = ["curl", "--parallel", "--parallel-immediate", "--parallel-max", "32"]
    with TemporaryDirectory(prefix="warmfs-peers-", dir="/dev/shm") as folder:
        for offset in range(0, GIB, RANGE_BYTES):
            command += ["-fsS", "-o", f"{folder}/{offset}" if keeps else "/dev/null",
                        "-r", f"{offset}-{offset + RANGE_BYTES - 1}",
                        f"{cloud.url}/data/files/0000/0000000.bin", "--next"]
        start = time.monotonic()
        run_together([command[:-1]], bench.limit_s)
        return GIB / 1e6 / (time.monotonic() - start), "32 ranges at once"


def cold_large(bench: Bench) -> None:
    def read(product: Product, *flags: str, readers: int = 1) -> tuple[float, str]:
        with mounted(product, bench.programs, cloud, GIB) as mount:
            before = cloud.counters()["bytes"]
            command = bench.reader(mount, "--keep-page-cache", "--threads=1", *flags)
            outputs = run_together([command] * readers, bench.limit_s)
            seconds = max(json.loads(output)["seconds"] for output in outputs)
            fetched = cloud.counters()["bytes"] - before
        return GIB / 1e6 / seconds, f"origin bytes {fetched / GIB:.3f} x the file"

    with bench.cloud(1, GIB) as cloud:
        bench.compare("Cold, one reader of 1 GiB (MB/s)", {
            "warmfs": partial(read, warmfs()),
            "warmfs shm": partial(read, warmfs_shm()),
            "warmfs --cache-reserve": partial(read, warmfs_reserved),
            "warmfs, 4 processes mapping": partial(read, warmfs(), "--order=mmap", readers=4),
            "warmfs --direct-io": partial(read, warmfs("--direct-io")),
            "curl": partial(curl_ranges, bench, cloud, keeps=False),
            "curl to tmpfs": partial(curl_ranges, bench, cloud, keeps=True),
            "rclone without a cache": partial(read, rclone_uncached),
            **{name: partial(read, product) for name, product in PEERS.items()}},
            "curl", "curl to tmpfs", f"{BEST_PEER}|rclone without a cache", "warmfs")


def cold_small(bench: Bench) -> None:
    def read(product: Product) -> tuple[float, str]:
        with mounted(product, bench.programs, cloud, SMALL_FILES * 16 * KIB) as mount:
            before = cloud.counters()
            result = bench.read(mount, "--keep-page-cache", "--order=shuffled", "--threads=32")
            gets, heads = (cloud.counters()[key] - before[key] for key in ["gets", "heads"])
        return result["operations_per_s"], f"{gets:,} GETs, {heads:,} HEADs"

    with bench.cloud(SMALL_FILES, 16 * KIB) as cloud:
        bench.compare(f"Cold, {SMALL_FILES:,} x 16 KiB shuffled, 32 threads (files/s)",
                      {name: partial(read, product)
                       for name, product in ({"warmfs": warmfs()} | PEERS).items()}, "rclone")


def load(bench: Bench, cloud: Cloud, product: Product, data_bytes: int) -> float:
    """The seconds that the whole command takes on a new mount, listing and checking included."""
    with mounted(product, bench.programs, cloud, data_bytes) as mount:
        start = time.monotonic()
        run_together([[bench.programs / "warmfs", "load", mount.point / "files"]], bench.limit_s)
        return time.monotonic() - start


LOADERS: dict[str, Product] = {"warmfs load": warmfs(), "warmfs load, shm": warmfs_shm(),
                               "warmfs load --cache-reserve": warmfs_reserved}


def load_large(bench: Bench) -> None:
    def run(product: Product) -> tuple[float, str]:
        before = cloud.counters()["bytes"]
        seconds = load(bench, cloud, product, GIB)
        return GIB / 1e6 / seconds, f"origin bytes {(cloud.counters()['bytes'] - before) / GIB:.3f}"

    with bench.cloud(1, GIB) as cloud:
        bench.compare("Load of 1 GiB (MB/s)", {
            **{name: partial(run, product) for name, product in LOADERS.items()},
            "curl": partial(curl_ranges, bench, cloud, keeps=False),
            "curl to tmpfs": partial(curl_ranges, bench, cloud, keeps=True)},
            "curl", "curl to tmpfs")


def load_small(bench: Bench) -> None:
    def run(product: Product) -> tuple[float, str]:
        before = cloud.counters()["gets"]
        seconds = load(bench, cloud, product, SMALL_FILES * 16 * KIB)
        return SMALL_FILES / seconds, f"{cloud.counters()['gets'] - before:,} GETs"

    def curl() -> tuple[float, str]:
        command = ["curl", "--parallel", "--parallel-immediate", "--parallel-max", "256", "-fsS"]
        for folder in range(SMALL_FILES // 1000):
            command += ["-o", "/dev/null", f"{cloud.url}/data/files/{folder:04}/"
                        f"[{folder * 1000:07}-{folder * 1000 + 999:07}].bin"]
        before, start = cloud.counters()["bytes"], time.monotonic()
        run_together([command], bench.limit_s)
        seconds = time.monotonic() - start
        if cloud.counters()["bytes"] - before != SMALL_FILES * 16 * KIB:
            raise Failure("it did not fetch every file")
        return SMALL_FILES / seconds, "256 connections, and no listing"

    with bench.cloud(SMALL_FILES, 16 * KIB) as cloud:
        bench.compare(f"Load of {SMALL_FILES:,} x 16 KiB (files/s)", {
            **{name: partial(run, product) for name, product in LOADERS.items()}, "curl": curl},
            "curl")


def memory_beyond_cache(bench: Bench, mount: Mounted) -> str:
    """The namespace is a file, which takes memory for good only because its folder is on tmpfs."""
    report = bench.status(mount)
    serving = Path(f"/proc/{report['mounts'][0]['pid']}")  # and not its supervisor
    resident = re.findall(r"Rss(?:Anon|Shmem):\s*(\d+)", (serving / "status").read_text())
    mapped = re.findall(r"/namespace-\d+\.mdb\n(?:.*\n)*?Rss:\s*(\d+)",
                        (serving / "smaps").read_text())
    namespace = sum(map(int, mapped)) * KIB
    heap = sum(map(int, resident)) * KIB - namespace - report["workers"][0]["used_bytes"]
    return f"heap beyond the cache {heap // MIB} MiB, namespace {namespace // MIB} MiB"


def million(bench: Bench) -> None:
    patient = Bench(bench.programs, bench.rounds, 20 * bench.limit_s)

    def prepare(files: int) -> Contender:
        cloud = stack.enter_context(bench.cloud(files, KIB, "--origin-delay=0"))
        mount = stack.enter_context(mounted(warmfs(), bench.programs, cloud, files * 2 * KIB))
        before = cloud.counters()
        run_together([["find", mount.point, "-size", "+1G"]], patient.limit_s)
        asked = {key: cloud.counters()[key] - before[key] for key in ["lists", "heads", "gets"]}
        patient.read(mount, "--keep-page-cache")
        return lambda: (patient.read(mount, "--order=shuffled")["operations_per_s"],
                        f"{memory_beyond_cache(bench, mount)}; find asked for {asked}")

    with ExitStack() as stack:
        bench.compare("Warm, 1 KiB files shuffled, 8 threads (files/s)",
                      {f"warmfs, {files:,} files": prepare(files) for files in [1000000, 100000]},
                      "warmfs, 100,000 files")


WORKLOADS = {"warm-large": warm_large, "warm-small": warm_small, "cold-large": cold_large,
             "cold-small": cold_small, "load-large": load_large, "load-small": load_small,
             "million": million}


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/peers", description=__doc__)
    parser.add_argument("--time-limit", type=float, default=60, metavar="SECONDS",
                        help="of each run (default: 60)")
    run_workloads(
        parser, WORKLOADS,
        lambda name, args: WORKLOADS[name](Bench(args.programs, args.repeat, args.time_limit)),
        "The origin is SIMULATED. Cold runs get 20 ms to first byte and 90 MB/s a connection.",
        rounds=3)


if __name__ == "__main__":
    main()
