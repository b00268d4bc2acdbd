"""The simulated cloud, and each product mounted on it."""

import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

START_LIMIT_S = 60
UNPACED = ("--origin-delay=0", "--origin-rate=0")  # for a cloud whose speed is not measured

Sign = TypeVar("Sign")

# No product is to find a cloud account, a proxy, an instance role or this machine's settings.
ENVIRONMENT = {name: value for name, value in os.environ.items()
               if not name.startswith(("AWS", "RCLONE", "WARMFS_"))
               and not name.lower().endswith("_proxy") or name == "WARMFS_STATE_ROOT"}
ENVIRONMENT |= {"AWS_EC2_METADATA_DISABLED": "true", "WARMFS_CONFIG": ""}


class Failure(Exception):
    """A product gave no figure. The text says why."""


class Cloud:
    """fsbench origin, which ends when its input does."""

    def __init__(self, programs: Path, *args: str) -> None:
        self._process = subprocess.Popen([programs / "fsbench", "origin", *args], text=True,
                                         stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                                         env=ENVIRONMENT)
        self.url: str = self._read()["url"].rstrip("/")

    def _read(self) -> Any:
        assert self._process.stdout
        return json.loads(self._process.stdout.readline())

    def counters(self) -> Any:
        print(file=self._process.stdin, flush=True)
        return self._read()

    def close(self) -> None:
        self._process.communicate()


@dataclass
class Place:
    """What a product's command line is made of."""

    programs: Path
    cloud: Cloud
    point: Path
    cache: Path  # on tmpfs
    data_bytes: int
    ending: ExitStack  # for what the product starts beside its mount


@dataclass
class Mounted:
    point: Path


Product = Callable[[Place], list[str]]


def worker_flags(place: Place) -> list[str]:
    return [f"--endpoint={place.cloud.url}", "--no-sign-request", "--metadata-ttl=forever",
            f"--cache-size={place.data_bytes * 3 // 2}"]


def mount_command(place: Place, *flags: str) -> list[str]:
    return [str(place.programs / "warmfs"), "mount", "-f", "s3://data", str(place.point),
            f"--state-dir={place.cache}/mount", *flags]


def warmfs(*flags: str) -> Product:
    return lambda place: mount_command(place, *worker_flags(place), *flags)


def warmfs_shm(*flags: str) -> Product:
    def command(place: Place) -> list[str]:
        log = place.cache / "worker.log"
        worker = start([str(place.programs / "warmfs"), "worker", "--source=s3://data",
                        "--listen=127.0.0.1:0", "--no-auth", f"--state-dir={place.cache}/worker",
                        *worker_flags(place)], log, place.ending)
        address = await_start(worker, log,
                              lambda: re.findall(r"listening on (\S+:\d+)", log.read_text()))[0]
        return mount_command(place, f"--workers={address}", "--transport=shm", "--no-auth", *flags)
    return command


def warmfs_reserved(place: Place) -> list[str]:
    return warmfs(f"--cache-reserve={place.data_bytes}")(place)


# The kernel's read-ahead stays at 128 KiB for the peers: at 4 MiB both are slower, warm and
# cold. rclone's --direct-io is left out, since s3fs's is three times as fast.
def rclone(place: Place) -> list[str]:
    return ["rclone", "mount", ":s3:data", str(place.point), "--config=/dev/null", "--read-only",
            "--s3-provider=Other", f"--s3-endpoint={place.cloud.url}", "--s3-list-version=2",
            "--vfs-cache-mode=full", f"--cache-dir={place.cache}", "--dir-cache-time=24h",
            "--attr-timeout=24h", "--poll-interval=0", "--use-server-modtime", "--no-checksum",
            "--vfs-fast-fingerprint", "--vfs-read-chunk-streams=16", "--vfs-read-chunk-size=4M",
            "--vfs-read-ahead=256M", "--transfers=32", "--checkers=32",
            "--s3-no-head-object"]


def rclone_uncached(place: Place) -> list[str]:
    return [*rclone(place), "--vfs-cache-mode=off", "--vfs-read-chunk-streams=32"]


def s3fs(place: Place) -> list[str]:
    return ["s3fs", "data", str(place.point), "-f", "-o",
            f"ro,url={place.cloud.url},use_path_request_style,listobjectsv2,public_bucket=1,"
            f"use_cache={place.cache},parallel_count=32,multipart_size=5,multireq_max=128,"
            "max_stat_cache_size=2000000,stat_cache_expire=86400,enable_noobj_cache,"
            "entry_timeout=86400,attr_timeout=86400"]


def s3fs_direct(place: Place) -> list[str]:
    return [*s3fs(place), "-o", "direct_io"]


def start(command: list[str], log: Path, ending: ExitStack) -> subprocess.Popen[bytes]:
    if not shutil.which(command[0]):
        raise Failure("not installed")
    with open(log, "wb") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, env=ENVIRONMENT,
                                   start_new_session=True)
    ending.callback(process.wait)
    ending.callback(kill_group, process)
    return process


def kill_group(process: subprocess.Popen[bytes]) -> None:
    """A mount is two processes, and the serving one would go on to use its folder."""
    if process.returncode is None:
        os.killpg(process.pid, signal.SIGKILL)


def await_start(process: subprocess.Popen[bytes], log: Path, sign: Callable[[], Sign]) -> Sign:
    deadline = time.monotonic() + START_LIMIT_S
    while not (seen := sign()):
        if process.poll() is not None or time.monotonic() > deadline:
            last_line = log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise Failure(f"did not start: {last_line}")
        time.sleep(0.05)
    return seen


def start_mount(command: list[str], point: Path, log: Path, ending: ExitStack) -> None:
    point.mkdir()
    ending.callback(lambda: subprocess.call(["fusermount3", "-uzq", point]))
    await_start(start(command, log, ending), log, lambda: os.path.ismount(point))


@contextmanager
def mounted(product: Product, programs: Path, cloud: Cloud, data_bytes: int) -> Iterator[Mounted]:
    with ExitStack() as ending:
        folder = Path(tempfile.mkdtemp(prefix="warmfs-peers-", dir="/dev/shm"))
        ending.callback(shutil.rmtree, folder)
        place = Place(programs, cloud, folder / "mount", folder / "cache", data_bytes, ending)
        place.cache.mkdir()
        start_mount(product(place), place.point, folder / "log", ending)
        yield Mounted(place.point)


def run_together(commands: Sequence[Sequence[object]], limit_s: float) -> list[str]:
    """The output of each. What is still running at the limit is killed."""
    deadline = time.monotonic() + limit_s
    processes = [subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True,
                                  stderr=subprocess.PIPE, env=ENVIRONMENT) for command in commands]
    try:
        results = [process.communicate(timeout=deadline - time.monotonic())
                   for process in processes]
    except subprocess.TimeoutExpired:
        raise Failure(f"over {limit_s:g} s") from None
    finally:
        for process in processes:
            process.kill()  # a reader that waits on a mount goes when that mount does
    for process, (_, errors) in zip(processes, results):
        if process.returncode != 0:
            raise Failure(errors.strip())
    return [output for output, _ in results]
