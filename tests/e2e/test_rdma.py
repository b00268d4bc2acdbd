"""A worker and a mount on one RDMA device, with an ordinary user's limits."""

import re
import subprocess
from pathlib import Path

import pytest

from data import assert_same_tree, write_pattern
from doctor import doctor
from guests import is_guest, memlock, rdma_address
from harness import BLOCK, MIB
from orders import order
from processes import of_threads
from servers import wait_until

pytestmark = pytest.mark.time_limit(600)

PATIENT = ["--worker-timeout", "1m"]  # an emulated guest stalls for seconds
SMALL = ["--buffer-size", "8M", *PATIENT]


@pytest.fixture
def listen():
    return f"{rdma_address()}:0"


def test_files_read_back_through_a_cache_that_is_too_small(mount_through, directory, listen):
    write_pattern(directory.root / "large", 1, 3 * BLOCK + 1)
    for number in range(100):
        write_pattern(directory.root / "small" / str(number), number, number * 100)
    mount = mount_through("rdma", directory, *SMALL, cache_size="8M", listen=listen)
    assert_same_tree(mount.path, directory.root)


def test_pin_unpin_and_free(warmfs, mount_through, directory, listen):
    write_pattern(directory.root / "large", 1, BLOCK + 1)
    for number in range(700):  # more than its calls can hold at once
        write_pattern(directory.root / "small" / str(number), number, 10)
    mount = mount_through("rdma", directory, *SMALL, cache_size="16M", listen=listen)
    assert order(warmfs, "pin", mount.path)["cached_bytes"] == BLOCK + 7001
    assert order(warmfs, "unpin", mount / "small")["unpinned_bytes"] == 7000
    assert order(warmfs, "free", mount.path)["freed_bytes"] == 7000


def test_a_mount_fits_its_buffers_to_the_memlock_limit_or_says_it_cannot(warmfs, directory, listen):
    write_pattern(directory.root / "file", 2, 2 * BLOCK)
    worker = warmfs.worker("--source", directory.url, "--cache-size", "16M", listen=listen)
    flags = [directory.url, "--workers", worker.address, "--transport", "rdma", *PATIENT]
    for size in ["128M", "7M"]:
        mount = warmfs.mount(*flags, "--buffer-size", size, under=memlock(8 * MIB))
        assert_same_tree(mount.path, directory.root)
    line = warmfs.refused("mount", *flags, warmfs.new_folder(), under=memlock(64 * 1024))
    assert "memlock limit of 64.0 KiB" in line and "ulimit -l" in line


def test_pulling_ahead_leaves_buffers_for_reads_when_rdma_starts_late(warmfs, directory, listen):
    write_pattern(directory.root / "file", 4, 5 * BLOCK)
    flags = ["--source", directory.url, "--cache-size", "32M", "--transport"]
    worker = warmfs.worker(*flags, "tcp", listen=listen)
    mount = warmfs.mount(directory.url, "--workers", worker.address, "--buffer-size", "128M",
                         "--direct-io", "--origin-fallback", "off", *PATIENT,
                         under=memlock(8 * MIB))
    worker.stop()
    warmfs.worker(*flags, "rdma", listen=worker.address)
    wait_until(lambda: mount.worker()["transport"] == "rdma", "RDMA")
    for _ in ["cold", "cached"]:  # run() would wait for ever for a reader that is stuck
        assert subprocess.Popen(["cmp", mount / "file", directory.root / "file"]).wait(60) == 0


def test_a_worker_that_cannot_register_its_cache_says_so(warmfs, directory, listen):
    flags = ["--source", directory.url, "--cache-size", "16M"]
    line = warmfs.refused("worker", *flags, "--listen", listen, "--transport", "rdma",
                          under=memlock(8 * MIB))
    assert re.search(r"too low to register 16\.\d MiB", line) and "ulimit -l" in line
    worker = warmfs.worker(*flags, listen=listen, under=memlock(8 * MIB))
    assert "memlock limit" in warmfs.refused(
        "mount", directory.url, warmfs.new_folder(), "--workers", worker.address,
        "--transport", "rdma")


def processors_of(pid):
    return {re.search(r"Cpus_allowed_list:\s*(\S+)", text)[1]
            for text in of_threads(pid, "status").values()}


def lines_about_the_arena(pid, name):
    return "".join(re.findall(r".*warmfs-arena.*\n(?:[A-Z].*\n)*",
                              Path(f"/proc/{pid}/{name}").read_text()))


