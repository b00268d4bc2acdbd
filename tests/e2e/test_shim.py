"""Under `warmfs run`, cached bytes come from the arena, and a program sees no other difference."""

import os
import signal
import subprocess
from array import array

import pytest

from arenas import FILES, Service, await_worker
from clusters import await_fills
from data import drop_page_cache, fill, pattern
from harness import BIN, BLOCK, KIB, MIB, NOBODY, skip_unavailable
from orders import blocks, cached
from processes import descriptors, frozen
from servers import wait_until
from shimmed import Shimmed
from watching import METRICS, meter

PROBE = BIN / "shim_probe"
OFFSETS = range(0, 2 * BLOCK + 24, 8)
COUNTED = {"file": array("Q", OFFSETS).tobytes(),
           "other": array("q", (~offset for offset in OFFSETS)).tobytes()}
FOREVER = ["--metadata-ttl", "forever"]


def loaded(warmfs, mount):
    warmfs.run("load", mount.path)
    await_fills(mount)
    return mount


@pytest.fixture
def shimmed(warmfs, running):
    return lambda mount: running(Shimmed(warmfs, mount.path))


def assert_bypasses_fuse(mount, job, files):
    """Which also shows that the page cache has not grown, since only a READ adds to it."""
    reads, before = mount.fuse()["reads"], mount.worker()
    assert {name: job.load(name) for name in files} == files
    after = mount.worker()
    assert mount.fuse()["reads"] == reads
    assert after["shim_bytes"] - before["shim_bytes"] == sum(map(len, files.values()))
    assert after["hits"] - before["hits"] == after["shim_hits"] - before["shim_hits"] >= len(files)


@pytest.mark.parametrize("transport", ["embedded", "shm"])
def test_cached_files_are_read_without_fuse(warmfs, directory, mount_through, shimmed, transport):
    fill(directory, FILES)
    mount = loaded(warmfs, mount_through(transport, directory, *FOREVER))
    assert_bypasses_fuse(mount, shimmed(mount), FILES)


def test_a_hit_needs_nothing_of_the_daemon_and_shows_in_the_metrics(warmfs, directory, shimmed):
    files = fill(directory, {"file": pattern(1, 5000)})
    mount = loaded(warmfs, warmfs.mount(directory.url, *FOREVER, *METRICS))
    job, scrape = shimmed(mount), meter(mount.log())
    assert_bypasses_fuse(mount, job, files)
    fd = job("os.open(top + 'file', os.O_RDONLY)")
    with frozen(mount.supervisor, mount.pid):
        assert job(f"os.pread({fd}, 100, 7)") == files["file"][7:107]
        assert job("len(open(top + 'file', 'rb').read())") == 5000
    assert scrape()("tier_bytes_total", tier="ram") == 10100


def test_each_awkward_reader_gets_what_it_gets_from_the_kernel(warmfs, directory):
    fill(directory, COUNTED)
    mount = loaded(warmfs, warmfs.mount(directory.url, *FOREVER))
    files = [mount / name for name in COUNTED]
    for scene in ["every_form", "reused_number", "crowd", "cancelled", "refusals",
                  "shared_position"]:
        warmfs.execute(PROBE, scene, *(os.path.join(directory.url, name) for name in COUNTED))
        hits = mount.worker()["shim_hits"]
        warmfs.run("run", "--", PROBE, scene, *files)
        assert mount.worker()["shim_hits"] > hits, scene
        assert mount.fuse()["reads"] == 0 or scene in ["refusals", "shared_position"], scene
    hits = mount.worker()["shim_hits"]
    warmfs.run("run", "--", PROBE, "few_descriptors", *files)
    assert mount.worker()["shim_hits"] == hits


def test_a_crowd_shares_a_position_through_misses_too(warmfs, directory):
    fill(directory, COUNTED)
    mount = warmfs.mount(directory.url, "--prefetch", "off")
    with open(mount / "file", "rb", buffering=0) as file:
        os.pread(file.fileno(), 1, 2 * BLOCK)
    await_fills(mount)
    warmfs.run("run", "--", PROBE, "crowd", mount / "file")
    assert mount.worker()["shim_hits"] > 0


