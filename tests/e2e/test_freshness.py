"""What readers see when the origin changes, fails or refuses."""

import errno
import os
import shutil
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from data import contents, drop_page_cache, errno_of, fill, pattern
from harness import BLOCK
from odd_server import OddServer
from orders import cached
from relays import Relay, relayed
from servers import wait_until

either_worker = pytest.mark.parametrize("transport", ["embedded", "shm"])
KERNEL_TICKS_S = 0.02
RENEWED_TTL = "16s"  # whose last quarter outlasts a stall


@pytest.fixture
def relay_for(running):
    def start(origin):
        relay = running(Relay(origin.flags[1] if origin.flags else origin.url))
        return relay, relayed(origin, relay)

    return start


@either_worker
@pytest.mark.parametrize("kind", ["s3", "html", "json", "apache", "python", "directory"])
def test_an_open_after_the_ttl_sees_a_change(mount_through, new_origin, transport, kind):
    origin = new_origin(kind)
    fill(origin, {"d/same": b"same", "d/changed": b"old", "d/gone": b"old"})
    mount = mount_through(transport, origin, "--metadata-ttl", "1s")
    contents(mount)
    inodes = [(mount / name).stat().st_ino for name in ["d", "d/same"]]
    fetched = mount.worker()["origin_bytes"]
    origin.put("d/changed", b"new", age_s=0)
    origin.delete("d/gone")
    time.sleep(1 + KERNEL_TICKS_S)
    assert contents(mount) == {"d/same": b"same", "d/changed": b"new"}
    assert not (mount / "d/gone").exists()
    assert [(mount / name).stat().st_ino for name in ["d", "d/same"]] == inodes
    assert {entry.name: entry.inode() for entry in os.scandir(mount / "d")}["same"] == inodes[1]
    assert mount.worker()["origin_bytes"] == fetched + 3


def test_a_new_file_is_found_by_name_within_seconds(mount_through, transport, origin):
    origin.put("d/old", b"")
    mount = mount_through(transport, origin, "--metadata-ttl", "forever")
    assert os.listdir(mount / "d") == ["old"] and not (mount / "d/new").exists()
    origin.put("d/new", b"new")
    time.sleep(1 + KERNEL_TICKS_S)
    assert (mount / "d/new").read_bytes() == b"new"


@pytest.mark.parametrize("listed", [True, False])
def test_refresh_is_immediate_and_keeps_what_is_unchanged(
        warmfs, mount_through, transport, origin, listed):
    files = fill(origin, {"a/same": b"same", "a/b/changed": b"old", "a/gone": b"old", "c": b"old"})
    mount = mount_through(transport, origin, "--metadata-ttl", "forever")
    assert not listed or contents(mount) == files
    assert {name: (mount / name).read_bytes() for name in files} == files
    fill(origin, {"a/b/changed": b"new", "c": b"new"})
    origin.delete("a/gone")
    fetched = mount.worker()["origin_bytes"]
    assert not (mount / "a/added").exists()
    origin.put("a/added", b"new")

    with open(mount / "a/b/changed", "rb", buffering=0) as old:
        warmfs.run("refresh", mount / "a")
        assert (mount / "a/b/changed").read_bytes() == (mount / "a/added").read_bytes() == b"new"
        assert (old.read(10), old.read(10)) == (b"old", b"")
    assert not (mount / "a/gone").exists()
    assert sorted(os.listdir(mount / "a")) == ["added", "b", "same"]
    assert ((mount / "a/same").read_bytes(), (mount / "c").read_bytes()) == (b"same", b"old")
    assert mount.worker()["origin_bytes"] == fetched + 6
    warmfs.run("refresh", mount / "c")
    assert (mount / "c").read_bytes() == b"new"


