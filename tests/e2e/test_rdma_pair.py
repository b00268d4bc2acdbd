"""Two guests run this at once: the first is the worker, and the second mounts from it."""

import json
import os
import re
import time
from pathlib import Path

import pytest

from data import assert_same_tree, write_pattern
from harness import BLOCK, skip_unavailable

LIMIT_S = 800
WORKER = "192.0.2.1:7460"
WRITE_PACKET_BYTES = 4096

pytestmark = pytest.mark.time_limit(LIMIT_S)


def wait_for(path):
    deadline = time.monotonic() + LIMIT_S
    while not path.exists():
        assert time.monotonic() < deadline, f"the other guest made no {path.name}"
        time.sleep(0.2)


def rdma_packets_received():
    return int(Path("/sys/class/infiniband/rxe0/ports/1/hw_counters/rcvd_pkts").read_text())


def tcp_segments_received():
    names, values = re.findall(r"^Tcp: (.*)", Path("/proc/net/snmp").read_text(), re.MULTILINE)
    return int(values.split()[names.split().index("InSegs")])


def be_the_worker(warmfs, share, data):
    try:
        warmfs.run("keygen", share / "key")
        warmfs.worker("--source", data, "--key-file", share / "key", "--cache-size", "128M",
                      listen=WORKER)
    finally:
        (share / "serving").touch()
    wait_for(share / "finished")


def be_the_mount(warmfs, share, data):
    wait_for(share / "serving")
    flags = [data, "--workers", WORKER, "--key-file", share / "key", "--buffer-size", "16M"]
    assert warmfs.mount(*flags).worker()["transport"] == "rdma"
    mount = warmfs.mount(*flags, "--transport", "rdma")

    packets, segments = rdma_packets_received(), tcp_segments_received()
    size = assert_same_tree(mount.path, data)
    packets, segments = rdma_packets_received() - packets, tcp_segments_received() - segments
    print(f"{size} bytes came in {packets} Soft-RoCE packets and {segments} TCP segments")
    assert packets >= size // WRITE_PACKET_BYTES and segments < 10

    packets = rdma_packets_received()
    report = json.loads(warmfs.fsbench(*flags, "--transport", "rdma", "--json").stdout)
    assert report["transport"] == "rdma"
    assert [(phase["bytes"], phase["errors"], phase["label_holds"])
            for phase in report["phases"]] == [(size, 0, True)] * 4
    assert rdma_packets_received() - packets >= 2 * size // WRITE_PACKET_BYTES


def test_rdma_carries_the_bytes_between_two_hosts(warmfs):
    if "WARMFS_TEST_GUEST" not in os.environ:
        skip_unavailable("run it under tests/support/rdma-vm --pair")
    share = Path(os.environ["WARMFS_TEST_SHARE"])
    # Each guest has its own copy of the files, under one name.
    data = Path(os.environ["TMPDIR"]) / "data"
    write_pattern(data / "large", 1, 4 * BLOCK + 1)
    for number in range(50):
        write_pattern(data / "small" / str(number), number, number * 1000)

    if os.environ["WARMFS_TEST_GUEST"] == "1":
        be_the_worker(warmfs, share, data)
        return
    try:
        be_the_mount(warmfs, share, data)
    finally:
        (share / "finished").touch()