def test_the_flags_reach_the_device_and_the_cache_lies_by_the_nic(warmfs, directory, listen):
    if not is_guest():
        pytest.skip("it needs the two NUMA nodes and the link of a guest of rdma-vm")
    # Soft-RoCE's link is on no bus, so the worker is shown a sysfs that puts it on node 1.
    on_node_1 = ["unshare", "--mount", "sh", "-ec",
                 'mount -t tmpfs net /sys/class/net; mkdir -p $0; echo 1 >$0/numa_node; exec "$@"',
                 "/sys/class/net/rdma0/device"]
    write_pattern(directory.root / "file", 3, BLOCK + 1)
    worker = warmfs.worker("--source", directory.url, "--cache-size", "16M", "--rdma-chunk-size",
                           "6M", listen="0.0.0.0:0", under=on_node_1)
    mount = warmfs.mount(directory.url, "--workers", worker.address.replace("0.0.0.0", "127.0.0.1"),
                         "--transport", "rdma", *SMALL, "--cpus", "0",
                         "--rdma-nics", "rxe0", "--rdma-tos", "104", "--rdma-queue-depth", "8",
                         "--rdma-inline", "64", "--rdma-queue-pairs", "2")
    assert_same_tree(mount.path, directory.root)

    route = r"by rxe0 port 1, GID \d+ \(::ffff:192.0.2.1\), traffic class 104, "
    assert re.search(route + "depth 8, inline 64", mount.log())
    assert re.search(route + "depth 128", worker.log.read_text())
    assert "pinned, chunks 3 of up to 6.0 MiB" in worker.log.read_text()
    assert (processors_of(mount.pid), processors_of(worker.process.pid)) == ({"0"}, {"1"})
    pages = lines_about_the_arena(worker.process.pid, "numa_maps")
    assert "prefer:1" in pages and " N1=" in pages and " N0=" not in pages
    huge_kib = re.findall(r"ShmemPmdMapped:\s*(\d+)",
                          lines_about_the_arena(worker.process.pid, "smaps"))
    assert sum(map(int, huge_kib)) >= 8 * 1024
    assert "--cpus: " in warmfs.refused("worker", "--source", directory.url, "--cpus", "3-1",
                                        status=2)


def packets_resent():
    """By Soft-RoCE, which takes a stall of its guest for a loss."""
    return sum(int(path.read_text()) for name in ["completer_retry_err", "duplicate_request"]
               for path in Path("/sys/class/infiniband").glob(f"*/ports/*/hw_counters/{name}"))


def test_the_doctor_examines_a_real_device_and_transfers_over_it(warmfs, directory, listen):
    worker = warmfs.worker("--source", directory.url, "--cache-size", "16M", listen=listen)
    flags = ["--workers", worker.address, "--transport", "rdma", *SMALL, "--timeout", "2m"]
    resent = packets_resent()
    report = doctor(warmfs, *flags, "--rdma-tos", "104")
    verdict = report.says("worker-rdma")
    assert verdict.startswith("pass") or (
        packets_resent() > resent and verdict.startswith("warn: rising")), verdict
    assert not report.named("fail")
    assert "pass: 2.0 MiB came right over rdma" in report.says("transfer")
    assert not {"devices", "port", "verbs", "gids", "queue-pairs"} - report.named("pass")
    assert doctor(warmfs, *flags, under=memlock(64 * 1024)).named("fail") == {"memlock", "worker"}
    if not is_guest():
        return

    assert report.named("unknown") >= {"rate", "pcie", "interrupts", "pause", "pfc", "trust", "ecn"}
    assert re.match("warn: rdma_rxe .* in software", report.says("driver", "rxe0/1"))
    assert "pass: a packet carries 4096 bytes" in report.says("mtu")
    assert "TOS 104 (DSCP 26)" in report.says("tos")
    assert report.says("alike", "firmware").startswith("unknown")
    hide_providers = 'mount -t tmpfs none /etc/libibverbs.d; exec "$0" "$@"'
    report = doctor(warmfs, "--transport", "rdma", "--timeout", "2m",
                    under=["unshare", "--mount", "sh", "-ec", hide_providers])
    assert re.match("fail: .*no provider for rxe0.*ibverbs-providers", report.says("verbs"))
    # The system's TOS outlasts the folder in which it is set, and is then shown nowhere.
    set_tos = ("mount -t configfs none /sys/kernel/config; cd /sys/kernel/config/rdma_cm; "
               "mkdir rxe0; echo $0 >rxe0/ports/1/default_roce_tos; rmdir rxe0; "
               "ip link set rdma0 mtu $1")
    try:
        warmfs.execute("unshare", "--mount", "sh", "-ec", set_tos, "96", "1500")
        report = doctor(warmfs, "--timeout", "2m")
    finally:
        warmfs.execute("unshare", "--mount", "sh", "-ec", set_tos, "0", "9000")
    assert "TOS 96 (DSCP 24)" in report.says("tos")
    assert "warn: a packet carries 1024 bytes" in report.says("mtu")
