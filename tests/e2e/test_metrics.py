"""The metrics of the read path, against what the origin saw and what was read."""

import errno
import os
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from clusters import addresses, await_fills
from data import errno_of, fill, pattern, read_all
from harness import BLOCK, KIB, MIB
from odd_server import OddServer
from processes import frozen
from relays import Relay, relayed
from servers import Port, wait_until
from watching import EXACT, METRICS, meter

PARTS = ["network", "queue", "service", "origin"]
FILES = {f"{number}": pattern(number, 5000 + number) for number in range(12)}
FILES_BYTES = sum(map(len, FILES.values()))
DELAY_S = 0.25


class Metered:
    """A mount with one worker. Embedded, of_mount() and of_worker() read the same process."""

    def __init__(self, warmfs, transport, origin, cache=("--cache-size", "64M"), flags=EXACT):
        if transport == "embedded":
            self.mount = warmfs.mount(*origin.source, *cache, *flags, *METRICS, env=origin.env)
            self.peer, log = "embedded", self.mount.log()
        else:
            self.worker = warmfs.worker("--source", *origin.source, *cache, *METRICS,
                                        env=origin.env)
            self.mount = warmfs.mount(*origin.source, "--workers", self.worker.address,
                                      "--transport", transport, *flags, *METRICS)
            self.peer, log = self.worker.address, self.worker.log.read_text()
        self.of_mount, self.of_worker = meter(self.mount.log()), meter(log)

    def during(self, action):
        """How far the mount's metrics and the worker's have moved."""
        before = self.of_mount(), self.of_worker()
        action()
        return self.of_mount() - before[0], self.of_worker() - before[1]

    def look_up(self, files):
        assert all((self.mount / name).stat().st_size == len(files[name])
                   for name in os.listdir(self.mount.path))

    def read(self, files):
        for name, data in files.items():
            with open(self.mount / name, "rb", buffering=0) as file:
                for offset in range(0, len(data), MIB // 2):
                    piece = data[offset:offset + MIB // 2]
                    assert file.read(len(piece)) == piece


def tiers(reading, name):
    counts = {tier: reading(name, tier=tier) for tier in ["ram", "disk", "peer", "origin"]}
    return {tier: count for tier, count in counts.items() if count}


def test_a_miss_is_one_request_and_its_bytes_count_once(warmfs, transport, running):
    server = running(OddServer(FILES))
    path = Metered(warmfs, transport, server)
    path.look_up(FILES)
    for tier in ["origin", "ram"]:
        mount, worker = path.during(lambda: path.read(FILES))
        for reading in [mount, worker]:
            assert tiers(reading, "tier_hits_total") == {tier: len(FILES)}
            assert tiers(reading, "tier_bytes_total") == {tier: FILES_BYTES}
        assert mount("peer_requests_total", peer=path.peer) == len(FILES)
        assert mount("peer_bytes_total", peer=path.peer) == FILES_BYTES
        if transport == "tcp" or (transport, tier) == ("shm", "origin"):
            assert worker("worker_request_seconds_count", op="read") == len(FILES)

    wait_until(lambda: path.of_worker()("cache_filled_bytes_total") == FILES_BYTES, "the fills")
    mount, worker = path.of_mount(), path.of_worker()
    assert mount("peer_up", peer=path.peer) == mount("peer_info", transport=transport) == 1
    assert mount("peer_errors_total") == mount("peer_requests_in_flight") == 0
    assert worker("origin_requests_total") == len(server.requests)
    assert worker("origin_first_byte_seconds_count") == len(server.requests)
    assert worker("origin_bytes_total") == FILES_BYTES
    assert worker("origin_errors_total") == worker("cache_refilled_bytes_total") == 0
    assert worker("memory_limit_bytes", pool="cache") == 64 * MIB
    assert FILES_BYTES <= worker("memory_used_bytes", pool="cache") <= 2 * FILES_BYTES
    if transport != "embedded":
        assert worker("worker_connections", transport=transport) == 1
        path.mount.unmount()
        wait_until(lambda: path.of_worker()("worker_connections") == 0, "its links to close")


def test_each_kind_of_origin_is_counted(warmfs, origin):
    fill(origin, FILES)
    path = Metered(warmfs, "embedded", origin)
    path.look_up(FILES)
    before = path.of_worker()
    path.read(FILES)
    wait_until(lambda: path.of_worker()("origin_requests_in_flight") == 0, "the origin to finish")
    worker = path.of_worker() - before
    assert worker("origin_bytes_total") == FILES_BYTES
    assert worker("origin_requests_total") == len(FILES)
    assert worker("origin_first_byte_seconds_count") == len(FILES)

    origin.put("changed", b"old")
    with open(path.mount / "changed", "rb", buffering=0) as file:
        origin.put("changed", b"longer")
        assert errno_of(file.read) == errno.ESTALE
    assert path.of_worker()("origin_errors_total", cause="stale") >= 1


def test_what_is_written_counts_as_sent(warmfs, writable):
    path = Metered(warmfs, "embedded", writable, flags=["--rw"])
    for name, data in FILES.items():
        (path.mount / name).write_bytes(data)
    assert path.of_mount()("origin_sent_bytes_total") == FILES_BYTES


@pytest.mark.parametrize("asking", ["read", "list"])
def test_a_slow_origin_is_not_blamed_on_the_network(warmfs, transport, running, asking):
    files = {"first": b"1", "second": b"2"}
    server = running(OddServer(files))
    path = Metered(warmfs, transport, server)
    if asking == "read":
        path.look_up(files)
    server.intercept = lambda request: time.sleep(DELAY_S) or False
    began = time.monotonic()
    mount, worker = path.during(lambda: path.read(files) if asking == "read"
                                else os.listdir(path.mount.path))
    elapsed_s = time.monotonic() - began
    delays_s = DELAY_S * (2 if asking == "read" else 1)
    parts = {part: mount("peer_request_seconds_total", part=part) for part in PARTS}
    assert parts["origin"] >= delays_s * 0.99
    assert sum(parts.values()) <= elapsed_s, "no time is counted twice"
    assert (parts["network"] > 0) == (transport != "embedded")
    assert worker("origin_first_byte_seconds_sum") >= delays_s
    for part in PARTS:
        assert mount("peer_part_seconds_sum", part=part) == pytest.approx(parts[part], abs=1e-6)


def test_readers_of_one_fill_all_wait_for_the_origin(warmfs, transport, running):
    files = {"shared": pattern(1, 64 * KIB)}
    server, released = running(OddServer(files)), threading.Event()
    path = Metered(warmfs, transport, server)
    path.look_up(files)
    before = path.of_mount()
    server.intercept = lambda request: not released.wait(20)
    with ThreadPoolExecutor(4) as pool:
        reads = [pool.submit(path.read, files) for _ in range(4)]
        wait_until(lambda: path.mount.worker()["misses"] == 4, "the reads to wait")
        wait_until(lambda: path.of_worker()("origin_requests_in_flight") == 1, "the GET")
        assert path.of_mount()("peer_requests_in_flight") == 4
        time.sleep(DELAY_S)
        released.set()
        assert [read.result() for read in reads] == [None] * 4
    mount = path.of_mount() - before
    assert mount("peer_request_seconds_total", part="origin") >= 4 * DELAY_S * 0.99
    assert tiers(mount, "tier_hits_total") == {"origin": 4}


def test_a_wait_for_room_is_the_workers_queue(warmfs, running):
    """Readers' fills may hold half of the cache, which is one block here."""
    files = {name: pattern(1, BLOCK) for name in ["first", "second"]}
    server, released = running(OddServer(files)), threading.Event()
    path = Metered(warmfs, "tcp", server, cache=("--cache-size", "8M"))
    path.look_up(files)
    server.intercept = lambda request: not released.wait(20)
    with ThreadPoolExecutor(2) as pool:
        reads = [pool.submit(path.read, {name: data[:KIB]}) for name, data in files.items()]
        wait_until(lambda: path.of_mount()("peer_requests_in_flight") == 2, "the reads to wait")
        time.sleep(4)  # in which the second reaches the worker, which does not show it
        released.set()
        assert [read.result() for read in reads] == [None] * 2
    worker = path.of_worker()
    assert worker("waits_total", resource="cache_room") == 1
    assert (path.of_mount()("peer_request_seconds_total", part="queue")
            >= worker("wait_seconds_total", resource="cache_room") >= DELAY_S)


@pytest.mark.parametrize("status, throttles", [(429, True), (503, True), (500, False)])
def test_retries_and_throttling(warmfs, running, status, throttles):
    origin = running(OddServer(FILES))
    relay = running(Relay(origin.url))
    path = Metered(warmfs, "embedded", relayed(origin, relay))
    path.look_up(FILES)
    relay.refusal, relay.refused_share = status, 0.2
    path.read(FILES)
    worker = path.of_worker()
    assert worker("origin_retries_total") == relay.refusals > 0
    assert worker("origin_throttled_total") == relay.refusals * throttles
    assert worker("origin_errors_total") == 0


def test_a_refusal_is_counted_at_each_step(warmfs, transport, running, bucket):
    relay = running(Relay(bucket.flags[1]))
    fill(bucket, {"secret": b"data"})
    path = Metered(warmfs, transport, relayed(bucket, relay))
    path.look_up({"secret": b"data"})
    assert not (path.mount / "absent").exists()
    assert path.of_mount()("peer_errors_total") == path.of_worker()("origin_errors_total") == 0
    relay.refusal, relay.refused_share = 403, 1
    with open(path.mount / "secret", "rb", buffering=0) as file:
        assert errno_of(lambda: file.read(4)) == errno.EACCES
    worker = path.of_worker()
    assert worker("origin_errors_total", cause="denied") == worker("origin_errors_total") == 1
    assert path.of_mount()("peer_errors_total") == 1
    if transport != "embedded":
        assert worker("worker_errors_total", op="read") == worker("worker_errors_total") == 1
    blamed = "" if transport == "embedded" else f"worker {path.peer}: "
    chain = rf"{blamed}{bucket.url}secret: access denied.*: HTTP 403 Refused"
    wait_until(lambda: re.search(chain, path.mount.log()), "the whole cause")
    assert bucket.env["AWS_SECRET_ACCESS_KEY"] not in path.mount.log()


@pytest.mark.parametrize("policy", ["auto", "lru"])
def test_refills_tell_a_small_cache_from_a_cold_one(warmfs, directory, policy):
    files = fill(directory, {f"{number}": pattern(number, 256 * KIB) for number in range(160)})
    size = 40 * MIB
    path = Metered(warmfs, "embedded", directory,
                   cache=("--cache-size", "8M", "--eviction", policy))

    def epoch():
        path.read(files)
        await_fills(path.mount)

    _, cold = path.during(epoch)
    assert (cold("cache_filled_bytes_total"), cold("cache_refilled_bytes_total")) == (size, 0)
    assert cold("cache_evictions_total", tier="ram") == 160 - path.mount.worker()["blocks"]
    _, again = path.during(epoch)
    assert (again("cache_refilled_bytes_total") == again("cache_filled_bytes_total")
            == again("origin_bytes_total") >= size - 8 * MIB)


def test_the_disk_is_a_tier_and_its_time_is_service(warmfs, directory):
    files = fill(directory, {f"{number}": pattern(number, MIB // 2) for number in range(32)})
    path = Metered(warmfs, "tcp", directory, cache=(
        "--cache-size", "8M", "--eviction", "lru", "--disk-cache", warmfs.new_folder(),
        "--disk-cache-size", "128M"))
    for name, data in files.items():
        path.read({name: data})
        await_fills(path.mount)
    mount, worker = path.during(lambda: path.read(files))
    assert tiers(mount, "tier_bytes_total") == {"disk": 16 * MIB}
    assert mount("peer_request_seconds_total", part="origin") == 0
    assert worker("origin_bytes_total") == 0
    assert path.of_worker()("cache_used_bytes", tier="disk") >= 16 * MIB


def test_what_was_read_ahead_counts_once_when_it_is_read(warmfs, directory):
    files = fill(directory, {"large": pattern(1, 8 * BLOCK)})
    path = Metered(warmfs, "tcp", directory, flags=["--direct-io"])
    for _ in range(2):
        mount, _ = path.during(lambda: path.read(files))
        assert mount("tier_hits_total") == 64
        assert mount("tier_bytes_total") == 8 * BLOCK
    assert tiers(mount, "tier_hits_total") == {"ram": 64}
    assert mount("peer_requests_total") < 64, "pulled chunks serve two reads each"
    assert path.of_mount()("memory_limit_bytes", pool="buffers") > 0


def test_a_frozen_worker_shows_and_its_reads_fall_back(warmfs, directory):
    fill(directory, FILES)
    path = Metered(warmfs, "tcp", directory, flags=[*EXACT, "--worker-timeout", "4s"])
    path.look_up(FILES)
    before = path.of_mount()
    with frozen(path.worker.process.pid):
        path.read(FILES)
        assert path.of_mount()("peer_up", peer=path.peer) == 0
        mount = path.of_mount() - before
    assert mount("peer_losses_total") == mount("peer_errors_total") == 1
    assert mount("peer_request_seconds_total", peer=path.peer, part="network") >= 2
    assert mount("fallback_reads_total") == len(FILES)
    assert mount("fallback_bytes_total") == mount("origin_bytes_total") == FILES_BYTES
    assert mount.labels("peer_up", "peer") == {path.peer}
    wait_until(lambda: path.of_mount()("peer_up") == 1, "the worker to be back")


def test_a_member_that_leaves_takes_its_series_along(warmfs, directory):
    workers = [warmfs.worker("--source", directory.url, "--cache-size", "8M") for _ in range(2)]
    members = warmfs.folder / "members"
    members.write_text(addresses(workers).replace(",", "\n"))
    mount = warmfs.mount(directory.url, "--workers", f"@{members}", *METRICS)
    scrape = meter(mount.log())
    assert scrape().labels("peer_up", "peer") == {worker.address for worker in workers}
    members.write_text(workers[0].address)
    warmfs.run("reload", mount.path)
    for name in ["peer_up", "peer_info", "peer_requests_total", "peer_request_seconds_total"]:
        assert scrape().labels(name, "peer") == {workers[0].address}


def test_a_replica_is_found_at_a_peer(warmfs, directory):
    """The mount knows both workers, and reads each block from the one that is in its process."""
    files = fill(directory, {f"{number}": pattern(number, 1000) for number in range(40)})
    with closing(Port()) as first, closing(Port()) as second:
        flags = ["--workers", addresses([first, second]), "--replicas", "2", "--cache-size", "64M"]
        warmfs.worker("--source", directory.url, *flags, listen=first.address)
        mount = warmfs.mount(directory.url, *flags, "--listen", second.address, "--transport",
                             "tcp", "--wait-workers", "2", *EXACT, *METRICS)
    assert read_all(mount, files) == files
    reading = meter(mount.log())()
    found = tiers(reading, "tier_hits_total")
    assert found.keys() == {"peer", "origin"} and sum(found.values()) == 40
    assert reading("origin_bytes_total") == 1000 * found["origin"]
    assert reading("peer_bytes_total", peer=first.address) == 1000 * found["peer"]


def test_the_debug_log_follows_requests_and_holds_no_secret(warmfs, running):
    server = running(OddServer({"file": b"content", "list": b'"file",7\n'}))
    statuses = [503]
    server.intercept = lambda request: (
        request.path == "/file" and request.command == "GET" and bool(statuses)
        and request.reply(statuses.pop(), b"<Error><Code>SlowDown</Code></Error>"))
    mount = warmfs.mount(server.url, "--manifest", f"{server.url}list?signature=hush", "--header",
                         "X-Token: hush", "--log-level", "ufs=debug,worker=debug", *EXACT)
    assert (mount / "file").read_bytes() == b"content"
    wait_until(lambda: "fill block 0 of file from origin: done" in mount.log(), "the fill's line")
    wait_until(lambda: f"GET {server.url}file: HTTP 200 after" in mount.log(), "the GET's line")
    log = mount.log()
    assert f"GET {server.url}list?...: HTTP 200 after" in log
    assert re.search(rf"GET {server.url}file: HTTP 503 after .*\n.*trying again .* SlowDown", log)
    assert "hush" not in log