def test_refresh_reaches_past_a_shared_worker_and_says_what_it_cannot_do(warmfs, bucket, relay_for):
    fill(bucket, {"d/file": b"old", "e/file": b"old"})
    relay, origin = relay_for(bucket)
    worker = warmfs.worker("--source", *origin.source, env=origin.env)
    first, second = (warmfs.mount(*origin.source, "--workers", worker.address) for _ in range(2))
    contents(first)
    assert (second / "e/file").read_bytes() == b"old"
    bucket.put("d/file", b"newer")
    bucket.delete("e/file")
    warmfs.run("refresh", second.path)
    assert contents(second) == {"d/file": b"newer"} and not (second / "e").exists()
    assert "No such file" in warmfs.refused("refresh", second / "none")
    relay.refused_share, relay.refusal = 1, 501
    assert "HTTP 501" in warmfs.refused("refresh", second.path)


@either_worker
@pytest.mark.parametrize("kind", ["s3", "html", "json", "apache"])
def test_revalidating_costs_a_listing(mount_through, new_origin, relay_for, transport, kind):
    origin = new_origin(kind)
    fill(origin, {f"{number:03}": b"data" for number in range(100)})
    relay, through = relay_for(origin)
    mount = mount_through(transport, through, "--metadata-ttl", "500ms")
    os.listdir(mount.path)
    time.sleep(0.5 + KERNEL_TICKS_S)
    relay.requests.clear()
    began = time.monotonic()
    assert len(os.listdir(mount.path)) == 100
    probes = 4 * int(time.monotonic() - began)  # of a listing that takes over a second
    assert 1 <= len(relay.requests) <= 1 + probes


@either_worker
def test_names_in_use_are_renewed_without_a_reader_waiting(
        mount_through, bucket, relay_for, transport):
    files = fill(bucket, {f"d/{number}": b"data" for number in range(50)})
    relay, origin = relay_for(bucket)
    mount = mount_through(transport, origin, "--metadata-ttl", RENEWED_TTL)
    assert contents(mount) == files
    relay.requests.clear()
    relay.open.clear()

    def read_all():
        return {name: (mount / name).read_bytes() for name in files} == files

    def has_asked_for_a_listing():
        return read_all() and any("max-keys=1000" in request for request in relay.requests)

    wait_until(has_asked_for_a_listing, "the listing")
    assert read_all()
    assert sum(request.startswith(f"HEAD /{bucket.name}/d/") for request in relay.requests) <= 3


def test_a_lone_name_in_use_is_renewed_too(mount_through, web_folder, relay_for):
    web_folder.put("file", b"data")
    relay, origin = relay_for(web_folder)
    mount = mount_through("embedded", origin, "--metadata-ttl", RENEWED_TTL)
    (mount / "file").read_bytes()
    relay.requests.clear()
    relay.open.clear()
    wait_until(lambda: (mount / "file").read_bytes() and relay.requests, "the renewal")
    assert "past their TTL" not in mount.log()


@either_worker
@pytest.mark.parametrize("kind", ["s3", "html"])
def test_an_open_by_name_after_the_ttl_costs_little_and_sees_a_change(
        warmfs, mount_through, new_origin, relay_for, transport, kind):
    origin = new_origin(kind)
    files = fill(origin, {f"{number:03}": b"old" for number in range(100)})
    relay, through = relay_for(origin)
    mount = mount_through(transport, through, "--metadata-ttl", "6s")
    # No name is opened yet: a slow pass would leave misses behind, which count towards a listing.
    warmfs.run("load", mount.path)
    assert sorted(os.listdir(mount.path)) == list(files)
    files |= fill(origin, {"000": b"newer"})
    time.sleep(6 + KERNEL_TICKS_S)
    relay.requests.clear()
    assert (mount / "000").read_bytes() == b"newer"
    assert len(relay.requests) <= 3

    # Names are asked about by themselves for as long as the listing takes, so it is waited for.
    assert all((mount / name).read_bytes() == files[name] for name in list(files)[:5])
    wait_until(lambda: any("max-keys=1000" in request or request.endswith("/")
                           for request in relay.requests), "the listing to begin")
    cached(warmfs, mount.path)
    assert {name: (mount / name).read_bytes() for name in files} == files
    assert len(relay.requests) < 60


