"""The cache outlives its process."""

import os
import shutil
import signal
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from arenas import (BLOCK_COUNT, EXACT, FILES, Service, await_worker, clear_roster, read_all,
                    scribble)
from clusters import await_fills
from data import fill, pattern
from harness import BLOCK, MIB, NOBODY, skip_unavailable
from orders import blocks, cached, order
from processes import frozen, states
from servers import wait_until
from watching import METRICS, meter

FILES_BYTES = sum(map(len, FILES.values()))


def load(mount, files=FILES):
    assert read_all(mount, files) == files
    await_fills(mount)


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_a_worker_that_is_killed_or_stopped_comes_back_with_a_full_cache(
        warmfs, bucket, arena_file, running, transport):
    fill(bucket, FILES)
    service = running(Service(warmfs, bucket, "--cache-size", "16M", "--arena-file", arena_file))
    mount = service.mount(transport)
    load(mount)
    assert arena_file.stat().st_mode & 0o777 == 0o600
    downloads = bucket.downloads()
    for how in [signal.SIGKILL, signal.SIGTERM, signal.SIGKILL]:
        service.end(how)
        service.start()
        await_worker(mount, recovered_blocks=BLOCK_COUNT, held_for_old_mounts=0)
        assert cached(warmfs, mount.path) == FILES_BYTES
        assert read_all(mount) == FILES
    assert bucket.downloads() == downloads


def test_a_block_that_was_damaged_meanwhile_is_fetched_again(warmfs, directory, arena_file,
                                                             running):
    fill(directory, FILES)
    service = running(Service(warmfs, directory, "--cache-size", "16M", "--arena-file", arena_file))
    mount = service.mount("shm")
    load(mount)
    service.end()
    scribble(arena_file, FILES["large"][2 * BLOCK - 32:2 * BLOCK])
    service.start()
    assert read_all(mount) == FILES
    worker = mount.worker()
    assert (worker["damaged_blocks"], worker["origin_bytes"]) == (1, BLOCK)


def test_a_restarted_worker_keeps_its_cache_without_a_file(warmfs, directory, running):
    fill(directory, FILES)
    service = running(Service(warmfs, directory, "--cache-size", "16M"))
    mount = service.mount("shm")
    load(mount)
    warmfs.run("restart", service.address)
    assert read_all(mount) == FILES
    assert await_worker(mount, recovered_blocks=BLOCK_COUNT)["origin_bytes"] == 0


def test_an_embedded_cache_outlives_kills_and_restarts(warmfs, bucket):
    fill(bucket, FILES)
    mount = warmfs.mount(*bucket.source, "--cache-size", "16M", *EXACT, env=bucket.env)
    load(mount)
    downloads = bucket.downloads()
    for end in [mount.crash, mount.restart, mount.crash]:
        end()
        assert mount.worker()["recovered_blocks"] == BLOCK_COUNT
        assert read_all(mount) == FILES
    assert bucket.downloads() == downloads


def test_an_embedded_cache_in_a_file_outlives_its_mount_but_not_another_size(warmfs, directory,
                                                                             arena_file):
    fill(directory, FILES)
    relative = os.path.relpath(arena_file, warmfs.folder)
    for size, fetched in [("16M", FILES_BYTES), ("16M", 0), ("20M", FILES_BYTES)]:
        mount = warmfs.mount(directory.url, "--cache-size", size, "--arena-file", relative, *EXACT)
        load(mount)
        assert mount.worker()["origin_bytes"] == fetched
        mount.crash()
        assert mount.worker()["recovered_blocks"] == BLOCK_COUNT
        mount.unmount()


def test_a_mount_outlives_the_folder_of_its_arena_file(warmfs, directory, arena_file):
    def descriptors(pid):
        return warmfs.execute("ls", "-l", f"/proc/{pid}/fd", check=False).stdout

    fill(directory, FILES)
    arena_file.mkdir()
    mount = warmfs.mount(directory.url, "--cache-size", "16M", "--arena-file", arena_file / "inner",
                         *EXACT)
    shutil.rmtree(arena_file)  # as systemd does to /dev/shm when a user logs out
    for recovered in [0, BLOCK_COUNT]:
        mount.crash()
        assert mount.worker()["recovered_blocks"] == recovered
        load(mount)
    assert "memfd:warmfs-arena" in descriptors(mount.supervisor)
    arena_file.mkdir()
    mount.crash()
    load(mount)
    assert (arena_file / "inner").exists()
    assert "memfd:warmfs-arena" not in descriptors(mount.supervisor)


