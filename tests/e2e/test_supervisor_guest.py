"""In the guest, whose kernel cannot send requests again, and whose memory is ours to limit."""

import errno
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from data import fill, pattern, write_pattern
from guests import need_guest
from harness import BLOCK, MIB
from killing import kernel_resends
from odd_server import HeldServer
from readers import MixedReaders

FILES = {"large": pattern(1, BLOCK + 1), "small": b"small"}

pytestmark = pytest.mark.time_limit(600)


@pytest.fixture(autouse=True)
def in_guest():
    need_guest()


def test_a_restart_fails_no_read_and_a_kill_hangs_none(warmfs, directory):
    fill(directory, FILES)
    mount = warmfs.mount(directory.url, "--cache-size=16M")
    with MixedReaders(mount.path, FILES, may_fail=True) as readers:
        mount.restart()
        readers.go_on()
        assert not readers.errors
        for _ in range(2):
            mount.crash()
            readers.go_on()
    assert {error.errno for error in readers.errors} <= {errno.ECONNABORTED, errno.EIO}


def test_a_request_in_flight_fails_and_its_file_reads_on(warmfs):
    if kernel_resends():
        pytest.skip("this guest's kernel is 6.9 or later")
    with ThreadPoolExecutor() as pool, HeldServer(FILES, lambda name: name == "large") as held:
        mount = warmfs.mount(held.url, "--cache-size=16M", "--direct-io")
        with open(mount / "large", "rb", buffering=0) as file:
            read = pool.submit(file.read, 1000)
            held.await_asked()
            mount.crash()
            assert read.exception().errno == errno.ECONNABORTED
            held.release.set()
            assert file.read(1000) == FILES["large"][:1000]


def test_the_cache_is_given_up_when_memory_runs_out(warmfs, directory):
    write_pattern(directory.root / "file", 1, 32 * MIB)
    mount = warmfs.mount(directory.url, "--cache-size=64M")
    warmfs.run("load", mount.path)
    mount.crash()
    assert mount.worker()["blocks"] > 0
    Path(f"/proc/{mount.pid}/oom_score_adj").write_text("1000")
    Path("/proc/sysrq-trigger").write_text("f")  # the guest's own kernel picks a victim
    mount.await_heir()
    assert "killed as memory ran out" in mount.log()
    assert mount.worker()["blocks"] == 0