@either_worker
@pytest.mark.parametrize("fault", [503, 501, "silence"])
def test_what_is_cached_outlasts_an_outage(mount_through, bucket, relay_for, transport, fault):
    files = fill(bucket, {f"d/{number}/file": pattern(number, 1000) for number in range(20)})
    relay, origin = relay_for(bucket)
    mount = mount_through(transport, origin, "--metadata-ttl", "200ms")
    assert contents(mount) == files
    drop_page_cache(mount.path)
    if fault == "silence":
        relay.open.clear()
    else:
        relay.refused_share, relay.refusal = 1, fault
    time.sleep(0.3)
    assert contents(mount) == files

    bucket.put("d/0/file", b"new")
    relay.refused_share = 0
    relay.open.set()
    wait_until(lambda: (mount / "d/0/file").read_bytes() == b"new", "the change")


def test_look_ups_in_one_directory_do_not_wait_for_each_other(mount_through, web_folder, relay_for):
    web_folder.put("file", b"data")
    relay, origin = relay_for(web_folder)
    mount = mount_through("embedded", origin)
    relay.open.clear()
    with ThreadPoolExecutor() as pool:
        try:
            found = [pool.submit((mount / name).exists) for name in ["file", "other"]]
            wait_until(lambda: {"file", "other"} <= {request.rpartition("/")[2]
                                                     for request in relay.requests}, "both", 8)
        finally:
            relay.open.set()
        assert [result.result() for result in found] == [True, False]


def test_readers_of_a_stalled_source_leave_room_for_the_rest(
        warmfs, web_folder, directory, relay_for):
    data = pattern(7, BLOCK)
    fill(web_folder, {str(number): data for number in range(20)})
    fill(directory, {"cached": data, "cold": data})
    relay, origin = relay_for(web_folder)
    sources = warmfs.folder / "sources.ini"
    sources.write_text(f"[web]\nurl = {origin.url}\n[local]\nurl = {directory.url}\n")
    mount = warmfs.mount("--sources", sources, "--cache-size=32M", "--direct-io", "--prefetch=off")
    paths = list((mount / "web").iterdir())
    (mount / "local/cached").read_bytes()
    reads = mount.fuse()["reads"]
    relay.open.clear()
    with ThreadPoolExecutor(len(paths)) as pool:
        try:
            stalled = [pool.submit(path.read_bytes) for path in paths]
            wait_until(lambda: mount.fuse()["reads"] >= reads + len(paths), "the stalled reads")
            assert {path.read_bytes() for path in (mount / "local").iterdir()} == {data}
            assert mount.worker()["evictions"] == 0
        finally:
            relay.open.set()
        assert all(reading.result() == data for reading in stalled)


def test_a_new_mount_reads_what_its_worker_has_during_an_outage(warmfs, bucket, relay_for):
    files = fill(bucket, {"d/file": b"data"})
    relay, origin = relay_for(bucket)
    worker = warmfs.worker("--source", *origin.source, "--metadata-ttl", "200ms", env=origin.env)
    assert contents(warmfs.mount(*origin.source, "--workers", worker.address)) == files
    relay.refused_share = 1
    time.sleep(0.3)
    assert contents(warmfs.mount(*origin.source, "--workers", worker.address)) == files


@either_worker
@pytest.mark.parametrize("status, code", [(403, errno.EACCES), (404, errno.ENOENT)])
def test_a_refusal_is_obeyed_also_in_a_later_outage(
        mount_through, web_folder, relay_for, transport, status, code):
    web_folder.put("file", b"data")
    relay, origin = relay_for(web_folder)
    mount = mount_through(transport, origin, "--metadata-ttl", "200ms")
    assert contents(mount) == {"file": b"data"}
    relay.refused_share = 1
    for relay.refusal, expected in [(status, code), (501, errno.EIO)]:
        time.sleep(0.3)
        with pytest.raises(OSError) as raised:
            (mount / "file").read_bytes()
        assert raised.value.errno == expected
    relay.refused_share = 0
    assert (mount / "file").read_bytes() == b"data"


