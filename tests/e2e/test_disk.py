"""The disk tier, through real mounts on real filesystems."""

import os
import random
import stat
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from data import drop_page_cache, fill, in_parallel, pattern, scramble
from harness import BLOCK, KIB, MIB
from odd_server import OddServer
from servers import wait_until

LITTLE_RAM = ["--cache-size", "16M"]
CHANCE = random.Random(1)


def dataset(large=2, small=100, prefix=""):
    """Sizes that are no multiple of anything, so that blocks lie unaligned in RAM."""
    sizes = {f"large/{n}": 2 * BLOCK + 1000 * n + 1 for n in range(large)}
    sizes |= {f"small/{n}": 16 * KIB + 937 * (n % 100) for n in range(small)}
    return {prefix + name: pattern(prefix + name, size) for name, size in sizes.items()}


def size_of(files):
    return sum(map(len, files.values()))


def check(mount, files):
    drop_page_cache(mount.path)
    names = CHANCE.sample(sorted(files), len(files))
    same = in_parallel(lambda name: (mount / name).read_bytes() == files[name], names, threads=4)
    assert all(same), [name for name, is_same in zip(names, same) if not is_same]


def settled(mount):
    """The worker's counters, once nothing is on its way to the disk."""
    def counters():
        worker = mount.worker()
        return worker["filling_blocks"] == 0 and worker

    return wait_until(counters, "the writes to end")


def fetched(mount, files):
    """Reads them all, and returns how many bytes of that came from the origin."""
    before = settled(mount)["origin_bytes"]
    check(mount, files)
    return settled(mount)["origin_bytes"] - before


def store(warmfs, mount, files):
    """As fetched(), and they are then on the disk. It skips a write that has waited for 2 s."""
    began = time.monotonic()
    origin_bytes = fetched(mount, files)
    if time.monotonic() - began >= 2 and mount.worker()["disk_skipped_writes"]:
        warmfs.run("load", mount.path)
    return origin_bytes


def kill(warmfs, mount):
    mount.kill()
    warmfs.run("unmount", mount.path)


def flags_for(*folders, size="128M"):
    return [word for folder in folders for word in ["--disk-cache", folder]] + [
        "--disk-cache-size", size]


def test_what_does_not_fit_in_ram_is_read_from_the_disk(warmfs, web_folder, transport):
    files = fill(web_folder, dataset(large=4))
    flags = [*LITTLE_RAM, *flags_for(warmfs.new_folder())]
    if transport == "embedded":
        mount = warmfs.mount(web_folder.url, *flags)
    else:
        worker = warmfs.worker("--source", web_folder.url, *flags)
        mount = warmfs.mount(web_folder.url, "--workers", worker.address, "--transport", transport)

    assert store(warmfs, mount, files) == size_of(files)
    assert fetched(mount, files) == 0
    worker = settled(mount)
    assert worker["disk_read_bytes"] >= size_of(files) - 16 * MIB
    assert worker["disk_written_bytes"] == size_of(files)
    assert (worker["disk_capacity_bytes"], worker["disk_errors"]) == (128 * MIB, 0)


@pytest.mark.parametrize("kind,end", [("s3", "unmount"), ("html", "kill")])
def test_it_is_warm_after_a_restart_or_a_crash(warmfs, new_origin, kind, end):
    origin = new_origin(kind)
    files = fill(origin, dataset())
    flags = [*origin.source, *LITTLE_RAM, *flags_for(warmfs.new_folder())]
    mount = warmfs.mount(*flags, env=origin.env)
    if end == "kill":
        store(warmfs, mount, files)
        kill(warmfs, mount)
    else:
        check(mount, files)
        warmfs.run("unmount", mount.path)  # the next one waits for what this one still writes

    changed = fill(origin, {"small/0": pattern("new", len(files["small/0"]))})
    mount = warmfs.mount(*flags, env=origin.env)
    assert fetched(mount, files | changed) == size_of(changed)
    assert settled(mount)["disk_written_bytes"] == size_of(changed)


