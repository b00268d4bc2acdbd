"""warmfs load and warmfs free."""

import json
import os
import pty
import re
import signal
import subprocess
import threading
import time
from contextlib import suppress

import pytest

from clusters import addresses, await_fills, await_total, await_up, total, workers_flags
from data import fill, pattern
from harness import AS_NOBODY, BLOCK, MIB, skip_unavailable
from odd_server import OddServer
from orders import TREE, TREE_BYTES, Cluster, blocks, cached, failures, holding_back, order
from processes import thread_names
from relays import Relay, relayed
from servers import wait_until
from watching import METRICS, await_peers


def small_files(count):
    return {f"{number:04}": pattern(number, 1000) for number in range(count)}


def is_download(request):
    return request.command == "GET" and request.path != "/"


def await_end_of_load(mount):
    """Its command has gone. A load's thread lasts until its fetches have all been answered."""
    wait_until(lambda: "warmfs-job" not in thread_names(mount.pid), "the load to end")


def test_load_fetches_each_byte_once_and_none_to_the_mount(warmfs, mount_through, transport,
                                                           bucket):
    fill(bucket, TREE)
    mount = mount_through(transport, bucket)
    report = order(warmfs, "load", mount / "a/0", mount.path, mount / "a/large",
                   f"{mount.path}//a/.")
    assert [report[key] for key in ["files", "bytes", "cached_bytes", "fetched_bytes", "fits"]] == [
        len(TREE), TREE_BYTES, TREE_BYTES, TREE_BYTES, True]
    assert mount.fuse()["reads"] == 0
    assert cached(warmfs, mount.path) == TREE_BYTES

    requests = mount.worker()["origin_requests"]
    assert {name: (mount / name).read_bytes() for name in TREE} == TREE
    assert warmfs.run("load", mount.path).stdout == "63 files, 12.2 MiB, all cached\n"
    assert mount.worker()["origin_requests"] == requests


def test_free_empties_the_workers_and_the_kernel_and_load_resumes(warmfs, mount_through, transport,
                                                                  web_folder):
    fill(web_folder, TREE)
    mount = mount_through(transport, web_folder, "--prefetch", "off")
    order(warmfs, "load", mount.path)
    for name in ["a/large", "ab/one block"]:
        (mount / name).read_bytes()

    report = order(warmfs, "free", mount / "a")
    assert (report["files"], report["freed_bytes"]) == (len(TREE) - 1, TREE_BYTES - BLOCK)
    assert cached(warmfs, mount / "a") == 0
    await_total(mount, "used_bytes", BLOCK)
    assert warmfs.run("free", mount / "a/0").stdout == "freed 0 B of 20 files\n"
    assert order(warmfs, "load", mount.path)["fetched_bytes"] == TREE_BYTES - BLOCK

    read_bytes = mount.fuse()["read_bytes"]
    assert (mount / "a/large").read_bytes() == TREE["a/large"]
    assert mount.fuse()["read_bytes"] - read_bytes >= len(TREE["a/large"])


@pytest.mark.parametrize("kind", ["python", "directory"])
def test_load_of_several_sources_and_mounts(warmfs, new_origin, kind):
    origins = [new_origin(kind) for _ in range(3)]
    for origin in origins:
        fill(origin, {"x/1": b"one", "x/2": b"two", "3": b"three"})
    sources = warmfs.folder / "sources"
    sources.write_text(f"[p]\nurl = {origins[0].url}\n[q]\nurl = {origins[1].url}\n")
    both, third = warmfs.mount("--sources", sources), warmfs.mount(origins[2].url)
    link = warmfs.folder / "link"
    link.symlink_to(third / "3")

    report = order(warmfs, "load", both.path, third / "x/../x", link, both / "q/3")
    assert (report["files"], report["fetched_bytes"]) == (9, 33)
    assert cached(warmfs, both.path, third.path) == 33


def test_what_cannot_fit_is_said_first_and_loaded_without_churn(warmfs, mount_through, directory):
    fill(directory, blocks("d", 12))
    mount = mount_through("embedded", directory, cache_size="32M")
    report = order(warmfs, "load", mount.path, status=1)
    assert report["stderr"].startswith(
        "warmfs: the data cannot fit: the cache would have to hold 48.0 MiB, but has room for 32.0")
    assert (report["fits"], report["cached_bytes"], report["missing_files"]) == (False, 32 * MIB, 4)
    assert failures(report) == {f"{mount.path}/d/{number:02}": "there is no room for it"
                                for number in range(8, 12)}
    assert order(warmfs, "load", mount.path, status=1)["fetched_bytes"] == 0
    assert (mount.worker()["origin_bytes"], mount.worker()["evictions"]) == (32 * MIB, 0)