def test_throttling_is_waited_out_and_never_taken_for_absence(mount_through, bucket, relay_for):
    fill(bucket, {"listed/a": b"a", "by-name": b"b", "known": b"c"})
    relay, origin = relay_for(bucket)
    mount = mount_through("embedded", origin)
    (mount / "known").stat(), (mount / "listed").stat()
    relay.refused_share = 1
    with ThreadPoolExecutor() as pool:
        results = [pool.submit(os.listdir, mount / "listed"),
                   *(pool.submit((mount / name).read_bytes) for name in ["by-name", "known"])]
        time.sleep(5)
        relay.refused_share = 0
        assert [result.result() for result in results] == [["a"], b"b", b"c"]
    assert relay.refusals < 50


def test_a_working_directory_outlasts_the_ttl(warmfs, mount_through, origin):
    origin.put("a/b/file", b"")
    mount = mount_through("embedded", origin, "--metadata-ttl", "100ms")
    script = 'cd "$0/a/b" && sleep 0.3 && ls -R ../.. >/dev/null && env pwd -P'
    assert warmfs.execute("sh", "-c", script, mount.path).stdout == f"{mount.path}/a/b\n"


def test_signals_fail_no_read_that_waits_for_the_origin(mount_through, bucket, relay_for):
    data = pattern(5, 2 * BLOCK)
    bucket.put("file", data)
    relay, origin = relay_for(bucket)
    mount = mount_through("embedded", origin)
    relay.open.clear()
    script = ("import signal, sys; signal.signal(signal.SIGALRM, lambda *_: None);"
              "signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001);"
              "data = open(sys.argv[1], 'rb').read(); signal.setitimer(signal.ITIMER_REAL, 0);"
              "sys.stdout.buffer.write(data)")
    asked = len(relay.requests)
    with subprocess.Popen(["/usr/bin/python3", "-c", script, mount / "file"],
                          stdout=subprocess.PIPE) as reader:
        wait_until(lambda: len(relay.requests) > asked, "the look-up")
        reader.send_signal(signal.SIGALRM)
        relay.open.set()
        assert reader.stdout.read() == data
    assert mount.worker()["origin_bytes"] == len(data)


@either_worker
@pytest.mark.parametrize("kind", ["s3", "html"])
def test_refresh_drops_a_directory_that_is_gone(warmfs, mount_through, new_origin, transport, kind):
    origin = new_origin(kind)
    fill(origin, {"d/file": b"old", "kept": b"kept"})
    mount = mount_through(transport, origin, "--metadata-ttl", "forever")
    contents(mount)
    origin.delete("d/file")
    if kind == "html":
        (origin.root / "d").rmdir()
    warmfs.run("refresh", mount.path)
    assert os.listdir(mount.path) == ["kept"] and not (mount / "d/file").exists()
    origin.put("d/other", b"new")
    warmfs.run("refresh", mount.path)
    wait_until((mount / "d").exists, "its absence to be forgotten")  # if the kernel has asked
    assert not (mount / "d/file").exists() and os.listdir(mount / "d") == ["other"]


def test_refresh_notices_that_the_whole_source_is_gone(warmfs, mount_through, web_folder):
    web_folder.put("file", b"old")
    mount = mount_through("embedded", web_folder, "--metadata-ttl", "forever")
    contents(mount)
    shutil.rmtree(web_folder.root)
    warmfs.run("refresh", mount.path)
    assert not (mount / "file").exists()


