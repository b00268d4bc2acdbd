"""warmfs pin and warmfs unpin."""

import mmap
import shutil
import signal
from pathlib import Path

import pytest

from clusters import await_total, await_up, total, workers_flags
from data import fill, pattern
from harness import BLOCK, KIB, MIB
from odd_server import OddServer
from orders import TREE, TREE_BYTES, Cluster, blocks, cached, failures, holding_back, order
from servers import wait_until


def pinned(mount):
    return total(mount, "pinned_bytes")


def test_pins_withstand_readers_loads_and_free_until_they_are_released(warmfs, mount_through,
                                                                       transport, directory):
    files = fill(directory, blocks("kept", 3) | blocks("kept too", 1, 1) | blocks("other", 10, 2))
    mount = mount_through(transport, directory, "--prefetch", "off", cache_size="32M")
    order(warmfs, "load", mount / "kept/00")
    report = order(warmfs, "pin", mount / "kept", mount / "kept too")
    assert (report["cached_bytes"], report["fetched_bytes"]) == (4 * BLOCK, 3 * BLOCK)
    assert pinned(mount) == 4 * BLOCK

    assert all((mount / name).read_bytes() == files[name] for name in files if "other" in name)
    assert "room for 16.0 MiB beside 16.0 MiB of other pins" in order(
        warmfs, "load", mount / "other", status=1)["stderr"]
    assert "left 4 pinned files" in warmfs.run("free", mount.path).stdout
    assert cached(warmfs, mount.path) == 4 * BLOCK
    assert cached(warmfs, mount / "kept", mount / "kept too") == 4 * BLOCK

    assert warmfs.run("unpin", mount / "kept").stdout == "unpinned 12.0 MiB\n"
    assert warmfs.run("unpin", mount / "kept").stdout == "nothing was pinned there\n"
    assert (pinned(mount), cached(warmfs, mount / "kept")) == (BLOCK, 3 * BLOCK)
    report = order(warmfs, "free", mount.path)
    assert (report["freed_bytes"], report["pinned_files"]) == (3 * BLOCK, 1)


def test_more_than_fits_is_refused_before_anything_happens(warmfs, mount_through, directory):
    fill(directory, blocks("a", 4) | blocks("b", 3, 1))
    mount = mount_through("embedded", directory, cache_size="32M")
    assert "would have to hold 28.0 MiB, but has room to pin 24.0 MiB" in warmfs.refused(
        "pin", mount.path)
    assert (pinned(mount), mount.worker()["origin_bytes"]) == (0, 0)
    order(warmfs, "pin", mount / "a")
    assert not order(warmfs, "pin", mount / "b", status=1)["fits"]
    assert order(warmfs, "pin", mount / "a", mount / "b/00", mount / "b/01")["fits"]
    assert pinned(mount) == 6 * BLOCK
    assert len((mount / "b/02").read_bytes()) == BLOCK


def test_pins_that_race_for_the_same_room_leave_none_half_pinned(warmfs, mount_through, directory):
    fill(directory, blocks("a", 4) | blocks("b", 4, 1))
    mount = mount_through("tcp", directory, cache_size="32M")
    for _ in range(5):
        racers = {name: warmfs.start("pin", mount / name)[0] for name in "ab"}
        winners = [name for name, process in racers.items() if process.wait(60) == 0]
        assert len(winners) <= 1 and pinned(mount) == len(winners) * 4 * BLOCK
        order(warmfs, "unpin", mount.path)


def test_one_full_worker_refuses_for_the_whole_cluster(warmfs, directory):
    fill(directory, {str(number): pattern(number, 100000) for number in range(200)})
    workers = [warmfs.worker("--source", directory.url, "--cache-size", size)
               for size in ["64M", "8M"]]
    mount = warmfs.mount(directory.url, *workers_flags(workers))
    assert f"worker {workers[1].address} would have to hold" in warmfs.refused("pin", mount.path)
    assert (pinned(mount), total(mount, "origin_bytes")) == (0, 0)


def test_an_embedded_workers_pins_outlast_a_crash(warmfs, bucket):
    fill(bucket, TREE)
    mount = warmfs.mount(*bucket.source, env=bucket.env)
    order(warmfs, "pin", mount.path)
    order(warmfs, "unpin", mount / "ab")
    mount.kill()
    mount.unmount()

    mount = warmfs.mount(*bucket.source, env=bucket.env, at=mount.path)
    assert pinned(mount) == TREE_BYTES - BLOCK
    wait_until(lambda: cached(warmfs, mount.path) == TREE_BYTES - BLOCK, "the pins to come back")
    assert order(warmfs, "free", mount.path)["freed_bytes"] == 0