def test_load_displaces_other_data_and_not_its_own(warmfs, mount_through, directory):
    fill(directory, blocks("new", 7) | blocks("old", 5, seed=1))
    mount = mount_through("embedded", directory, cache_size="32M")
    order(warmfs, "load", *(mount / f"new/{number:02}" for number in [4, 5, 6]))
    order(warmfs, "load", mount / "old")
    await_fills(mount)
    assert order(warmfs, "load", mount / "new")["fetched_bytes"] == 4 * BLOCK


def test_what_is_cached_already_counts_as_just_loaded(warmfs, mount_through, directory):
    fill(directory, blocks("first", 2) | blocks("second", 2, seed=1) | blocks("third", 2, seed=2))
    mount = mount_through("embedded", directory, cache_size="16M")
    for name in ["first", "second", "first", "third"]:
        order(warmfs, "load", mount / name)
        await_fills(mount)
    assert cached(warmfs, mount / "first") == 2 * BLOCK


def test_the_largest_blocks_go_first_where_room_is_tight(warmfs, running):
    server = running(OddServer({"a": b"small", "b": pattern(1, MIB), "c": pattern(2, 14 * MIB)}))
    mount = warmfs.mount(server.url, "--cache-size", "16M")
    order(warmfs, "load", mount.path)
    fetched = [request[5:] for request in server.requests if re.fullmatch("GET /.", request)]
    assert fetched == sorted(fetched, reverse=True) and set(fetched) == set(server.files)


def test_a_list_that_cannot_fit_is_gone_through_in_order(warmfs, running):
    files = {name[2:]: data for name, data in blocks("d", 6).items()}
    server = running(OddServer(files))
    mount = warmfs.mount(server.url, "--cache-size", "16M")
    names = ["03", "00", "05", "01", "04", "02"]
    listed = warmfs.folder / "list"
    listed.write_text("".join(f"{mount / name}\n" for name in names + ["03"]))
    warmfs.run("status", mount.path)
    served = []

    def serve_alone(request):
        """A block that its fill still held would be spared, and the next evicted in its place."""
        if is_download(request):
            served.append(request.path[1:])
            await_total(mount, "filling_blocks", 1)
        return False

    server.intercept = serve_alone
    report = order(warmfs, "load", "--from", listed, status=1)
    assert report["stderr"].startswith("warmfs: the data cannot fit")
    assert served == names
    assert (report["files"], report["fetched_bytes"]) == (6, 6 * BLOCK)
    assert set(failures(report)) == {str(mount / "03"), str(mount / "00")}


