"""Several workers, on hosts in network namespaces where the network matters."""

import errno
import os
import re
import signal
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from datetime import datetime

import pytest

from clusters import addresses, await_up, total, workers_flags
from data import assert_same_tree, errno_of, fill, in_parallel, pattern, read_all, write_pattern
from etcd_server import Etcd
from harness import BLOCK, MIB, available
from network import Network
from odd_server import OddServer
from processes import frozen, suspend
from readers import Readers
from relays import NarrowPath, Relay, relayed
from servers import Port, wait_until
from watching import METRICS, await_peers

PAUSE_LIMIT_S = 3
SMALL_FILES = {f"{number % 5}/{number}": pattern(number, 5000) for number in range(100)}


@pytest.fixture
def network(running):
    return running(Network())


def origin_on(network, running, folder):
    """`folder` as the hosts reach it, and the relay that counts what they ask of it."""
    relay = running(network.switch.call(lambda: Relay(folder.url, network.address)))
    return relayed(folder, relay), relay


def assert_fetched_once(relay, mounts, files):
    """But for slow GETs that were raced. The loser of a race may end before it has asked."""
    relay.sent_bytes.clear()
    assert in_parallel(lambda mount: read_all(mount, files), mounts) == [files] * 3
    size = sum(map(len, files.values()))
    assert total(mounts[0], "origin_bytes") == size
    assert size <= sum(relay.sent_bytes) <= size + total(mounts[0], "origin_raced_bytes")


def test_four_nodes_read_the_origin_once_and_a_fifth_takes_a_fifth(
        warmfs, network, running, new_origin):
    folder = new_origin("json")
    fill(folder, {f"{number % 10}/{number}": pattern(number, 2000) for number in range(2400)})
    write_pattern(folder.root / "large", 1, 24 * BLOCK)
    os.utime(folder.root / "large", (1e9, 1e9))
    origin, relay = origin_on(network, running, folder)
    hosts = [network.add_host() for _ in range(5)]
    members = warmfs.folder / "members"
    members.write_text("192.0.2.[1-4]\n")

    def start_worker(host):
        return warmfs.worker("--source", origin.url, "--cache-size", "256M",
                             listen=f"{host.address}:7460", under=host.under)

    for host in hosts[:4]:
        start_worker(host)
    mounts = [warmfs.mount(origin.url, "--workers", f"@{members}", "--direct-io",
                           "--wait-workers", "4", under=host.under)
              for host in hosts[:4]]
    assert Counter(worker["transport"] for worker in mounts[0].workers()) == {"shm": 1, "tcp": 3}
    relay.requests.clear()
    relay.sent_bytes.clear()
    (size,) = set(in_parallel(lambda mount: assert_same_tree(mount.path, folder.root), mounts))
    assert size <= sum(relay.sent_bytes) <= 1.05 * size
    listings = Counter(request for request in relay.requests if request.endswith("/"))
    assert list(listings.values()) == [1] * 11
    for worker in mounts[0].workers():
        assert 0.85 <= worker["blocks"] / (2424 / 4) <= 1.15
    assert sum(worker["used_bytes"] > BLOCK for worker in mounts[0].workers()) >= 3
    report = warmfs.report("status", mounts[1].path)
    assert report["cached_bytes"] == size
    assert os.statvfs(mounts[1].path).f_blocks * 4096 == 4 * 256 * MIB

    blocks = [worker["blocks"] for worker in mounts[0].workers()]
    start_worker(hosts[4])
    members.write_text("192.0.2.[1-5]\n")
    await_up(mounts[0], 5)
    assert_same_tree(mounts[0].path, folder.root)
    *old, new = [worker["blocks"] for worker in mounts[0].workers()]
    assert old == blocks and 0.16 <= new / 2424 <= 0.24

    members.write_text("192.0.2.[2-5]\n")
    await_up(mounts[0], 4)
    assert_same_tree(mounts[0].path, folder.root)