@pytest.mark.parametrize("has_disk", [False, True])
def test_what_was_pinned_or_freed_stays_so(warmfs, directory, arena_file, running, has_disk):
    pinned, freed, others = blocks("pinned", 1), blocks("freed", 1, 1), blocks("others", 4, 2)
    fill(directory, pinned | freed | others)
    disk = ["--disk-cache", warmfs.new_folder(), "--disk-cache-size", "256M"] if has_disk else []
    service = running(Service(warmfs, directory, "--cache-size", "16M", "--eviction", "lru",
                              "--arena-file", arena_file, *disk))
    mount = service.mount("tcp")
    order(warmfs, "pin", mount / "pinned")
    order(warmfs, "load", mount / "freed")
    await_fills(mount)
    service.end()
    service.start()
    await_worker(mount, recovered_blocks=2)
    assert order(warmfs, "free", mount.path)["freed_bytes"] == BLOCK
    await_worker(mount, blocks=1)
    service.end()
    service.start()
    await_worker(mount, recovered_blocks=1)
    assert order(warmfs, "pin", mount / "pinned")["cached_bytes"] == BLOCK
    assert cached(warmfs, mount / "freed") == 0
    for name, data in (others | pinned).items():
        assert (mount / name).read_bytes() == data
    assert mount.worker()["origin_bytes"] == 4 * BLOCK