@pytest.mark.parametrize("count", [2, 6], ids=["fits", "cannot fit"])
def test_a_sampler_is_served_as_it_writes(warmfs, mount_through, directory, count):
    names = list(fill(directory, blocks("d", count)))
    mount = mount_through("embedded", directory, cache_size="16M")
    with subprocess.Popen([warmfs.bin / "warmfs", "load", "--from", "-", "--json"], env=warmfs.env,
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        process.stdin.write(bytes(mount.path))
        for name in names[:-1]:
            process.stdin.write(f"/{name}\n{mount.path}".encode())
            wait_until(lambda: cached(warmfs, mount / name), "a file that has been named")
            await_fills(mount)
        report = json.loads(process.communicate(f"/{names[-1]}".encode(), 60)[0])
    assert (process.returncode, report["fits"]) == ((0, True) if count == 2 else (1, False))
    assert report["fetched_bytes"] == mount.worker()["origin_bytes"] == count * BLOCK
    assert list(failures(report)) == [str(mount / name) for name in names[:-4]]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_lists_as_people_save_them(warmfs, mount_through, directory, encoding):
    fill(directory, {"with space ": b"1", "d/é": b"22", "d/e/f": b"4444", "not listed": b"x" * 8})
    mount = mount_through("embedded", directory)
    near = mount.path.name
    lines = [f"{near}/with space ", "", "  ", *[f"./{near}/d/é"] * 30000, f" {mount.path}/d/e/ "]
    listed = warmfs.folder / "list"
    listed.write_bytes((("\ufeff" if encoding == "utf-16-be" else "") +
                        "\r\n".join(lines)).encode(encoding))
    assert order(warmfs, "load", "--from", listed)["fetched_bytes"] == 7
    piped = ["sh", "-c", 'cat "$0" | "$@"', listed]
    assert order(warmfs, "free", "--from", "-", under=piped)["freed_bytes"] == 7


def test_failures_are_named_and_stop_nothing_else(warmfs, running, new_origin):
    folder = new_origin("json")
    fill(folder, {"good": b"fine", "shut/x": b"x", "bad \x1b[31m": b"secret", "open/y": b"y"})
    relay = running(Relay(folder.url))
    serve = relay.serve
    relay.serve = lambda request: (
        request.reply(403) if re.search("/bad|/shut/", request.path) else serve(request))
    mount = warmfs.mount(relayed(folder, relay).url)

    report = order(warmfs, "load", mount.path, mount / "absent/x", mount / "good/x", "/etc",
                   "/no/such", status=1)
    said = failures(report)
    assert "403" in said.pop(f"{mount.path}/shut")
    assert "403" in said.pop(f"{mount.path}/bad \x1b[31m")
    assert said == {f"{mount.path}/absent/x": "no such file or directory",
                    f"{mount.path}/good/x": "not a directory",
                    "/etc": "it is not in a warmfs mount", "/no/such": "no such file or directory"}
    assert "\x1b" not in report["stderr"] and r"bad \x1b[31m: " in report["stderr"]
    assert cached(warmfs, mount / "good", mount / "open") == 5


def test_many_failures_are_counted_and_a_few_named(warmfs, running):
    server = running(OddServer(small_files(50)))
    mount = warmfs.mount(server.url)
    server.intercept = lambda request: is_download(request) and request.reply(403)
    report = order(warmfs, "load", mount.path, status=1)
    assert (report["failure_count"], len(report["failures"])) == (report["missing_files"], 20)
    assert all("403" in cause for cause in failures(report).values())
    assert report["stderr"].endswith("warmfs: and 30 more\n")


def test_files_that_have_changed_since_the_listing_are_loaded_as_they_are(warmfs, mount_through,
                                                                          bucket):
    fill(bucket, {"changed": b"old", "gone": b"old", "same": b"same"})
    mount = mount_through("embedded", bucket, "--metadata-ttl", "forever")
    assert cached(warmfs, mount.path) == 0 and (mount / "changed").stat().st_size == 3
    bucket.put("changed", b"the new one")
    bucket.delete("gone")
    report = order(warmfs, "load", mount.path)
    assert (report["files"], report["cached_bytes"]) == (2, 15)
    assert (mount / "changed").read_bytes() == b"the new one"


def test_what_is_displaced_meanwhile_is_fetched_again(warmfs, running):
    server = running(OddServer({"early": b"first", "late": b"second"}))
    mount = warmfs.mount(server.url)
    for name in server.files:
        (mount / name).stat()
    may_answer = threading.Event()
    server.intercept = lambda request: (
        is_download(request) and request.path == "/late" and not may_answer.wait(60))
    process, log = warmfs.start("load", mount.path)
    try:
        wait_until(lambda: cached(warmfs, mount / "early"), "the first file")
        order(warmfs, "free", mount / "early")
    finally:
        may_answer.set()
    assert process.wait(60) == 0, log.read_text()
    assert (cached(warmfs, mount.path), server.requests.count("GET /early")) == (11, 2)


def test_max_rate_and_the_progress_on_a_terminal_and_off(warmfs, mount_through, directory):
    fill(directory, {str(number): pattern(number, 100000) for number in range(25)})
    mount = mount_through("embedded", directory)
    began = time.monotonic()
    warmfs.run("load", mount.path, "--max-rate", "1")
    assert time.monotonic() - began >= 2.5

    order(warmfs, "free", mount.path)
    process, log = warmfs.start("load", mount.path, "--max-rate", "100k")
    line = r"^warmfs: \S+ \w+ of 2.4 MiB, \d\.\d MB/s, 0:0\d:\d\d left\n"
    wait_until(lambda: re.search(line, log.read_text(), re.MULTILINE), "a line of progress")
    process.terminate()
    process.wait(60)
    await_end_of_load(mount)

    order(warmfs, "free", mount.path)
    ours, theirs = pty.openpty()
    process = subprocess.Popen([warmfs.bin / "warmfs", "load", mount.path, "--max-rate=1MB/s"],
                               env=warmfs.env | {"TERM": "xterm"}, stderr=theirs,
                               stdout=subprocess.DEVNULL)
    os.close(theirs)
    shown = b""
    with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while piece := terminal.read(4096):
            shown += piece
    assert process.wait(60) == 0
    assert re.search(rb"\[=+ +\] +\d+%  \S+ \w+ of 2.4 MiB, \S+ MB/s, 0:00:\d\d left", shown)
    assert shown.endswith(b"\r\x1b[K") and b"\n" not in shown


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=["term", "kill"])
def test_the_load_ends_with_its_command_and_resumes(warmfs, mount_through, directory, ending):
    fill(directory, small_files(600))
    mount = mount_through("tcp", directory)
    process, _ = warmfs.start("load", mount.path, "--max-rate", "50k")
    wait_until(lambda: mount.worker()["blocks"] > 0, "the load to begin")
    process.send_signal(ending)
    assert process.wait(10) == -ending
    await_end_of_load(mount)
    loaded = mount.worker()["blocks"]
    assert loaded < 600
    assert order(warmfs, "load", mount.path)["fetched_bytes"] == (600 - loaded) * 1000


