"""--verify, against a network that changes bytes and against an arena that does."""

import errno
import signal
from contextlib import closing

import pytest

from arenas import EXACT, FILES, Service, await_worker, causes, read_all, scribble
from data import errno_of, fill, pattern
from harness import BLOCK, KIB
from relays import Corrupter
from servers import Port
from watching import METRICS, meter


def read_in_turn(mount, files=FILES):
    """So that the relay never spoils one piece several times in a row."""
    return {name: (mount / name).read_bytes() for name in files}


@pytest.fixture
def relay(warmfs, directory, running):
    fill(directory, FILES)
    worker = warmfs.worker("--source", directory.url, "--cache-size", "64M", "--replicas", "2")
    return running(Corrupter(worker, period=5))


def mount_behind(warmfs, directory, relay, *flags):
    return warmfs.mount(directory.url, "--workers", relay.address, "--transport", "tcp",
                        "--origin-fallback", "off", *flags, *METRICS)


def test_bytes_that_the_network_changes_are_counted_and_never_delivered(warmfs, directory, relay):
    trusting = mount_behind(warmfs, directory, relay, *EXACT)
    assert read_in_turn(trusting) != FILES
    relay.flipped.clear()

    mount = mount_behind(warmfs, directory, relay, *EXACT, "--verify")
    assert read_in_turn(mount) == FILES
    assert meter(mount.log())()("peer_mismatches_total") == len(relay.flipped) > 0
    assert f"worker {relay.address}: " in causes(warmfs, mount.path)[0]
    assert "did not match their checksum (tcp)" in causes(warmfs, mount.path)[0]
    assert mount.worker()["damaged_blocks"] == 0

    relay.period = 1
    assert errno_of((mount / "large").read_bytes) == errno.EIO
    relay.period = 0
    assert read_in_turn(mount) == FILES


def test_what_is_pulled_ahead_of_a_stream_is_checked_too(warmfs, directory, relay):
    stream = fill(directory, {"stream": pattern(5, 8 * BLOCK)})
    mount = mount_behind(warmfs, directory, relay, "--direct-io", "--verify")
    warmfs.run("load", mount / "stream")
    relay.period, relay.large = 2, 256 * KIB  # so that it spoils only what is pulled
    with open(mount / "stream", "rb", buffering=0) as file:
        assert b"".join(iter(lambda: file.read(128 * KIB), b"")) == stream["stream"]
    assert meter(mount.log())()("peer_mismatches_total") > 0


def test_replicas_are_checked_whatever_the_mount_asks(warmfs, directory, relay, running):
    files = fill(directory, {f"copies/{number}": pattern(number, 64 * KIB) for number in range(60)})
    own = running(closing(Port())).address
    relay.period = 2
    mount = warmfs.mount(directory.url, "--listen", own, "--workers", f"{relay.address},{own}",
                         "--wait-workers", "2", "--replicas", "2", "--transport", "tcp",
                         "--cache-size", "64M", *EXACT, *METRICS)
    assert read_in_turn(mount, files) == files
    assert meter(mount.log())()("peer_mismatches_total") == len(relay.flipped) > 0


def test_bytes_that_change_in_the_arena_are_fetched_again(warmfs, directory, arena_file, running,
                                                          transport):
    fill(directory, FILES)
    cache = ["--cache-size", "32M", "--arena-file", arena_file]
    if transport == "embedded":
        mount = warmfs.mount(directory.url, *cache, *EXACT, "--verify", *METRICS)
        worker = mount.path
    else:
        service = running(Service(warmfs, directory, *cache))
        mount, worker = service.mount(transport, "--verify", *METRICS), service.address
    warmfs.run("pin", mount / "large")
    assert read_all(mount) == FILES
    before = await_worker(mount, filling_blocks=0)["origin_bytes"]
    assert not causes(warmfs, mount.path)

    scribble(arena_file, FILES["large"][BLOCK + 5000:][:32])
    assert read_all(mount) == FILES
    assert meter(mount.log())()("peer_mismatches_total") == 1

    # The worker itself finds what lies in a part of which a read takes only some.
    scribble(arena_file, FILES["small/30"][100:][:32])
    with open(mount / "small/30", "rb", buffering=0) as file:
        assert file.read(4 * KIB) == FILES["small/30"][:4 * KIB]
    counters = await_worker(mount, filling_blocks=0, damaged_blocks=2)
    assert counters["origin_bytes"] - before == BLOCK + len(FILES["small/30"])
    assert any("has changed in the cache's memory" in cause for cause in causes(warmfs, worker))


def test_bytes_that_have_changed_in_the_arena_do_not_reach_the_disk(warmfs, directory, arena_file,
                                                                    running):
    """There they would get a checksum of their own, and come back as right."""
    files = fill(directory, {"file": pattern(7, 256 * KIB)})
    disk = ["--disk-cache", warmfs.new_folder(), "--disk-cache-size", "256M"]
    service = running(Service(warmfs, directory, "--cache-size", "16M", "--arena-file", arena_file))
    mount = service.mount("tcp", "--verify")
    assert read_all(mount, files) == files
    service.end(signal.SIGTERM)
    service.start(*disk)
    await_worker(mount, recovered_blocks=1, unchecked_blocks=0)
    scribble(arena_file, files["file"][5000:][:32])
    warmfs.run("pin", mount / "file")
    service.end(signal.SIGTERM)
    arena_file.unlink()
    service.start(*disk)
    assert read_all(mount, files) == files
    assert mount.worker()["origin_bytes"] == 0