@pytest.mark.parametrize("how", ["kill", "stop", "restart"])
def test_a_frozen_mount_replies_with_the_right_bytes_after_its_worker_has_been_replaced(
        warmfs, directory, arena_file, running, how):
    """The worker's answer, which names a place in the arena, waits in the frozen mount's socket."""
    data, others = pattern(9, BLOCK), blocks("others", 6)
    fill(directory, {"file": data} | others)
    service = running(Service(warmfs, directory, "--cache-size", "12M", "--eviction", "lru",
                              *[] if how == "restart" else ["--arena-file", arena_file]))
    other = service.mount("tcp")
    load(other, {"file": data})
    await_worker(other, busy_blocks=0)
    clear_roster(service.worker.process.pid)
    mount = service.mount("shm", *METRICS)
    scrape = meter(mount.log())
    file = running(open(mount / "file", "rb", buffering=0))
    os.close(os.dup(file.fileno()))  # after which a child's close() sends it nothing to wait for

    with ThreadPoolExecutor() as pool:
        with ExitStack() as freeze:
            with frozen(service.worker.process.pid):
                reading = pool.submit(os.pread, file.fileno(), MIB // 2, 0)
                wait_until(lambda: scrape()("peer_requests_in_flight") == 1, "the call")
                wait_until(lambda: states(mount.pid) == {"S"}, "it to be sent")
                freeze.enter_context(frozen(mount.supervisor, mount.pid))
            await_worker(other, busy_blocks=1)
            for _ in range(2):
                if how == "restart":
                    warmfs.run("restart", service.address)
                else:
                    service.end(signal.SIGKILL if how == "kill" else signal.SIGTERM)
                    service.start()
                for name, expected in others.items():
                    assert (other / name).read_bytes() == expected
            held = other.worker()["held_for_old_mounts"]
        assert reading.result() == data[:MIB // 2]
    assert held == 2  # the block and the seat
    await_worker(other, held_for_old_mounts=0, busy_blocks=0)


def refusal(warmfs, directory, path, size="8M", **options):
    return warmfs.refused("worker", "--source", directory.url, "--listen", "127.0.0.1:0",
                          "--state-dir", warmfs.new_folder(), "--cache-size", size,
                          "--arena-file", path, **options)


@pytest.mark.parametrize("contents, mode, cause", [
    (b"a thesis", 0o600, "not a warmfs arena"),
    (bytes(MIB), 0o600, "not a warmfs arena"),
    (b"warmfs\0A" + struct.pack("=I", 2) + bytes(5000), 0o600, "it has format 2"),
    (b"", 0o644, "other users could"),
], ids=["foreign", "zeros", "later", "open"])
def test_a_file_that_it_cannot_call_its_own_is_refused_untouched(warmfs, directory, arena_file,
                                                                 contents, mode, cause):
    arena_file.write_bytes(contents)
    arena_file.chmod(mode)
    before = arena_file.stat()
    assert cause in refusal(warmfs, directory, arena_file)
    after = arena_file.stat()
    assert (after.st_ctime_ns, arena_file.read_bytes()) == (before.st_ctime_ns, contents)


def test_a_path_that_will_not_do_is_refused(warmfs, directory, arena_file):
    link = arena_file.with_name("link")
    link.symlink_to(arena_file)
    assert "symbolic link" in refusal(warmfs, directory, link)
    assert "No such file" in refusal(warmfs, directory, arena_file / "below")
    assert "Is a directory" in refusal(warmfs, directory, arena_file.parent)
    assert "is for a worker" in warmfs.refused("mount", directory.url, warmfs.new_folder(),
                                               "--workers", "127.0.0.1:1", "--arena-file",
                                               arena_file, status=2)
    assert not arena_file.exists()
    if os.geteuid() == 0:
        arena_file.touch(0o600)
        os.chown(arena_file, NOBODY, NOBODY)
        assert "another user" in refusal(warmfs, directory, arena_file)


def test_two_workers_cannot_share_a_file(warmfs, directory, arena_file, running):
    fill(directory, FILES)
    service = running(Service(warmfs, directory, "--cache-size", "16M", "--arena-file", arena_file))
    mount = service.mount("shm")
    load(mount)
    assert "another worker is using it" in refusal(warmfs, directory, arena_file)
    assert read_all(mount) == FILES and mount.worker()["origin_bytes"] == FILES_BYTES


def on_own_filesystem(folder, options, then):
    """Runs a command with a new filesystem at `folder`, "$0" to the shell."""
    if os.geteuid() != 0:
        skip_unavailable("only root can mount a filesystem")
    return ["unshare", "--mount", "sh", "-c", f'mount {options} none "$0" && {then}', folder]


@pytest.mark.parametrize("options, cause", [("-t tmpfs -o size=6M", "has no room for 8"),
                                            ("-t ramfs", "must be on tmpfs or hugetlbfs")])
def test_a_filesystem_that_cannot_hold_it_is_an_error_and_keeps_no_file(warmfs, directory, options,
                                                                        cause):
    folder = warmfs.new_folder()
    under = on_own_filesystem(folder, options, '"$@"; status=$?; ls "$0"; exit $status')
    assert cause in refusal(warmfs, directory, folder / "arena", under=under)


def test_a_tmpfs_that_fills_up_afterwards_costs_only_records(warmfs, directory):
    count = 8300  # more than it has room to record at first
    for number in range(count):
        (directory.root / str(number)).write_text(str(number))
    folder = warmfs.new_folder()
    worker = warmfs.worker("--source", directory.url, "--cache-size", "8M", "--arena-file",
                           folder / "arena",
                           under=on_own_filesystem(folder, "-t tmpfs -o size=10M", 'exec "$@"'))
    warmfs.execute("dd", "if=/dev/zero", f"of=/proc/{worker.process.pid}/root{folder}/filler",
                   "bs=4k", "count=5000", check=False)
    mount = warmfs.mount(directory.url, "--workers", worker.address, "--transport", "shm", *EXACT)
    order(warmfs, "load", mount.path)
    assert "no room to record more than" in worker.log.read_text()
    files = {str(number): str(number).encode() for number in range(count)}
    assert read_all(mount, files) == files
    assert mount.worker()["blocks"] == count


def test_a_limit_on_the_size_of_files_only_makes_an_embedded_cache_mortal(warmfs, directory):
    fill(directory, FILES)
    mount = warmfs.mount(directory.url, "--cache-size", "1G",
                         under=["prlimit", f"--fsize={512 * MIB}"])
    assert read_all(mount) == FILES
    assert "will not outlast a restart" in mount.log()
