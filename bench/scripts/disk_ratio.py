"""Reads from the disk tier through a real mount, against fio on the same disk.

The mount's RAM cache is a small part of the dataset, and only bytes that came from the disk count.
fio reads the tier's own data file with direct I/O, so both meet the same blocks of the device.
They take turns, and a ratio is the median of the rounds' own ratios.
"""

import argparse
import json
import time
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from products import UNPACED, Failure, Mounted, mounted, run_together, warmfs
from rounds import KIB, MIB, Bench, Contender, drop_page_cache
from script import run_workloads

READERS = 32  # of the tier, in each folder


@dataclass
class Workload:
    files: int
    size: int
    ram: int
    threads: int  # that read the mount
    depth: int  # of fio: as many reads as the tier can have in flight for those threads

    @property
    def request(self) -> int:
        return min(self.size, MIB)


WORKLOADS = {"large": Workload(8, 256 * MIB, 256 * MIB, 2, READERS),
             "medium": Workload(8000, 108 * KIB, 32 * MIB, 8, 8),
             "small": Workload(30000, 16 * KIB, 16 * MIB, 8, 8)}


def counters(bench: Bench, mount: Mounted) -> Any:
    """Those of the worker, once it is at rest."""
    deadline = time.monotonic() + bench.limit_s
    while time.monotonic() < deadline:
        worker = bench.status(mount)["workers"][0]
        if worker["filling_blocks"] == 0:
            return worker
        time.sleep(0.05)
    raise Failure("the worker does not come to rest")


def read_all(bench: Bench, mount: Mounted, workload: Workload) -> float:
    rate: float = bench.read(mount, "--order=shuffled", f"--threads={workload.threads}")["mb_per_s"]
    drop_page_cache(mount)
    return rate


def read_ram(bench: Bench, mount: Mounted, workload: Workload) -> tuple[float, str]:
    return read_all(bench, mount, workload), "what the mount allows with no disk at all"


def read_mount(bench: Bench, mount: Mounted, workload: Workload) -> tuple[float, str]:
    before = counters(bench, mount)
    rate = read_all(bench, mount, workload)
    after = counters(bench, mount)
    if fetched := after["origin_bytes"] - before["origin_bytes"]:
        raise Failure(f"not warm: {fetched} bytes came from the origin")
    disk_bytes = after["disk_read_bytes"] - before["disk_read_bytes"]
    share = disk_bytes / (workload.files * workload.size)
    return rate * min(share, 1), f"{share:.1f} of it from the disk"


def read_fio(bench: Bench, file: Path, workload: Workload, *flags: str,
             huge_pages: bool = False) -> tuple[float, str]:
    output = run_together([[
        "env", f"GLIBC_TUNABLES=glibc.malloc.hugetlb={int(huge_pages)}",
        "fio", "--name=disk", "--filename=" + str(file).replace(":", "\\:"), "--readonly",
        "--rw=randread", "--direct=1", f"--bs={workload.request}", "--randrepeat=0",
        f"--size={workload.files * workload.size}", "--group_reporting", "--output-format=json",
        *flags]], bench.limit_s)[0]
    return json.loads(output)["jobs"][0]["read"]["bw_bytes"] / 1e6, ""


def compare(bench: Bench, folder: Path, workload: Workload) -> None:
    data_bytes = workload.files * workload.size
    with ExitStack() as stack:
        cloud = stack.enter_context(bench.cloud(workload.files, workload.size, *UNPACED))
        contenders: dict[str, Contender] = {}
        variants: list[list[str]] = [[], ["--direct-io"]] if workload.size > MIB else [[]]
        for flags in variants:
            cache = Path(stack.enter_context(TemporaryDirectory(prefix="warmfs-", dir=folder)))
            product = warmfs(f"--cache-size={workload.ram}", f"--disk-cache={cache}",
                             f"--disk-cache-size={2 * data_bytes}", *flags)
            mount = stack.enter_context(mounted(product, bench.programs, cloud, data_bytes))
            read_all(bench, mount, workload)
            contenders[" ".join(["warmfs", *flags])] = partial(read_mount, bench, mount, workload)

        in_ram = stack.enter_context(mounted(warmfs(), bench.programs, cloud, data_bytes))
        read_ram(bench, in_ram, workload)
        contenders["warmfs, all in RAM"] = partial(read_ram, bench, in_ram, workload)

        fio = partial(read_fio, bench, cache / "warmfs-disk/data-0", workload)
        libaio = partial(fio, "--ioengine=libaio", f"--iodepth={workload.depth}")
        yardsticks: dict[str, Contender] = {"fio": libaio}
        if workload.size > MIB:  # the tier's buffers have them, and some devices care
            yardsticks["fio huge pages"] = partial(libaio, huge_pages=True)
        else:
            yardsticks["fio threads"] = partial(
                fio, "--ioengine=psync", "--thread", f"--numjobs={workload.depth}",
                f"--io_size={data_bytes // workload.depth}")
        bench.compare(f"{workload.files:,} x {workload.size // KIB:,} KiB shuffled, "
                      f"{workload.threads} threads; fio with {workload.depth} x "
                      f"{workload.request // KIB:,} KiB in flight (MB/s)",
                      contenders | yardsticks, *yardsticks)


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/disk-ratio", description=__doc__)
    parser.add_argument("folder", type=Path, metavar="DIR", help="on the disk, with 5 GiB free")
    run_workloads(parser, WORKLOADS, lambda name, args: compare(
        Bench(args.programs, args.repeat), args.folder.resolve(), WORKLOADS[name]), rounds=5)


if __name__ == "__main__":
    main()