def test_a_worker_retries_while_the_origin_fails_and_drops_what_has_changed(warmfs, running):
    server = running(OddServer({"stays": b"the same", "changes": b"old", "goes": b"away"}))
    cluster = Cluster(warmfs, server, 1, transport="shm")
    order(warmfs, "pin", cluster.mount.path)
    cluster.kill(0)
    server.files = {"stays": b"the same", "changes": b"new"}
    server.intercept = lambda request: request.path == "/stays" and request.reply(403)
    cluster.revive(0)
    wait_until(lambda: "will keep trying" in cluster.workers[0].log.read_text(), "a failure")
    assert "released the pins of 2 blocks" in cluster.workers[0].log.read_text()
    assert pinned(cluster.mount) == 8
    await_total(cluster.mount, "blocks", 0)  # each retry has one for a moment
    server.intercept = lambda request: False
    wait_until(lambda: cached(warmfs, cluster.mount / "stays") == 8, "the retry")


def test_pins_follow_changes_when_asked_and_never_leak(warmfs, mount_through, directory):
    deep = "/".join(["d", *["x" * 200] * 4])
    fill(directory, {"d/changes": b"old", "d/goes": b"away", f"{deep}/1": b"1", f"{deep}/2": b"2",
                     "dd": b"a neighbour"})
    mount = mount_through("tcp", directory)
    order(warmfs, "pin", mount.path)
    assert order(warmfs, "unpin", mount / deep / "1")["unpinned_bytes"] == 1
    directory.put("d/changes", b"newer")
    directory.delete("d/goes")
    warmfs.run("refresh", mount.path)
    assert pinned(mount) == 3 + 4 + 1 + 11

    report = order(warmfs, "pin", mount / "d")
    assert (report["fetched_bytes"], report["unpinned_bytes"]) == (5, 3 + 4)
    assert pinned(mount) == 5 + 1 + 1 + 11

    shutil.rmtree(directory.root / "d")
    warmfs.run("refresh", mount.path)
    assert not (mount / "d").exists()
    assert order(warmfs, "unpin", mount / "d")["unpinned_bytes"] == 5 + 1 + 1
    assert pinned(mount) == 11


def test_a_pin_that_meets_a_change_keeps_only_the_new_version(warmfs, mount_through, directory):
    directory.put("file", b"old")
    mount = mount_through("embedded", directory, "--metadata-ttl", "forever")
    assert cached(warmfs, mount.path) == 0
    directory.put("file", b"n" * 1000)
    assert order(warmfs, "pin", mount.path)["cached_bytes"] == 1000
    assert pinned(mount) == 1000


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=["term", "kill"])
def test_an_interrupted_pin_takes_back_its_own_pins_only(warmfs, mount_through, directory, ending):
    fill(directory, {f"{number:03}": pattern(number, 500) for number in range(300)})
    mount = mount_through("tcp", directory)
    order(warmfs, "pin", mount / "000")
    process, _ = warmfs.start("pin", mount.path, "--max-rate", "5k")
    wait_until(lambda: mount.worker()["blocks"] > 2, "the fetching to begin")
    assert pinned(mount) == 300 * 500
    process.send_signal(ending)
    assert process.wait(20) == -ending
    wait_until(lambda: pinned(mount) == 500, "the pins to be taken back")
    assert order(warmfs, "free", mount.path)["pinned_files"] == 1
    await_total(mount, "blocks", 1)


def test_a_pin_that_ends_after_an_unpin_stands(warmfs, running):
    server = running(OddServer({"early": b"first", "late": b"second"}))
    mount = warmfs.mount(server.url)
    with holding_back(server, "late"):
        process, log = warmfs.start("pin", mount.path)
        wait_until(lambda: cached(warmfs, mount / "early"), "the first file")
        assert order(warmfs, "unpin", mount.path)["unpinned_bytes"] == 11
    assert process.wait(60) == 0, log.read_text()
    assert (pinned(mount), order(warmfs, "free", mount.path)["pinned_files"]) == (11, 2)


def test_pins_across_a_change_of_workers(warmfs, running):
    server = running(OddServer({str(number): pattern(number, 1000) for number in range(200)}))
    cluster = Cluster(warmfs, server, 3)
    mount = cluster.mount
    with holding_back(server, "99"):
        process, log = warmfs.start("pin", mount.path)
        wait_until(lambda: all(worker["blocks"] for worker in mount.workers()), "the pin to begin")
        cluster.kill(2)
    assert process.wait(60) == 0, log.read_text()
    assert pinned(mount) == cached(warmfs, mount.path) == 200000

    cluster.revive(2)
    assert pinned(mount) > 200000
    assert order(warmfs, "pin", mount.path)["unpinned_bytes"] > 0
    assert pinned(mount) == cached(warmfs, mount.path) == 200000

    cluster.kill(0)
    await_up(mount, 2)
    assert list(failures(order(warmfs, "unpin", mount.path, status=1))) == [
        cluster.workers[0].address]
    assert pinned(mount) == 0
    cluster.revive(0)
    assert order(warmfs, "unpin", mount.path)["unpinned_bytes"] > 0
    assert pinned(mount) == 0


