"""fsbench SOURCE as a guest of real workers, and with secrets. No test here judges a speed."""

import json
import os
import signal
import subprocess
from itertools import count
from pathlib import Path

import pytest

from benching import PATIENT, column, finish, leaves_nothing_behind, start  # noqa: F401
from clusters import addresses, await_fills, total, workers_flags
from data import pattern
from etcd_server import Etcd
from harness import COMMAND_LIMIT_S, KIB, MIB, available
from odd_server import HeldServer
from processes import children
from servers import wait_until


class Cluster:
    """Workers that hold `others` MiB of somebody else's, and a folder that fsbench may read."""

    def __init__(self, warmfs, origin, others, workers=1, cache="32M", key=()):
        for number in range(others):
            origin.put(f"other/{number}", bytes(MIB))
        for number in range(40):
            origin.put(f"run/{number}", pattern(number, 200000))
        started = [warmfs.worker("--source", origin.url, "--cache-size", cache, *key)
                   for _ in range(workers)]
        self.flags = [*workers_flags(started), PATIENT]
        self.source = [f"{origin.url}run/", *self.flags]
        self.mount = warmfs.mount(origin.url, *self.flags, *key, "--prefetch=off")
        for path in (self.mount / "other").iterdir():
            path.read_bytes()
        self.before = self.contents()

    def count(self, key):
        return total(self.mount, key)

    def contents(self):
        await_fills(self.mount)
        return [self.count(key) for key in ["blocks", "used_bytes", "evictions"]]


def test_each_repeat_is_cold_and_the_workers_are_left_as_they_were(warmfs, web_folder):
    cluster = Cluster(warmfs, web_folder, others=4, workers=2)
    (cluster.mount / "run/0").read_bytes()
    before, fetched = cluster.contents(), cluster.count("origin_bytes")
    page = warmfs.folder / "page.html"
    report = warmfs.measure(*cluster.source, "--repeat=3", "--cache-salt=0", "--report", page)
    assert column(report, "origin_bytes") == [8000000, 8000000, 0, 0]
    assert cluster.count("origin_bytes") - fetched == 3 * 8000000
    assert all(column(report, "spread")) and "cold" in page.read_text()
    assert [sum(line["bytes"]) for line in column(report, "timeline")] == [8000000] * 4
    assert cluster.contents() == before


def test_it_takes_only_the_free_room(warmfs, web_folder):
    cluster = Cluster(warmfs, web_folder, others=27)
    report = warmfs.measure(*cluster.source)
    assert 0 < report["bytes"] < 4 * MIB and any("free room" in note for note in report["notes"])
    assert column(report, "origin_bytes")[1:] == [report["bytes"], 0, 0]
    assert cluster.contents() == cluster.before


def test_what_is_read_ahead_beyond_the_limit_is_freed_too(warmfs, web_folder):
    cluster = Cluster(warmfs, web_folder, others=1, cache="128M")
    web_folder.put("large/file", bytes(40 * MIB))
    for source in [cluster.source, [f"{web_folder.url}large/", *cluster.flags]]:
        report = warmfs.measure(*source, "--limit=5M", "--threads=1")
        assert report["limited"] and "--prefetch=off" not in report["mount_args"]
        assert cluster.contents() == cluster.before


def test_a_full_worker_is_used_only_if_it_may_evict(warmfs, web_folder):
    cluster = Cluster(warmfs, web_folder, others=40)
    assert "--evict to displace up to 16" in warmfs.refused(*cluster.source, program="fsbench")
    assert cluster.contents() == cluster.before
    assert column(warmfs.measure(*cluster.source, "--evict"), "origin_bytes")[2:] == [0, 0]
    assert cluster.count("used_bytes") == cluster.count("blocks") * MIB


def test_it_says_that_part_of_a_file_cannot_be_loaded(warmfs, web_folder):
    cluster = Cluster(warmfs, web_folder, others=1)
    web_folder.put("large/file", bytes(12 * MIB))
    report = warmfs.measure(f"{web_folder.url}large/", *cluster.flags, "--evict", "--limit=4M")
    assert any("raise --limit by more than 8" in note for note in report["notes"])


