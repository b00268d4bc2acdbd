"""The doctor's checks of sources and workers, against real ones."""

import re
import socket
import time
from contextlib import closing

import pytest

from aws import Keys, MockS3
from clusters import addresses
from doctor import Machine, doctor
from etcd_server import Etcd
from harness import available
from origins import tree_of
from processes import frozen
from servers import Port, wait_until

PATIENT = ["--worker-timeout", "1m", "--timeout", "2m"]


def start_worker(warmfs, directory, *flags, **options):
    return warmfs.worker("--source", directory.url, "--cache-size", "16M", *flags, **options)


def test_a_source_is_listed_and_read(warmfs, origin):
    origin.put("empty", b"")
    assert "no file was found" in doctor(warmfs, *origin.source, env=origin.env).says("credentials")
    origin.put("train/cats/1.jpg", b"x" * 100)
    report = doctor(warmfs, *origin.source, env=origin.env)
    assert report.says("source").startswith("pass")
    assert "pass: listed it, and read 100 B of train/cats/1.jpg" in report.says("credentials")
    assert ("clock" in report.named("pass")) == ("://" in origin.url)


def test_a_wrong_key_is_named_and_not_shown(warmfs, bucket):
    env = bucket.env | {"AWS_SECRET_ACCESS_KEY": "not-the-secret"}
    report = doctor(warmfs, *bucket.source, env=env)
    assert re.match("fail: .*SignatureDoesNotMatch.* -> give a key", report.says("credentials"))
    assert report.named("unknown") >= {"source", "clock"}
    assert "not-the-secret" not in report.text


def test_a_key_that_lists_but_does_not_read_fails(warmfs, minio, bucket):
    bucket.put("file", b"content")
    env = minio.temporary_credentials(
        {"Effect": "Allow", "Action": ["s3:ListBucket"], "Resource": ["arn:aws:s3:::*"]})
    report = doctor(warmfs, *bucket.source, env=env)
    assert report.says("source").startswith("pass")
    assert re.match("fail: .*/file.*AccessDenied.*s3:GetObject", report.says("credentials"))


def test_a_store_that_is_down_or_silent_is_named(warmfs):
    env = Keys.named("first").env
    with closing(Port()) as port:
        report = doctor(warmfs, "s3://bucket", "--endpoint", f"http://{port.address}", env=env)
    assert re.match("fail: .*connect.* -> .*--endpoint", report.says("source"), re.IGNORECASE)
    assert report.named("unknown") >= {"credentials", "clock"}
    with socket.create_server(("127.0.0.1", 0)) as silent:
        report = doctor(warmfs, "s3://bucket", "--timeout", "1s", "--endpoint",
                        f"http://127.0.0.1:{silent.getsockname()[1]}", env=env)
    assert report.says("source").startswith("fail")


def test_a_slow_store_is_timed(warmfs):
    class SlowToRead(MockS3):
        def answer(self, request):
            if request.path.endswith("/file"):
                time.sleep(1.1)
            return super().answer(request)

    with SlowToRead() as s3:
        report = doctor(warmfs, *s3.source, *PATIENT, env=Keys.named("first").env)
    assert re.match(r"warn: a listing took \d+ ms, and a small read \d{4,} ms",
                    report.says("latency"))


@pytest.mark.parametrize("ahead_s, words", [(-1200, r"1[12]\d\d s ahead of"),
                                            (350, r"3\d\d s behind")])
def test_a_skewed_clock_is_measured(warmfs, ahead_s, words):
    with MockS3() as s3:
        s3.ahead_s = ahead_s
        report = doctor(warmfs, *s3.source, env=Keys.named("first").env)
    assert re.match(f"warn: this machine's clock is {words} the store's", report.says("clock"))
    assert report.says("credentials").startswith("pass")


@pytest.mark.parametrize("asked, used", [("auto", "shm"), ("tcp", "tcp")])
def test_each_worker_sends_bytes_as_it_would_to_a_mount(warmfs, directory, asked, used):
    workers = [start_worker(warmfs, directory) for _ in range(2)]
    listed = warmfs.new_folder() / "workers"
    listed.write_text("".join(f"{worker.address}\n" for worker in workers))
    report = doctor(warmfs, "--workers", f"@{listed}", "--transport", asked, *PATIENT)
    assert not report.named("fail")
    for worker in workers:
        assert f"pass: 2.0 MiB came right over {used}" in report.says("transfer", worker.address)
    assert report.says("alike", "warmfs").startswith("pass")


def test_what_keeps_a_mount_from_a_worker_is_named(warmfs, directory, new_origin, running):
    key = warmfs.new_folder() / "key"
    warmfs.run("keygen", key)
    good = start_worker(warmfs, directory)
    gone = start_worker(warmfs, directory, listen=running(closing(Port())).address)
    stranger = start_worker(warmfs, directory, "--key-file", key)
    other = start_worker(warmfs, new_origin("directory"))
    gone.stop()
    report = doctor(warmfs, directory.url, "--workers", addresses([good, gone, stranger, other]),
                    *PATIENT)
    assert report.says("worker-source", good.address).startswith("pass")
    assert re.match("fail: .*refused", report.says("worker", gone.address))
    assert re.match("fail: wrong key.* -> .*--key-file", report.says("worker", stranger.address))
    assert re.match("fail: .* -> give the worker that source",
                    report.says("worker-source", other.address))
    assert "unknown: 2 of 4 workers did not tell" in report.says("alike", "warmfs")
    assert re.match("fail: .*rdma", doctor(warmfs, "--workers", good.address, "--transport", "rdma",
                                           *PATIENT).says("worker"))


