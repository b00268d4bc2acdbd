"""Hit rates through a real mount, by the bytes that a simulated origin is asked for.

Prefetch is on, and whatever it wastes counts as a miss. Each file leaves the kernel's page cache
once it has been read. The figures are counts, so they do not depend on the machine's speed.
"""

import argparse
import json
import os
import random
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from products import UNPACED, Cloud, mounted, run_together, warmfs, warmfs_shm
from rounds import GIB, KIB, MIB
from script import run_workloads

LAST_EPOCH = 5


@dataclass
class Shape:
    name: str
    file_bytes: int
    cache_bytes: int
    readers: int

    def files(self, of_cache: float) -> str:
        """A group of the origin's files that takes so much of the cache."""
        return f"{int(self.cache_bytes * of_cache / self.file_bytes)}x{self.file_bytes}"


TINY = Shape("16 KiB", 16 * KIB, 64 * MIB, 8)
IMAGES = Shape("110 KB", 110000, 256 * MIB, 8)
SHARDS = Shape("64 MiB", 64 * MIB, GIB, 4)


def read_once(path: Path) -> int:
    with open(path, "rb", buffering=0) as file:
        size = sum(map(len, iter(lambda: file.read(MIB), b"")))
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return size


@dataclass
class Job:
    programs: Path
    cloud: Cloud
    point: Path
    readers: int

    def files(self, group: str) -> list[Path]:
        return sorted(self.point.glob(f"{group}/*/*"))

    def read(self, paths: Sequence[Path], readers: int = 0) -> float:
        """Returns the hit rate."""
        before: int = self.cloud.counters()["bytes"]
        with ThreadPoolExecutor(readers or self.readers) as pool:
            size = sum(pool.map(read_once, paths))
        after: int = self.cloud.counters()["bytes"]
        return 1 - (after - before) / size

    def epochs(self, group: str, count: int, repeats_order: bool = False) -> list[float]:
        paths = self.files(group)
        return [self.read(random.Random(0 if repeats_order else epoch).sample(paths, len(paths)))
                for epoch in range(count)]

    def usage(self, group: str) -> tuple[int, int]:
        """Cached bytes, and all bytes."""
        command = [self.programs / "warmfs", "status", self.point / group, "--json"]
        report = json.loads(run_together([command], 60)[0])
        return report["cached_bytes"], report["bytes"]


@contextmanager
def job(programs: Path, shape: Shape, groups: dict[str, str], way: str = "embedded"
        ) -> Iterator[Job]:
    """`way` is "embedded", "shm", or "lru" for an embedded worker with that policy."""
    product = {"embedded": warmfs(), "shm": warmfs_shm(), "lru": warmfs("--eviction=lru")}[way]
    arguments = [f"{name}={files}" for name, files in groups.items()]
    with closing(Cloud(programs, *UNPACED, *arguments)) as cloud:
        # The cache is half as large again as the data that mounted() is told of.
        with mounted(product, programs, cloud, shape.cache_bytes * 2 // 3 + 1) as mount:
            yield Job(programs, cloud, mount.point, shape.readers)


def epochs(programs: Path) -> None:
    print(f"\nThe lowest hit rate of epochs 3 to {LAST_EPOCH}, and in brackets its ratio to the "
          "share that fits")
    for shape, way, repeats_order in [
            (TINY, "embedded", False), (TINY, "shm", False), (IMAGES, "embedded", False),
            (IMAGES, "embedded", True), (SHARDS, "embedded", False), (SHARDS, "shm", True),
            (IMAGES, "lru", False)]:
        print(f"{shape.name:8}{way:10}{'same order' if repeats_order else 'shuffled':12}", end="")
        for share in [0.25, 0.5, 0.75]:
            with job(programs, shape, {"files": shape.files(1 / share)}, way) as run:
                hits = min(run.epochs("files", LAST_EPOCH, repeats_order)[2:])
                fits = shape.cache_bytes / run.usage("files")[1]
            print(f"  {hits:.3f} of {fits:.2f} ({hits / fits:.2f})", end="", flush=True)
        print()


def takeover(programs: Path) -> None:
    print("\nHit rates of the first four epochs of a dataset of 90% of a cache full of another")
    for shape, way in [(IMAGES, "embedded"), (IMAGES, "shm"), (SHARDS, "embedded")]:
        with job(programs, shape, {"old": shape.files(2), "new": shape.files(0.9)}, way) as run:
            run.epochs("old", 3)
            print(f"{shape.name:8}{way:10}", *(f"{hits:.3f}" for hits in run.epochs("new", 4)))


def scan(programs: Path) -> None:
    print("\nWhat is left of a working set of half the cache after a scan of five times the cache")
    for shape, way in [(IMAGES, "embedded"), (SHARDS, "embedded"), (IMAGES, "lru")]:
        with job(programs, shape, {"work": shape.files(0.5), "scan": shape.files(5)}, way) as run:
            run.epochs("work", 2)
            run.read(run.files("scan"))
            cached, size = run.usage("work")
            print(f"{shape.name:8}{way:10} {cached / size:.3f}")


def zipf(programs: Path) -> None:
    print("\nHit rates of 40,000 Zipf reads of 110 KB files, of which a tenth fits")
    for skew in [0.8, 1.0]:
        for way in ["embedded", "lru"]:
            with job(programs, IMAGES, {"files": IMAGES.files(10)}, way) as run:
                paths = run.files("files")
                generator = random.Random(1)
                generator.shuffle(paths)
                weights = [rank ** -skew for rank in range(1, len(paths) + 1)]
                # With one reader, no file is read while it is still in the page cache.
                hits = run.read(generator.choices(paths, weights, k=40000), readers=1)
                print(f"skew {skew}  {way:10} {hits:.3f}")


def space(programs: Path) -> None:
    print("\nThe share of one cache of 256 MiB that each dataset in turn fills, after four epochs")
    sizes = [16 * KIB, 16 * MIB, 110000, 16 * MIB, 16 * KIB]
    groups = {f"turn{turn}": f"{320 * MIB // size}x{size}" for turn, size in enumerate(sizes)}
    with job(programs, Shape("", 0, 256 * MIB, 4), groups) as run:
        for group, size in zip(groups, sizes):
            run.epochs(group, 4)
            print(f"files of {size:>10,} bytes  {run.usage(group)[0] / (256 * MIB):.3f}")


def main() -> None:
    workloads = {run.__name__: run for run in [epochs, takeover, scan, zipf, space]}
    run_workloads(argparse.ArgumentParser(prog="bench/eviction", description=__doc__), workloads,
                  lambda name, args: workloads[name](args.programs), "The origin is SIMULATED.")


if __name__ == "__main__":
    main()