def test_crashes_amid_writes_give_no_wrong_byte_and_no_damage(warmfs, web_folder):
    files = fill(web_folder, dataset(large=6))
    flags = [web_folder.url, *LITTLE_RAM, *flags_for(warmfs.new_folder())]
    for _ in range(3):
        mount = warmfs.mount(*flags)
        with subprocess.Popen(["cat", *(mount / name for name in files)], stdout=subprocess.PIPE,
                              stderr=subprocess.DEVNULL) as reader:
            reader.stdout.read(BLOCK)
            wait_until(lambda: mount.worker()["disk_blocks"] > 0, "a block to be written")
            reader.stdout.read(CHANCE.randrange(5 * BLOCK))
            mount.kill()
            reader.kill()
        warmfs.run("unmount", mount.path)

    mount = warmfs.mount(*flags)
    assert fetched(mount, files) < size_of(files)
    assert mount.worker()["disk_errors"] == 0


def test_shuffled_epochs_do_not_rewrite_it_yet_a_new_dataset_takes_over(warmfs, web_folder):
    old, new = (fill(web_folder, {f"{name}/{n}": pattern(f"{name}{n}", 256 * KIB)
                                  for n in range(256)}) for name in ["old", "new"])
    mount = warmfs.mount(web_folder.url, "--cache-size", "4M", "--prefetch", "off",
                         *flags_for(warmfs.new_folder(), size="32M"))
    check(mount, old)
    written = settled(mount)["disk_written_bytes"]
    assert written >= 32 * MIB
    assert sum(fetched(mount, old) for _ in range(3)) <= (3 * 32 + 16) * MIB
    assert settled(mount)["disk_written_bytes"] - written <= 16 * MIB  # one segment
    assert any(fetched(mount, new) <= 34 * MIB for _ in range(10))


def test_what_is_on_the_disk_is_read_while_the_origin_stalls(warmfs, running):
    files = dataset(large=3, small=10)
    stalled = {f"stalled-{n}": pattern(n, BLOCK) for n in range(3)}
    server = running(OddServer({name.replace("/", "-"): data
                                for name, data in (files | stalled).items()}))
    mount = warmfs.mount(server.url, *LITTLE_RAM, "--prefetch", "off",
                         *flags_for(warmfs.new_folder()))
    files = {name.replace("/", "-"): data for name, data in files.items()}
    store(warmfs, mount, files)
    before = settled(mount)["disk_read_bytes"]

    flowing = threading.Event()
    server.intercept = lambda request: request.command == "GET" and not flowing.wait()
    with ThreadPoolExecutor(len(stalled)) as pool:
        try:
            reads = [pool.submit((mount / name).read_bytes) for name in stalled]
            wait_until(lambda: mount.worker()["filling_blocks"] == 2, "half of the RAM to be held")
            check(mount, files)
            assert mount.worker()["disk_read_bytes"] > before
            assert not any(read.done() for read in reads)
        finally:
            flowing.set()
        assert [read.result() for read in reads] == list(stalled.values())


def test_load_and_free_outlast_a_crash(warmfs, web_folder):
    kept, freed = dataset(small=20, prefix="kept/"), dataset(large=1, small=20, prefix="freed/")
    fill(web_folder, kept | freed)
    flags = [web_folder.url, *LITTLE_RAM, *flags_for(warmfs.new_folder())]
    mount = warmfs.mount(*flags)
    warmfs.run("load", mount.path)
    warmfs.run("free", mount / "freed")
    kill(warmfs, mount)

    mount = warmfs.mount(*flags, "--prefetch", "off")
    warmfs.run("pin", mount / "kept")
    worker = settled(mount)
    assert (worker["origin_bytes"], worker["disk_written_bytes"]) == (0, 0)
    assert 0 < worker["disk_read_bytes"] <= 16 * MIB  # only into free RAM
    assert (fetched(mount, kept), fetched(mount, freed)) == (0, size_of(freed))