def test_one_large_file_spreads_over_all_workers_by_their_capacity(warmfs, directory):
    with open(directory.root / "sparse", "wb") as file:
        file.truncate(200 * BLOCK)
    workers = [warmfs.worker("--source", directory.url, "--cache-size", size)
               for size in ["16M", "16M", "96M"]]
    mount = warmfs.mount(directory.url, *workers_flags(workers), "--prefetch", "off", "--direct-io")
    with open(mount / "sparse", "rb", buffering=0) as file:
        assert {os.pread(file.fileno(), 1, block * BLOCK) for block in range(200)} == {b"\0"}
    *small, large = sorted(worker["misses"] for worker in mount.workers())
    assert min(small) > 5 and 120 < large < 180


@pytest.mark.parametrize("count", [3, 1], ids=["next in rank", "origin"])
@pytest.mark.parametrize("fault", ["kill", "freeze", "partition"])
def test_readers_outlast_the_loss_of_a_worker(warmfs, network, running, new_origin, fault, count):
    folder = new_origin("json")
    files = fill(folder, SMALL_FILES | {"large": pattern(1, 2 * BLOCK + 5)})
    origin, _ = origin_on(network, running, folder)
    reader, *hosts = [network.add_host() for _ in range(count + 1)]

    def start_worker(host):
        return warmfs.worker("--source", origin.url, listen=f"{host.address}:7460",
                             under=host.under)

    workers = [start_worker(host) for host in hosts]
    mount = warmfs.mount(origin.url, *workers_flags(workers), "--direct-io", "--metadata-ttl", "1s",
                         under=reader.under, patient=False)
    identity = mount.workers()[0]["id"]
    process = workers[0].process
    cause, cure = {
        "kill": (lambda: (process.kill(), process.wait()), lambda: start_worker(hosts[0])),
        "freeze": (lambda: suspend(process.pid), lambda: process.send_signal(signal.SIGCONT)),
        "partition": (hosts[0].cut_off, hosts[0].reconnect)}[fault]

    with Readers(mount.path, files) as readers:
        cause()
        try:
            readers.go_on()
            assert not mount.workers()[0]["up"]
        finally:
            cure()
        await_up(mount, count)
        back = mount.workers()[0]
        readers.go_on()
    print(f"the longest pause: {readers.longest_pause_s:.2f} s")
    assert readers.longest_pause_s <= PAUSE_LIMIT_S
    assert fault == "kill" or f"{workers[0].address}: no answer for 2.0 s" in mount.log()
    assert back["id"] == identity and mount.workers()[0]["hits"] > back["hits"]
    assert (mount.counters()["fallback"]["read_bytes"] > 0) == (count == 1)
    assert ("may cost money" in mount.log()) == (count == 1)


def test_a_refused_key_rules_out_the_origin(warmfs, directory):
    directory.put("file", b"data")
    worker = warmfs.worker("--source", directory.url)
    mount = warmfs.mount(directory.url, "--workers", worker.address)
    warmfs.run("keygen", "other")
    worker.stop()
    stranger = warmfs.worker("--source", directory.url, "--key-file", "other",
                             listen=worker.address)
    wait_until(lambda: "wrong key" in mount.worker().get("error", ""), "the refusal")
    with ThreadPoolExecutor() as pool:
        lookups = mount.fuse()["lookups"]
        reading = pool.submit((mount / "file").read_bytes)
        wait_until(lambda: mount.fuse()["lookups"] > lookups, "the look-up")
        stranger.stop()
        warmfs.worker("--source", directory.url, listen=worker.address)
        assert reading.result() == b"data"
    assert not any(mount.counters()["fallback"].values())


