"""Writes through a real mount, close included, against rclone with its defaults.

Both read the same files from tmpfs and write to the same store: a MinIO on loopback, or a
directory. They take turns, and a ratio is the median of the rounds' own ratios. After each run,
the stored bytes are read from the store itself and compared.
"""

import argparse
import os
import secrets
import shutil
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from products import ENVIRONMENT, await_start, run_together, start, start_mount
from rounds import GIB, KIB, MIB, Bench, Contender
from script import run_workloads

LARGE_BYTES = GIB
SMALL_FILES, SMALL_BYTES, FILES_PER_FOLDER = 1000, 16 * KIB, 100
RCLONE = ["rclone", "--config=/dev/null", "--quiet"]

Command = list[object]


@dataclass
class Store:
    name: str
    source: list[str]  # for warmfs
    remote: str  # for rclone


@dataclass
class Workload:
    title: str
    amount: float  # what its rate is of
    make: Callable[[Path], None]
    rclone_verb: str
    copy: Callable[[Path, Path], Command]


def make_large(path: Path) -> None:
    with open(path, "wb") as file:
        for _ in range(LARGE_BYTES // MIB):
            file.write(os.urandom(MIB))


def make_small(path: Path) -> None:
    for number in range(SMALL_FILES):
        folder = path / str(number // FILES_PER_FOLDER)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / str(number)).write_bytes(os.urandom(SMALL_BYTES))


WORKLOADS = {
    "large": Workload(f"One file of {LARGE_BYTES // MIB:,} MiB, dd bs=1M (MB/s)", LARGE_BYTES / 1e6,
                      make_large, "copyto",
                      lambda source, target: ["dd", f"if={source}", f"of={target}", "bs=1M"]),
    "small": Workload(f"{SMALL_FILES:,} x {SMALL_BYTES // KIB} KiB, cp -r (files/s)", SMALL_FILES,
                      make_small, "copy", lambda source, target: ["cp", "-r", source, target])}


def accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def start_minio(bench: Bench, folder: Path, ending: ExitStack) -> Store:
    # Holds the port against all but a server that is told of it.
    holder = ending.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    port, user, secret = holder.getsockname()[1], "warmfs-bench", secrets.token_hex(20)
    endpoint = f"http://127.0.0.1:{port}"
    ENVIRONMENT.update(
        MINIO_ROOT_USER=user, MINIO_ROOT_PASSWORD=secret, MINIO_UPDATE="off", MINIO_BROWSER="off",
        MINIO_CI_CD="on", AWS_ACCESS_KEY_ID=user, AWS_SECRET_ACCESS_KEY=secret,
        AWS_CONFIG_FILE=os.devnull, AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        RCLONE_S3_PROVIDER="Minio", RCLONE_S3_ENDPOINT=endpoint, RCLONE_S3_ACCESS_KEY_ID=user,
        RCLONE_S3_SECRET_ACCESS_KEY=secret)
    log = folder / "minio.log"
    server = start(["minio", "server", "--quiet", f"--address=127.0.0.1:{port}",
                    f"--certs-dir={folder}/certs", str(folder / "minio")], log, ending)
    await_start(server, log, partial(accepts, port))
    run_together([[*RCLONE, "mkdir", ":s3:data"]], bench.limit_s)
    return Store("MinIO", ["s3://data", f"--endpoint={endpoint}"], ":s3:data")


def make_directory(folder: Path) -> Store:
    path = folder / "directory"
    path.mkdir()
    return Store("a directory", [str(path)], str(path))


def mount(bench: Bench, store: Store, folder: Path, ending: ExitStack) -> Path:
    point = folder / "mount"
    start_mount([str(bench.programs / "warmfs"), "mount", "-f", "--rw", *store.source, str(point),
                 f"--state-dir={folder}/state"], point, folder / "warmfs.log", ending)
    return point


def compare(bench: Bench, parent: Path, workload: Workload, to_s3: bool) -> None:
    with ExitStack() as ending:
        folder, sources = (Path(ending.enter_context(TemporaryDirectory(prefix="warmfs-", dir=at)))
                           for at in [parent, Path("/dev/shm")])
        store = start_minio(bench, folder, ending) if to_s3 else make_directory(folder)
        point = mount(bench, store, folder, ending)
        source = sources / "data"
        workload.make(source)

        def run(commands: Callable[[str], list[Command]]) -> tuple[float, str]:
            name = secrets.token_hex(4)
            os.sync()
            began = time.monotonic()
            for command in commands(name):
                run_together([command], bench.limit_s)
            seconds = time.monotonic() - began
            stored = f"{store.remote}/{name}"
            run_together([[*RCLONE, "check", "--download", sources, stored]], bench.limit_s)
            run_together([[*RCLONE, "delete", "--min-size=1B", stored]], bench.limit_s)
            return workload.amount / seconds, ""

        def through_mount(name: str) -> list[Command]:
            return [["mkdir", point / name], workload.copy(source, point / name / "data")]

        def rclone(name: str) -> list[Command]:
            return [[*RCLONE, workload.rclone_verb, source, f"{store.remote}/{name}/data"]]

        yardsticks: dict[str, Contender] = {"rclone": partial(run, rclone)}
        if not to_s3:  # rclone leaves the data in the page cache, and warmfs on the disk
            yardsticks["rclone, sync"] = partial(
                run, lambda name: [*rclone(name), ["sync", "--file-system", store.remote]])
        bench.compare(f"To {store.name}: {workload.title}",
                      {"warmfs": partial(run, through_mount), **yardsticks}, *yardsticks)


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/write-ratio", description=__doc__)
    parser.add_argument("folder", type=Path, metavar="DIR",
                        help="for the stores and for staging, with 10 GiB free")
    runs = {f"{size}-{store}": (workload, store == "s3")
            for size, workload in WORKLOADS.items() for store in ["s3", "directory"]}

    def run(name: str, args: argparse.Namespace) -> None:
        for program in ["rclone", *(["minio"] if runs[name][1] else [])]:
            if not shutil.which(program):
                parser.error(f"{program} is not on PATH")
        compare(Bench(args.programs, args.repeat, 300), args.folder.resolve(), *runs[name])

    run_workloads(parser, runs, run, rounds=5)


if __name__ == "__main__":
    main()
