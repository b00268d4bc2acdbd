"""fsbench write, read and epochs. No test here judges a speed."""

import mmap
import os
import shutil
import signal
import zlib

import pytest

from benching import await_measuring, finish, start
from clusters import await_fills
from data import pattern
from harness import KIB, MIB
from odd_server import HeldServer
from origins import tree_of
from servers import wait_until

ORDERS = ["sequential", "shuffled", "random", "mmap"]
SIZES = {"large": 20 * MIB + 1, "a/small": 1000, "a/b/empty": 0, "a/odd \n<name>": 70000}
TOTAL = sum(SIZES.values())


def phase_of(warmfs, *args, **options):
    return warmfs.measure(*args, **options)["phases"][0]


def files_in(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def fill(directory):
    for name, size in SIZES.items():
        directory.put(name, pattern(name, size))
    return directory.root


def test_what_is_written_verifies_in_every_order(warmfs):
    folder = warmfs.new_folder() / "new"
    written = phase_of(warmfs, "write", folder, "--dirs=2", "--files=3", "--size=100001",
                       "--block-size=777", "--fsync", "--repeat=2")
    contents = [path.read_bytes() for path in files_in(folder)]
    assert (written["files"], written["bytes"]) == (6, 600006)
    assert len(os.listdir(folder)) == 2 and list(map(len, contents)) == [100001] * 6
    assert len(set(contents)) == 6 and len(zlib.compress(contents[0])) > 100001
    for order in ORDERS:
        read = phase_of(warmfs, "read", folder, "--verify", "--order", order, "--block-size=4099")
        assert read["bytes"] == read["verified_bytes"] == 600006


def test_files_of_the_first_version_stay_readable(warmfs):
    folder = warmfs.new_folder()
    (folder / "0of1-0000000of1-20-0000000000000001.fsb1").write_bytes(
        bytes.fromhex("753698a710533afb437ca38a53ac23f28c69205f"))
    assert phase_of(warmfs, "read", folder, "--verify")["verified_bytes"] == 20


@pytest.mark.parametrize("damage, words", [
    (lambda own, other: own[:5000] + bytes([own[5000] ^ 1]) + own[5001:], "wrong byte at 5000"),
    (lambda own, other: other, "wrong byte"),
    (lambda own, other: own[4096:] + own[:4096], "wrong byte"),
    (lambda own, other: own[:4096], "has 4096 bytes, but was written with 8192"),
    (lambda own, other: b"", "has 0 bytes")],
    ids=["a bit", "another file", "another offset", "cut short", "emptied"])
def test_damage_is_found(warmfs, damage, words):
    folder = warmfs.new_folder()
    warmfs.measure("write", folder, "--files=2", "--size=8K")
    own, other = files_in(folder)
    own.write_bytes(damage(own.read_bytes(), other.read_bytes()))
    for args in [*(["read", "--order", order] for order in ORDERS), ["epochs", "--shrink=1000"]]:
        result = warmfs.measure(*args, folder, "--verify", status=1)
        assert result["phases"][0]["mismatches"] == 1
        assert own.name in result["error"] and words in result["error"]


@pytest.mark.parametrize("lost", [[0], [5], [1, 3, 5]], ids=["first", "last", "a folder"])
def test_a_file_that_is_gone_is_found(warmfs, lost):
    folder = warmfs.new_folder()
    warmfs.measure("write", folder / "whole", "--dirs=2", "--files=3", "--size=10")
    shutil.copytree(folder / "whole", folder / "copy")
    files = sorted(files_in(folder / "copy"), key=lambda path: path.name)
    warmfs.measure("read", folder, "--verify")
    for number in lost:
        files[number].unlink()
    for mode in ["read", "epochs"]:
        result = warmfs.measure(mode, folder, "--verify", status=1)
        assert f"in copy lacks {len(lost)} of the 6 files" in result["error"]
        assert files[lost[0]].name in result["error"] and result["phases"][0]["mismatches"] == 1
    warmfs.measure("read", folder)
    assert phase_of(warmfs, "read", folder / "whole/fsbench-0-0001", "--verify")["files"] == 3


def test_a_written_file_that_has_become_a_link_to_another_is_found(warmfs):
    folder = warmfs.new_folder()
    warmfs.measure("write", folder, "--files=2", "--size=8K")
    first, second = files_in(folder)
    second.unlink()
    second.symlink_to(first)
    assert "wrong byte" in warmfs.measure("read", folder, "--verify", status=1)["error"]


def test_nothing_is_overwritten(warmfs):
    folder = warmfs.new_folder()
    (folder / "fsbench-0-0001").mkdir()
    (folder / "fsbench-0-0001/mine").write_text("mine")
    before = tree_of(folder)
    assert "exists" in warmfs.refused("write", folder, "--dirs=3", program="fsbench")
    assert tree_of(folder) == before


def test_a_write_that_fails_or_is_not_wanted_leaves_nothing(warmfs):
    folder = warmfs.new_folder()
    (folder / "mine").write_text("mine")
    result = warmfs.measure("write", folder, "--dirs=2", "--size=2M", status=1,
                            under=["prlimit", "--fsize=1500000"])
    assert "File too large" in result["error"] and not result["phases"][0]["complete"]
    assert phase_of(warmfs, "write", folder / "new", "--size=0", "--remove")["files"] == 64
    assert tree_of(folder) == {"mine": b"mine"}


def test_an_interrupted_write_shows_its_figures_and_leaves_nothing(warmfs):
    folder = warmfs.new_folder()
    process = start(warmfs, "write", folder / "new", "--size=1G", "--block-size=1", "--threads=2")
    wait_until(lambda: any(path.stat().st_size for path in files_in(folder)), "a byte")
    process.send_signal(signal.SIGINT)
    result = finish(process, -signal.SIGINT)
    assert result["interrupted"] and result["phases"][0]["bytes"] > 0
    assert result["phases"][0]["errors"] == 0 and os.listdir(folder) == []


def test_a_bucket_is_written_and_read_through_a_mount(warmfs, bucket, mount_rw):
    mount = mount_rw(bucket)
    warmfs.measure("write", mount / "set", "--files=3", "--size=300K", "--repeat=2")
    assert [len(data) for data in bucket.tree().values() if data] == [300 * KIB] * 3
    assert phase_of(warmfs, "read", mount / "set", "--verify")["verified_bytes"] == 900 * KIB


@pytest.mark.parametrize("order", ORDERS)
def test_any_files_are_read_once(warmfs, directory, order):
    folder = fill(directory)
    os.mkfifo(folder / "pipe")
    (folder / "loop").symlink_to(".")
    (folder / "dangling").symlink_to("nowhere")
    result = warmfs.measure("read", folder, "--order", order, "--verify")
    read, recheck = result["phases"]
    assert result["bytes"] == read["bytes"] == recheck["bytes"] == TOTAL
    assert result["operations"] == (23 if order == "random" else len(SIZES))
    assert read["verified_bytes"] == 0 and "both reads agree" in " ".join(result["notes"])


def test_a_file_with_several_names_is_read_once(warmfs):
    folder, outside = warmfs.new_folder(), warmfs.new_folder() / "file"
    (folder / "blob").write_bytes(bytes(100))
    (folder / "a link").symlink_to("blob")
    os.link(folder / "blob", folder / "twin")
    outside.write_bytes(bytes(7))
    for name in ["out", "out again"]:
        (folder / name).symlink_to(outside)
    result = warmfs.measure("read", folder)
    assert result["dataset"] == {"files": 2, "bytes": 107} and result["bytes"] == 107
    assert "left out: 3." in result["notes"][0]


def test_a_recheck_reaches_the_mount_even_if_pages_are_kept(warmfs, directory, mount_through):
    fill(directory)
    mount = mount_through("embedded", directory)
    _, recheck = warmfs.measure("read", mount.path, "--verify", "--keep-page-cache")["phases"]
    assert recheck["served"].get("page_cache", 0) < 0.3 * TOTAL


def test_small_random_reads_share_no_page(warmfs, directory, mount_through):
    directory.put("file", bytes(16 * mmap.PAGESIZE))
    mount = mount_through("embedded", directory)
    read = phase_of(warmfs, "read", mount.path, "--order=random", "--block-size=256")
    assert (read["operations"], read["bytes"]) == (16, 16 * 256)
    assert mount.fuse()["read_bytes"] >= 16 * mmap.PAGESIZE


def test_a_note_says_when_the_page_cache_could_not_be_kept_out(warmfs, directory, mount_through):
    directory.put("file", bytes(64 * KIB))
    mount = mount_through("embedded", directory)
    assert "without asking" not in " ".join(warmfs.measure("read", mount.path)["notes"])
    with open(mount.path / "file") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as map:
        assert map.read() == bytes(64 * KIB)
        assert "without asking" in " ".join(warmfs.measure("read", mount.path)["notes"])


def test_buffers_are_no_larger_than_a_file_and_have_a_limit(warmfs):
    path = warmfs.new_folder() / "file"
    path.write_bytes(bytes(100))
    args = ["read", path.parent, "--threads=80", "--block-size=256M"]
    assert warmfs.measure(*args)["bytes"] == 100
    os.truncate(path, 256 * MIB)
    assert "over the limit" in warmfs.refused(*args, program="fsbench")


def test_other_files_that_read_differently_the_second_time(warmfs, running):
    held, folder = running(HeldServer({"file": b"next"}, lambda name: True)), warmfs.new_folder()
    (folder / "first").write_bytes(b"old")
    (folder / "next").symlink_to(warmfs.mount(held.url, "--cache-size=16M") / "file")
    process = start(warmfs, "read", folder, "--verify", "--threads=1")
    held.await_asked()
    (folder / "first").write_bytes(b"new")
    held.release.set()
    assert "other bytes the second time" in finish(process, 1)["error"]


@pytest.mark.parametrize("flags", [[], ["--order=mmap"], ["--order=mmap", "--verify"]])
@pytest.mark.parametrize("size", [0, MIB - 1])
def test_a_file_that_shrinks_is_an_error(warmfs, flags, size):
    path = warmfs.new_folder() / "file"
    path.write_bytes(bytes(MIB))
    process = await_measuring(start(warmfs, "read", path.parent, "--duration=1h", *flags))
    os.truncate(path, size)
    assert "file has shrunk" in finish(process, 1)["error"]


def test_a_mount_says_what_served_the_bytes(warmfs, directory, mount_through, transport):
    fill(directory)
    mount = mount_through(transport, directory)
    cold = phase_of(warmfs, "read", mount.path)
    assert cold["served"] == {"origin": TOTAL} and cold["hit_rate"] == 0
    await_fills(mount)
    warm = phase_of(warmfs, "read", mount.path, "--threads=1")
    assert warm["served_by"] == "RAM 100%" and warm["hit_rate"] == 1
    hot = phase_of(warmfs, "read", mount.path, "--keep-page-cache")
    assert hot["served"]["page_cache"] > 0 and hot["origin_bytes"] == 0
    assert phase_of(warmfs, "read", mount.path, "--direct")["bytes"] == TOTAL


@pytest.mark.parametrize("order", ORDERS)
def test_every_pass_reaches_the_mount_without_root(warmfs, directory, order):
    directory.put("file", pattern("file", 256 * KIB))
    warmfs.become_ordinary_user()
    mount = warmfs.mount(*directory.source, "--cache-size=64M")
    for duration_ms in [200, 1000, 5000, 25000]:
        before = mount.fuse()["read_bytes"]
        read = phase_of(warmfs, "read", mount.path, "--order", order, "--block-size=64K",
                        f"--duration={duration_ms}ms")
        if read["passes"] >= 5:
            break
    assert read["passes"] >= 5 and read["seconds"] >= duration_ms / 1000
    assert mount.fuse()["read_bytes"] - before > 0.7 * read["bytes"]


def test_bytes_from_the_disk_cache_are_told_from_ram(warmfs, directory):
    for number in range(12):
        directory.put(str(number), pattern(number, 4 * MIB))
    mount = warmfs.mount(*directory.source, "--cache-size=16M", "--disk-cache", warmfs.new_folder(),
                         "--disk-cache-size=256M")
    wait_until(lambda: phase_of(warmfs, "read", mount.path, "--threads=1")["served"].get("disk", 0)
               > 16 * MIB, "most of a pass to come from the disk")


def test_a_warm_up_is_not_counted(warmfs, directory, mount_through):
    directory.put("file", bytes(1000))
    result = warmfs.measure("read", mount_through("embedded", directory).path, "--warmup=500ms")
    (read,) = result["phases"]
    assert (read["bytes"], read["origin_bytes"]) == (1000, 0)


def test_elsewhere_it_says_only_what_it_can_see(warmfs, directory):
    point = warmfs.new_folder()
    warmfs.fsbench("passthrough", fill(directory), point)
    read = phase_of(warmfs, "read", point)
    warmfs.execute("fusermount3", "-u", point)
    assert sum(read["served"].values()) == TOTAL and read["hit_rate"] is None
    assert set(read["served"]) <= {"unknown", "device"}


@pytest.mark.parametrize("preset, files, size, samples, compute_s", [
    ("unet3d", 14, 1470000, 14, 2 * 0.00323), ("resnet50", 4, 1430000, 48, 0.224 * 48 / 400),
    ("cosmoflow", 30, 28000, 30, 30 * 0.000035), ("images", 40, 1100, 40 * 20, 2 * 0.00224)])
def test_a_preset_is_made_and_trained_on(warmfs, directory, mount_through, preset, files, size,
                                         samples, compute_s):
    shape = ["--preset", preset, "--shrink=100"]
    warmfs.measure("write", directory.root, *shape, "--files", files)
    assert {path.stat().st_size for path in files_in(directory.root)} == {size}
    mount = mount_through("embedded", directory)
    result = warmfs.measure("epochs", mount.path, *shape, "--epochs=2", "--accelerators=2",
                            "--verify")
    first, second, flat_out = result["phases"]
    assert [phase["hit_rate"] for phase in result["phases"]] == [0, 1, 1]
    assert second["served"].get("page_cache", 0) < 0.3 * second["bytes"]
    for epoch in [first, second]:
        assert epoch["operations"] == samples
        assert epoch["verified_bytes"] == result["dataset"]["bytes"]
        assert epoch["compute_seconds"] == pytest.approx(compute_s, rel=1e-3)
        assert epoch["utilisation"] == pytest.approx(compute_s / 2 / epoch["seconds"], rel=1e-3)
        assert epoch["utilisation"] <= 1
    assert result["accelerators_fed"] == pytest.approx(compute_s / flat_out["seconds"], rel=1e-3)
    assert "approximates MLPerf" in result["notes"][0]


def test_a_short_step_is_shown_in_milliseconds(warmfs, directory):
    shown = warmfs.fsbench("epochs", fill(directory), "--preset=cosmoflow", "--shrink=100").stdout
    assert "step 0.035 ms" in shown


def test_an_interrupt_ends_a_long_step(warmfs, directory):
    process = start(warmfs, "epochs", fill(directory), "--batch=1", "--threads=1", "--step-time=1h")
    await_measuring(process)
    process.send_signal(signal.SIGINT)
    result = finish(process, -signal.SIGINT)
    assert not result["phases"][0]["complete"] and result["accelerators_fed"] is None
    assert "another workload" in " ".join(result["notes"])


def each(result, key):
    return [node[key] for node in result["phases"][0]["nodes"]]


def test_nodes_read_their_own_files_or_the_others(warmfs, agents):
    folder = warmfs.new_folder()
    for _ in range(3):
        agents.add(folder)
    agents.run("write", folder / "set", "--files=2", "--size=1000", "--repeat=2")
    assert len(files_in(folder)) == 6
    for scope, files in [("own", 2), ("others", 4), ("all", 6)]:
        result = agents.run("read", folder / "set", "--scope", scope, "--verify")
        assert each(result, "verified_bytes") == [files * 1000] * 3

    next(folder.glob("set/fsbench-1-0000/*")).write_bytes(bytes(1000))
    for scope, errors in [("own", [0, 1, 0]), ("others", [1, 0, 1])]:
        result = agents.run("read", folder / "set", "--scope", scope, "--verify", status=1)
        assert each(result, "mismatches") == errors

    shutil.rmtree(folder / "set/fsbench-1-0000")
    assert "Only 2 of the 3 nodes" in agents.run("read", folder / "set", "--verify")["notes"][0]
    next(folder.glob("set/fsbench-2-0000/*")).unlink()
    result = agents.run("read", folder / "set", "--scope=others", "--verify", status=1)
    assert each(result, "mismatches") == [1, 1, 0]


def test_nodes_share_out_other_files_and_follow_no_link_out(warmfs, agents):
    folder, outside = warmfs.new_folder(), warmfs.new_folder() / "file"
    for number in range(4):
        (folder / str(number)).write_bytes(bytes(1 << number))
    outside.write_bytes(bytes(1000))
    (folder / "out").symlink_to(outside)
    (folder / "within").symlink_to("3")
    for _ in range(2):
        agents.add(folder)
    result = agents.run("read", folder, "--scope=own", "--verify")
    assert each(result, "bytes") == [1 + 4, 2 + 8]
    assert [note.split(": ")[1] for note in result["notes"] if "Links" in note] == ["1.", "1."]
    result = agents.run("epochs", folder, "--step-time=1ms")
    assert [(phase["operations"], phase["bytes"]) for phase in result["phases"]] == [(4, 15)] * 4


def test_nodes_count_a_shared_worker_once(warmfs, agents, directory, mount_through):
    fill(directory)
    mount = mount_through("tcp", directory)
    for _ in range(2):
        agents.add(mount.path)
    result = agents.run("read", mount.path, "--scope=own")
    assert result["phases"][0]["origin_bytes"] == pytest.approx(TOTAL, abs=2)
    for agent in agents.all:
        agent.stop()


def test_one_node_that_cannot_write_undoes_them_all(warmfs, agents):
    folder = warmfs.new_folder()
    agents.add(folder)
    agents.add(folder, under=["prlimit", "--fsize=100000"])
    agents.run("write", folder / "set", "--files=2", "--size=200K", status=1)
    assert os.listdir(folder) == []


def test_an_interrupt_undoes_every_node(warmfs, agents):
    folder = warmfs.new_folder()
    for _ in range(2):
        agents.add(folder)
    process = agents.start("write", folder / "set", "--size=1G", "--block-size=1", "--threads=1")
    agents.await_measuring()
    process.send_signal(signal.SIGINT)
    assert finish(process, -signal.SIGINT)["interrupted"]
    assert os.listdir(folder) == []


@pytest.mark.parametrize("args, status, words", [
    (["read"], 2, "one DIR"), (["read", "missing"], 1, "No such file"),
    (["read", "EMPTY"], 1, "no files"), (["epochs", "EMPTY"], 1, "fsbench write"),
    (["read", "EMPTY", "--direct", "--block-size=1000"], 2, "multiple of 4K"),
    (["write", "missing/too"], 1, "No such file"), (["write", "EMPTY", "--files=0"], 2, "files"),
    (["write", "EMPTY", "--shrink=2"], 2, "--preset"),
    (["write", "EMPTY", "--dirs=1000000", "--files=1000000"], 2, "at most"),
    (["epochs", "EMPTY", "--step-time=0"], 2, "--step-time"),
    (["epochs", "EMPTY", "--accelerators=1000"], 2, "at most")])
def test_mistakes(warmfs, args, status, words):
    args = [warmfs.new_folder() if arg == "EMPTY" else arg for arg in args]
    assert words in warmfs.refused(*args, status=status, program="fsbench")