@pytest.mark.parametrize("lacks", ["credentials", "endpoint", "directory"])
def test_a_mount_that_cannot_read_the_origin_waits_for_a_worker(
        warmfs, bucket, directory, lacks):
    origin = directory if lacks == "directory" else bucket
    origin.put("file", b"data")
    worker = warmfs.worker("--source", *origin.source, env=origin.env)
    mount = warmfs.mount(origin.url, *(origin.flags if lacks == "credentials" else []),
                         "--workers", worker.address, env=origin.env if lacks == "endpoint" else {})
    worker.stop()
    if lacks == "directory":  # another of the same name
        directory.root.rename(f"{directory.root}-moved")
        directory.put("file", b"other")
    with ThreadPoolExecutor() as pool:
        reading = pool.submit((mount / "file").read_bytes)
        wait_until(lambda: "cannot fall back" in mount.log(), "the attempt")
        assert not reading.done()
        if lacks == "directory":
            directory.put("file", b"data")
        warmfs.worker("--source", *origin.source, listen=worker.address, env=origin.env)
        assert reading.result() == b"data"


def test_a_worker_without_the_source_is_passed_over(warmfs, directory, new_origin):
    files = fill(directory, SMALL_FILES)
    workers = [warmfs.worker("--source", origin.url)
               for origin in [directory, new_origin("directory"), new_origin("directory")]]
    mount = warmfs.mount(directory.url, *workers_flags(workers))
    assert read_all(mount, files) == files and total(mount, "blocks") == len(files)
    assert "outside this worker's sources" in warmfs.refused(
        "mount", directory.url, "--workers", addresses(workers[1:]), warmfs.new_folder())


def test_nodes_that_read_and_serve_start_in_any_order(warmfs, network, running, new_origin):
    folder = new_origin("json")
    files = fill(folder, SMALL_FILES)
    origin, relay = origin_on(network, running, folder)
    hosts = [network.add_host() for _ in range(3)]
    members = ",".join(f"[{host.address6}]:7460" for host in hosts)

    def start_node(host):
        time.sleep(hosts.index(host) / 2)
        return warmfs.mount(origin.url, "--listen", "[::]:7460", "--workers", members,
                            "--wait-workers", "3", "--cache-size", "64M", under=host.under)

    mounts = in_parallel(start_node, hosts)
    for number, mount in enumerate(mounts):
        assert [worker["transport"] for worker in mount.workers()] == [
            "embedded" if other == number else "tcp" for other in range(3)]
    assert_fetched_once(relay, mounts, files)
    with Readers(mounts[0].path, files) as readers:
        mounts[1].unmount()
        readers.go_on()


def test_waiting_for_workers_ends_with_the_count_and_the_cause(warmfs, directory):
    worker = warmfs.worker("--source", directory.url)
    with closing(Port()) as closed:
        flags = [directory.url, "--workers", f"{worker.address},{closed.address}"]
        message = warmfs.refused("mount", *flags, "--wait-workers", "2", "--wait-timeout", "4s",
                                 warmfs.new_folder())
        assert "1 of 2 workers" in message and closed.address in message
        assert [worker["up"] for worker in warmfs.mount(*flags).workers()].count(True) == 1

        before = warmfs.processes()
        with pytest.raises(subprocess.TimeoutExpired):
            warmfs.run("mount", *flags, "--wait-workers", "2", warmfs.new_folder(), limit_s=1)
        wait_until(lambda: warmfs.processes() <= before, "the abandoned daemon to end")


def test_a_worker_with_two_names_counts_once_and_clones_count_apart(warmfs, directory):
    files = fill(directory, SMALL_FILES)
    states = [warmfs.new_folder(), warmfs.new_folder()]
    for state in states:
        (state / "identity").write_text("warmfs identity 1: 0123456789abcdef\r\n")
    workers = [warmfs.worker("--source", directory.url, "--state-dir", state, "--cache-size", "64M")
               for state in states]
    alias = workers[0].address.replace("127.0.0.1", "[::ffff:127.0.0.1]")
    mount = warmfs.mount(directory.url, "--workers", f"{addresses(workers)},{alias}",
                         "--wait-workers", "2")
    assert read_all(mount, files) == files
    assert all(worker["blocks"] > 20 for worker in mount.workers())
    assert os.statvfs(mount.path).f_blocks * 4096 == 128 * MIB
    assert "have one identity" in mount.log()
    (states[0] / "identity").write_text("what")
    workers[0].stop()
    assert "remove it" in warmfs.refused("worker", "--source", directory.url, "--state-dir",
                                         states[0], "--listen", "127.0.0.1:0")


