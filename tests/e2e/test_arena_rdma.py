"""An arena on hugetlbfs, served over RDMA and shm. It changes the machine, so it needs a guest."""

import subprocess
from pathlib import Path

import pytest

from arenas import Service, await_worker, causes, read_all, scribble
from data import fill, pattern
from guests import need_guest, rdma_address
from harness import BLOCK

pytestmark = pytest.mark.time_limit(600)

FILES = {"large": pattern(1, BLOCK + 5), "small": pattern(2, 5000)}


@pytest.fixture
def huge_pages(tmp_path):
    """A hugetlbfs of 24 MiB."""
    need_guest()
    Path("/proc/sys/vm/nr_hugepages").write_text("12")
    subprocess.run(["mount", "-t", "hugetlbfs", "none", tmp_path], check=True)
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_it_outlives_a_kill_and_is_verified(huge_pages, warmfs, directory, running):
    fill(directory, FILES)
    arena = huge_pages / "arena"
    assert "has no room for" in warmfs.refused("worker", "--source", directory.url, "--listen",
                                               "127.0.0.1:0", "--cache-size", "64M",
                                               "--arena-file", arena)
    service = running(Service(warmfs, directory, "--cache-size", "12M", "--arena-file", arena,
                              listen=f"{rdma_address()}:7460"))
    patient = ["--worker-timeout", "1m"]
    far = service.mount("rdma", "--verify", "--buffer-size", "8M", *patient)
    near = service.mount("shm", *patient)
    assert read_all(far, FILES) == read_all(near, FILES) == FILES
    await_worker(near, filling_blocks=0, roster_seats=1)

    service.end()
    service.start()
    await_worker(near, recovered_blocks=3, held_for_old_mounts=0)
    assert read_all(far, FILES) == read_all(near, FILES) == FILES
    assert near.worker()["origin_bytes"] == 0
    assert "every read will ask the worker" not in near.log()

    scribble(arena, FILES["large"][5000:][:32])
    assert read_all(far, FILES) == FILES
    assert "did not match their checksum (rdma)" in causes(warmfs, far.path)[0]
