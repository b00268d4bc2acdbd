"""Mounts on a worker of its own process."""

import errno
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from clusters import await_total
from data import pattern
from harness import BLOCK, NOBODY
from processes import frozen
from servers import Port, wait_until
from watching import METRICS, meter

remote = pytest.mark.parametrize("transport", ["shm", "tcp"])


def test_mounts_need_no_credentials_and_share_one_fetch_and_one_listing(warmfs, bucket):
    bucket.put("train/file", pattern(1, BLOCK + 1))
    key = warmfs.folder / "key"
    warmfs.run("keygen", key)
    assert key.stat().st_mode & 0o777 == 0o600
    worker = warmfs.worker("--source", *bucket.source, "--key-file", key, env=bucket.env)
    flags = ["--workers", worker.address, "--key-file", key]
    first = warmfs.mount(bucket.url, *flags)
    second = warmfs.mount(f"{bucket.url}train", *flags, "--transport", "tcp")
    assert first.worker()["transport"] == "shm"

    assert os.listdir(first / "train") == ["file"]
    assert (first / "train/file").read_bytes() == pattern(1, BLOCK + 1)
    requests = first.worker()["origin_requests"]
    assert os.listdir(second.path) == ["file"]
    assert (second / "file").read_bytes() == pattern(1, BLOCK + 1)
    assert second.worker()["origin_requests"] == requests


@remote
@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_read_waits_out_a_restart_of_the_worker(warmfs, directory, transport, how):
    directory.put("file", pattern(2, 2 * BLOCK))
    worker = warmfs.worker("--source", directory.url)
    mount = warmfs.mount(directory.url, "--workers", worker.address, "--transport", transport,
                         "--origin-fallback", "off")
    assert os.listdir(mount.path) == ["file"]
    worker.process.send_signal(how)
    assert worker.process.wait() == (0 if how == signal.SIGTERM else -how)
    report = warmfs.report("status", mount.path)
    assert (report["files"], report["workers"][0]["up"]) == (1, False)

    with ThreadPoolExecutor() as pool:
        reading = pool.submit((mount / "file").read_bytes)
        wait_until(lambda: mount.fuse()["reads"] > 0, "the read to arrive")
        warmfs.worker("--source", directory.url, listen=worker.address)
        assert reading.result() == pattern(2, 2 * BLOCK)


def test_without_its_worker_a_mount_gives_eio_until_one_has_been_back(warmfs, directory):
    worker = warmfs.worker("--source", directory.url)
    state = warmfs.new_folder()
    mount = warmfs.mount(directory.url, "--workers", worker.address, "--state-dir", state,
                         "--origin-fallback", "off", "--log-level", "debug")
    worker.stop()
    with pytest.raises(OSError) as raised:
        (mount / "anything").stat()
    assert raised.value.errno == errno.EIO
    wait_until(lambda: f"a look-up failed: worker {worker.address}" in (state / "log").read_text(),
               "the cause")
    waits_no_more = warmfs.execute("cat", mount / "another", check=False, limit_s=15)
    assert "Input/output error" in waits_no_more.stderr

    # The worker comes and goes while nobody asks the mount anything.
    directory.put("file", b"bytes")
    lookups = mount.fuse()["lookups"]
    worker = warmfs.worker("--source", directory.url, listen=worker.address)
    wait_until(lambda: (state / "log").read_text().count("is in use") == 2, "the mount to connect")
    worker.stop()
    wait_until(lambda: (state / "log").read_text().count("lost worker") == 2, "the mount to notice")
    with ThreadPoolExecutor() as pool:
        reading = pool.submit((mount / "file").read_bytes)
        wait_until(lambda: mount.fuse()["lookups"] > lookups, "the look-up to arrive")
        warmfs.worker("--source", directory.url, listen=worker.address)
        assert reading.result() == b"bytes"