def test_replicas_are_filled_from_the_first_and_read_near(warmfs, network, running, new_origin):
    folder = new_origin("json")
    files = fill(folder, {"model": pattern(1, 12 * BLOCK + 7)} | SMALL_FILES)
    origin, relay = origin_on(network, running, folder)
    hosts = [network.add_host() for _ in range(3)]
    mounts = in_parallel(lambda host: warmfs.mount(
        origin.url, "--listen", ":7460", "--workers", "192.0.2.[1-3]", "--wait-workers", "3",
        "--replicas", "3", "--cache-size", "128M", "--direct-io", under=host.under), hosts)
    assert_fetched_once(relay, mounts, files)
    assert [worker["blocks"] for worker in mounts[0].workers()] == [13 + len(SMALL_FILES)] * 3
    hits = [worker["hits"] for worker in mounts[0].workers()]
    assert read_all(mounts[0], files) == files
    assert [worker["hits"] for worker in mounts[0].workers()][1:] == hits[1:]


def test_a_replica_comes_from_the_origin_if_the_first_cannot_be_asked(warmfs, directory):
    files = fill(directory, SMALL_FILES)
    with closing(Port()) as closed:
        workers = [warmfs.worker("--source", directory.url, "--replicas", "2", "--workers",
                                 closed.address) for _ in range(2)]
        for _ in range(2):
            mount = warmfs.mount(directory.url, *workers_flags(workers), "--transport", "tcp",
                                 "--network-threads", "2")
            assert read_all(mount, files) == files


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_a_stalled_mount_holds_up_no_other(warmfs, directory, transport):
    data = pattern(3, 16 * BLOCK)
    fill(directory, {"first": data, "second": data})
    worker = warmfs.worker("--source", directory.url, "--cache-size", "32M")
    flags = [directory.url, "--workers", worker.address, "--transport", transport, "--direct-io",
             "--prefetch", "off", "--origin-fallback", "off"]
    stalled, other = warmfs.mount(*flags), warmfs.mount(*flags)
    open(stalled / "first").close()  # after which a child's close() sends it nothing to wait for
    with open(stalled / "first", "rb", buffering=0) as file, ThreadPoolExecutor(32) as pool:
        for block in range(8):
            os.pread(file.fileno(), 1, block * BLOCK + BLOCK - 1)
        # Its calls reach the worker together, and it takes none of the replies.
        with ExitStack() as stall:
            with frozen(worker.process.pid):
                reads = [pool.submit(os.pread, file.fileno(), MIB // 2, offset)
                         for offset in range(0, 8 * BLOCK, BLOCK // 4)]
                time.sleep(0.5)
                stall.enter_context(frozen(stalled.pid))
            assert (other / "second").read_bytes() == data
            wait_until(lambda: other.worker()["busy_blocks"] <= 3, "the other's pins to end", 10)
        assert [read.result() for read in reads] == [
            data[offset:offset + MIB // 2] for offset in range(0, 8 * BLOCK, BLOCK // 4)]


def test_status_shows_more_workers_than_one_answer_holds(warmfs, directory, running):
    worker = warmfs.worker("--source", directory.url)
    closed = [running(closing(Port())) for _ in range(200)]
    mount = warmfs.mount(directory.url, "--workers", addresses([worker, *closed]))
    assert {worker["address"] for worker in mount.workers()} == {
        port.address for port in [worker, *closed]}


def test_workers_join_and_leave_through_etcd_and_outlast_it(warmfs, directory, running):
    files = fill(directory, SMALL_FILES)
    etcd = running(available(Etcd, warmfs.new_folder(), tls=True, password=True))
    with ThreadPoolExecutor() as pool:
        mounting = pool.submit(warmfs.mount, directory.url, *etcd.flags(), "--wait-workers", "2",
                               "--direct-io", "--origin-fallback", "off")
        first = warmfs.worker("--source", directory.url, *etcd.flags())
        node = warmfs.mount(directory.url, *etcd.flags(), "--listen", "127.0.0.1:0",
                            "--advertise", "lo", "--cache-size", "64M")
        mount = mounting.result()
    with Readers(mount.path, files) as readers:
        warmfs.worker("--source", directory.url, *etcd.flags())
        await_up(mount, 3)
        await_up(node, 3)
        first.stop()
        wait_until(lambda: len(mount.workers()) == 2 == len(node.workers()), "it to leave")
        assert sorted(worker["transport"] for worker in node.workers()) == ["embedded", "shm"]
        etcd.stop()
        readers.go_on(300)
        assert [worker["up"] for worker in mount.workers()] == [True, True]
        warmfs.run("reload", mount.path)


def test_one_reader_draws_on_the_workers_in_parallel(warmfs, directory):
    data = pattern(5, 24 * BLOCK + 3)
    directory.put("file", data)
    workers = [warmfs.worker("--source", directory.url, "--cache-size", "512M") for _ in range(3)]
    mount = warmfs.mount(directory.url, *workers_flags(workers), "--transport", "tcp",
                         "--direct-io", "--origin-fallback", "off")
    warmfs.run("load", mount.path)  # a read would leave pulls behind, which count as hits
    hits = total(mount, "hits")
    with open(mount / "file", "rb", buffering=0) as file:
        assert b"".join(file.read(MIB // 2) for _ in range(32)) == data[:4 * BLOCK]
        # The first block takes 8 reads, and each of the next 11 is pulled in 4 chunks.
        wait_until(lambda: total(mount, "hits") - hits == 8 + 44, "the calls")
        wait_until(lambda: not total(mount, "busy_blocks"), "them to be sent")
        with frozen(*(worker.process.pid for worker in workers)):
            odd_sizes = [BLOCK - 1000, 1000 + MIB // 3, 7 * BLOCK - MIB // 3]
            assert b"".join(map(file.read, odd_sizes)) == data[4 * BLOCK:12 * BLOCK]
        assert file.read() == data[12 * BLOCK:]


def test_workers_that_are_lost_together_cost_one_pause(warmfs, directory):
    files = fill(directory, SMALL_FILES)
    workers = [warmfs.worker("--source", directory.url, "--cache-size", "32M") for _ in range(5)]
    mount = warmfs.mount(directory.url, *workers_flags(workers), "--transport", "tcp",
                         "--direct-io", "--prefetch", "off", patient=False)
    with Readers(mount.path, files, threads=1) as readers:
        with frozen(*(worker.process.pid for worker in workers[1:])):
            readers.go_on()
    assert readers.paused_s <= PAUSE_LIMIT_S


def test_a_worker_that_cannot_reach_the_origin_is_passed_over(warmfs, running):
    server = running(OddServer({str(number): b"data" for number in range(30)}))
    workers = [warmfs.worker("--source", server.url, "--header", f"X-Worker: {number}")
               for number in range(2)]
    mount = warmfs.mount(server.url, *workers_flags(workers), "--prefetch", "off")
    os.listdir(mount.path)
    server.intercept = lambda request: request.headers["X-Worker"] == "0" and request.reply(501)
    assert read_all(mount, server.files) == server.files
    server.files["late"] = b"data"
    server.intercept = lambda request: (
        request.command == "GET" and request.path != "/" and request.reply(501))
    assert errno_of((mount / "late").read_bytes) == errno.EIO


@pytest.mark.parametrize("status", [403, 404])
def test_the_origins_no_to_the_mount_itself_is_not_passed_on(warmfs, running, status):
    server = running(OddServer({"known": b"data", "new": b"data"}))
    server.intercept = lambda request: (
        request.path != "/" and not request.headers["X-Key"] and request.reply(status))
    serving = ["--source", server.url, "--header", "X-Key: secret"]
    worker = warmfs.worker(*serving)
    mount = warmfs.mount(server.url, "--workers", worker.address)
    (mount / "known").stat()
    worker.stop()
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(read_all, mount, server.files)
        wait_until(lambda: "GET /known" in server.requests, "the attempt")
        warmfs.worker(*serving, listen=worker.address)
        assert reading.result() == server.files


def test_falling_back_outlasts_a_change_at_the_top_and_shows_its_cost(warmfs, directory):
    directory.put("file", bytes(BLOCK))
    worker = warmfs.worker("--source", directory.url)
    mount = warmfs.mount(directory.url, "--workers", worker.address, "--direct-io")
    if directory.root.stat().st_ino >= 4096:
        directory.put("added", b"")
    worker.stop()
    with open(mount / "file", "rb", buffering=0) as file:
        assert os.pread(file.fileno(), 1, BLOCK - 1) == b"\0"
    spent = mount.counters()["fallback"]
    assert (spent["read_bytes"], spent["origin_bytes"]) == (1, BLOCK)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can hide a directory from one worker")
def test_a_directory_that_is_not_mounted_on_one_worker_is_refused(warmfs, directory):
    directory.put("file", b"data")
    hidden = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs empty "$0" && exec "$@"',
              directory.root]
    workers = [warmfs.worker("--source", directory.url, under=under) for under in [(), hidden]]
    assert "not the same directory" in warmfs.refused(
        "mount", directory.url, *workers_flags(workers), warmfs.new_folder())


def test_replicas_leave_room_for_the_fills_that_they_wait_for(warmfs, running):
    servers = [running(OddServer({str(number): bytes(BLOCK) for number in range(count)}))
               for count in [12, 12, 48]]
    sources = warmfs.folder / "sources.ini"
    sources.write_text("".join(f"[{number}]\nurl = {server.url}\nreplicas = {1 + number // 2}\n"
                               for number, server in enumerate(servers)))
    ports = [running(closing(Port())) for _ in range(2)]
    flags = ["--sources", sources, "--workers", addresses(ports)]
    workers = [warmfs.worker(*flags, "--cache-size", "32M", *METRICS, listen=port.address)
               for port in ports]
    for worker in workers:
        await_peers(worker, 2)
    mount = warmfs.mount(*flags, "--wait-workers", "2", "--transport", "tcp", "--direct-io",
                         "--prefetch", "off")
    files = [[running(open(path, "rb", buffering=0)) for path in (mount / str(number)).iterdir()]
             for number in range(3)]
    gate = threading.Event()
    servers[0].intercept = servers[1].intercept = lambda request: not gate.wait(60)
    with ThreadPoolExecutor(72) as pool:
        try:
            reads = [pool.submit(file.read, 1) for file in files[0] + files[1]]
            wait_until(lambda: total(mount, "filling_blocks") >= 12, "the caches to fill")
            reads += [pool.submit(file.read, 1) for file in files[2]]
            wait_until(lambda: mount.fuse()["reads"] == 72, "the other reads")
        finally:
            gate.set()
        assert [read.result() for read in reads] == [b"\0"] * 72
    for file in sum(files, []):
        file.close()


def test_a_worker_that_keeps_falling_silent_is_tried_ever_less(warmfs, directory, running):
    files = fill(directory, {str(number): pattern(number, 50000) for number in range(30)})
    workers = [warmfs.worker("--source", directory.url) for _ in range(2)]
    narrow = running(NarrowPath(workers[0].address))
    mount = warmfs.mount(directory.url, *workers_flags([narrow, workers[1]]),
                         "--transport", "tcp", "--direct-io", "--worker-timeout", "500ms")

    def losses():
        return re.findall(rf"^(\S+)Z .* lost worker {narrow.address}", mount.log(), re.MULTILINE)

    with Readers(mount.path, files, threads=1):
        wait_until(lambda: len(losses()) >= 4, "four losses")
    third, fourth = map(datetime.fromisoformat, losses()[2:4])
    assert (fourth - third).total_seconds() >= 2
