"""What an heir, or a worker that comes back, knows of names: with no origin, and after damage."""

import errno
import mmap
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import pytest

from arenas import Service
from clusters import await_fills
from data import drop_page_cache, errno_of, fill, pattern, scramble
from harness import available
from killing import Ambush
from origins import WebFolder, write_sources
from servers import wait_until
from web_servers import Nginx

FILES = {f"d{number % 3}/{number}": pattern(number, 20000) for number in range(12)}
SMALL = ["--cache-size", "64M"]


@pytest.fixture
def own_nginx(warmfs, running):
    """One that the test may stop."""
    return running(available(Nginx, warmfs.new_folder()))


def web_source(nginx, has_manifest):
    """A manifest that gives only sizes leaves it to the worker to issue versions."""
    origin = WebFolder(nginx, nginx.html_url)
    fill(origin, FILES)
    if has_manifest:
        origin.put("list.csv", "".join(f"{name},{len(data)}\n"
                                       for name, data in FILES.items()).encode())
        origin.flags = ("--manifest", f"{origin.url}list.csv")
    return origin


def read_all(folder, names=FILES):
    return {name: (folder / name).read_bytes() for name in names}


def inodes(folder):
    return {path: path.stat().st_ino for path in folder.rglob("*")}


def test_an_heir_has_the_same_inodes_and_sources_after_reloads(warmfs, new_origin):
    gone, kept, added = (new_origin("directory") for _ in range(3))
    for origin, data in [(gone, b"gone"), (kept, b"kept"), (added, b"added")]:
        origin.put("file", data)
    file = warmfs.folder / "sources.ini"
    write_sources(file, a=gone, b=kept)
    mount = warmfs.mount("--sources", file, *SMALL)
    with open(mount / "a/file", "rb") as removed:
        write_sources(file, a=added, b=kept)
        warmfs.run("reload", mount.path)
        before = inodes(mount.path)

        for replace in [mount.crash, mount.restart]:
            replace()
            assert inodes(mount.path) == before
            drop_page_cache(mount.path)
            assert read_all(mount.path, ["a/file", "b/file"]) == {"a/file": b"added",
                                                                  "b/file": b"kept"}
        assert errno_of(removed.read) == errno.EACCES

    write_sources(file, b=kept, c=gone)
    warmfs.run("reload", mount.path)
    mount.crash()
    assert sorted(os.listdir(mount.path)) == ["b", "c"]
    assert (mount / "c/file").read_bytes() == b"gone"


def test_a_reload_that_is_killed_at_any_step_leaves_the_old_sources_or_the_new(warmfs, new_origin):
    origins = {data: new_origin("directory") for data in [b"first", b"second", b"third"]}
    for data, origin in origins.items():
        origin.put("file", data)
    file = warmfs.folder / "sources.ini"

    def write(tree):
        write_sources(file, **{name: origins[data] for name, data in tree.items()})

    def shown():
        return {name: (mount / name / "file").read_bytes() for name in os.listdir(mount.path)}

    write({"replaced": b"first"})
    mount = warmfs.mount("--sources", file, *SMALL)
    log = Path(mount.counters()["mounts"][0]["state_dir"], "log")
    for step in count(1):
        old = {"replaced": b"first", f"removed{step}": b"second"}
        new = {"replaced": b"third", f"added{step}": b"second"}
        write(old)
        warmfs.run("reload", mount.path)
        assert shown() == old
        write(new)
        reloads = log.read_text().count("reloaded")
        with Ambush(mount, step) as ambush:
            os.kill(mount.pid, signal.SIGHUP)
            wait_until(lambda: ambush.victim or log.read_text().count("reloaded") > reloads,
                       "the reload to end")
        now = shown()
        assert now in [old, new]
        assert not any((mount / name / "file").exists() for name in (old | new).keys() - now)
        if not ambush.victim:
            break
        mount.crash()  # or the next reload would wait for those absences to expire
    assert step > 4 and now == new


@pytest.mark.parametrize("has_manifest", [False, True], ids=["index", "manifest"])
def test_an_heir_serves_what_is_cached_and_opens_its_origin_when_it_can(warmfs, own_nginx,
                                                                        has_manifest):
    origin = web_source(own_nginx, has_manifest)
    mount = warmfs.mount(*origin.source, *SMALL, "--direct-io", "--prefetch", "off")
    cold, *cached = FILES
    before = inodes(mount.path)
    read_all(mount.path, cached)
    await_fills(mount)

    own_nginx.stop()
    mount.crash()
    assert inodes(mount.path) == before
    assert read_all(mount.path, cached) == {name: FILES[name] for name in cached}
    with ThreadPoolExecutor() as pool:
        reading = pool.submit((mount / cold).read_bytes)
        wait_until(lambda: "serving only what is cached" in mount.log(), "a try to fail")
        own_nginx.start()
        assert reading.result() == FILES[cold]
    warmfs.run("refresh", mount.path)
    assert inodes(mount.path) == before