def test_a_mount_keeps_its_disk_cache_to_itself(warmfs, web_folder):
    web_folder.put("file", b"bytes")
    mount = warmfs.mount(web_folder.url, "--cache-size=16M", "--disk-cache", warmfs.new_folder(),
                         "--disk-cache-size=256M")
    assert column(warmfs.measure(mount.path), "bytes") == [5] * 4


def test_a_mount_lends_its_etcd_sign_in_only_for_its_own_workers(warmfs, web_folder, running):
    etcd = running(available(Etcd, warmfs.new_folder(), password=True))
    web_folder.put("file", b"bytes")
    worker = warmfs.worker("--source", web_folder.url, "--cache-size=64M", *etcd.flags())
    mount = warmfs.mount(web_folder.url, *etcd.flags(), "--wait-workers=1")
    for flags, is_lent in [([], True), (["--workers", worker.address], False)]:
        assert ("--etcd-user" in str(warmfs.measure(mount.path, *flags)["mount_args"])) == is_lent


def test_source_flags_may_come_through_a_pipe(warmfs, web_folder):
    web_folder.put("file", b"bytes")
    mount = warmfs.mount(web_folder.url, "--cache-size=16M")
    output = subprocess.check_output(
        [warmfs.bin / "fsbench", mount.path, "--source-flags=/dev/stdin", "--json"],
        input=b"--header=X-Key: secret\n", env=warmfs.env, timeout=COMMAND_LIMIT_S)
    assert "--header=X-Key: ***" in json.loads(output)["mount_args"]


def test_source_flags_may_be_typed_loosely(warmfs, web_folder):
    web_folder.put("file", b"bytes")
    flags = warmfs.folder / "flags"
    flags.write_bytes(b'\xef\xbb\xbf# ours\r\n  --metadata-ttl = "7m" \r\n \r\n'
                      b"--header 'X-Key: a=b'\r\n")
    report = warmfs.measure(web_folder.url, "--cache-size=16M", "--source-flags", flags)
    assert {"--metadata-ttl=7m", "--header=X-Key: ***"} <= set(report["mount_args"])


def own_mount(process):
    """The id and the command line of the mount that it has started."""
    for pid in children(process.pid):
        words = Path(f"/proc/{pid}/cmdline").read_text()
        if "--foreground" in words:
            return pid, words
    return None


@pytest.fixture
def held():
    """An origin that lets the direct phase pass, and holds the cold one up after a few files."""
    files, gets = {str(number): pattern(number, 200 * KIB) for number in range(16)}, count()
    with HeldServer(files, lambda name: next(gets) >= len(files) + 4) as server:
        yield server


@pytest.mark.parametrize("ending", ["interrupt", "death of its mount"])
def test_its_blocks_are_freed_however_it_ends(warmfs, held, ending):
    worker = warmfs.worker("--source", held.url, "--cache-size=128M")
    flags = [held.url, "--workers", worker.address, PATIENT]
    mount = warmfs.mount(*flags)
    process = start(warmfs, *flags, "--threads=1", "--prefetch=off", "--repeat=1000")
    held.await_asked()
    assert mount.worker()["blocks"] > 1
    if ending == "interrupt":
        process.send_signal(signal.SIGINT)
    else:
        os.kill(own_mount(process)[0], signal.SIGKILL)
    held.release.set()
    report = finish(process, -signal.SIGINT if ending == "interrupt" else 1)
    assert report["error"] and column(report, "name")[:2] == ["direct", "cold"]
    wait_until(lambda: mount.worker()["blocks"] == 0, "the last fill to end")


def test_a_secret_reaches_its_mount_and_no_command_line(warmfs, web_folder):
    web_folder.put("file", b"bytes")
    flags = warmfs.folder / "flags"
    flags.write_text("--header=X-Key: secret\n")
    worker = warmfs.worker("--source", web_folder.url)
    process = start(warmfs, web_folder.url, "--source-flags", flags, "--workers", worker.address,
                    "--wait-workers=2")
    wait_until(lambda: own_mount(process), "its mount")
    pid, words = own_mount(process)
    handed = Path(f"/proc/{pid}/fd/0").read_text()
    process.send_signal(signal.SIGINT)
    assert "secret" not in words + "".join(process.communicate())
    assert handed == flags.read_text()
    mount = warmfs.mount(web_folder.url, "--source-flags", flags)
    assert "--header=X-Key: ***" in warmfs.measure(mount.path)["mount_args"]
    flags.write_text("\nX-Key: secret\n")
    assert warmfs.refused(web_folder.url, "--source-flags", flags, status=2,
                          program="fsbench").endswith("flags:2: a line is --name=value\n")