@remote
def test_a_mount_that_is_killed_leaves_no_pins(warmfs, directory, transport):
    directory.put("file", pattern(3, 8 * BLOCK))
    worker = warmfs.worker("--source", directory.url, "--cache-size", "8M")
    flags = [directory.url, "--workers", worker.address, "--transport", transport, "--direct-io"]
    doomed, witness = warmfs.mount(*flags), warmfs.mount(*flags)

    def read_for_ever():
        while (doomed / "file").read_bytes():
            pass

    with ThreadPoolExecutor() as pool:
        readers = [pool.submit(read_for_ever) for _ in range(4)]
        wait_until(lambda: witness.worker()["evictions"] > 8, "the readers to get going")
        doomed.kill()
        assert all(isinstance(reader.exception(), OSError) for reader in readers)
    doomed.unmount()
    wait_until(lambda: witness.worker()["busy_blocks"] == 0, "the pins to end")
    wait_until(lambda: witness.worker()["roster_seats"] == (transport == "shm"), "its seat")
    assert (witness / "file").read_bytes() == pattern(3, 8 * BLOCK)


def test_over_shm_cached_reads_need_nothing_of_the_worker_also_after_its_restart(warmfs, bucket):
    bucket.put("file", pattern(5, BLOCK + 1))
    worker = warmfs.worker("--source", *bucket.source, env=bucket.env)
    mount = warmfs.mount(*bucket.source, "--workers", worker.address, "--direct-io")
    for _ in range(2):
        with open(mount / "file", "rb", buffering=0) as file:
            file.read()
            await_total(mount, "roster_seats", 1)
            await_total(mount, "busy_blocks", 0)
            file.seek(0)
            file.read()
            hits = mount.worker()["hits"]
            with frozen(worker.process.pid):
                assert os.pread(file.fileno(), 2, BLOCK - 1) == pattern(5, BLOCK + 1)[-2:]
            assert mount.worker()["hits"] >= hits + 2
        worker.stop()
        wait_until(lambda: "warmfs-arena" not in Path(f"/proc/{mount.pid}/maps").read_text(),
                   "the mount to let go of the arena")
        worker = warmfs.worker("--source", *bucket.source, listen=worker.address, env=bucket.env)


def test_over_shm_a_cached_stream_makes_no_calls(warmfs, directory):
    data = pattern(6, 8 * BLOCK)
    directory.put("file", data)
    worker = warmfs.worker("--source", directory.url, *METRICS)
    mount = warmfs.mount(directory.url, "--workers", worker.address, "--direct-io")
    read_metrics = meter(worker.log.read_text())

    def calls_so_far():
        assert (mount / "file").read_bytes() == data
        await_total(mount, "busy_blocks", 0)
        return [read_metrics()("worker_request_seconds_count", op=op) for op in ("read", "load")]

    await_total(mount, "roster_seats", 1)
    assert all(calls_so_far())
    wait_until(lambda: calls_so_far() == calls_so_far(), "a pass that the roster answers")


def is_listening(address):
    host, port = address.split(":")
    with socket.socket() as probe:
        return probe.connect_ex((host, int(port))) == 0


def test_a_worker_without_standard_error_does_not_log_into_its_cache(warmfs, directory):
    directory.put("file", pattern(4, 10000))
    with closing(Port()) as port:
        process, _ = warmfs.start("worker", "--source", directory.url, "--listen", port.address,
                                  under=["sh", "-c", 'exec "$@" >&- 2>&-', "sh"])
        wait_until(lambda: is_listening(port.address), "the worker to listen")
    flags = [directory.url, "--workers", port.address]
    mount = warmfs.mount(*flags, "--direct-io")
    assert (mount / "file").read_bytes() == pattern(4, 10000)
    warmfs.run("keygen", "other")
    warmfs.refused("mount", *flags, "--key-file", "other", warmfs.new_folder())  # which it logs
    assert (mount / "file").read_bytes() == pattern(4, 10000)
    mount.unmount()
    process.terminate()
    assert process.wait() == 0


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as two users")
def test_another_user_gets_tcp_and_not_the_arena(warmfs, directory):
    key = warmfs.folder / "key"
    warmfs.run("keygen", key)
    worker = warmfs.worker("--source", directory.url, "--key-file", key)
    warmfs.become_ordinary_user()
    assert key.stat().st_uid == NOBODY
    flags = [directory.url, "--workers", worker.address, "--key-file", key]
    route = warmfs.mount(*flags).worker()
    assert route["transport"] == "tcp" and "own user and root" in route["transport_reason"]
    assert "own user and root" in warmfs.refused(
        "mount", *flags, "--transport", "shm", warmfs.new_folder())