@pytest.mark.parametrize("event", ["eviction", "crash", "reader's death"])
def test_a_copy_that_is_overtaken_is_read_again_and_holds_nothing(warmfs, directory, running,
                                                                  event):
    others = blocks("others", 4)
    fill(directory, {"file": COUNTED["file"][:BLOCK]} | others)
    mount = warmfs.mount(directory.url, "--cache-size", "12M", "--eviction", "lru", *FOREVER)
    warmfs.run("load", mount / "file")
    await_fills(mount)
    reader = running(subprocess.Popen(
        [warmfs.bin / "warmfs", "run", "--", PROBE, "interrupted_copy", mount / "file"],
        env=warmfs.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
    assert reader.stdout.readline() == b"copying\n"

    if event == "crash":
        mount.crash()
    elif event == "reader's death":
        reader.kill()
    for name, data in 2 * [*others.items()]:
        with open(mount / name, "rb") as file:
            assert file.read() == data
            await_fills(mount)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    assert cached(warmfs, mount / "file") == 0
    reader.communicate(b"\n")
    assert reader.returncode == (-signal.SIGKILL if event == "reader's death" else 0)


def test_eviction_spares_what_the_shim_has_read(warmfs, directory, shimmed):
    files = fill(directory, {name: pattern(ord(name), BLOCK) for name in "abcd"})
    mount = warmfs.mount(directory.url, "--cache-size", "12M", "--eviction", "lru", *FOREVER)
    for name in "abc":
        (mount / name).read_bytes()
        await_fills(mount)
    assert_bypasses_fuse(mount, shimmed(mount), {"a": files["a"]})
    (mount / "d").read_bytes()
    await_fills(mount)
    assert [cached(warmfs, mount / name) for name in "abcd"] == [BLOCK, 0, BLOCK, BLOCK]


@pytest.mark.parametrize("reader", ["plain", "footer first", "skipping", "two on a descriptor"])
def test_a_cold_stream_gets_its_read_ahead(warmfs, directory, shimmed, reader):
    """The mount has to see the reads of blocks that have arrived, too."""
    size = 16 * BLOCK
    directory.put("file", b"")
    os.truncate(os.path.join(directory.url, "file"), size)
    mount = warmfs.mount(directory.url, "--cache-size", "512M", "--direct-io", *FOREVER)
    job = shimmed(mount)
    fd = job("os.open(top + 'file', os.O_RDONLY)")
    offsets = range(0, 3 * BLOCK, 132 * KIB if reader == "skipping" else 128 * KIB)
    if reader == "footer first":
        job(f"os.pread({fd}, 8, {size - 8})")
        wait_until(lambda: cached(warmfs, mount / "file") == BLOCK, "the last block")
    elif reader == "two on a descriptor":
        offsets = [start + offset for offset in offsets for start in [0, size - 3 * BLOCK]]
    job(f"[len(os.pread({fd}, {128 * KIB}, offset)) for offset in {offsets}]")
    wait_until(lambda: cached(warmfs, mount / "file") == size, "the read-ahead")


def test_a_mount_is_found_among_other_files_and_behind_a_link(warmfs, directory, shimmed):
    files = fill(directory, {"file": pattern(1, KIB)})
    mount = loaded(warmfs, warmfs.mount(directory.url, *FOREVER))
    job, link = shimmed(mount), warmfs.new_folder() / "link"
    link.symlink_to(directory.url)
    read_often = f"len({{load('{link}/file') for _ in range(200)}})"
    assert job(read_often) == 1
    assert_bypasses_fuse(mount, job, files)

    link.unlink()
    link.symlink_to(mount.path)
    assert job(read_often) == 1
    assert mount.worker()["shim_hits"] > 200 - 64


def test_a_mounts_folder_is_not_taken_for_one_of_many_others(warmfs, directory, shimmed):
    """The shim knows a folder by its spelling, and has only so many places to remember them in."""
    data = fill(directory, {"file": pattern(1, KIB)})["file"]
    mount = loaded(warmfs, warmfs.mount(directory.url, *FOREVER))
    names = [f"{number:b}".replace("0", "//").replace("1", "./") + "file" for number in range(2000)]
    job = shimmed(mount)
    job(f"len([load('{directory.url}' + name) for name in {names} for _ in range(8)])")
    assert_bypasses_fuse(mount, job, dict.fromkeys(names[:40], data))


def test_a_file_that_changes_at_the_origin_is_another_file(warmfs, directory, shimmed):
    directory.put("file", b"old")
    mount = loaded(warmfs, warmfs.mount(directory.url, *FOREVER))
    job = shimmed(mount)
    fd = job("os.open(top + 'file', os.O_RDONLY)")
    directory.put("file", b"new")
    warmfs.run("refresh", mount.path)
    assert_bypasses_fuse(loaded(warmfs, mount), job, {"file": b"new"})
    assert job(f"os.read({fd}, 9)") == b"old"


@pytest.mark.parametrize("crashes", [False, True])
def test_a_file_that_is_written_shows_its_new_bytes_at_once(warmfs, directory, mount_rw, shimmed,
                                                            crashes):
    """Neither its size nor its time gives the change away."""
    directory.put("file", b"one")
    mount = loaded(warmfs, mount_rw(directory, *FOREVER))
    job, before = shimmed(mount), (mount / "file").stat()
    assert_bypasses_fuse(mount, job, {"file": b"one"})
    fd = job("os.open(top + 'file', os.O_RDONLY)")
    if crashes:
        mount.crash()

    def assert_shows(data):
        os.utime(mount / "file", ns=(before.st_atime_ns, before.st_mtime_ns))
        assert job(f"os.pread({fd}, 9, 0)") == job.load("file") == data

    with open(mount / "file", "r+b", buffering=0) as file:
        file.write(b"two")
        assert_shows(b"two")
    assert_shows(b"two")
    wait_until(lambda: mount.writes()["open_files"] == 0, "the writer's release")
    assert_bypasses_fuse(loaded(warmfs, mount), job, {"file": b"two"})
    os.truncate(mount / "file", 1)
    os.truncate(mount / "file", 3)
    assert_shows(b"t\0\0")


def test_an_heir_serves_the_shims_of_its_predecessor(warmfs, directory, shimmed):
    fill(directory, FILES)
    mount = loaded(warmfs, warmfs.mount(directory.url, *FOREVER))
    job = shimmed(mount)
    for end in [mount.crash, mount.restart]:
        assert_bypasses_fuse(mount, job, FILES)
        end()
        await_worker(mount, unchecked_blocks=0)
    assert_bypasses_fuse(mount, job, FILES)


def test_a_read_through_fuse_lists_a_file_again_also_in_an_heir(warmfs, directory, shimmed):
    files = fill(directory, {"file": pattern(1, 5000)})
    mount = loaded(warmfs, warmfs.mount(directory.url, *FOREVER))
    job = shimmed(mount)
    for between in [lambda: None, mount.restart]:
        assert_bypasses_fuse(mount, job, files)
        between()
        await_worker(mount, unchecked_blocks=0)
        drop_page_cache(mount.path)
        with open(descriptors(mount.pid, "warmfs-keys")[0], "r+b") as table:
            os.pwrite(table.fileno(), bytes(4 * KIB), 128)  # see client/shim/contract.h
        reads = mount.fuse()["reads"]
        assert job.load("file") == files["file"] and mount.fuse()["reads"] > reads
    assert_bypasses_fuse(mount, job, files)


def test_a_dead_workers_memory_is_let_go_for_the_next_ones(warmfs, directory, running, shimmed):
    files = fill(directory, {"file": pattern(1, MIB)})
    service = running(Service(warmfs, directory, "--cache-size", "16M"))
    mount = loaded(warmfs, service.mount("shm"))
    job = shimmed(mount)
    assert_bypasses_fuse(mount, job, files)
    (old,) = job.mapped()

    service.end()
    service.start()
    await_worker(mount, roster_seats=1)
    wait_until(lambda: job.load("file") == files["file"] and job.mapped() - {old}, "the new arena")
    assert old not in job.mapped()
    assert_bypasses_fuse(loaded(warmfs, mount), job, files)


def test_an_arena_file_is_not_shrunk_under_a_shim(warmfs, directory, arena_file, shimmed):
    files = fill(directory, {"file": pattern(1, MIB)})
    mount = loaded(warmfs, warmfs.mount(directory.url, "--arena-file", arena_file,
                                        "--cache-size", "16M"))
    job = shimmed(mount)
    assert_bypasses_fuse(mount, job, files)
    mount.unmount()

    files = fill(directory, {"file": pattern(2, MIB)})
    mount = loaded(warmfs, warmfs.mount(directory.url, "--arena-file", arena_file,
                                        "--cache-size", "8M", at=mount.path))
    assert str(arena_file.stat().st_ino) not in job.mapped()
    assert_bypasses_fuse(mount, job, files)
    assert job.mapped() == {str(arena_file.stat().st_ino)}


@pytest.mark.parametrize("transport, flags, under", [
    ("tcp", [], []), ("embedded", ["--verify"], []),
    ("embedded", ["--allow-other"], ["setpriv", f"--reuid={NOBODY}"])])
def test_where_it_may_not_help_reads_go_through_fuse(warmfs, directory, mount_through, transport,
                                                     flags, under):
    if under and os.geteuid() != 0:
        skip_unavailable("only root can be another user")
    directory.put("file", b"text")
    mount = loaded(warmfs, mount_through(transport, directory, *flags))
    shim = warmfs.new_folder() / "shim.so"
    shim.write_bytes((BIN.parent / "lib/warmfs/shim.so").read_bytes())
    result = warmfs.execute("env", f"LD_PRELOAD={shim}", "head", mount / "file", under=under)
    assert (result.stdout, result.stderr) == ("text", "")
    assert (mount.worker()["shim_hits"], mount.fuse()["reads"]) == (0, 1)


def test_it_needs_only_libc_and_neither_allocates_nor_starts_a_thread(warmfs):
    listing = warmfs.execute("readelf", "--wide", "--dynamic", "--dyn-syms",
                             BIN.parent / "lib/warmfs/shim.so").stdout.splitlines()
    assert {line.split()[-1] for line in listing if "(NEEDED)" in line and "ld-linux" not in line
            } == {"[libc.so.6]"}
    used = {line.split()[7].split("@")[0] for line in listing if " GLOBAL DEFAULT  UND " in line}
    assert "memcpy" in used
    assert not [name for name in used - {"pthread_testcancel"}
                if any(word in name for word in ["alloc", "pthread", "print", "clone", "sig"])]
