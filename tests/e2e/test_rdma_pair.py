"""Two guests run this at once: the first is the worker, and the second mounts from it."""

import os
import re
import subprocess
import time
from functools import partial
from itertools import count
from pathlib import Path

import pytest

from data import assert_same_tree, pattern, write_pattern
from guests import PACKET_BYTES, PAIR_LIMIT_S, play_in_pair, rdma_packets_received, wait_for
from harness import BLOCK, KIB
from readers import Repeating
from servers import wait_until
from watching import EXACT, METRICS, Prometheus, Top, dashboard_queries, metrics_address, naming

WORKER = "198.51.100.1:7460"  # on the link without RDMA, so that TCP outlasts every fault
WORKER_METRICS = "198.51.100.1:9460"
READ_BYTES = 64 * KIB
RECOVERY_LIMIT_S = 90

# What breaks, what mends it, and whether RDMA is out meanwhile.
FAULTS = {
    "link down": ("ip link set rdma0 down", "ip link set rdma0 up", True),
    "1% loss": ("tc qdisc add dev rdma0 root netem loss 1%", "tc qdisc del dev rdma0 root", False),
    "device removal": ("rdma link delete rxe0", "rdma link add rxe0 type rxe netdev rdma0", True),
}

pytestmark = pytest.mark.time_limit(PAIR_LIMIT_S)


def mount_flags(share, data):
    """Of every mount here."""
    return [data, "--workers", WORKER, "--key-file", share / "key", "--buffer-size", "16M",
            "--origin-fallback", "off", "--worker-timeout", "1m"]


def run_here(command):
    subprocess.run(command.split(), check=True, timeout=RECOVERY_LIMIT_S)


class Orders:
    """Commands that the second guest has the first run."""

    def __init__(self, share):
        self._share, self._numbers = share, count()

    def _next(self):
        number = next(self._numbers)
        return self._share / f"order{number}", self._share / f"obeyed{number}"

    def give(self, command):
        order, obeyed = self._next()
        (self._share / "draft").write_text(command)
        (self._share / "draft").rename(order)
        wait_for(obeyed, self._share / "gone")
        assert obeyed.exists(), "the worker's guest has failed"

    def obey_until(self, end):
        while True:
            order, obeyed = self._next()
            wait_for(order, end)
            if not order.exists():
                return
            run_here(order.read_text())
            obeyed.touch()


class StridingReaders(Repeating):
    """They keep one file open, read it round and round, and compare every byte."""

    def __init__(self, path, expected, threads=3):
        super().__init__(*(partial(self._read, count(number * BLOCK, READ_BYTES + 1))
                           for number in range(threads)))
        self._file, self._expected = open(path, "rb", buffering=0), expected
        self.longest_pause_s = 0

    def __exit__(self, *exception):
        with self._file:
            super().__exit__()

    def _read(self, offsets):
        offset, began = next(offsets) % (len(self._expected) - READ_BYTES), time.monotonic()
        got = os.pread(self._file.fileno(), READ_BYTES, offset)
        assert got == self._expected[offset:offset + READ_BYTES], f"wrong at {offset}"
        self.longest_pause_s = max(self.longest_pause_s, time.monotonic() - began)

    @property
    def bytes(self):
        return sum(self.counts) * READ_BYTES

    def await_bytes(self, size):
        goal = self.bytes + size
        self.await_that(lambda: self.bytes >= goal, RECOVERY_LIMIT_S)


def tcp_segments_received():
    names, values = re.findall(r"^Tcp: (.*)", Path("/proc/net/snmp").read_text(), re.MULTILINE)
    return int(values.split()[names.split().index("InSegs")])


def write_data():
    """Each guest has its own copy of the files, under one name."""
    data = Path(os.environ["TMPDIR"]) / "data"
    write_pattern(data / "large", 1, 4 * BLOCK + 1)
    for number in range(50):
        write_pattern(data / "small" / str(number), number, number * 1000)
    return data


def be_the_worker(warmfs, share):
    warmfs.run("keygen", share / "key")
    warmfs.worker("--source", write_data(), "--key-file", share / "key", "--cache-size", "128M",
                  "--rdma-nics", "rdma0", "--metrics", WORKER_METRICS, listen=WORKER)
    (share / "serving").touch()
    Orders(share).obey_until(share / "finished")


def check_that_rdma_carries_the_bytes(warmfs, flags, data):
    mount = warmfs.mount(*flags, "--transport", "rdma")
    packets, segments = rdma_packets_received(), tcp_segments_received()
    size = assert_same_tree(mount.path, data)
    packets, segments = rdma_packets_received() - packets, tcp_segments_received() - segments
    print(f"{size} bytes came in {packets} Soft-RoCE packets and {segments} TCP segments")
    assert packets >= size // PACKET_BYTES and segments < 10

    packets = rdma_packets_received()
    report = warmfs.measure(*flags, "--transport", "rdma")
    assert report["transport"] == "rdma"
    assert [(phase["bytes"], phase["errors"], phase["label_holds"])
            for phase in report["phases"]] == [(size, 0, True)] * 4
    assert rdma_packets_received() - packets >= 2 * size // PACKET_BYTES
    mount.unmount()


