"""Registered memory on real verbs, in a guest of rdma-vm, whose device these tests take away."""

import errno

import pytest

from data import fill, pattern
from guests import need_guest, rdma_address
from harness import BLOCK, KIB
from library import Connection, job
from library_jobs import BYTES, FILES, fails
from processes import frozen, memory_kib
from servers import wait_until

pytestmark = pytest.mark.time_limit(600)

LARGE = {"large": pattern(1, BLOCK + 1)}
CLIENT = ["--no-auth", "--buffer-size=4M", "--worker-patience=5m"]
POISON = b"\xAA" * (BYTES + 2)


@pytest.fixture
def serve(warmfs, directory):
    need_guest()
    fill(directory, FILES | LARGE)
    return lambda *flags: warmfs.worker("--source", directory.url, "--cache-size=8M", "--no-auth",
                                        *flags, listen=f"{rdma_address()}:0")


def connect(directory, workers, *flags):
    return Connection(directory.url, "--workers", ",".join(worker.address for worker in workers),
                      f"--wait-workers={len(workers)}", "--transport=rdma", *CLIENT, *flags)


def pinned_kib():
    return memory_kib("self", "VmPin")


def test_registered_memory_is_written_directly_and_the_rest_is_copied(directory, serve):
    worker, size = serve(), len(LARGE["large"])
    with connect(directory, [worker], "--worker-timeout=1m", "--origin-fallback=off") as fs:
        before_kib = pinned_kib()
        memory = fs.register(size + 1)
        assert pinned_kib() - before_kib >= size // KIB
        assert fs.submit(FILES, memory).wait() == FILES
        assert fs.read("large", memory, piece_bytes=300 * KIB) == LARGE["large"]
        assert fs.counters() == {"direct": BYTES + size, "copied": 0}

        fs.unregister(memory)
        assert pinned_kib() == before_kib
        memory[:len(POISON)] = POISON
        assert fs.submit(FILES, memory).wait() == FILES
        assert fs.counters() == {"direct": BYTES + size, "copied": BYTES}

    with connect(directory, [worker], "--worker-timeout=1m", "--verify") as fs:
        assert fs.submit(FILES, fs.register(BYTES + 2)).wait() == FILES
        assert fs.counters() == {"direct": BYTES, "copied": 0}


def test_a_worker_that_wakes_late_writes_nothing_into_reads_that_have_ended(directory, serve):
    """Its calls wait in its receives, with keys that stay good while the other link lasts."""
    sleeper, other = serve(), serve()
    with (connect(directory, [sleeper, other], "--origin-fallback=off") as moving,
          connect(directory, [sleeper], "--worker-timeout=1m") as leaving):
        memories = [fs.register(BYTES + 2) for fs in [moving, leaving]]
        for fs, memory in zip([moving, leaving], memories):
            assert fs.submit(FILES, memory).wait() == FILES
        with frozen(sleeper.process.pid):
            abandoned = leaving.submit(FILES, memories[1])
            assert moving.submit(FILES, memories[0]).wait() == FILES
            assert moving.counters() == {"direct": 2 * BYTES, "copied": 0}
            with fails(errno.EBUSY, "under way"):
                leaving.unregister(memories[1])
            leaving.close()
            with fails(errno.ECANCELED, "read folder/"):
                abandoned.wait(0)
            for memory in memories:
                memory[:] = POISON
        with connect(directory, [sleeper], "--worker-timeout=1m") as later:
            assert later.submit(FILES).wait() == FILES
        assert [memory[:] for memory in memories] == [POISON] * 2


def test_a_process_that_has_only_listed_leaves_rdma_to_its_children(warmfs, directory, serve):
    warmfs.execute(*job("fork_around_rdma", directory.url, "--workers", serve().address, *CLIENT,
                        "--worker-timeout=10s", "--origin-fallback=off"), limit_s=400)


def test_memory_stays_registered_while_its_device_goes_and_comes(warmfs, directory, serve):
    def reads_come(kind):
        before = fs.counters()[kind]
        for memory in memories:
            memory[:] = POISON
            assert fs.submit(FILES, memory).wait() == FILES
        return fs.counters()[kind] - before == len(memories) * BYTES

    with connect(directory, [serve("--transport=rdma")], "--worker-timeout=10s") as fs:
        memories = [fs.register(BYTES + 2)]
        wait_until(lambda: reads_come("direct"), "RDMA")
        warmfs.execute("rdma", "link", "delete", "rxe0")
        try:
            memories.append(fs.register(BYTES + 2))
            assert reads_come("copied")
        finally:
            warmfs.execute("rdma", "link", "add", "rxe0", "type", "rxe", "netdev", "rdma0")
        wait_until(lambda: reads_come("direct"), "RDMA to come back", 120)
