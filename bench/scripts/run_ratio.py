"""What `warmfs run` and libwarmfs give a PyTorch DataLoader, and what the shim costs other files.

Within each round the contenders take turns, and a ratio is the median of the rounds' own ratios.
tmpfs runs twice, and the ratio between those shows what the machine's noise alone does.
"""

import argparse
import json
import os
import re
import select
import shutil
import subprocess
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from products import (ENVIRONMENT, UNPACED, Failure, Mounted, kill_group, mounted, run_together,
                      warmfs)
from rounds import KIB, MIB, SMALL_FILES, Bench, drop_page_cache
from script import run_workloads

JOB = Path(__file__).with_name("loader_job.py")
LIMIT_S = 120


class Job:
    """A loader_job.py that lasts for all rounds, since PyTorch takes seconds to start."""

    def __init__(self, command: Sequence[object], bench: Bench, ending: ExitStack) -> None:
        library_path = [str(bench.programs.parent / "lib"), os.environ.get("LD_LIBRARY_PATH")]
        self._process = ending.enter_context(subprocess.Popen(
            list(map(str, command)), stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0,
            env=ENVIRONMENT | {"LD_LIBRARY_PATH": ":".join(filter(None, library_path))},
            start_new_session=True))
        ending.callback(kill_group, self._process)

    def epoch(self) -> Any:
        assert self._process.stdin and self._process.stdout
        self._process.stdin.write(b"\n")
        if not select.select([self._process.stdout], [], [], LIMIT_S)[0]:
            raise Failure(f"an epoch took over {LIMIT_S} s")
        if not (line := self._process.stdout.readline()):
            raise Failure("the job has ended")
        return json.loads(line)


def under_run(bench: Bench) -> list[object]:
    return [bench.programs / "warmfs", "run", "--"]


def served(bench: Bench, mount: Mounted) -> dict[str, int]:
    """The bytes so far, by the way that they took."""
    report = bench.status(mount)
    return {"FUSE": report["fuse"]["read_bytes"], "the shim": report["workers"][0]["shim_bytes"],
            "the origin": report["workers"][0]["origin_bytes"] + report["fallback"]["origin_bytes"]}


def loader(bench: Bench, args: argparse.Namespace) -> None:
    data_bytes = args.files * args.size * KIB

    def turn(name: str) -> tuple[float, str]:
        drop_page_cache(mount)
        before = served(bench, mount)
        result = jobs[name].epoch()
        if result["checksum"] != checksum:
            raise Failure("its samples differ from those on tmpfs")
        shares = {way: (count - before[way]) / data_bytes
                  for way, count in served(bench, mount).items()}
        if shares["the origin"] > 0:
            raise Failure("not warm: bytes came from the origin")
        if name == "warmfs run" and shares["the shim"] <= 0.5:
            raise Failure(f"the shim has copied only {shares['the shim']:.0%} of the bytes")
        return result["samples_per_s"], ", ".join(
            f"{share:.0%} by {way}" for way, share in shares.items() if share >= 0.005)

    with ExitStack() as stack:
        cloud = stack.enter_context(bench.cloud(args.files, args.size * KIB, *UNPACED))
        mount = stack.enter_context(mounted(warmfs("--listen=127.0.0.1:0", "--no-auth"),
                                            bench.programs, cloud, data_bytes))
        copy = Path(stack.enter_context(TemporaryDirectory(prefix="warmfs-run-", dir="/dev/shm")))
        shutil.copytree(mount.point / "files", copy / "files")

        def job(kind: str, top: Path, under: Sequence[object] = ()) -> Job:
            return Job([*under, args.python, "-B", JOB, kind, top / "files", args.workers], bench,
                       stack)

        jobs = {"tmpfs": job("files", copy), "tmpfs again": job("files", copy),
                "plain mount": job("files", mount.point),
                "warmfs run": job("files", mount.point, under_run(bench)),
                "library's Dataset": job("library", mount.point)}
        checksum, *_ = (job.epoch()["checksum"] for job in jobs.values())
        bench.compare(f"DataLoader, {args.workers} forked workers, {args.files:,} x {args.size} KiB"
                      " shuffled, warm, page cache empty (samples/s)",
                      {name: partial(turn, name) for name in jobs}, "tmpfs", "plain mount")


def on_tmpfs(bench: Bench, title: str, files: int, size: int,
             measure: Callable[[Sequence[object], str], float]) -> None:
    def turn(under: Sequence[object]) -> tuple[float, str]:
        return measure(under, folder), ""

    with TemporaryDirectory(prefix="warmfs-run-", dir="/dev/shm") as folder:
        for number in range(files):
            Path(folder, str(number)).write_bytes(os.urandom(size))
        bench.compare(title, {"tmpfs": partial(turn, []), "tmpfs again": partial(turn, []),
                              "tmpfs under warmfs run": partial(turn, under_run(bench))}, "tmpfs")


def other_files(bench: Bench, args: argparse.Namespace) -> None:
    def measure(under: Sequence[object], folder: str) -> float:
        command = [*under, bench.programs / "fsbench", "read", folder, "--json", "--threads=1",
                   "--keep-page-cache", "--warmup=100ms", "--duration=500ms"]
        return float(json.loads(run_together([command], LIMIT_S)[0])["operations_per_s"])

    on_tmpfs(bench, f"open, pread and close of {SMALL_FILES:,} x 1 KiB, 1 thread (files/s)",
             SMALL_FILES, KIB, measure)


def tiny_reads(bench: Bench, args: argparse.Namespace) -> None:
    """dd does less between reads than fsbench, and its own clock leaves out its start."""
    def measure(under: Sequence[object], folder: str) -> float:
        command = [*under, "sh", "-c", 'LC_ALL=C dd if="$0/0" of=/dev/null bs=16 2>&1', folder]
        seconds = re.findall(r"copied, (\S+) s", run_together([command], LIMIT_S)[0])[0]
        return MIB / float(seconds)

    on_tmpfs(bench, "dd bs=16 to /dev/null (reads/s)", 1, 16 * MIB, measure)


WORKLOADS = {"loader": loader, "other-files": other_files, "tiny-reads": tiny_reads}


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run-ratio", description=__doc__)
    parser.add_argument("--files", type=int, default=30000, help="of the loader (default: 30000)")
    parser.add_argument("--size", type=int, default=16, metavar="KIB",
                        help="of each of those (default: 16)")
    parser.add_argument("--workers", type=int, default=2, help="its processes (default: 2)")
    parser.add_argument("--python", default="/usr/bin/python3",
                        help="one that has PyTorch (default: /usr/bin/python3)")
    run_workloads(
        parser, WORKLOADS,
        lambda name, args: WORKLOADS[name](Bench(args.programs, args.repeat, LIMIT_S), args),
        rounds=7)


if __name__ == "__main__":
    main()