def await_transport(mount, name):
    wait_until(lambda: mount.worker()["transport"] == name, name, RECOVERY_LIMIT_S)


def ride_out(mount, readers, run, fault):
    break_it, mend_it, rdma_is_out = FAULTS[fault]
    run(break_it)
    if rdma_is_out:
        await_transport(mount, "tcp")
        segments = tcp_segments_received()
        readers.await_bytes(BLOCK // 2)
        assert tcp_segments_received() - segments > BLOCK // 2 // READ_BYTES // 2
    else:
        readers.await_bytes(2 * BLOCK)  # 2,000 packets or more
    run(mend_it)
    await_transport(mount, "rdma")
    packets = rdma_packets_received()
    readers.await_bytes(BLOCK // 2)
    assert rdma_packets_received() - packets >= BLOCK // 4 // PACKET_BYTES


def check_that_readers_ride_out_faults(warmfs, flags, orders):
    mount = warmfs.mount(*flags, *EXACT, "--worker-timeout", "6s")
    await_transport(mount, "rdma")
    before = mount.worker()
    with StridingReaders(mount / "large", pattern(1, 4 * BLOCK)) as readers:
        for fault in FAULTS:
            for end, run in [("mount", run_here), ("worker", orders.give)]:
                readers.longest_pause_s = 0
                ride_out(mount, readers, run, fault)
                print(f"{fault} at the {end}: longest pause {readers.longest_pause_s:.2f} s")
    after = mount.worker()
    # The worker served every read from its cache, and the channel to it was never down.
    assert after["hits"] - before["hits"] >= readers.bytes // READ_BYTES
    assert after["origin_bytes"] == before["origin_bytes"]
    assert mount.fuse()["read_errors"] == 0 and "lost worker" not in mount.log()


def check_that_the_tools_name_a_lossy_link(warmfs, share, mount, orders):
    def watch(*target):
        return Top(warmfs, *target, interval="2s", limit_s=RECOVERY_LIMIT_S)

    def carries_bytes(report):
        return report["ports"]["rxe0/1"]["received_bytes_per_s"] > READ_BYTES

    with watch(mount.path) as top, watch(WORKER, "--key-file", share / "key") as of_worker:
        control = top.await_report(lambda report: report["state"] == "live"
                                   and carries_bytes(report)
                                   and ("network", "lossy") not in
                                   map(naming, [report["verdict"], *report["also"]]),
                                   "a link that is not blamed", in_a_row=2)
        assert control["workers"][WORKER]["transport"] == "rdma"
        orders.give("tc qdisc add dev rdma0 root netem loss 5%")
        for view in [top, of_worker]:
            report = view.await_report(
                lambda report: naming(report["verdict"]) == ("network", "lossy"), "the loss", 2)
            assert report["verdict"]["subject"] == "rxe0/1"
        assert report["ports"]["rxe0/1"]["retransmits_per_s"] > 0
        orders.give("tc qdisc del dev rdma0 root")


def check_what_monitoring_sees(warmfs, share, flags, orders):
    """Soft-RoCE has no thermometer, so test_monitoring.py has that panel."""
    mount = warmfs.mount(*flags, "--transport", "rdma", *EXACT, *METRICS)
    with StridingReaders(mount / "large", pattern(1, 4 * BLOCK)):
        check_that_the_tools_name_a_lossy_link(warmfs, share, mount, orders)
    targets = [metrics_address(mount.log()), WORKER_METRICS]
    with Prometheus(warmfs.new_folder(), targets, interval="2s") as prometheus:
        prometheus.await_data([query for row, title, query in dashboard_queries()
                               if row == "RDMA" and title != "NIC temperature"], RECOVERY_LIMIT_S)
        prometheus.await_data(["count(warmfs_rdma_connections > 0) == 2",
                               "count(warmfs_rdma_registered_bytes > 0) == 2"], RECOVERY_LIMIT_S)
    mount.unmount()


def be_the_mount(warmfs, share):
    data, orders = write_data(), Orders(share)
    check_that_rdma_carries_the_bytes(warmfs, mount_flags(share, data), data)
    check_what_monitoring_sees(warmfs, share, mount_flags(share, data), orders)
    check_that_readers_ride_out_faults(warmfs, mount_flags(share, data), orders)


def test_rdma_carries_the_bytes_between_two_hosts_and_outlasts_faults(warmfs):
    play_in_pair(warmfs, "faults", be_the_worker, be_the_mount)