@pytest.mark.parametrize("status", [403, 501])
def test_refresh_fails_if_a_listed_file_cannot_be_asked_about(
        warmfs, mount_through, running, status):
    server = running(OddServer({"file": b"old"}))
    mount = mount_through("embedded", server, "--metadata-ttl", "forever")
    contents(mount)
    server.intercept = lambda request: request.path == "/file" and request.reply(status)
    assert f"HTTP {status}" in warmfs.refused("refresh", mount.path)


def test_an_older_listing_does_not_undo_a_refresh(warmfs, mount_through, running):
    server = running(OddServer({"file": b"old"}))
    held, go_on = threading.Event(), threading.Event()
    page = b'[{"name": "file", "type": "file", "mtime": "9 Sep 2001 01:46:40 GMT", "size": 3}]'

    def hold_the_index(request):
        held.set()
        go_on.wait(20)
        request.reply(200, page, {"Content-Type": "application/json"})

    mount = mount_through("embedded", server, "--metadata-ttl", "forever")
    (mount / "file").read_bytes()
    server.intercept = lambda request: request.path == "/" and hold_the_index(request)
    with ThreadPoolExecutor() as pool:
        listing = pool.submit(os.listdir, mount.path)
        held.wait(20)
        server.files.clear()
        warmfs.run("refresh", mount / "file")
        go_on.set()
        assert listing.result() == []


@either_worker
@pytest.mark.parametrize("fault", ["error", "silence"])
def test_one_failing_file_does_not_keep_the_others_old(mount_through, running, transport, fault):
    server, over = running(OddServer({"bad": b"x", "good": b"0"})), threading.Event()
    mount = mount_through(transport, server, "--metadata-ttl", "100ms")
    contents(mount)
    server.intercept = lambda request: request.path == "/bad" and (
        over.wait(60) if fault == "silence" else request.reply(505))
    try:
        for data in [b"1", b"2", b"3"]:
            server.files["good"] = data
            time.sleep(0.1 + KERNEL_TICKS_S)
            assert ((mount / "bad").read_bytes(), (mount / "good").read_bytes()) == (b"x", data)
    finally:
        over.set()


def test_a_refused_listing_does_not_come_back_in_an_outage(mount_through, web_folder, relay_for):
    web_folder.put("file", b"data")
    relay, origin = relay_for(web_folder)
    mount = mount_through("embedded", origin, "--metadata-ttl", "100ms")
    os.listdir(mount.path)
    relay.refused_share = 1
    for relay.refusal, expected in [(403, errno.EACCES), (501, errno.EIO)]:
        time.sleep(0.15)
        assert errno_of(lambda: os.listdir(mount.path)) == expected


@either_worker
def test_names_that_the_index_leaves_out_are_kept(mount_through, web_folder, relay_for, transport):
    fill(web_folder, {".cache/.zarray": b"data", ".cache/a": b"", "b": b""})
    relay, origin = relay_for(web_folder)
    mount = mount_through(transport, origin, "--metadata-ttl", "100ms")
    (mount / ".cache/.zarray").read_bytes()
    inode = (mount / ".cache").stat().st_ino
    time.sleep(0.15)
    assert (os.listdir(mount.path), os.listdir(mount / ".cache")) == (["b"], ["a"])
    relay.refused_share, relay.refusal = 1, 501
    time.sleep(0.15)
    assert (mount / ".cache/.zarray").read_bytes() == b"data"
    assert (mount / ".cache").stat().st_ino == inode


def test_a_passing_404_leaves_a_directory_its_inode(mount_through, web_folder, relay_for):
    web_folder.put("d/file", b"data")
    relay, origin = relay_for(web_folder)
    mount = mount_through("embedded", origin, "--metadata-ttl", "100ms")
    inode = (mount / "d").stat().st_ino
    relay.refused_share, relay.refusal = 1, 404
    wait_until(lambda: not (mount / "d").exists(), "the 404")
    relay.refused_share = 0
    wait_until((mount / "d").exists, "the directory")
    assert (mount / "d").stat().st_ino == inode