def test_unpin_at_the_top_of_several_sources_and_a_source_that_is_removed(warmfs, new_origin):
    origins = {name: new_origin("directory") for name in "pqr"}
    sources = warmfs.folder / "sources"
    sections = [f"[{name}]\nurl = {origin.url}\n" for name, origin in origins.items()]
    sources.write_text("".join(sections))
    for origin in origins.values():
        fill(origin, {"1": b"1", "2": b"22"})
    mount = warmfs.mount("--sources", sources)
    order(warmfs, "pin", mount.path)
    assert order(warmfs, "unpin", mount / "q/2")["unpinned_bytes"] == 2
    sources.write_text("".join(sections[:2]))
    warmfs.run("reload", mount.path)
    wait_until(lambda: pinned(mount) == 3 + 1, "the pins of the removed source to go")
    assert order(warmfs, "unpin", mount.path)["unpinned_bytes"] == 4


def test_a_smaller_cache_keeps_what_fits_and_room_for_readers(warmfs, directory):
    files = fill(directory, blocks("d", 6))
    mount = warmfs.mount(directory.url, "--cache-size", "32M")
    order(warmfs, "pin", mount.path)
    mount.unmount()
    mount = warmfs.mount(directory.url, "--cache-size", "16M", at=mount.path)
    wait_until(lambda: "raise --cache-size" in mount.log(), "the warning")
    assert {name: (mount / name).read_bytes() for name in files} == files
    assert order(warmfs, "unpin", mount.path)["unpinned_bytes"] == 24 * MIB


def test_a_damaged_ledger_is_named_and_not_ignored(warmfs, directory):
    directory.put("file", b"data")
    mount = warmfs.mount(directory.url)
    order(warmfs, "pin", mount.path)
    ledger = Path(mount.counters()["mounts"][0]["state_dir"], "pins.mdb")
    mount.unmount()
    for damaged in [ledger.read_bytes()[:2 * mmap.PAGESIZE], pattern(1, 65536)]:
        ledger.write_bytes(damaged)
        assert f"cannot read the pins in {ledger}" in warmfs.refused(
            "mount", directory.url, mount.path)


def test_a_damaged_ledger_does_not_end_a_live_mount(warmfs, directory):
    directory.put("file", b"data")
    mount = warmfs.mount(directory.url)
    order(warmfs, "pin", mount.path)
    Path(mount.counters()["mounts"][0]["state_dir"], "pins.mdb").write_bytes(pattern(1, 65536))
    mount.crash()
    assert "pins-damaged.mdb" in mount.log() and pinned(mount) == 0
    assert order(warmfs, "pin", mount.path)["cached_bytes"] == pinned(mount) == 4


def test_a_full_disk_refuses_pins_but_not_their_release(warmfs, directory, filesystem):
    fill(directory, {str(number): b"x" for number in range(300)})
    state = filesystem("tmpfs", 2)
    state.chmod(0o700)
    worker = warmfs.worker("--source", directory.url, "--state-dir", state)
    mount = warmfs.mount(directory.url, "--workers", worker.address, "--metadata-ttl", "forever")
    assert cached(warmfs, mount.path) == 0
    room = shutil.disk_usage(state).free
    for left in range(0, 48 * KIB, 4 * KIB):
        (state / "ballast").write_bytes(bytes(room - left))
        assert "pins.mdb" in order(warmfs, "pin", mount.path, status=1)["error"]
        assert pinned(mount) == 0
    (state / "ballast").unlink()
    assert order(warmfs, "pin", mount.path)["cached_bytes"] == pinned(mount) == 300

    (state / "ballast").write_bytes(bytes(shutil.disk_usage(state).free))
    assert order(warmfs, "unpin", mount.path)["unpinned_bytes"] == 300


def test_pins_larger_than_ram_lie_on_the_disk_and_come_back_from_it(warmfs, directory):
    fill(directory, blocks("kept", 8) | blocks("other", 16, 1))
    flags = ["--cache-size", "16M", "--disk-cache", warmfs.new_folder(), "--disk-cache-size", "80M"]
    mount = warmfs.mount(directory.url, *flags)
    order(warmfs, "pin", mount / "kept")
    mount.kill()
    mount.unmount()

    mount = warmfs.mount(directory.url, *flags, at=mount.path)
    assert order(warmfs, "pin", mount / "kept")["cached_bytes"] == 8 * BLOCK
    assert mount.worker()["origin_bytes"] == 0
    assert not order(warmfs, "load", mount / "other", status=1)["fits"]
    assert cached(warmfs, mount / "kept") == 8 * BLOCK
    order(warmfs, "unpin", mount.path)
    assert order(warmfs, "load", mount / "other")["cached_bytes"] == 16 * BLOCK
    order(warmfs, "free", mount.path)
    assert cached(warmfs, mount.path) == 0