def test_an_heir_needs_no_worker_to_start(warmfs, directory, running):
    fill(directory, FILES)
    service = running(Service(warmfs, directory, *SMALL))
    mount = service.mount("tcp")
    before = inodes(mount.path)

    service.end()
    mount.crash()
    assert inodes(mount.path) == before
    service.start()
    assert read_all(mount.path) == FILES


@pytest.mark.parametrize("has_manifest", [False, True], ids=["index", "manifest"])
def test_a_worker_that_comes_back_serves_a_new_mount_without_the_origin(
        warmfs, own_nginx, arena_file, running, has_manifest):
    origin = web_source(own_nginx, has_manifest)
    service = running(Service(warmfs, origin, *SMALL, "--arena-file", arena_file))

    def read_through_a_new_mount(*flags):
        mount = warmfs.mount(origin.url, "--workers", service.address, "--origin-fallback", "off",
                             *flags)
        assert {path.name for path in inodes(mount.path)} >= {"d0", "11"}
        assert read_all(mount.path) == FILES
        await_fills(mount)
        fetched = mount.worker()["filled_bytes"]
        mount.unmount()
        return fetched

    assert read_through_a_new_mount() == sum(map(len, FILES.values()))
    own_nginx.stop()
    for how in [signal.SIGKILL, signal.SIGTERM]:
        service.end(how)
        service.start()
        assert read_through_a_new_mount() == 0
    warmfs.run("restart", service.address)
    assert read_through_a_new_mount() == 0

    service.end(signal.SIGTERM)
    own_nginx.start()
    assert "no such folder" in warmfs.run(
        "worker", "--source", f"{origin.url}other/", *SMALL, "--listen", service.address,
        "--arena-file", arena_file, check=False).stderr
    service.start()
    assert read_through_a_new_mount("--metadata-ttl", "1ms") == 0


def test_a_version_that_was_given_up_does_not_come_back_with_an_heir(warmfs, own_nginx):
    origin = web_source(own_nginx, has_manifest=True)
    mount = warmfs.mount(*origin.source, *SMALL, "--direct-io", "--metadata-ttl", "1ms")
    assert read_all(mount.path) == FILES
    changed = FILES | {"d0/0": pattern(99, 20000)}
    origin.put("d0/0", changed["d0/0"])
    warmfs.run("refresh", mount / "d0/0")
    assert read_all(mount.path) == changed
    await_fills(mount)

    mount.crash()
    assert read_all(mount.path) == changed
    assert mount.worker()["filled_bytes"] == 0


def cut_short(file):
    os.truncate(file, 2 * mmap.PAGESIZE)


def flip_every_size(file):
    size, other = (number.to_bytes(8, "little") for number in [20000, 20000 ^ 32])
    bytes_before = file.read_bytes()
    assert size in bytes_before
    with open(file, "r+b") as opened:
        opened.write(bytes_before.replace(size, other))


@pytest.mark.parametrize("damage", [scramble, cut_short, flip_every_size])
@pytest.mark.parametrize("is_met", [False, True], ids=["at the take-over", "while serving"])
def test_a_damaged_namespace_is_set_aside_and_paths_work_at_once(warmfs, directory, damage, is_met):
    fill(directory, FILES)
    state, file = warmfs.new_folder(), warmfs.folder / "sources.ini"
    write_sources(file, named=directory)
    source, top = (["--sources", file], "named") if is_met else ([directory.url], "")
    mount = warmfs.mount(*source, *SMALL, "--state-dir", state, "--metadata-ttl", "forever")
    before = inodes(mount.path)

    with open(mount / top / "d0/0", "rb", buffering=0) as old:
        damage(state / "namespace-1.mdb")
        if not is_met:
            os.kill(mount.pid, signal.SIGKILL)
        assert errno_of(old.read) == errno.ESTALE
        mount.await_heir()
        assert read_all(mount.path / top) == FILES
        after = inodes(mount.path)
        assert after.keys() == before.keys()
        assert not {ino >> 40 for ino in after.values()} & {ino >> 40 for ino in before.values()}
        assert errno_of(old.read) == errno.ESTALE

    mount.crash()
    assert inodes(mount.path) == after
    assert mount.log().count("set aside") == 1 and (state / "namespace-damaged.mdb").exists()


def test_a_worker_sets_a_damaged_namespace_aside_and_keeps_its_blocks(warmfs, directory, arena_file,
                                                                      running):
    fill(directory, FILES)
    state = warmfs.new_folder()
    service = running(Service(warmfs, directory, *SMALL, "--arena-file", arena_file,
                              "--state-dir", state))
    mount = service.mount("tcp")
    assert read_all(mount.path) == FILES
    service.end()
    flip_every_size(state / "worker/namespace-1.mdb")

    service.start()
    assert "set aside" in service.worker.log.read_text()
    assert read_all(service.mount("tcp").path) == FILES