def flip_bytes(path):
    with open(path, "r+b") as file:
        for offset in range(5, path.stat().st_size, MIB):
            byte = os.pread(file.fileno(), 1, offset)
            os.pwrite(file.fileno(), bytes([byte[0] ^ 1]), offset)


def cut_short(path):
    os.truncate(path, min(path.stat().st_size // 2, 5 * MIB + 1))


@pytest.mark.parametrize("name,harm,is_running", [
    ("data-0", flip_bytes, True), ("data-0", cut_short, True), ("data-0", os.unlink, False),
    ("contents", scramble, False), ("label", scramble, False)])
def test_damage_is_a_miss_and_a_warning_and_heals(warmfs, web_folder, name, harm, is_running):
    files = fill(web_folder, dataset(small=30))
    folder = warmfs.new_folder()
    flags = [web_folder.url, *LITTLE_RAM, *flags_for(folder)]
    mount = warmfs.mount(*flags)
    store(warmfs, mount, files)
    mount.unmount()

    if not is_running:
        harm(folder / "warmfs-disk" / name)
    mount = warmfs.mount(*flags)
    if is_running:
        harm(folder / "warmfs-disk" / name)
    assert store(warmfs, mount, files) > 0
    warnings = [line for line in mount.log().splitlines()
                if " warn: " in line and "no direct I/O" not in line]
    assert len(warnings) == 1 and str(folder) in warnings[0], warnings
    mount.unmount()
    assert fetched(warmfs.mount(*flags), files) == 0


def test_a_full_filesystem_keeps_what_fits(warmfs, web_folder, filesystem):
    files = fill(web_folder, dataset(large=6, small=10))
    flags = [web_folder.url, *LITTLE_RAM, *flags_for(filesystem("tmpfs", 40))]
    mount = warmfs.mount(*flags)
    check(mount, files)
    worker = settled(mount)
    assert "its filesystem is full" in mount.log()
    assert worker["disk_capacity_bytes"] == 32 * MIB
    assert worker["disk_used_bytes"] >= 24 * MIB


def test_room_that_the_filesystem_lacks_is_not_promised(warmfs, web_folder, filesystem):
    fill(web_folder, dataset(large=2, small=0) | dataset(large=0, small=1, prefix="few/"))
    mount = warmfs.mount(web_folder.url, *LITTLE_RAM, *flags_for(filesystem("tmpfs", 8)))
    assert "has room for only 0 B of its 128.0 MiB" in mount.log()
    assert "does not fit" in warmfs.run("pin", mount.path, check=False).stderr
    assert mount.worker()["origin_bytes"] == 0
    warmfs.run("pin", mount / "few")  # in RAM


def test_a_filesystem_that_is_dead_from_the_start_is_left_out(warmfs, web_folder):
    files = fill(web_folder, dataset(large=1, small=1))
    dead = warmfs.mount(web_folder.url)
    dead.kill()
    mount = warmfs.mount(web_folder.url, *flags_for(dead / "cache", warmfs.new_folder()))
    warmfs.run("unmount", dead.path)
    check(mount, files)
    assert "not connected; it is left out" in mount.log()
    assert settled(mount)["disk_written_bytes"] == size_of(files)


def test_a_filesystem_that_is_full_from_the_start_is_left_out(warmfs, web_folder, filesystem):
    files = fill(web_folder, dataset(large=1, small=10))
    full = filesystem("tmpfs", 1)
    (full / "ballast").write_bytes(bytes(MIB))
    mount = warmfs.mount(web_folder.url, *flags_for(full, warmfs.new_folder()))
    check(mount, files)
    assert "No space left on device; it is left out" in mount.log()
    worker = settled(mount)
    assert (worker["disk_failed_folders"], worker["disk_written_bytes"]) == (1, size_of(files))


def test_a_filesystem_without_direct_io_works(warmfs, web_folder, filesystem):
    files = fill(web_folder, dataset(large=1, small=10))
    flags = [web_folder.url, *flags_for(filesystem("ramfs", 64))]
    mount = warmfs.mount(*flags)
    check(mount, files)
    assert "no direct I/O" in mount.log()
    mount.unmount()
    assert fetched(warmfs.mount(*flags), files) == 0


def test_a_filesystem_that_dies_fails_no_read(warmfs, web_folder, filesystem):
    files = fill(web_folder, dataset(small=20))
    folder = filesystem("ext4", 128)
    flags = [web_folder.url, *LITTLE_RAM, *flags_for(folder, size="64M")]
    mount = warmfs.mount(*flags)
    check(mount, files)
    mount.unmount()

    mount = warmfs.mount(*flags)
    shut_down = "import fcntl, os, sys; fcntl.ioctl(os.open(sys.argv[1], 0), 0x8004587d, bytes(4))"
    warmfs.execute("/usr/bin/python3", "-c", shut_down, folder)  # EXT4_IOC_SHUTDOWN
    assert fetched(mount, files) >= size_of(files)
    assert "Input/output error" in mount.log()
    assert mount.worker()["disk_failed_folders"] == 1


def test_folders_may_change_their_order_and_number(warmfs, web_folder):
    files = fill(web_folder, dataset(large=3))
    first, second = warmfs.new_folder(), warmfs.new_folder()
    (first / "notes").write_text("the user's")

    def fetched_with(*folders):
        mount = warmfs.mount(web_folder.url, *flags_for(*folders, size=f"{64 * len(folders)}M"))
        origin_bytes = fetched(mount, files)
        mount.unmount()
        return origin_bytes

    assert fetched_with(first, second.name) == size_of(files)  # one is relative
    assert fetched_with(second, first) == 0
    assert size_of(files) / 4 < fetched_with(first) < size_of(files) * 3 / 4
    assert fetched_with(first, second) == 0
    assert (first / "notes").read_text() == "the user's"
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in second.rglob("*")}
    assert modes == {"warmfs-disk": 0o700, "label": 0o600, "contents": 0o600, "data-0": 0o600}


def test_the_default_size_is_half_of_what_is_free(warmfs, directory, filesystem):
    directory.put("file", pattern(1, 5 * BLOCK))
    point = filesystem("tmpfs", 260)
    folders = [point / "a", point / "b"]
    for folder in folders:
        folder.mkdir()
    for _ in range(2):  # what it holds itself counts as free
        mount = warmfs.mount(directory.url, *flags_for(*folders)[:-2])
        assert mount.worker()["disk_capacity_bytes"] == 128 * MIB
        (mount / "file").read_bytes()
        mount.unmount()


def test_a_folder_that_cannot_work_is_refused(warmfs, directory, filesystem):
    point, folder = warmfs.new_folder(), warmfs.new_folder()

    def refusal(*flags, status=1):
        return warmfs.refused("mount", directory.url, point, *flags, status=status)

    assert "missing: No such file" in refusal("--disk-cache", folder / "missing")
    (folder / "file").touch()
    assert "Not a directory" in refusal("--disk-cache", folder / "file")
    assert "given twice" in refusal("--disk-cache", folder, "--disk-cache", f"{folder}/.")
    assert "at least 16.0 MiB" in refusal(*flags_for(folder, size="1M"), status=2)
    assert "1% to 100%" in refusal(*flags_for(folder, size="120%"), status=2)
    assert "needs --disk-cache" in refusal("--disk-cache-size", "1G", status=2)
    assert "is for a worker" in refusal(*flags_for(folder), "--workers", "127.0.0.1:1", status=2)

    warmfs.worker("--source", directory.url, *flags_for(folder))
    assert "another worker is using it" in refusal(*flags_for(folder))
    read_only = filesystem("tmpfs", 1)
    warmfs.execute("mount", "-o", "remount,ro", read_only)
    assert "Read-only file system" in refusal(*flags_for(read_only))