def test_readers_are_served_while_loads_hang_and_the_mount_can_end(warmfs, running, mount_through,
                                                                   transport):
    server = running(OddServer(small_files(700) | {"wanted": b"by a reader"}))
    mount = mount_through(transport, server, "--prefetch", "off")
    for name in server.files:
        (mount / name).stat()
    may_answer, hung = threading.Event(), set()  # of files, since a slow GET is raced by a second
    server.intercept = lambda request: (
        is_download(request) and request.path != "/wanted" and
        (hung.add(request.path), may_answer.wait(60)))
    try:
        loads = [warmfs.start("load", *(mount / name for name in list(server.files)[first:700:4]))
                 for first in range(4)]
        wait_until(lambda: len(hung) >= 160, "the loads to hang")
        assert (mount / "wanted").read_bytes() == b"by a reader"
        assert len(hung) == 160
        os.kill(mount.pid, signal.SIGTERM)
        assert [process.wait(30) for process, _ in loads] == [1] * 4
        mount.wait_until_gone()
    finally:
        may_answer.set()


def test_a_worker_lost_in_a_load_fails_over_and_free_names_it(warmfs, running):
    server = running(OddServer(small_files(300)))
    cluster = Cluster(warmfs, server, 3)
    mount = cluster.mount
    with holding_back(server, "0299"):
        process, log = warmfs.start("load", mount.path)
        wait_until(lambda: all(worker["blocks"] for worker in mount.workers()), "the load to begin")
        cluster.kill(1)
    assert process.wait(60) == 0, log.read_text()
    assert cached(warmfs, mount.path) == 300000 and total(mount, "blocks") == 300

    report = order(warmfs, "free", mount.path, status=1)
    assert list(failures(report)) == [cluster.workers[1].address]
    assert report["freed_bytes"] == 300000
    await_total(mount, "blocks", 0)

    assert "1 worker down" in order(warmfs, "load", mount.path)["stderr"]
    cluster.revive(1)
    assert 0 < order(warmfs, "load", mount.path)["fetched_bytes"] < 200000
    assert order(warmfs, "free", mount.path)["freed_bytes"] > 300000
    await_total(mount, "blocks", 0)


def test_a_worker_that_is_stopped_with_fetches_in_flight_fails_over(warmfs, running):
    server = running(OddServer(small_files(60)))
    cluster = Cluster(warmfs, server, 2)
    may_answer, hung = threading.Event(), set()
    server.intercept = lambda request: (
        is_download(request) and (hung.add(request.path), may_answer.wait(60)) and False)
    process, log = warmfs.start("load", cluster.mount.path)
    try:
        wait_until(lambda: len(hung) >= 60, "the fetches to hang")
        cluster.workers[0].stop()
    finally:
        may_answer.set()
    assert process.wait(60) == 0, log.read_text()
    assert total(cluster.mount, "blocks") == 60


def test_a_load_gives_up_on_an_origin_that_fails_everything(warmfs, running, new_origin):
    folder = new_origin("json")
    fill(folder, {str(number): b"x" for number in range(2500)})
    relay = running(Relay(folder.url))
    mount = warmfs.mount(relayed(folder, relay).url, "--metadata-ttl", "forever")
    assert cached(warmfs, mount.path) == 0
    relay.refused_share, relay.refusal = 1, 400
    report = order(warmfs, "load", mount.path, status=1)
    assert report["error"].startswith("gave up after 1000 fetches") and "400" in report["error"]
    assert report["missing_files"] == 2500 > relay.refusals