def test_a_malformed_sources_file_is_wrong_usage_as_for_a_mount(warmfs):
    sources = warmfs.folder / "sources.ini"
    sources.write_text("[train]\nlru = /data\n")
    assert "ini, line 2" in warmfs.refused("--sources", sources, status=2, program="fsbench")
    assert "ini, line 2" in warmfs.refused("mount", "--sources", sources, warmfs.new_folder(),
                                           status=2)


def test_nodes_divide_the_files_and_count_their_workers_once(warmfs, web_folder, agents):
    cluster = Cluster(warmfs, web_folder, others=2, workers=2, key=["--key-file", agents.key])
    for _ in range(3):
        agents.add(warmfs.new_folder(), "--allow", web_folder.url)
    fetched = cluster.count("origin_bytes")
    report = agents.run(*cluster.source, "--repeat=2")
    assert column(report, "bytes") == [8000000] * 4 and all(column(report, "label_holds"))
    assert column(report, "origin_bytes") == [8000000, 8000000, 0, 0]
    assert cluster.count("origin_bytes") - fetched == 2 * 8000000
    cold = report["phases"][1]["nodes"]
    assert sorted(node["files"] for node in cold) == [13, 13, 14]
    assert all(node["label_holds"] for node in cold)
    assert cluster.contents() == cluster.before


def test_nodes_with_caches_of_their_own_each_read_everything(warmfs, agents):
    for _ in range(2):
        agents.add(warmfs.new_folder())
    report = agents.run("--limit=2M", "--origin-delay=1ms")
    assert column(report, "origin_bytes") == [2 * report["bytes"]] * 2 + [0, 0]
    assert report["simulated"]["delay_ms"] == 1 and all(column(report, "label_holds"))


def test_a_node_stands_in_for_its_own_mount(warmfs, web_folder, agents):
    cluster = Cluster(warmfs, web_folder, others=1)
    agents.add(warmfs.folder)
    report = agents.run(cluster.mount / "run")
    assert column(report, "origin_bytes") == [8000000, 8000000, 0, 0]
    assert cluster.contents() == cluster.before


@pytest.mark.parametrize("ending", ["interrupt", "loss of a node"])
def test_the_nodes_free_their_blocks_however_it_ends(warmfs, held, agents, ending):
    key = ["--key-file", agents.key]
    worker = warmfs.worker("--source", held.url, "--cache-size=128M", *key)
    flags = [held.url, "--workers", worker.address, PATIENT]
    mount = warmfs.mount(*flags, *key)
    for _ in range(2):
        agents.add(warmfs.new_folder(), "--allow", held.url, env={"TMPDIR": warmfs.new_folder()})
    run = agents.start(*flags, "--threads=1", "--prefetch=off",
                       "--repeat", 1000 if ending == "interrupt" else 2)
    held.await_asked()
    assert mount.worker()["blocks"] > 1
    if ending == "interrupt":
        run.send_signal(signal.SIGINT)
    else:
        os.kill(agents.all[0].deputy(), signal.SIGKILL)
    held.release.set()
    report = finish(run, -signal.SIGINT if ending == "interrupt" else 1)
    assert report["error"]
    for phase in report["phases"]:
        is_comparable = len(phase["nodes"]) == len(report["phases"][0]["nodes"])
        assert (phase["speed_up"] is not None) == is_comparable
    wait_until(lambda: mount.worker()["blocks"] == 0, "the last fill to end")


def test_a_worker_that_is_lost_with_its_blocks_is_an_error(warmfs, held):
    workers = [warmfs.worker("--source", held.url, "--cache-size=128M") for _ in range(2)]
    flags = [held.url, "--workers", addresses(workers), PATIENT]
    survivor = warmfs.mount(held.url, "--workers", workers[0].address)
    process = start(warmfs, *flags, "--wait-workers=2", "--threads=1", "--prefetch=off")
    held.await_asked()
    workers[1].stop()
    held.release.set()
    assert "could be freed" in finish(process, 1)["error"]
    assert survivor.worker()["blocks"] == 0
    assert warmfs.measure(*flags, "--limit=1M")["error"] is None  # it was down from the start
