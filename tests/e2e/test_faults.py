"""The faults of docs/troubleshooting.md, staged, and what the tools make of them.

The fifth, a lossy RDMA link, is in test_rdma_pair.py.
"""

import errno
import random
import secrets
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from clusters import workers_flags
from data import errno_of, fill, pattern
from harness import KIB, MIB
from odd_server import OddServer
from origins import Bucket, SimulatedBucket, small
from processes import frozen
from readers import job
from watching import EXACT, Top, naming

DELAY_S = 0.3
FILES = {f"{number}": pattern(number, 256 * KIB) for number in range(128)}


def read_any(mount, files=FILES, pause_s=0):
    def step(number):
        name = random.Random(number).choice(list(files))
        assert (mount / name).read_bytes() == files[name]
        time.sleep(pause_s)

    return step


def causes(report):
    return {finding["cause"] for finding in [report["verdict"], *report["also"]]}


def cluster(warmfs, origin, count, *flags, cache_size="128M"):
    workers = [warmfs.worker("--source", *origin.source, "--cache-size", cache_size, env=origin.env)
               for _ in range(count)]
    mount = warmfs.mount(*origin.source, *workers_flags(workers), "--transport", "tcp", *EXACT,
                         *flags)
    return mount, *workers


def test_a_healthy_mount_blames_the_application(warmfs, directory):
    fill(directory, FILES)
    mount, *workers = cluster(warmfs, directory, 2)
    warmfs.run("load", mount.path)
    with Top(warmfs, mount.path) as top, Top(warmfs, workers[0].address) as of_worker:
        top.await_verdict("application", "idle")
        with job(read_any(mount, pause_s=0.1), threads=1):
            top.await_verdict("application", "unhurried", alone=True)
            of_worker.await_verdict("application", "unhurried", alone=True)
        with job(read_any(mount)):
            top.await_report(lambda report: report["verdict"]["blame"] != "application",
                             "readers that never pause to be held back", in_a_row=3)
        for report in top.reports():
            assert report["verdict"]["blame"] not in ["origin", "cache"], report
            assert not causes(report) & {"down", "lossy", "failing"}, report


def test_a_slow_origin(warmfs, running):
    origin = running(closing(SimulatedBucket(f"--origin-delay={DELAY_S}s", "files=1000x64K")))
    mount, worker = cluster(warmfs, origin, 1)
    with Top(warmfs, mount.path, interval="500ms") as top, \
            Top(warmfs, worker.address, interval="500ms") as of_worker, \
            job(lambda number: small(mount, number % 1000).read_bytes()):
        for view in [top, of_worker]:
            view.await_verdict("origin", "slow", alone=True)
            report = view.await_report(lambda report: report["origin"]["first_byte_s"], "a fetch")
            assert report["origin"]["first_byte_s"] >= 0.99 * DELAY_S


def test_an_origin_that_answers_nothing_or_throttles(warmfs, running):
    origin = running(OddServer(FILES))
    mount, _ = cluster(warmfs, origin, 1)
    assert len(list(mount.path.iterdir())) == len(FILES)
    (mount / "0").read_bytes()
    speaks, serves = threading.Event(), threading.Event()
    origin.intercept = lambda request: speaks.wait() and not serves.is_set() and request.reply(429)
    with Top(warmfs, mount.path, interval="500ms") as top, job(read_any(mount), threads=16):
        try:
            report = top.await_verdict("origin", "silent")
            assert report["in_flight"] > 0 and report["oldest_s"] >= 2
            speaks.set()
            top.await_report(lambda report: naming(report["verdict"]) == ("origin", "throttled"),
                             "throttling")
        finally:
            serves.set()
            speaks.set()


def test_a_close_that_waits_for_the_origin_is_not_stuck_in_the_mount(warmfs, own_minio):
    bucket = Bucket(own_minio)
    worker = warmfs.worker("--source", *bucket.source, env=bucket.env)
    mount = warmfs.mount(*bucket.source, "--workers", worker.address, "--rw", env=bucket.env)
    with Top(warmfs, mount.path) as top, ThreadPoolExecutor(1) as pool:
        top.await_state("live")
        with open(mount / "checkpoint", "wb", buffering=0) as file:
            file.write(FILES["0"])
            with frozen(own_minio.process.pid):
                closed = pool.submit(file.close)
                top.await_report(lambda report: naming(report["verdict"]) == ("origin", "uploading")
                                 and report["oldest_s"] >= 2, "the upload")
            closed.result()


def test_wrong_credentials(warmfs, own_minio):
    bucket = Bucket(own_minio)
    fill(bucket, {"weights": pattern(1, MIB)})
    mount, worker = cluster(warmfs, bucket, 1)
    assert (mount / "weights").stat().st_size == MIB
    own_minio.stop()
    own_minio.secret_key = secrets.token_hex(20)
    own_minio.start()

    def fail_to_read(number):
        assert errno_of((mount / "weights").read_bytes) in [errno.EACCES, errno.EIO]
        time.sleep(0.02)

    with Top(warmfs, mount.path) as top, Top(warmfs, worker.address) as of_worker, \
            job(fail_to_read, threads=1):
        top.await_verdict("origin", "denied")
        top.await_report(lambda report: "read" in report["operations"]
                         and report["operations"]["read"]["errors_per_s"] > 0, "failed reads")
        of_worker.await_verdict("origin", "denied")


@pytest.mark.parametrize("timeout", ["1s", "1m"], ids=["passed over", "still awaited"])
def test_a_frozen_worker(warmfs, directory, timeout):
    fill(directory, FILES)
    mount, well, sick = cluster(warmfs, directory, 2, "--worker-timeout", timeout)
    with Top(warmfs, mount.path) as top, job(read_any(mount, pause_s=0.05), threads=2):
        top.await_state("live")
        with frozen(sick.process.pid):
            top.await_report(lambda report: naming(report["verdict"]) == ("worker", "frozen")
                             and report["verdict"]["subject"] == sick.address
                             and report["workers"][sick.address]["up"] == (timeout == "1m")
                             and report["workers"][well.address]["up"], "its name", in_a_row=3)
        top.await_report(lambda report: report["workers"][sick.address]["requests_per_s"] > 0
                         and not causes(report) & {"frozen", "down"}, "its return")


def test_a_killed_worker_is_down_and_not_frozen(warmfs, directory):
    fill(directory, {"0": FILES["0"]})
    mount, worker = cluster(warmfs, directory, 1)
    worker.process.kill()
    worker.process.wait()
    with Top(warmfs, mount.path) as top, job(read_any(mount, {"0": FILES["0"]}, 0.02), threads=1):
        assert top.await_verdict("worker", "down")["verdict"]["subject"] == worker.address
        top.await_report(lambda report: report["fallback_bytes_per_s"] > 0, "the fallback")


@pytest.mark.parametrize("kind", ["embedded", "remote"])
def test_a_cache_that_is_too_small(warmfs, running, kind):
    origin = running(closing(SimulatedBucket("--origin-delay=20ms", "files=128x256K")))
    mount = (cluster(warmfs, origin, 1, cache_size="8M")[0] if kind == "remote" else
             warmfs.mount(*origin.source, "--cache-size", "8M", *EXACT))
    with Top(warmfs, mount.path) as top, \
            job(lambda number: small(mount, random.Random(number).randrange(128)).read_bytes(), 8):
        report = top.await_verdict("cache", "too_small", alone=True)
        assert report["cache"]["capacity_bytes"] == 8 * MIB