def test_frozen_workers_are_named_and_waited_for_together(warmfs, directory):
    workers = [start_worker(warmfs, directory) for _ in range(2)]
    with frozen(*(worker.process.pid for worker in workers)):
        report = doctor(warmfs, "--workers", addresses(workers), "--timeout", "1s")
    for worker in workers:
        assert re.match("fail: no answer in 1 s -> .*stopped",
                        report.says("worker", worker.address))

    # To the doctor, a socket that nobody accepts from is a frozen worker too.
    silent = [socket.create_server(("127.0.0.1", 0)) for _ in range(150)]
    began = time.monotonic()
    report = doctor(warmfs, "--timeout", "1s", "--workers",
                    ",".join(f"127.0.0.1:{server.getsockname()[1]}" for server in silent))
    assert time.monotonic() - began < len(silent) / 2
    assert [check["status"] for check in report.checks if check["check"] == "worker"] == \
        ["fail"] * len(silent)
    for server in silent:
        server.close()


def test_with_workers_the_source_need_not_open_here(warmfs, bucket):
    worker = warmfs.worker("--source", *bucket.source, "--cache-size", "16M", env=bucket.env)
    flags = [*bucket.source, "--workers", worker.address, *PATIENT]
    env = bucket.env | {"AWS_SECRET_ACCESS_KEY": "wrong"}
    assert re.match("warn: .*--origin-fallback",
                    doctor(warmfs, *flags, env=env).says("credentials"))
    assert doctor(warmfs, *flags, "--rw", env=env).says("credentials").startswith("fail")


def test_workers_that_differ_or_lie_far_from_their_nic_are_named(warmfs, directory):
    machines = [Machine(warmfs.new_folder()) for _ in range(3)]
    machines[0].show(Machine.DEVICE, {"fw_ver": "22.31.1014"})
    machines[1].show(Machine.CARD, {"numa_node": 1})
    machines[1].show(Machine.PORT, {"rate": "100 Gb/sec (2X HDR)"})
    machines[2].show(f"{Machine.DEVICE}/ports/2", {"state": "1: DOWN"})
    workers = [start_worker(warmfs, directory, env=machine.env) for machine in machines]
    old, far, half = (worker.address for worker in workers)
    report = doctor(warmfs, "--workers", addresses(workers), "--transport", "tcp", *PATIENT)
    assert f"warn: 1 of 3 workers differ from 22.39.1002: {old} has 22.31.1014 ->" in \
        report.says("alike", "firmware")
    assert f"from 200 Gb/s: {far} has 100 Gb/s" in report.says("alike", "link rates")
    assert "pass: every worker has mlx5_core 6.8.0" in report.says("alike", "drivers")
    assert report.says("worker-numa", far).startswith("warn")
    assert report.says("worker-numa", old).startswith("pass")
    assert report.says("worker-rdma", half).startswith("warn: down: mlx5_0/2")
    assert report.says("worker-rdma", old).startswith("unknown")


def test_tcp_is_a_warning_on_a_machine_that_has_rdma(warmfs, directory):
    worker = start_worker(warmfs, directory, "--transport", "tcp")
    report = doctor(warmfs, "--workers", worker.address, *PATIENT,
                    env=Machine(warmfs.new_folder()).env)
    assert re.match(r"warn: .*over tcp.*though this machine has RDMA \(.*rdma",
                    report.says("transfer"))


def test_it_changes_nothing(warmfs, bucket, running):
    etcd = running(available(Etcd, warmfs.new_folder()))
    bucket.put("file", b"content")
    assert "fail: no worker is listed" in doctor(warmfs, *etcd.flags()).says("members")
    key = warmfs.new_folder() / "key"
    warmfs.run("keygen", key)
    worker = warmfs.worker("--source", *bucket.source, "--cache-size", "16M", "--key-file", key,
                           *etcd.flags(), env=bucket.env)
    wait_until(lambda: "members" in doctor(warmfs, *etcd.flags()).named("pass"), "its entry")
    home, machine = warmfs.new_folder(), Machine(warmfs.new_folder())
    env = bucket.env | machine.env | {"WARMFS_STATE_ROOT": f"{home}/state", "TMPDIR": str(home),
                                      "HOME": str(home)}
    flags = [*bucket.source, *etcd.flags(), "--rw", "--listen", "127.0.0.1:0", "--state-dir",
             home / "given", "--disk-cache", home / "disk", "--log-file", home / "log", *PATIENT]

    def state():
        stamps = {path: path.lstat().st_mtime_ns for path in machine.root.rglob("*")}
        revision = etcd.call("kv/range", key=b"/")["header"]["revision"]
        return tree_of(home), stamps, bucket.tree(), revision

    before = state()
    assert "no key of its own" in doctor(warmfs, *flags, env=env).says("key")
    report = doctor(warmfs, *flags, "--key-file", key, env=env)
    assert report.named("pass") >= {"credentials", "worker-source", "transfer"}
    assert report.says("writing").startswith("unknown")
    assert state() == before and before[0] == {}
    counters = warmfs.mount(bucket.url, "--workers", worker.address, "--key-file", key).worker()
    assert (counters["used_bytes"], counters["origin_bytes"]) == (0, 0)
