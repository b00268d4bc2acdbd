"""What the tests that run in guests of tests/support/rdma-vm share."""

import os
import time
from pathlib import Path

from harness import skip_unavailable

PAIR_LIMIT_S = 800
PACKET_BYTES = 4096


def is_guest():
    return "WARMFS_TEST_GUEST" in os.environ


def need_guest(command="rdma-vm"):
    if not is_guest():
        skip_unavailable(f"run it under tests/support/{command}")


def rdma_address():
    return (os.environ.get("WARMFS_TEST_RDMA_ADDRESS") or
            skip_unavailable("run it under tests/support/with-rdma"))


def memlock(size):
    """Root ignores the limit unless it gives up the capability."""
    as_anyone = ["setpriv", "--bounding-set=-ipc_lock"] if os.geteuid() == 0 else []
    return ["prlimit", f"--memlock={size}", *as_anyone]


def rdma_packets_received():
    return int(Path("/sys/class/infiniband/rxe0/ports/1/hw_counters/rcvd_pkts").read_text())


def wait_for(*paths):
    """For any of them."""
    deadline = time.monotonic() + PAIR_LIMIT_S
    while not any(path.exists() for path in paths):
        assert time.monotonic() < deadline, f"the other guest made no {paths[0].name}"
        time.sleep(0.2)


def play_in_pair(warmfs, name, be_the_worker, be_the_reader):
    """Each guest plays its part, with a new folder that both see.

    The reader begins once the worker has made "serving" there. Their ends, whatever the cause, make
    "gone" and "finished".
    """
    need_guest("rdma-vm --pair")
    share = Path(os.environ["WARMFS_TEST_SHARE"], name)
    share.mkdir(exist_ok=True)
    is_worker = os.environ["WARMFS_TEST_GUEST"] == "1"
    try:
        if is_worker:
            be_the_worker(warmfs, share)
        else:
            wait_for(share / "serving", share / "gone")
            be_the_reader(warmfs, share)
    finally:
        (share / ("gone" if is_worker else "finished")).touch()