def test_replicas_are_all_loaded_and_copied_from_each_other(warmfs, web_folder):
    fill(web_folder, TREE)
    members = warmfs.folder / "members"
    members.write_text("127.0.0.1:1\n")
    cluster = Cluster(warmfs, web_folder, 3, "--replicas", "2", "--workers", f"@{members}",
                      *METRICS)
    members.write_text(addresses(cluster.workers))
    for worker in cluster.workers:
        warmfs.run("reload", worker.address)
        await_peers(worker, 3)
    report = order(warmfs, "load", cluster.mount.path)
    assert (report["cached_bytes"], report["fetched_bytes"]) == (TREE_BYTES, 2 * TREE_BYTES)

    await_total(cluster.mount, "busy_blocks", 0)
    order(warmfs, "free", cluster.mount / "a/large")
    before = total(cluster.mount, "origin_bytes")
    order(warmfs, "load", cluster.mount.path)
    assert total(cluster.mount, "origin_bytes") - before == len(TREE["a/large"])
    cluster.kill(0)
    await_up(cluster.mount, 2)
    before = total(cluster.mount, "origin_bytes")
    assert order(warmfs, "load", cluster.mount.path)["cached_bytes"] == TREE_BYTES
    assert total(cluster.mount, "origin_bytes") == before


def test_a_worker_without_the_source_is_passed_over(warmfs, new_origin):
    ours, other = new_origin("directory"), new_origin("directory")
    fill(ours, small_files(40))
    workers = [warmfs.worker("--source", origin.url) for origin in [ours, other]]
    mount = warmfs.mount(ours.url, *workers_flags(workers))
    assert order(warmfs, "load", mount.path)["cached_bytes"] == 40000
    assert sorted(worker["blocks"] for worker in mount.workers()) == [0, 40]


def test_other_users_load_only_what_they_can_read_and_may_do_no_more(warmfs, directory):
    if os.geteuid() != 0:
        skip_unavailable("only root can act as another user")
    fill(directory, {"open": b"1", "closed": b"22", "private/inner": b"4444",
                     "passage/known": b"8" * 8, "group": b"g" * 16, "not group": b"n" * 32})
    for name, mode in {"open": 0o644, "closed": 0o600, "private": 0o700, "passage": 0o711,
                       "passage/known": 0o644, "group": 0o640, "not group": 0o604}.items():
        (directory.root / name).chmod(mode)
    for name in ["group", "not group"]:
        os.chown(directory.root / name, 0, 4242)
    mount = warmfs.mount(directory.url, "--allow-other")
    warmfs.bin, program = warmfs.new_folder(), warmfs.bin / "warmfs"
    warmfs.execute("cp", program, warmfs.bin)
    guest = [*AS_NOBODY[:-1], "--groups=4242"]

    report = order(warmfs, "load", mount.path, mount / "private/inner", mount / "private/absent",
                   mount / "passage/known", status=1, under=guest)
    assert failures(report) == {
        str(mount / name): "permission denied" for name in [
            "closed", "private", "passage", "not group", "private/inner", "private/absent"]}
    assert report["bytes"] == cached(warmfs, mount.path) == 1 + 8 + 16
    for command in ["pin", "unpin", "free"]:
        assert "own user and root" in warmfs.refused(command, mount / "open", under=guest)


def test_a_command_in_a_container_sees_only_its_part(warmfs, mount_through, directory):
    if os.geteuid() != 0:
        skip_unavailable("only root can make the namespaces")
    fill(directory, {"part/x": b"1", "part/y/z": b"22", "rest": b"4444"})
    mount, inside = mount_through("embedded", directory), warmfs.new_folder()
    container = ["unshare", "--mount", "--pid", "--fork", "sh", "-c",
                 f'mount --bind {mount / "part"} {inside} && umount -l {mount.path} && exec "$@"',
                 "sh"]
    report = order(warmfs, "pin", inside, inside / "absent", status=1, under=container)
    assert list(failures(report)) == [str(inside / "absent")]
    assert cached(warmfs, mount.path) == mount.worker()["pinned_bytes"] == 3


def test_an_ordinary_user_steers_their_own_mount(warmfs, directory):
    fill(directory, {"file": b"data"})
    warmfs.become_ordinary_user()
    mount = warmfs.mount(directory.url)
    assert order(warmfs, "pin", mount.path)["cached_bytes"] == 4
    assert order(warmfs, "unpin", mount.path)["unpinned_bytes"] == 4
    assert order(warmfs, "free", mount.path)["freed_bytes"] == 4


def test_wrong_usage(warmfs):
    for args in [["load"], ["pin", "x", "--from", "y"], ["free", "x", "--max-rate", "1"],
                 *(["load", "x", f"--max-rate={rate}"] for rate in ["0", "-1", "fast", "5Mb/s"])]:
        warmfs.refused(*args, status=2)
    assert "not in a warmfs mount" in warmfs.refused("load", "/etc")
    assert "cannot open" in warmfs.refused("load", "--from", "absent")
    assert "not a text file" in warmfs.refused("load", "--from", warmfs.bin / "warmfs")
