"""A worker and a mount on one RDMA device, with an ordinary user's limits."""

import os

import pytest

from data import assert_same_tree, write_pattern
from harness import BLOCK, MIB, skip_unavailable

pytestmark = pytest.mark.time_limit(600)


@pytest.fixture
def listen():
    address = os.environ.get("WARMFS_TEST_RDMA_ADDRESS")
    return f"{address}:0" if address else skip_unavailable("run it under tests/support/with-rdma")


def memlock(size):
    """Root ignores the limit unless it gives up the capability."""
    as_anyone = ["setpriv", "--bounding-set=-ipc_lock"] if os.geteuid() == 0 else []
    return ["prlimit", f"--memlock={size}", *as_anyone]


def test_files_read_back_through_a_cache_that_is_too_small(mount_through, directory, listen):
    write_pattern(directory.root / "large", 1, 3 * BLOCK + 1)
    for number in range(100):
        write_pattern(directory.root / "small" / str(number), number, number * 100)
    mount = mount_through("rdma", directory, "--buffer-size", "8M", cache_size="8M", listen=listen)
    assert_same_tree(mount.path, directory.root)


def test_a_mount_fits_its_buffers_to_the_memlock_limit_or_says_it_cannot(warmfs, directory, listen):
    write_pattern(directory.root / "file", 2, 2 * BLOCK)
    worker = warmfs.worker("--source", directory.url, "--cache-size", "16M", listen=listen)
    flags = [directory.url, "--workers", worker.address, "--transport", "rdma"]
    for size in ["128M", "7M"]:
        mount = warmfs.mount(*flags, "--buffer-size", size, under=memlock(8 * MIB))
        assert_same_tree(mount.path, directory.root)
    line = warmfs.refused("mount", *flags, warmfs.new_folder(), under=memlock(64 * 1024))
    assert "memlock limit of 64.0 KiB" in line and "ulimit -l" in line


def test_a_worker_that_cannot_register_its_cache_says_so(warmfs, directory, listen):
    flags = ["--source", directory.url, "--cache-size", "16M"]
    line = warmfs.refused("worker", *flags, "--listen", listen, "--transport", "rdma",
                          under=memlock(8 * MIB))
    assert "too low to register 16.0 MiB" in line and "ulimit -l" in line
    worker = warmfs.worker(*flags, listen=listen, under=memlock(8 * MIB))
    assert "memlock limit" in warmfs.refused(
        "mount", directory.url, warmfs.new_folder(), "--workers", worker.address,
        "--transport", "rdma")
